"""The returns of a policy under which each state has at most one successor, in a single pass."""

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import compiled
from morl_envs.planning.kernels.rows import Dynamics

_NEW, _ON_PATH, _DONE = range(3)


@compiled
def follow_paths(dynamics: Dynamics, policy: Ints, returns: Floats) -> None:
    """Fill `returns` (S, d): walk until the path ends, joins a known one or circles, then back."""
    n_states, d = returns.shape
    status, path = np.zeros(n_states, np.int32), np.zeros(n_states, np.int32)
    discount = np.zeros(n_states)
    for start in range(n_states):
        state, length = start, 0
        while status[state] == _NEW:
            status[state], path[length], pair = _ON_PATH, state, policy[state]
            length, entry = length + 1, dynamics.offsets[pair]
            for i in range(d):
                returns[state, i] = dynamics.rewards[0, pair, i]
            # The end of an episode is a circle of one state, with a discount of 0.
            if entry < dynamics.offsets[pair + 1]:
                discount[state] = dynamics.gamma * dynamics.probability[entry]
                state = dynamics.successor[entry]
        if status[state] == _ON_PATH:
            first = length - 1
            while path[first] != state:
                first -= 1
            for i in range(d):
                lap, left = 0.0, 1.0
                for k in range(first, length):
                    lap, left = lap + left * returns[path[k], i], left * discount[path[k]]
                # Without a discount, planners only admit circles that pay nothing.
                returns[state, i] = lap / (1 - left) if left < 1 else 0.0
            status[state] = _DONE
        for k in range(length - 1, -1, -1):
            here = path[k]
            for i in range(d if status[here] != _DONE else 0):
                returns[here, i] += discount[here] * returns[state, i]
            status[here], state = _DONE, here
