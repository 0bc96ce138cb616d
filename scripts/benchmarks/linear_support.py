"""Coverage set; S=20, A=4, 3 successors, d=3; to the loss of LinearSupport after 5 s."""

import contextlib
import io
import time

import numpy as np
from morl_baselines.multi_policy.linear_support.linear_support import LinearSupport

import morl_envs as me
from benchmarks.losses import race_to_loss, worst_loss
from benchmarks.measuring import REPEATS, random_model
from morl_envs._support.arrays import Floats

SECONDS = 5


def search(model: me.MOMDP) -> tuple[float, Floats]:
    """The time at which it added its last return, and the returns. Our `solve` is its solver."""
    support = LinearSupport(model.n_objectives, verbose=False)
    began, seconds, found = time.process_time(), 0.0, []
    with contextlib.redirect_stdout(io.StringIO()):
        while time.process_time() - began < SECONDS and (w := support.next_weight()) is not None:
            support.add_solution(me.solve(model, w).returns, w)
            if not np.array_equal(found, support.ccs):
                seconds, found = time.process_time() - began, list(support.ccs)
    return seconds, np.array(found)


def run() -> None:
    model = random_model(20, 4, 3, 3)
    me.coverage_set(model)
    runs = [search(model) for _ in range(REPEATS)]
    seconds, returns = min(runs, key=lambda run: (worst_loss(model, run[1]), run[0]))
    race_to_loss(model, returns, seconds, "LinearSupport", slack=1e-9)
