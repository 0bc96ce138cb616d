"""A log's counts, kept apart in five folds, so that some rows can choose and others can judge."""

import zlib
from typing import NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats, Ints

N_FOLDS = 5
ENDED, CUT_OFF, SURVIVED = -1, -2, -3
"""The outcomes that are no next state. SURVIVED is a cut-off that is known not to be an ending."""
_MOST_SHARE_OF_A_UNIT = 0.05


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
    def empty(cls, d: int) -> "Folds":
        cells, rows = np.zeros((0, 4), np.int32), np.zeros(0, np.int64)
        return cls(cells, rows, np.zeros((0, d)), cells[:, :3], np.zeros((0, d, d)))

    def adding(self, cells: Ints, rows: Ints, reward: Floats) -> "Folds":
        """These counts and more, given as the first three attributes but with repeats."""
        rows, reward = np.append(self.rows, rows), np.vstack([self.reward, reward])
        first, cell = _groups(cells := np.vstack([self.cells, cells], dtype=np.int32))
        total = np.bincount(cell, rows)
        # Summing deviations from one of a cell's rewards keeps equal rewards exactly equal.
        deviation = reward - reward[first][cell]
        shift = sums_by(cell, rows[:, None] * deviation, len(first)) / total[:, None]
        deviation -= shift[cell]

        cells = cells[first]
        first_of_pair, pair = _groups(cells[:, :3])
        pairs, d = cells[first_of_pair, :3], reward.shape[1]
        scatter = np.stack(
            [
                sums_by(pair[cell], (rows * deviation[:, i])[:, None] * deviation, len(pairs))
                for i in range(d)
            ],
            axis=1,
        )
        scatter[_groups(np.vstack([pairs, self.pairs]))[1][len(pairs) :]] += self.scatter
        return Folds(cells, total.astype(np.int64), reward[first] + shift, pairs, scatter)


def folds_of_units(labels: list[str], unit: Ints, rows: Ints) -> Ints | None:
    """Each row's fold, by the label of its unit, which so keeps its fold from one log to the next.

    None where units are too few to fill the folds evenly.
    """
    if np.bincount(unit, rows).max() > _MOST_SHARE_OF_A_UNIT * rows.sum():
        return None
    return np.array([zlib.crc32(label.encode()) % N_FOLDS for label in labels], np.int8)[unit]


def deal(rows: Ints, rng: np.random.Generator) -> tuple[Ints, Ints, Ints]:
    """Deal rows to the folds at random. Returns each hand's position in `rows`, fold and size."""
    hands = rng.multinomial(rows, np.full(N_FOLDS, 1 / N_FOLDS))
    position, fold = np.nonzero(hands)
    return position, fold, hands[position, fold]


def sums_by(group: Ints, values: Floats, n_groups: int) -> Floats:
    """The sums (n_groups, d) of `values` (n, d)."""
    return np.stack([np.bincount(group, x, n_groups) for x in values.T], axis=1, dtype=float)


def _groups(keys: Ints) -> tuple[Ints, Ints]:
    """The position of one of each distinct row of `keys`, in sorted order, and each row's group."""
    columns = [column - SURVIVED for column in keys.T]
    flat = np.ravel_multi_index(columns, [column.max() + 1 for column in columns])
    _, first, group = np.unique(flat, return_index=True, return_inverse=True)
    return first, group
