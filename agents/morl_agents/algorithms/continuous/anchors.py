"""The states of the finite model: the points of a grid that lie near the data."""

from bisect import bisect
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from morl_agents.algorithms.continuous.spaces import point_of
from morl_envs._support.arrays import Floats, Ints

_CELLS = np.unique(np.geomspace(1, 1024, 41).round()).astype(np.int64).tolist()
_MARGIN = 0.05
_ANCHORS_PER_POINT = 0.5


class Scale(NamedTuple):
    """The box that the data fill. Mapping it to the unit cube takes away the axes' units."""

    low: Floats
    width: Floats

    @classmethod
    def around(cls, points: Floats, bounds: Floats) -> "Scale":
        """The range of the points with a margin to explore, within the space's bounds (2, n)."""
        least, most = points.min(axis=0), points.max(axis=0)
        margin = _MARGIN * (most - least)
        low = np.minimum(least, np.maximum(least - margin, bounds[0]))
        high = np.maximum(most, np.minimum(most + margin, bounds[1]))
        return cls(low, np.where(high > low, high - low, 1.0))

    def to_unit(self, points: Floats) -> Floats:
        return (points - self.low) / self.width


class Grid(NamedTuple):
    """The unit cube with so many cells along each axis. A grid point is known by one number."""

    cells: int
    n_axes: int

    @classmethod
    def finest(cls, points: Floats, most: int) -> "Grid":
        """The finest grid on which the points share their corners, and touch at most so many."""
        most = min(most, int(_ANCHORS_PER_POINT * len(points)))
        grids = [cls(cells, points.shape[1]) for cells in _CELLS]
        grids = [grid for grid in grids if (grid.cells + 1) ** grid.n_axes < 2**63]
        fitting = bisect(grids, most, key=lambda grid: len(np.unique(grid.corners(points)[0])))
        return grids[max(fitting - 1, 0)]

    def corners(self, points: Floats) -> tuple[Ints, Floats]:
        """The n + 1 grid points around each point (..., n), and weights that average to it.

        They are the corners of a simplex of Kuhn's triangulation, where a cell would have 2^n.
        Neighbouring cells are mirror images, so that no diagonal is favoured.
        """
        position = np.clip(points, 0.0, 1.0) * self.cells
        cell = np.minimum(position.astype(np.int64), self.cells - 1)
        mirrored = cell % 2
        origin = cell + mirrored
        offset = np.abs(position - origin)
        order = np.argsort(-offset, axis=-1)
        moves = np.take_along_axis((1 - 2 * mirrored) * self._strides, order, axis=-1)
        numbers = np.concatenate([(origin @ self._strides)[..., None], moves], axis=-1)
        weights = np.zeros(numbers.shape)
        weights[..., 0], weights[..., 1:] = 1.0, np.sort(offset, axis=-1)[..., ::-1]
        weights[..., :-1] -= weights[..., 1:]
        return numbers.cumsum(axis=-1), weights

    def points(self, numbers: Ints) -> Floats:
        points: Floats = numbers[:, None] // self._strides % (self.cells + 1) / self.cells
        return points

    @property
    def _strides(self) -> Ints:
        return (self.cells + 1) ** np.arange(self.n_axes)


class Anchors(Sequence[tuple[float, ...]]):
    """Some points of a grid. As a model's states, each is a tuple in the observations' units.

    Args:
        scale: maps observations to the grid's unit cube.
        grid: the grid.
        numbers: its points that are anchors, in rising order.

    Attributes:
        points: (S, n), the anchors in the unit cube.
    """

    def __init__(self, scale: Scale, grid: Grid, numbers: Ints) -> None:
        self.scale, self.grid, self._numbers = scale, grid, numbers
        self.points = grid.points(numbers)

    def around(self, points: Floats) -> tuple[Ints, Floats]:
        """As `Grid.corners`, in anchors. The nearest anchor stands in for a corner that is none."""
        numbers, weights = self.grid.corners(points)
        found = np.minimum(self._numbers.searchsorted(numbers), len(self) - 1)
        if (missing := self._numbers[found] != numbers).any():
            absent, which = np.unique(numbers[missing], return_inverse=True)
            found[missing] = self._tree.query(self.grid.points(absent))[1][which]
        return found, weights

    def nearest(self, observation: Any) -> int:
        """The index of the anchor that is nearest to an observation."""
        point = self.scale.to_unit(point_of(observation, (self.grid.n_axes,)))
        return int(self._tree.query(np.clip(point, 0.0, 1.0))[1])

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        return tuple((self.scale.low + self.scale.width * self.points[index]).tolist())
