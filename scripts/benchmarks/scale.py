"""Time and peak memory as the states grow; A=4, 5 successors, d=3. One run, in a new process."""

import numpy as np

import morl_envs as me
from benchmarks.measuring import (
    best_time,
    duration,
    in_new_process,
    peak_gigabytes,
    random_model,
    show,
    timed,
)


def measure(states: int, many: bool = True) -> str:
    preferences = me.sample_preferences(3, 8, seed=0)
    small = random_model(25_000, 4, 5, 3)
    repr([me.solve(small, preferences[0]), me.solve(small, preferences[:2])])
    building, model = timed(random_model, states, 4, 5, 3)
    one, best = timed(me.solve, model, preferences[0])
    returns, _ = timed(lambda: best.returns)
    times = {"build": building, "solve": one, "its returns": returns}
    if many:
        times["8 preferences"], _ = timed(me.solve, model, preferences)
    peak = peak_gigabytes()
    # The least that any method does, to show how this machine's memory scales.
    times["SciPy's P @ v"], _ = best_time(model.transitions.dot, lambda: np.ones(states))
    listed = ", ".join(f"{work} {duration(seconds)}" for work, seconds in times.items())
    return f"{listed}; peak {peak:.2f} GB"


def run() -> None:
    for states in (10**4, 10**5, 10**6):
        show(f"S={states:,}, {20 * states:,} transitions", in_new_process(measure, states))
