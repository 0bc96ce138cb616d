"""Walks over a model's graph."""

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.compiled import compiled, lean
from morl_envs.planning.kernels.lanes import prefetch
from morl_envs.planning.kernels.rows import Dynamics

_NEW, _ON_PATH, _DONE = range(3)
_AHEAD = 48


@lean
def follow_paths(
    dynamics: Dynamics, policy: Ints, starts: Ints, returns: Floats, discount: Floats, status: Ints,
    path: Ints,
) -> None:  # fmt: skip
    """Fill `returns` (S, d) along the paths from `starts`, where a state has at most one successor.

    It walks until the path ends, joins a known one or closes a cycle, and then walks back. The
    last three arguments are zeros (S,) to work in.
    """
    d = returns.shape[1]
    for start in starts:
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


@lean
def push_mass(offsets: Ints, successor: Ints, chance: Floats, mass: Floats, moved: Floats) -> None:
    """Pass each state's `mass` on to its successors in turn, and note it in `moved`."""
    last = len(successor) - _AHEAD
    for state in range(len(mass)):
        moved[state], mass[state] = mass[state], 0.0
        amount, entry = moved[state], offsets[state]
        while entry < offsets[state + 1] and amount:
            if entry < last:
                prefetch(mass, successor[np.uint64(entry + _AHEAD)])
            mass[np.uint32(successor[np.uint64(entry)])] += amount * chance[np.uint64(entry)]
            entry += 1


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
