"""The exact fronts of four-room-v0, checked against its known optimal values. One run."""

import math

import mo_gymnasium as mo_gym
import numpy as np

import morl_envs as me
from benchmarks.measuring import duration, peak_gigabytes, require_agreement, show, timed

PREFERENCES = np.array([(0, 1, 0), (0.2, 0.4, 0.4), (0.8, 0.1, 0.1)])
OPTIMAL_VALUES = {
    0.9: (0.908415, 0.517655, 0.380364),
    0.99: (3.95982, 3.460686, 3.50327),
    1.0: (5.0, 5.0, 5.0),
}


def run() -> None:
    # The environment is deterministic, so one sample of each pair is its exact model.
    simulator = me.GenerativeModel(mo_gym.make("four-room-v0"), seed=0)
    seconds, sampled = timed(simulator.estimate, 1, None, math.inf)
    show(f"{sampled.n_states:,} states from {simulator.steps:,} steps", duration(seconds))
    for gamma in (0.9, 1.0):  # This compiles what the timed runs need.
        me.solve(sampled.replace(gamma=gamma), PREFERENCES[1:])
    me.solve(sampled.replace(gamma=0.9), PREFERENCES[1])
    for gamma, known in OPTIMAL_VALUES.items():
        solving, best = timed(me.solve, sampled.replace(gamma=gamma), PREFERENCES)
        covering, front = timed(me.coverage_set, sampled.replace(gamma=gamma))
        from_front = (PREFERENCES @ front.returns.T).max(axis=1)
        require_agreement("our values and the known ones", [best.value, from_front], known, 1e-5)
        result = f"3 preferences {duration(solving)}; front of {len(front)} {duration(covering)}"
        show(f"γ={gamma:g}", f"{result}, gap {front.gap:g}")
    show("peak memory", f"{peak_gigabytes():.1f} GB")
