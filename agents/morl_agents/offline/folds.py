"""A log's counts, kept apart in five folds, so that some rows can choose and others can judge."""

from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats, Ints

N_FOLDS = 5
ENDED, CUT_OFF, SURVIVED = -1, -2, -3
"""The outcomes that are no next state. SURVIVED is a cut-off that is known not to be an ending."""


class Folds(NamedTuple):
    """All that advice needs of the rows. Its size is bounded by the model's, and not the log's.

    Attributes:
        cells: (n, 4), each distinct fold, state, action and outcome.
        rows: (n,), how many rows each cell has.
        reward: (n, d), their mean reward.
        pairs: (m, 3), each distinct fold, state and action.
        scatter: (m, d, d), the sums of products of rewards' deviations from their cells' means.
    """

    cells: Ints
    rows: Ints
    reward: Floats
    pairs: Ints
    scatter: Floats

    @classmethod
    def of(cls, cells: Ints, rows: Ints, reward: Floats) -> "Folds":
        """Sum up the first three attributes, given with cells that may repeat."""
        first, cell = _groups(cells)
        total = np.bincount(cell, rows)
        # Summing deviations from one of a cell's rewards keeps equal rewards exactly equal.
        deviation = reward - reward[first][cell]
        shift = sums_by(cell, rows[:, None] * deviation, len(first)) / total[:, None]
        deviation -= shift[cell]

        cells = cells[first].astype(np.int32)
        first_of_pair, pair = _groups(cells[:, :3])
        pairs, pair = cells[first_of_pair, :3], pair[cell]
        scatter = [sums_by(pair, (rows * x)[:, None] * deviation, len(pairs)) for x in deviation.T]
        return cls(
            cells, total.astype(np.int64), reward[first] + shift, pairs, np.stack(scatter, 1)
        )

    def merged(self, other: "Folds") -> "Folds":
        """The rows of both."""
        joined: list[Any] = [np.concatenate(parts) for parts in zip(self, other, strict=True)]
        cells, rows, reward, pairs, scatter = joined
        both = Folds.of(cells, rows, reward)
        np.add.at(both.scatter, _groups(pairs)[1], scatter)
        return both


def sums_by(group: Ints, values: Floats, n_groups: int) -> Floats:
    """The sums (n_groups, d) of `values` (n, d)."""
    return np.stack([np.bincount(group, x, n_groups) for x in values.T], axis=1, dtype=float)


def _groups(keys: Ints) -> tuple[Ints, Ints]:
    """The position of one of each distinct row of `keys`, in sorted order, and each row's group."""
    columns = [column - SURVIVED for column in keys.T]
    flat = np.ravel_multi_index(columns, [column.max() + 1 for column in columns])
    _, first, group = np.unique(flat, return_index=True, return_inverse=True)
    return first, group
