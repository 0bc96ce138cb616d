"""Many sets of vectors at once: their sums, and their undominated points. More is better."""

from typing import NamedTuple

import moocore
import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints, offsets_of, row_of_each

_BLOCK = 200_000


class VectorSets(NamedTuple):
    """Vectors (n, d), the set (a state or a pair) that owns each, and the nodes that earn each."""

    points: Floats
    owner: Ints
    tags: Ints

    def take(self, rows: Ints | Bools) -> "VectorSets":
        return VectorSets(self.points[rows], self.owner[rows], self.tags[rows])

    def by_owner(self) -> "VectorSets":
        return self.take(self.owner.argsort(stable=True))


def joined(*parts: VectorSets) -> VectorSets:
    return VectorSets(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def undominated(points: Floats, groups: Ints, cell: Floats | float) -> Bools:
    """Mark the points whose cell of a grid no other of their group dominates, one for each cell.

    A point that goes is less than a cell better, in every objective, than one that stays.
    Within a cell the first point stays.
    """
    cells = np.rint(points / cell)
    if cells.shape[1] == 1:
        cells = np.column_stack([cells, np.zeros(len(cells))])
    if len(groups) and groups.min() < groups.max():
        # Each group is moved along a diagonal, out of reach of the others, so one filter does all.
        for column, direction in ((0, 1.0), (1, -1.0)):
            ranks = np.unique(cells[:, column], return_inverse=True)[1]
            cells[:, column] = ranks + direction * len(cells) * groups
    if len(cells) < 2:
        return np.ones(len(cells), np.bool_)
    return np.asarray(moocore.is_nondominated(cells, maximise=True), np.bool_)


def rows_of(owners: Ints, wanted: Ints) -> tuple[Ints, Ints]:
    """A join: all (i, row) with `owners[row] == wanted[i]`, given `owners` in rising order."""
    first = owners.searchsorted(wanted)
    offsets = offsets_of(owners.searchsorted(wanted, "right") - first)
    position = row_of_each(offsets)
    return position, np.arange(len(position)) + (first - offsets[:-1])[position]


def cross_sums(left: VectorSets, right: VectorSets, groups: Ints) -> VectorSets:
    """The sums of two points of one owner, with the tags of both. `right` is sorted by owner.

    Most of the sums that are dominated within `groups[owner]` are left out.
    """
    sizes = np.bincount(right.owner, minlength=len(groups))[left.owner]
    cuts = np.flatnonzero(np.diff(sizes.cumsum() // _BLOCK)) + 1
    blocks = []
    for block in np.split(np.arange(len(sizes)), cuts):
        part = left.take(block)
        i, j = rows_of(right.owner, part.owner)
        sums = part.points.T.take(i, axis=1) + right.points.T.take(j, axis=1)
        keep = np.flatnonzero(_may_be_undominated(sums, groups[part.owner][i]))
        i, j = i[keep], j[keep]
        blocks.append(
            VectorSets(sums.T[keep], part.owner[i], np.hstack([part.tags[i], right.tags[j]]))
        )
    return joined(*blocks)


def _may_be_undominated(columns: Floats, groups: Ints) -> Bools:
    """A quick first filter for points (d, n), which needs no sorting.

    It bins all objectives but the last, and drops a point if a bin that is higher in all of them
    holds a point that is higher in the last too.
    """
    (*binned, last), n = columns, len(groups)
    n_groups = int(np.ptp(groups)) + 1 if n else 1
    n_bins = int((n / n_groups / 2) ** (1 / max(len(binned), 1)))
    if n_bins < 4:
        return np.ones(n, np.bool_)
    place, diagonal = groups - groups.min(), 0
    for column in binned:
        bins = (column.max() - column) * ((n_bins - 1) / (np.ptp(column) or 1.0))
        place, diagonal = place * (n_bins + 1) + bins.astype(np.int64), diagonal * (n_bins + 1) + 1
    best = np.full((n_groups, *[n_bins + 1] * len(binned)), -np.inf)
    np.maximum.at(best.ravel(), place + diagonal, last)
    for axis in range(1, best.ndim):
        best = np.maximum.accumulate(best, axis)
    return np.asarray(last >= best.ravel()[place])
