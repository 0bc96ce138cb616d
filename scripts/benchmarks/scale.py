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
    verdict,
)


def measure(states: int) -> str:
    preferences = me.sample_preferences(3, 8, seed=0)
    repr(me.solve(random_model(500, 4, 5, 3), preferences))
    idle = peak_gigabytes()
    building, model = timed(random_model, states, 4, 5, 3)
    one, best = timed(me.solve, model, preferences[0])
    returns, _ = timed(lambda: best.returns)
    eight, _ = timed(me.solve, model, preferences)
    peak = peak_gigabytes()
    # The least that any method does, to show how this machine's memory scales.
    product, _ = best_time(model.transitions.dot, lambda: np.ones(states))
    return (
        f"build {duration(building)}, solve {duration(one)}, returns {duration(returns)}, "
        f"8 preferences {duration(eight)}; peak {peak:.2f} GB, {peak - idle:.3f} above idle "
        f"{verdict(peak < 2, '2 GB')}; SciPy's P @ v {duration(product)}"
    )


def run() -> None:
    for states in (10**4, 10**5, 10**6):
        show(f"S={states:,}, {20 * states:,} transitions", in_new_process(measure, states))
