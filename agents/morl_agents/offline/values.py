"""Values and occupancies by least-squares temporal differences (Bradtke and Barto, 1996).

A value is an intercept for the row's *level*, which is its state or its leaf of a tree, plus a
linear function of q *dense* features. With no dense features the method is exact dynamic
programming on the logged frequencies. Coefficients have p = levels + q entries, intercepts first.
Arrays over time have T rows: one for each step of a horizon, and otherwise a single one.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from morl_agents.offline.rows import sums_by
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.planning.planners.linear import solve_chain

_RIDGE = 1.0  # In rows, for features with a standard deviation of 1.
_CHUNK_ROWS = 1 << 12
# A sparse solver may take the columns one by one, where one dense factorisation serves them all.
_MANY_COLUMNS, _MOST_DENSE_LEVELS = 16, 2000


class Blocks(NamedTuple):
    """A matrix (p, p) whose block of levels by levels is sparse."""

    levels: Any
    upper: Floats
    lower: Floats
    corner: Floats

    def plus(self, other: "Blocks", factor: float = 1.0) -> "Blocks":
        return Blocks(*(ours + factor * theirs for ours, theirs in zip(self, other, strict=True)))

    def transposed(self) -> "Blocks":
        return Blocks(self.levels.T, self.lower.T, self.upper.T, self.corner.T)

    def times(self, x: Floats) -> Floats:
        top, bottom = np.split(x, [len(self.upper)])
        parts = self.levels @ top + self.upper @ bottom, self.lower @ top + self.corner @ bottom
        return np.concatenate(parts)


class Basis(NamedTuple):
    """The features φ of n rows: indicators of `level` (n,), and then `dense` (n, q)."""

    level: Ints
    n_levels: int
    dense: Floats

    def take(self, rows: Any) -> "Basis":
        return Basis(self.level[rows], self.n_levels, self.dense[rows])

    def times(self, coefficients: Floats) -> Floats:
        """φ·coefficients for each row: (n,) from (p,), and (n, k) from (p, k)."""
        values: Floats = coefficients.take(self.level, axis=0)
        if self.dense.shape[1]:
            values += self.dense @ coefficients[self.n_levels :]
        return values

    def totals(self, values: Floats) -> Floats:
        """Σ φ valuesᵀ, which is (p, k) for `values` (n, k)."""
        return np.vstack([sums_by(self.level, values, self.n_levels), self.dense.T @ values])

    def products(self, other: "Basis", weight: Floats) -> Blocks:
        """Σ weight φ φ'ᵀ, where φ' are the features of `other`."""
        size, q, counted = self.n_levels, self.dense.shape[1], np.flatnonzero(weight)
        if other is self:
            levels = sparse.diags_array(np.bincount(self.level, weight, size), format="csr")
        else:
            places = self.level[counted], other.level[counted]
            levels = sparse.csr_array((weight[counted], places), shape=(size, size))
        upper, lower, corner = np.zeros((size, q)), np.zeros((size, q)), np.zeros((q, q))
        for top in range(0, len(counted) if q else 0, _CHUNK_ROWS):
            rows = counted[top : top + _CHUNK_ROWS]
            ours = self.take(rows)
            theirs = ours if other is self else other.take(rows)
            upper += ours._indicators(weight[rows]) @ theirs.dense
            if other is not self:
                lower += theirs._indicators(weight[rows]) @ ours.dense
            corner += (ours.dense * weight[rows, None]).T @ theirs.dense
        return Blocks(levels, upper, (upper if other is self else lower).T, corner)

    def regression(self, weight: Floats) -> Callable[[Floats], Floats]:
        """A function that gives the weighted least-squares fit (n, k) of any targets (n, k)."""
        solver = Solver.of_gram(self.products(self, weight))
        return lambda targets: self.times(solver.solve(self.totals(weight[:, None] * targets)))

    def _indicators(self, weight: Floats) -> Any:
        """(levels, n), with each row's weight at its level."""
        n = len(weight)
        return sparse.csc_array((weight, self.level, np.arange(n + 1)), shape=(self.n_levels, n))


class Solver:
    """Solves (G − γH) x = b, where G = Σ φφᵀ has a ridge and H = Σ φφ'ᵀ.

    The levels alone form a Markov chain. That is solved first, and the dense features' slopes come
    from the Schur complement. A level with no rows gets x = b.
    """

    def __init__(self, gram: Blocks, onward: Blocks | None, gamma: float) -> None:
        size = gram.levels.diagonal()
        self._size = np.where(size > 0, size, 1)[:, None]
        system, self._chain = gram, None
        if onward is not None:
            system = gram.plus(onward, -gamma)
            self._chain = sparse.diags_array(gamma / self._size[:, 0]) @ onward.levels
        self._lower = system.lower
        self._spill = self._solve_levels(system.upper)
        ridge = _RIDGE * np.eye(len(system.corner))
        self._inverse = np.linalg.inv(system.corner + ridge - system.lower @ self._spill)

    @classmethod
    def of_gram(cls, gram: Blocks) -> "Solver":
        """Solves G x = b, which is a regression."""
        return cls(gram, None, 0.0)

    def solve(self, b: Floats) -> Floats:
        """x (p, k) for b (p, k)."""
        top, bottom = np.split(b, [len(self._size)])
        intercepts = self._solve_levels(top)
        slopes = self._inverse @ (bottom - self._lower @ intercepts)
        return np.vstack([intercepts - self._spill @ slopes, slopes])

    def _solve_levels(self, b: Floats) -> Floats:
        if self._chain is None or not b.size:
            return b / self._size
        if b.shape[1] >= _MANY_COLUMNS and len(b) <= _MOST_DENSE_LEVELS:
            return np.asarray(np.linalg.solve(np.eye(len(b)) - self._chain, b / self._size), float)
        return solve_chain(self._chain, b / self._size)


class Moments(NamedTuple):
    """All that is needed of some rows, which are weighted to look as if a policy had acted.

    Attributes:
        gram: Σ φφᵀ.
        onward: Σ φφ'ᵀ, with φ' the next features, which are 0 after an ending.
        reward: (p, d), Σ φrᵀ.
    """

    gram: Blocks
    onward: Blocks
    reward: Floats


class Chain:
    """What a policy does, as far as the features show it.

    Args:
        steps: the policy's moments at each step of the horizon, or one for all steps.
        start: (p,), the mean features at the start.
        gamma: the discount.
        horizon: the most steps, or None.

    Attributes:
        gram: that of the first step.
    """

    def __init__(
        self, steps: Sequence[Moments], start: Floats, gamma: float, horizon: int | None
    ) -> None:
        self._start, self._gamma, self._horizon = start, gamma, horizon
        self.gram = steps[0].gram
        regressions = [(moments, Solver.of_gram(moments.gram)) for moments in steps]
        self._steps = regressions * (horizon or 1) if len(steps) == 1 else regressions

    def values(self, w: Floats) -> Floats:
        """The coefficients (T + 1, p, d) of the returns from each step on.

        A level that no row leaves is worth as much as the worst one for the preference `w`, and no
        more than ending.
        """
        moments, _ = self._steps[0]
        n_levels = len(moments.gram.upper)
        if self._horizon is None:
            known, reaches_unknown = self._stationary_values
            worst = known[(known[:n_levels] @ w).argmin()]
            return np.stack([known + reaches_unknown * worst] * 2)
        values = np.zeros((self._horizon + 1, *moments.reward.shape))
        for step, (moments, regression) in reversed(list(enumerate(self._steps))):
            future = self._gamma * moments.onward.times(values[step + 1])
            now = values[step] = regression.solve(moments.reward + future)
            values[step, _unknown(moments)] = now[(now[:n_levels] @ w).argmin()]
        return values

    @cached_property
    def occupancy(self) -> Floats:
        """The expected discounted features (T, p). For a level, those are the visits to it."""
        features = self._start[:, None]
        if self._horizon is None:
            (gram, onward, _), _ = self._steps[0]
            density = Solver(gram, onward.transposed(), self._gamma).solve(features)
            return (features + self._gamma * onward.transposed().times(density)).T
        by_step = []
        for moments, regression in self._steps:
            by_step.append(features[:, 0])
            features = self._gamma * moments.onward.transposed().times(regression.solve(features))
        return np.array(by_step)

    @cached_property
    def _stationary_values(self) -> list[Floats]:
        """The returns if unknown levels paid nothing, and the discounted chance of meeting one."""
        moments, _ = self._steps[0]
        solver = Solver(moments.gram, moments.onward, self._gamma)
        solved = solver.solve(np.column_stack([moments.reward, _unknown(moments)]))
        return np.hsplit(solved, [-1])


def _unknown(moments: Moments) -> Bools:
    """(p,), true for each level that has no rows."""
    gram = moments.gram
    return np.append(gram.levels.diagonal() == 0, np.zeros(len(gram.corner), np.bool_))
