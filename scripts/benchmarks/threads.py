"""512 preferences on one thread and on two, by the wall clock. It needs a quiet machine."""

import os
import time

import numpy as np

import morl_envs as me
from benchmarks.measuring import compare, in_new_process, random_model, require_agreement

ROUNDS = 15


def race(states: int) -> tuple[float, float]:
    """The round with the median ratio. A machine whose speed drifts would skew best times."""
    model, preferences = random_model(states, 5, 5, 3), me.sample_preferences(3, 512, seed=0)
    seconds, answers = {1: [], 2: []}, {}
    for threads in [1, 2] * ROUNDS:
        os.environ["NUMBA_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(threads)
        began = time.perf_counter()
        best = me.solve(model, preferences)
        seconds[threads].append(time.perf_counter() - began)
        answers[threads] = np.column_stack([best.value, best.policy])
    require_agreement("the answers of one thread and two", answers[1], answers[2], 0)
    rounds = sorted(zip(seconds[2], seconds[1], strict=True), key=lambda two: two[1] / two[0])
    return rounds[ROUNDS // 2]


def run() -> None:
    for states in (1_000, 10_000):
        compare(f"S={states:,}, two threads", *in_new_process(race, states), "one thread")
