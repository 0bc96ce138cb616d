"""Walks over a model's graph."""

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.compiled import compiled
from morl_envs.planning.kernels.rows import Dynamics

_NEW, _ON_PATH, _DONE = range(3)


@compiled
def follow_paths(dynamics: Dynamics, policy: Ints, returns: Floats) -> None:
    """Fill `returns` (S, d) for a policy under which each state has at most one successor.

    It walks until the path ends, joins a known one or closes a cycle, and then walks back.
    """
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
            # The end of an episode is a cycle of one state, with a discount of 0.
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
                # Without a discount, planners only admit cycles that pay nothing.
                returns[state, i] = lap / (1 - left) if left < 1 else 0.0
            status[state] = _DONE
        for k in range(length - 1, -1, -1):
            here = path[k]
            for i in range(d if status[here] != _DONE else 0):
                returns[here, i] += discount[here] * returns[state, i]
            status[here], state = _DONE, here


@compiled
def drop_dead_ends(
    offsets: Ints, entering: Ints, pairs: Bools, counts: Ints, n_actions: int
) -> None:
    """Unmark the pairs that enter a state whose count of marked pairs is, or falls to, zero."""
    dead = [state for state in range(len(counts)) if counts[state] == 0]
    while dead:
        state = dead.pop()
        for pair in entering[offsets[state] : offsets[state + 1]]:
            if pairs[pair]:
                pairs[pair] = False
                counts[pair // n_actions] -= 1
                if counts[pair // n_actions] == 0:
                    dead.append(pair // n_actions)
