"""The states of the finite model: the points of a grid that lie near the data."""

from bisect import bisect
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from morl_agents.continuous.spaces import point_of
from morl_envs._support.arrays import Floats, Ints

_CELLS = np.unique(np.geomspace(1, 1024, 41).round()).astype(np.int64).tolist()
_MARGIN = 0.05
# The cuts are a mean of even ones and the data's quantiles, so that no cell is very narrow.
_EVEN_SHARE = 0.4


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


class Grid:
    """The unit cube, cut along each axis. A grid point is known by one number.

    Args:
        ticks: (n, cells + 1), where each axis is cut, rising from 0 to 1.
    """

    def __init__(self, ticks: Floats) -> None:
        self.ticks, self.n_axes, self.cells = ticks, len(ticks), ticks.shape[1] - 1
        self._strides = (self.cells + 1) ** np.arange(self.n_axes)

    @classmethod
    def fitted(cls, points: Floats, cells: int) -> "Grid":
        """Narrower cells where the points crowd, so that a few far ones do not make all wide."""
        even = np.linspace(0, 1, cells + 1)
        quantiles = np.quantile(points, even, axis=0).T
        quantiles[:, 0], quantiles[:, -1] = 0, 1
        return cls(_EVEN_SHARE * even + (1 - _EVEN_SHARE) * quantiles)

    @classmethod
    def finest(cls, points: Floats, most: int) -> "Grid":
        """The finest grid on which the points share their corners, and touch `most` / 2 at most."""
        count, n_axes = points.shape

        def touched(cells: int) -> int:
            return len(np.unique(cls.fitted(points, cells).corners(points)[0]))

        choices = [cells for cells in _CELLS if (cells + 1) ** n_axes < 2**63]
        cells = choices[max(bisect(choices, min(most, count) // 2, key=touched) - 1, 0)]
        # One cell cannot show a peak between its ends, so two are worth all of the anchors.
        return cls.fitted(points, 2 if cells == 1 and 3**n_axes <= min(most, count) else cells)

    def corners(self, points: Floats) -> tuple[Ints, Floats]:
        """The n + 1 grid points around each point (..., n), and weights that average to it.

        They are the corners of a simplex of Kuhn's triangulation, where a cell would have 2^n.
        Neighbouring cells are mirror images, so that no diagonal is favoured.
        """
        position, counts = np.empty(points.shape), np.arange(self.cells + 1.0)
        for axis, ticks in enumerate(self.ticks):
            position[..., axis] = np.interp(points[..., axis], ticks, counts)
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
        along = numbers[:, None] // self._strides % (self.cells + 1)
        points: Floats = self.ticks[np.arange(self.n_axes), along]
        return points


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
