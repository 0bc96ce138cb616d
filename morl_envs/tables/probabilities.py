"""A model table's probabilities: rounding, percentages, and agreement between steps."""

from typing import NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.memory import require_memory
from morl_envs.model.outcomes import SUM_TOLERANCE
from morl_envs.tables.table import Table

_MOST_ROUNDING = 0.05


class TableOutcomes(NamedTuple):
    """A model's outcomes: the row that stands for each, its probability and its reward."""

    rows: Ints
    probability: Floats
    reward: Floats


def outcomes_of_table(table: Table, given: Floats) -> TableOutcomes:
    """Outcomes whose probabilities sum to 1. A `step` column gives rewards of shape (H, n, d)."""
    pair = table.state.astype(np.int64) * len(table.actions) + table.action
    if table.step is None:
        return TableOutcomes(np.arange(len(pair)), _renormalized(table, given, pair), table.reward)
    step = _steps(table, table.step)
    probability = _renormalized(table, given, pair * (step.max() + 1) + step)
    return _by_step(table, probability, pair, step, table.step.min())


def _renormalized(table: Table, given: Floats, distribution: Ints) -> Floats:
    _, group = np.unique(distribution, return_inverse=True)
    if (np.abs(np.bincount(group, given) / 100 - 1) <= _MOST_ROUNDING).all():
        table.notices.append(f"{table.name}: the probabilities sum to 100, so are read as percent")
        given = given / 100
    for row in np.flatnonzero((given < 0) | (given > 1 + SUM_TOLERANCE))[:1]:
        cause = f"{given[row]:g} is not a probability; use 0 to 1, or a percentage such as 70%"
        raise table.error(row, "probability", cause)
    sums = np.bincount(group, given)[group]
    gaps = np.abs(sums - 1)
    if gaps.max() <= SUM_TOLERANCE:
        return given
    explained = np.minimum(np.bincount(group, _rounding(given)), _MOST_ROUNDING)[group]
    for row in np.flatnonzero(gaps > explained + SUM_TOLERANCE)[:1]:
        raise table.error(
            row,
            "probability",
            f"the probabilities of {table.name_pair(row)} sum to {sums[row]:.9g}, not 1; "
            "correct them, or look for a missing, repeated or misspelt row",
        )
    worst, count = int(gaps.argmax()), len(np.unique(group[gaps > SUM_TOLERANCE]))
    table.notices.append(
        f"{table.name}: renormalised the rounded probabilities of {count:,} "
        f"pair{'s' * (count > 1)}; those of {table.name_pair(worst)} summed to {sums[worst]:.9g}"
    )
    renormalized: Floats = given / sums
    return renormalized


def _rounding(given: Floats) -> Floats:
    """Half a unit of each number's last digit. 0.7 is taken for 0.70: tenths are never rounded."""
    slack = np.zeros(len(given))
    for digits in range(8, 1, -1):
        slack[np.abs(given - given.round(digits)) < 1e-12] = 0.5 * 10.0**-digits
    return slack


def _steps(table: Table, given: Floats) -> Ints:
    for row in np.flatnonzero((given < 0) | (given != np.floor(given)))[:1]:
        raise table.error(row, "step", f"{given[row]:g} is not a step; count 0, 1, 2 and so on")
    distinct, step = np.unique(given, return_inverse=True)
    expected = np.arange(len(distinct)) + min(distinct[0], 1)
    for gap in np.flatnonzero(distinct != expected)[:1]:
        cause = f"step {expected[gap]:g} has no rows; give every step from 0 to the last"
        raise table.error((step == gap).argmax(), "step", cause)
    if distinct[0]:
        table.notices.append(f"{table.name}: its steps count from 1, and a policy's from 0")
    return step


def _by_step(
    table: Table, probability: Floats, pair: Ints, step: Ints, first_step: float
) -> TableOutcomes:
    horizon = int(step.max()) + 1
    key = (pair * len(table.states) + table.next_state) * 2 + table.terminal
    counts = np.bincount(step)
    if (counts == counts[0]).all():
        # Where every step lists the same outcomes, each keeps its own reward.
        rows = np.lexsort((key, step)).reshape(horizon, -1)
        if all((column[rows] == column[rows[0]]).all() for column in (key, probability)):
            return TableOutcomes(rows[0], probability[rows[0]], table.reward[rows])
    _, first, outcome = np.unique(key, return_index=True, return_inverse=True)
    require_memory(
        horizon * len(first) * (24.0 + 16 * len(table.objectives)),
        f"{table.name}, with {horizon:,} steps of {len(first):,} outcomes,",
        "drop the step column unless the rewards depend on it",
    )
    chance = np.zeros((horizon, len(first)))
    np.add.at(chance, (step, outcome), probability)
    highest = chance.max(axis=0)
    for at, which in np.argwhere(highest - chance > SUM_TOLERANCE)[:1]:
        row = first[which]
        raise table.error(
            row,
            "step",
            f"this outcome of {table.name_pair(row)} has probability {chance[at, which]:g} at "
            f"step {at + first_step:g} and {highest[which]:g} at another; only rewards "
            "may depend on the step, so repeat every outcome or put the step in the state",
        )
    weighted = np.zeros((*chance.shape, len(table.objectives)))
    np.add.at(weighted, (step, outcome), probability[:, None] * table.reward)
    return TableOutcomes(first, chance[0], weighted / np.where(chance > 0, chance, 1.0)[..., None])
