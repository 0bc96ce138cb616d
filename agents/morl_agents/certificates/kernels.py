"""Dynamic programming for the best case over a confidence set.

The worst case is the best case for the opposite preference, so there is only one direction here.
"""

from typing import NamedTuple

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.compiled import compiled, internal

_ENDLESS = 2**62


class Rows(NamedTuple):
    """Each pair's outcomes with their intervals. The last row is the start distribution."""

    offsets: Ints
    outcome: Ints
    frequency: Floats
    lower: Floats
    upper: Floats
    missing: Floats
    allowed: Bools
    gamma: float
    closed: bool
    """Whether an unseen outcome is among the listed states, and not a phantom."""
    may_end: bool


@compiled
def best_case(rows: Rows, row: int, values: Floats, unseen: float, order: Ints) -> float:
    """The largest mean of `values` over a row's intervals, given that `unseen` is worth the most.

    It starts at the lower ends and hands out the rest in falling order of value. `order` keeps the
    row's order between calls, where an insertion sort has little left to do.
    """
    first, end = rows.offsets[row], rows.offsets[row + 1]
    total, rest = 0.0, 1.0
    for k in range(first, end):
        total += rows.lower[k] * values[rows.outcome[k]]
        rest -= rows.lower[k]
    gap, patience = 1, 16 * (end - first)
    while gap:
        for k in range(first + gap, end):
            entry, place = order[k], k
            worth = values[rows.outcome[entry]]
            while place - gap >= first and values[rows.outcome[order[place - gap]]] < worth:
                order[place] = order[place - gap]
                place, patience = place - gap, patience - 1
            order[place] = entry
            if patience < 0:  # Far from sorted: go on as Shell's sort. NumPy's is slow to compile.
                gap, patience = end - first, _ENDLESS
                break
        gap = 1 if gap == 2 else gap * 5 // 11
    share = min(max(rest, 0.0), rows.missing[row])
    total, rest = total + share * unseen, rest - share
    for k in range(first, end):
        if rest <= 0:
            break
        share = min(rest, rows.upper[order[k]] - rows.lower[order[k]])
        total, rest = total + share * values[rows.outcome[order[k]]], rest - share
    return total


@internal
def _spread_out(rows: Rows, by_state: Floats, cap: float, by_outcome: Floats) -> float:
    """Fill the values by outcome, with termination worth 0, and return an unseen one's."""
    most = 0.0 if rows.may_end else -np.inf
    for state in range(len(by_state)):
        by_outcome[2 * state] = by_state[state]
        most = max(most, by_state[state])
    return most if rows.closed else max(most, cap)


@compiled
def upper_values(
    rows: Rows, paid: Floats, policy: Ints, caps: Floats, tolerance: float, sweeps: int,
    values: Floats, actions: Ints,
) -> float:  # fmt: skip
    """An upper bound on the start's value, for `policy`, or for any action where that is -1.

    `paid` is (pairs, steps). `values` has H + 1 rows, the last 0, or with no horizon one row that
    starts as an upper bound; `caps` bounds each row. `actions` gets the maximisers.
    """
    n_states, n_actions = rows.allowed.shape
    stationary, order = len(values) == 1, np.arange(len(rows.outcome))
    later = np.zeros(2 * n_states)
    for sweep in range(sweeps if stationary else len(values) - 1):
        step = 0 if stationary else len(values) - 2 - sweep
        following = min(step + 1, len(values) - 1)
        unseen = _spread_out(rows, values[following], caps[following], later)
        shifts = rows.closed and not rows.may_end
        least, most = (np.inf, -np.inf) if shifts else (0.0, 0.0)
        for state in range(n_states):
            best, fixed = -np.inf, policy[min(step, len(policy) - 1), state]
            for action in range(max(fixed, 0), n_actions if fixed < 0 else fixed + 1):
                if rows.allowed[state, action]:
                    pair = state * n_actions + action
                    value = paid[pair, min(step, paid.shape[1] - 1)]
                    value += rows.gamma * best_case(rows, pair, later, unseen, order)
                    if value > best:
                        best, actions[step, state] = value, action
            if best > caps[step]:
                best, least, most = caps[step], min(least, 0.0), max(most, 0.0)
            least, most = min(least, best - later[2 * state]), max(most, best - later[2 * state])
            values[step, state] = best
        # From an upper bound every iterate is one. The residuals say how much is still to come.
        if stationary and (most - least <= tolerance or sweep == sweeps - 1):
            if shifts and rows.gamma < 1:
                for state in range(n_states):
                    values[0, state] += rows.gamma / (1 - rows.gamma) * min(most, 0.0)
            break
    unseen = _spread_out(rows, values[0], caps[0], later)
    return best_case(rows, len(rows.missing) - 1, later, unseen, order)


@compiled
def add_blame(
    rows: Rows, paid: Floats, reward_slack: Floats, caps: Floats,
    values: Floats, actions: Ints, bar: Floats, blame: Floats,
) -> None:  # fmt: skip
    """Add each row's share of a bound's slack: how often it is met, times its own slack.

    Beside the maximiser, an action is met in proportion as its bound is above the state's `bar`.
    Those would only take the maximiser's place once that was known better.
    """
    n_states, n_actions = rows.allowed.shape
    order, later = np.arange(len(rows.outcome)), np.zeros(2 * n_states)
    mass, share, future = np.zeros(n_states), np.zeros(n_actions), np.zeros(n_actions)
    start, unseen = len(rows.missing) - 1, _spread_out(rows, values[0], caps[0], later)
    blame[start] += best_case(rows, start, later, unseen, order) - _flow(
        rows, start, 1.0, later, mass
    )
    for step in range(len(values) - 1 if len(values) > 1 else 200):
        now, following = min(step, len(values) - 1), min(step + 1, len(values) - 1)
        column, onward = min(step, paid.shape[1] - 1), np.zeros(n_states)
        unseen = _spread_out(rows, values[following], caps[following], later)
        for state in range(n_states):
            if mass[state] < 1e-7:
                continue
            total = 0.0
            for action in range(n_actions):
                row, share[action] = state * n_actions + action, 0.0
                if rows.allowed[state, action]:
                    future[action] = best_case(rows, row, later, unseen, order)
                    lead = paid[row, column] + rows.gamma * future[action] - bar[now, state]
                    share[action] = max(lead, 1e-300 * (action == actions[now, state]))
                    total += share[action]
            for action in range(n_actions):
                if share[action] > 0:
                    row, met = state * n_actions + action, mass[state] * (share[action] / total)
                    slack = future[action] - _flow(rows, row, rows.gamma * met, later, onward)
                    blame[row] += met * max(reward_slack[row, column] + rows.gamma * slack, 0.0)
        mass = onward


@internal
def _flow(rows: Rows, row: int, mass: float, values: Floats, onward: Floats) -> float:
    """Send `mass` on by the row's frequencies, and return their mean of `values`."""
    mean = 0.0
    for k in range(rows.offsets[row], rows.offsets[row + 1]):
        mean += rows.frequency[k] * values[rows.outcome[k]]
        if rows.outcome[k] % 2 == 0:
            onward[rows.outcome[k] // 2] += mass * rows.frequency[k]
    return mean
