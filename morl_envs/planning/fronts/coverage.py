"""The convex coverage set, by optimistic linear support.

V*(w) is convex and the set's own value u(w) is linear on each cell, so their difference peaks at a
corner of u. Solving at every corner therefore either finds a better policy or proves the gap.
"""

import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import FrontLimitWarning, Message, Option
from morl_envs._support.memory import available_bytes, require_memory
from morl_envs._support.progress import report_progress
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.fronts.corners import (
    Corners,
    best_points,
    corners_of,
    natural_scale,
    on_simplex,
)
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.planners.base import Optima, WarmStart
from morl_envs.planning.planners.policy_evaluation import evaluate_policy
from morl_envs.planning.policies import PolicyArray
from morl_envs.planning.solving import planner_for

# The most array entries held for one batch of policies, and for warm starts.
_BATCH_ENTRIES = 20_000_000
_WARM_ENTRIES = 30_000_000
_MOST_CORNERS = 50_000
# What Qhull may make in all, for each corner allowed. With d objectives a facet costs about d².
_FACET_COST_PER_CORNER = 2 * 15**2


def coverage_set(model: MOMDP, epsilon: float = 0.0, *, max_corners: int | None = None) -> Front:
    """Find, for every preference on the simplex, a policy that loses at most `epsilon`.

    Args:
        model: the model to solve.
        epsilon: the loss allowed, in the rewards' own units. With 0 the set is exact, to 1e-9 of
            each objective's range, and the same in any units.
        max_corners: about the most preferences to solve for. The default is 50,000, falling to
            500 for the largest models. A search that stops there gives a `FrontLimitWarning`.

    Returns:
        The policies and their returns, with the `gap` that was proven.

    Raises:
        ValueError: the set needs a reward so large that rounding would hide the others.
        InfiniteReturnError: with no discount and no horizon, a return has no finite value.
        TooLargeError: the policies cannot fit in memory.
    """
    front = search_front(model, epsilon, max_corners)
    if not front.complete:
        warnings.warn(
            Message(
                f"the coverage set stopped at its limit with {len(front):,} policies and a proven "
                f"gap of {front.gap:.3g}; raise ",
                Option("epsilon"),
                " or ",
                Option("max_corners"),
                ", or solve for single preferences",
            ),
            FrontLimitWarning,
            stacklevel=2,
        )
    return front


def search_front(model: MOMDP, epsilon: float, max_corners: int | None) -> Front:
    """`coverage_set` without its warning, for callers that read `complete` themselves."""
    search = _Search(model, checks.number("epsilon", epsilon, 0))
    if max_corners is None:
        sweeps = 2 * model.horizon if model.horizon else 30
        affordable = 40_000_000_000 // (search.flat.sweep_work * sweeps)
        max_corners = min(max(500, affordable), _MOST_CORNERS)
    return search.run(checks.whole_number("max_corners", max_corners))


class _Candidate(NamedTuple):
    """A policy, with its return signed so that more is better."""

    point: Floats
    policy: Ints
    everywhere: Floats | None
    """Its returns (S, d) from every state, if they are kept for warm starts."""


class _Improvement(NamedTuple):
    """A policy that beats the set at a corner. `gain` is in units of the least that counts."""

    gain: float
    corner: Floats
    policy: Ints


class _Search:
    """The policies found so far. It starts with those for each objective alone, and for all."""

    def __init__(self, model: MOMDP, epsilon: float) -> None:
        self.model, self.epsilon, self.planner = model, epsilon, planner_for(model)
        self.flat = self.planner.flat
        # Backward induction and settling by components are as quick from nothing.
        by_components = model.gamma < 1 and not model.horizon and self.flat.components
        self.starts_warm = not (model.horizon or by_components)
        # There, ties cost far more than values. An exact search overtakes dominated points anyway.
        self.breaks_ties = epsilon > 0 or not by_components
        self.policy_size = math.prod(self.flat.policy_shape)
        require_memory(
            12.0 * self.policy_size * model.n_objectives,
            f"a coverage set with policies of shape {self.flat.policy_shape}",
            "use a shorter horizon",
        )
        self.capacity = max(2, available_bytes() // (24 * self.policy_size))
        self.candidates: list[_Candidate] = []
        self.points = np.empty((0, model.n_objectives))
        # What is known of V* at the corners where nothing better was found: (value, upper bound).
        self.settled: dict[bytes, tuple[float, float]] = {}
        self.solved = 0

        balanced = on_simplex(np.abs(self.flat.tie_weights))
        seeds = np.vstack([np.eye(model.n_objectives), balanced])
        optima = self._optimize(seeds, np.full(len(seeds), epsilon / 16), None, None)
        candidates = [self._evaluate(policy) for policy in optima.policies]
        extremes = np.array([candidate.point for candidate in candidates])
        self.flat.require_comparable(extremes)
        self.scale = natural_scale(extremes)
        # Differences below this count as rounding. Outliers widen the range, so it is finer there.
        self.noise = 1e-9 * self.scale + 1e-11 * np.abs(extremes).max(axis=0)
        self.noise[self.flat.has_outliers] /= 1000
        self._add(candidates[-1])
        # The extremes alone make 2^d corners.
        if model.n_objectives <= 6:
            for axis, candidate in zip(seeds, candidates, strict=True):
                self._add_if_better(candidate, axis)

    def run(self, max_corners: int) -> Front:
        """Solve at the corners and add the best improvements, in rounds, until there is none.

        Each new point multiplies the corners, so a round adds only as many as the limits on
        solves and on Qhull's facets have room for.
        """
        d, corners, growth = self.model.n_objectives, corners_of(self.points), math.log(2.0)
        facets_left = _FACET_COST_PER_CORNER * max(max_corners, _MOST_CORNERS) / d**2
        while True:
            size = len(self.candidates)
            upper, promising = self._solve_corners(corners.weights)
            # The logarithm of the factor by which one more point multiplies the corners.
            growth = max(growth, math.log1p(max(0.5, (d - 1) / 4) / size))
            by_solves = (max_corners - self.solved) / len(corners.weights)
            by_facets = facets_left / corners.facets
            # Add what should at most triple the corners, or a single point if there is room.
            quota = int(math.log(max(1.0, min(3.0, by_solves, by_facets))) / growth)
            quota = max(quota, int(by_solves > 3 and by_facets > math.exp(growth)))
            quota = min(quota, self.capacity - size)
            if quota < 1 or not self._add_best(promising, quota):
                return self._front(corners, upper, complete=quota > 0 or not promising)
            before, corners = corners.facets, corners_of(self.points)
            facets_left -= corners.facets
            growth = math.log(corners.facets / before) / (len(self.candidates) - size)

    def _solve_corners(self, weights: Floats) -> tuple[Floats, list[_Improvement]]:
        """Upper bounds on V* at the corners, and the improvements found there, best first."""
        nearest, current = best_points(self.points, weights)
        threshold = current + self._least_gain(weights)
        keys = [key.tobytes() for key in on_simplex(weights * self.scale).round(13)]
        known = np.array([self.settled.get(key, (np.inf, np.inf)) for key in keys])
        upper = known[:, 1]
        promising: dict[bytes, list[tuple[float, int]]] = {}
        for rows, warm in self._batches(np.flatnonzero(known[:, 0] > threshold), nearest):
            report_progress(
                0, None, f"{len(self.points):,} policies from {self.solved:,} preferences so far"
            )
            tolerance = np.maximum(self.epsilon / 16, weights[rows] @ self.noise / 100)
            optima = self._optimize(weights[rows], tolerance, warm, threshold[rows])
            upper[rows] = optima.values + optima.error
            self.solved += int(np.isinf(known[rows, 0]).sum())
            for row, value, policy in zip(rows, optima.values, optima.policies, strict=True):
                self.settled[keys[row]] = value, upper[row]
                if value > threshold[row]:
                    gain = (value - current[row]) / self._least_gain(weights[row])
                    promising.setdefault(policy.tobytes(), []).append((gain, row))
        best = [(*max(gains), policy) for policy, gains in promising.items()]
        shape = self.flat.policy_shape
        return upper, [
            _Improvement(gain, weights[row], np.frombuffer(policy, np.int32).reshape(shape))
            for gain, row, policy in sorted(best, key=lambda entry: -entry[0])
        ]

    def _optimize(
        self, weights: Floats, tolerance: Floats, warm: WarmStart | None, threshold: Floats | None
    ) -> Optima:
        threshold = threshold if self.breaks_ties else np.full(len(weights), np.inf)
        return self.planner.optimize(weights * self.model.signs, tolerance, warm, threshold)

    def _batches(self, rows: Ints, nearest: Ints) -> Iterator[tuple[Ints, WarmStart | None]]:
        """The rows in batches, each with the policies that are now best there as its start."""
        size = max(16, _BATCH_ENTRIES // (self.policy_size * self.model.n_objectives) // 16 * 16)
        for first in range(0, len(rows), size):
            batch = rows[first : first + size]
            if not self.starts_warm:
                yield batch, None
                continue
            # Policies found once memory was short keep no returns; the first stands in for them.
            usable = [j if self.candidates[j].everywhere is not None else 0 for j in nearest[batch]]
            used, position = np.unique(usable, return_inverse=True)
            policies = np.array([self.candidates[j].policy for j in used])
            returns = np.array([self.candidates[j].everywhere for j in used])
            yield batch, WarmStart(policies, returns, position)

    def _add_best(self, promising: list[_Improvement], quota: int) -> bool:
        """Add up to `quota` of the improvements, and say whether any was added."""
        size = len(self.candidates)
        for gain, weights, policy in promising:
            if len(self.candidates) - size == quota:
                break
            # An earlier candidate of this round may have taken the gain already.
            value = (self.points[:size] @ weights).max() + gain * self._least_gain(weights)
            if value > (self.points @ weights).max() + self._least_gain(weights):
                self._add_if_better(self._evaluate(policy.copy()), weights)
        return len(self.candidates) > size

    def _least_gain(self, weights: Floats) -> Floats:
        """What a value must gain to count. It leaves room for the solver's tolerance."""
        least: Floats = np.maximum(self.epsilon * 15 / 16, weights @ self.noise)
        return least

    def _evaluate(self, policy: Ints) -> _Candidate:
        if not self.starts_warm:
            return _Candidate(self.planner.returns(policy) * self.model.signs, policy, None)
        everywhere = evaluate_policy(self.flat, policy).returns
        return _Candidate(self.model.initial @ everywhere * self.model.signs, policy, everywhere)

    def _add_if_better(self, candidate: _Candidate, weights: Floats) -> None:
        gain = weights @ candidate.point - (self.points @ weights).max()
        if gain > self._least_gain(weights) / 2:
            self._add(candidate)

    def _add(self, candidate: _Candidate) -> None:
        if len(self.candidates) * self.policy_size * self.model.n_objectives >= _WARM_ENTRIES:
            candidate = candidate._replace(everywhere=None)
        self.candidates.append(candidate)
        self.points = np.vstack([self.points, candidate.point])
        self.flat.require_comparable(self.points)

    def _front(self, corners: Corners, upper: Floats, complete: bool) -> Front:
        """Keep the points that are strictly best somewhere, and state the gap."""
        loss = upper - best_points(self.points, corners.weights)[1]
        real = loss > 2 * (corners.weights @ self.noise)
        scaled = corners._replace(weights=on_simplex(corners.weights * self.scale))
        centres = on_simplex(scaled.centres(len(self.points)) / self.scale)
        keep = ~np.isnan(centres[:, 0])
        for j in np.flatnonzero(keep):
            values = self.points @ centres[j]
            keep[j] = False
            best_other = values[keep].max(initial=-np.inf)
            keep[j] = values[j] > best_other + centres[j] @ self.noise / 100
        returns = self.points * self.model.signs + 0.0
        order = [j for j in np.lexsort(returns.T[::-1]) if keep[j]]
        actions = [self.planner.actions(self.candidates[j].policy) for j in order]
        return Front(
            returns[order],
            PolicyArray(actions, self.model),
            centres[order],
            float(loss[real].max(initial=0.0)),
            complete,
            self.model.objectives,
            self.model.signs,
        )
