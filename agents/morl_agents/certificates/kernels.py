"""Dynamic programming for the best case over a confidence set.

The worst case is the best case for the opposite preference, so there is only one direction here.
Values have an entry for each state, one for the end of the episode, which is worth 0, and a last
one for the most that an outcome which was never seen can be worth.
"""

from typing import NamedTuple

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.compiled import internal, lean


class Rows(NamedTuple):
    """The outcomes of each pair, with intervals for their chances. The last row is the start."""

    offsets: Ints
    successor: Ints
    """The next state, or S where the outcome ends the episode."""
    lower: Floats
    upper: Floats
    missing: Floats
    """For each row, the most probability that its unseen outcomes can have."""
    allowed: Bools
    closed: bool
    """Whether every state is listed, so that an unseen outcome is one of them."""
    may_end: bool


class Problem(NamedTuple):
    """What to maximise. An array with one row serves every step."""

    rewards: Floats
    """(steps, pairs)."""
    policy: Ints
    """(steps, S): the action to take, or -1 for the best one."""
    caps: Floats
    """(H + 1,), or (1,) with no horizon: the most that any state is worth, listed or not."""
    gamma: float
    tolerance: float
    sweeps: int


@internal
def _best_case(rows: Rows, row: int, values: Floats, order: Ints) -> float:
    """The largest mean of `values` over a row's intervals, given that the last is the largest.

    It starts at the lower ends and hands out the rest in falling order of value. `order` keeps the
    row's order between calls, where an insertion sort has little left to do.
    """
    first, end = rows.offsets[row], rows.offsets[row + 1]
    total, rest = 0.0, 1.0
    for k in range(first, end):
        total += rows.lower[k] * values[rows.successor[k]]
        rest -= rows.lower[k]
    stride, moves_left = 1, 16 * (end - first)
    while stride:
        for k in range(first + stride, end):
            entry, place = order[k], k
            worth = values[rows.successor[entry]]
            while place - stride >= first and values[rows.successor[order[place - stride]]] < worth:
                order[place] = order[place - stride]
                place, moves_left = place - stride, moves_left - 1
            order[place] = entry
            # The row is far from sorted, so go on as Shell's sort. NumPy's is slow to compile.
            if moves_left < 0:
                stride, moves_left = end - first, 2**62
                break
        stride = 1 if stride == 2 else stride * 5 // 11
    share = min(max(rest, 0.0), rows.missing[row])
    total, rest = total + share * values[-1], rest - share
    for k in range(first, end):
        if rest <= 0:
            break
        share = min(rest, rows.upper[order[k]] - rows.lower[order[k]])
        total, rest = total + share * values[rows.successor[order[k]]], rest - share
    return float(total)


@internal
def _value_the_unseen(rows: Rows, values: Floats, cap: float) -> None:
    """It may be any listed state, the end if episodes can end, or a state worth `cap`."""
    most = -np.inf if rows.closed else cap
    for state in range(len(rows.allowed) + rows.may_end):
        most = max(most, values[state])
    values[-1] = most


@lean
def best_cases(rows: Rows, values: Floats, order: Ints, out: Floats) -> None:
    """Fill `out` (steps, rows) with the largest means of `values` (steps, S + 2)."""
    for step in range(len(out)):
        for row in range(len(rows.missing)):
            out[step, row] = _best_case(rows, row, values[step], order)


@lean
def upper_values(rows: Rows, problem: Problem, values: Floats, actions: Ints, order: Ints) -> float:
    """An upper bound on the start's value, by optimistic value iteration.

    `values` has H + 1 rows, the last of them 0, or with no horizon two equal ones. They come as
    upper bounds and are lowered. `actions` gets the maximisers.
    """
    rewards, policy, caps, gamma, tolerance, sweeps = problem
    n_states, n_actions = rows.allowed.shape
    stationary, never_ends = len(caps) == 1, rows.closed and not rows.may_end
    _value_the_unseen(rows, values[-1], caps[-1])
    for sweep in range(sweeps):
        step = 0 if stationary else sweeps - 1 - sweep
        now, later = values[step], values[step + 1]
        least, most = 0.0, -np.inf if never_ends else 0.0
        for state in range(n_states):
            best, fixed = -np.inf, policy[min(step, len(policy) - 1), state]
            for action in range(max(fixed, 0), n_actions if fixed < 0 else fixed + 1):
                if rows.allowed[state, action]:
                    pair = state * n_actions + action
                    value = rewards[min(step, len(rewards) - 1), pair]
                    value += gamma * _best_case(rows, pair, later, order)
                    if value > best:
                        best, actions[step, state] = value, action
            now[state] = min(best, now[state])
            change = now[state] - later[state]
            least, most = min(least, change), max(most, change)
        done = stationary and (most - least <= tolerance or sweep == sweeps - 1)
        if stationary:
            # Every iterate is an upper bound. Where no episode ends and every value has just
            # fallen, all will fall further by at least γ / (1 - γ) times the smallest fall.
            shift = gamma / (1 - gamma) * most if done and gamma < 1 else 0.0
            for state in range(n_states):
                now[state] = later[state] = now[state] + shift
            _value_the_unseen(rows, later, caps[0])
        _value_the_unseen(rows, now, caps[step])
        if done:
            break
    return _best_case(rows, len(rows.missing) - 1, values[0], order)
