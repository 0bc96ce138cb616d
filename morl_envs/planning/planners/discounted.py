"""Planning with no horizon: value iteration where it is quick, else policy iteration."""

from functools import cached_property
from threading import Event
from typing import Any

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.compiled import run_on_threads
from morl_envs.planning.kernels.improvement import ROUNDING, improve
from morl_envs.planning.kernels.lanes import LANES
from morl_envs.planning.kernels.paths import follow_paths
from morl_envs.planning.kernels.rows import TIE, Choices, kept
from morl_envs.planning.kernels.sweeps import evaluate_by_sweeps, optimize_blocks
from morl_envs.planning.planners.base import Optima, Planner, WarmStart
from morl_envs.planning.planners.linear import solve_chain, solve_work

# A weight this small beside the others could hide a dominated return within the tolerance.
_NEGLIGIBLE_WEIGHT = 1e-4
_SHORT_SWEEP = 5_000
# Policy iteration takes about this many solves.
_SOLVES = 4
_FEWEST_SWEEPS, _MOST_IMPROVING_SWEEPS = 32, 200
# Full precision takes up to about this many on a chain that mixes well.
_SWEEPS_TO_EVALUATE = 64
# With no discount, ties allow for the rounding of this many steps.
_LONG_EPISODE = 1e6


class DiscountedPlanner(Planner):
    """Sweeps for as long as they cost less than the linear solves that would replace them."""

    _noise = ROUNDING
    """The least gain, relative to the values, for which policy iteration changes an action."""

    def optimize(
        self,
        weights: Floats,
        tolerance: Floats,
        warm: WarmStart | None = None,
        bar: Floats | None = None,
    ) -> Optima:
        values, width, lead, policies = self._sweep(weights, tolerance, warm)
        converged = np.isfinite(width)
        wanted = np.ones(len(weights), np.bool_) if bar is None else ~converged | (values >= bar)
        may_tie = self._ignores_an_objective(weights) & (lead <= 2 * width + 1e-9 * np.abs(values))
        unfinished = np.flatnonzero(wanted & (may_tie | ~self._is_final(converged)))
        error = np.where(converged, width / 2, 0.0)

        def finish(rows: Ints) -> None:
            previous = None
            for row in rows:
                if warm is not None and not self._is_final(converged[row]):
                    previous = warm.policies[warm.nearest[row]], warm.returns[warm.nearest[row]]
                elif previous is None or self._is_final(converged[row]):
                    previous = self._first_guess(policies[row])
                previous = self._solve_exactly(weights[row], *previous)
                policies[row], error[row] = previous[0], 0.0
                values[row] = self.initial @ previous[1] @ weights[row]

        # Each preference starts from the last one's policy, so neighbours go together.
        shares = weights[unfinished] / np.abs(weights[unfinished]).sum(axis=1, keepdims=True)
        unfinished = unfinished[np.lexsort(np.round(shares.T * 8))]
        size = 4 * LANES if self.n_states > 1000 else max(1, len(unfinished))
        run_on_threads(finish, [unfinished[i : i + size] for i in range(0, len(unfinished), size)])
        return Optima(values, error, policies)

    def returns(self, policy: Ints) -> tuple[Floats, Floats]:
        everywhere = self._evaluate(policy)
        return self.initial @ everywhere, everywhere

    def _sweep(
        self, weights: Floats, tolerance: Floats, warm: WarmStart | None
    ) -> tuple[Floats, Floats, Floats, Ints]:
        """Value iteration. If it fails on the first block it is not tried on the others."""
        count = len(weights)
        summary = np.tile([0.0, np.inf, 0.0], (count, 1))
        policies = np.empty((count, self.n_states), dtype=np.int32)
        budget = max(
            _FEWEST_SWEEPS, _SOLVES * min(count, LANES) * self._solve_work // self.sweep_work
        )
        known = np.empty((0, 0, 0)) if warm is None else warm.returns
        nearest = np.zeros(count, np.int64) if warm is None else warm.nearest
        # Neighbours share their shortlists, which only pays where sweeps are long.
        order: Ints = np.arange(count)
        if self.sweep_work > _SHORT_SWEEP:
            order = _by_neighbourhood(weights * self.reward_scale)

        probe, failed = slice(0, min(count, LANES)), Event()

        def iterate(rows: slice) -> None:
            if failed.is_set():
                return
            optimize_blocks(
                self.dynamics, self.choices, self.initial, weights, tolerance, budget,
                self._deterministic, known, nearest, summary, policies, np.empty((0, 0)),
                order[rows],
            )  # fmt: skip
            if rows is probe and np.isinf(summary[order[probe], 1]).all():
                failed.set()

        run_on_threads(iterate, [probe, *self._tasks(range(probe.stop, count), 20)])
        if failed.is_set():  # What other threads did meanwhile must not change the result.
            summary[order[probe.stop :]] = 0.0, np.inf, 0.0
            policies[order[probe.stop :]] = policies[order[0]]
        return summary[:, 0], summary[:, 1], summary[:, 2], policies

    def _is_final(self, converged: Bools) -> Bools:
        """Where value iteration's greedy policy can be trusted."""
        return converged

    def _first_guess(self, greedy: Ints) -> tuple[Ints, Floats]:
        return greedy, self._evaluate(greedy)

    def _solve_exactly(self, weights: Floats, policy: Ints, returns: Floats) -> tuple[Ints, Floats]:
        """Policy iteration; and again, among the optimal actions, for the sum of the objectives."""
        policy, returns = self._iterate_policies(weights, self.choices, policy, returns)
        if not self._ignores_an_objective(weights):
            return policy, returns
        values, sizes = returns @ weights, np.abs(returns) @ np.abs(weights)
        worth = self._paid(weights) + self.dynamics.gamma * (self.continuation @ values)
        lag = np.repeat(worth[policy], np.diff(self.choices.first)) - worth[self.choices.pairs]
        # A near tie costs a little at every step, so what it costs in all is checked afterwards.
        steps = 1 / (1 - self.dynamics.gamma) if self.dynamics.gamma < 1 else _LONG_EPISODE
        least = values - max(10 * TIE, 1e-15 * steps) * sizes - ROUNDING * sizes.max()
        for tie in TIE * sizes.max() * np.array([1, 1e-2, 1e-4, 0]):
            if (tied := lag <= tie).sum() == self.n_states:
                break
            best = self._iterate_policies(
                self.tie_weights, kept(self.choices, tied), policy, returns
            )
            if (best[1] @ weights >= least).all():
                return best
        return policy, returns

    def _iterate_policies(
        self, weights: Floats, choices: Choices, policy: Ints, returns: Floats
    ) -> tuple[Ints, Floats]:
        paid = self._paid(weights)
        sweeps = min(max(2, self._solve_work // self.sweep_work // 2), _MOST_IMPROVING_SWEEPS)
        seen = set()
        # Rounding could make two equally good policies each look better than the other.
        while (fingerprint := hash(policy.tobytes())) not in seen:
            seen.add(fingerprint)
            better, values = policy.copy(), returns @ weights
            scale = float((np.abs(returns) @ np.abs(weights)).max())
            if not improve(
                self.dynamics, choices, paid, values, better, scale, self._noise, sweeps
            ):
                break
            policy, allowed = self._admit(weights, choices, policy, better)
            if allowed is not choices:
                choices, seen = allowed, set()
            returns = self._evaluate(policy)
            # Many rounds mean that news has far to go, and sweeps carry it more cheaply.
            sweeps = min(sweeps + len(seen) // 2, _MOST_IMPROVING_SWEEPS)
        else:
            self._doubt(seen)
        return policy, returns

    def _doubt(self, fingerprints: set[int]) -> None:
        """The answer rests on these policies' returns. With a discount they are all sound."""

    def _admit(
        self, weights: Floats, choices: Choices, old: Ints, new: Ints
    ) -> tuple[Ints, Choices]:
        """The next policy and the choices that remain; with a discount every policy is sound."""
        return new, choices

    def _evaluate(self, policy: Ints) -> Floats:
        """Returns (S, d) from every state."""
        if self._deterministic:
            returns = np.empty((self.n_states, len(self.objectives)))
            follow_paths(self.dynamics, policy, returns)
            return returns
        work = 15 * len(policy) + self.sweep_work * len(policy) // len(self.choices.pairs)
        if (budget := self._solve_work // work) >= _SWEEPS_TO_EVALUATE:
            swept = self._evaluate_by_sweeps(Choices(self._one_each, policy), budget)
            if swept is not None:
                return swept
        chain = self.continuation[policy]
        chain.data *= self.dynamics.gamma
        return self._solve_chain(chain, policy)

    def _evaluate_by_sweeps(self, policy: Choices, budget: int) -> Floats | None:
        return evaluate_by_sweeps(self.dynamics, policy, budget)

    def _solve_chain(self, chain: Any, policy: Ints) -> Floats:
        return solve_chain(chain, self.dynamics.rewards[0][policy])

    def _paid(self, weights: Floats) -> Floats:
        paid: Floats = self.dynamics.rewards[0] @ weights
        return paid

    def _ignores_an_objective(self, weights: Floats) -> Bools:
        """Whether a tie could be between a return and one that dominates it."""
        stakes = weights * np.sign(self.tie_weights) * self.reward_scale
        enough = _NEGLIGIBLE_WEIGHT * np.abs(stakes).sum(axis=-1, keepdims=True)
        return np.asarray(((stakes <= enough) & (self.reward_scale > 0)).any(axis=-1))

    @cached_property
    def _solve_work(self) -> int:
        """Roughly what one linear solve costs, judging by a sample of the transitions."""
        if self._deterministic:  # `follow_paths`, and a round of policy iteration around it.
            return int(50_000 + 30 * self.n_states + 2 * self.sweep_work)
        offsets, successor = self.dynamics.offsets, self.dynamics.successor
        some = np.arange(0, len(successor), 1 + len(successor) // 200)
        source = (np.searchsorted(offsets, some, "right") - 1) // self.n_actions
        band = int(np.abs(successor[some] - source).max(initial=0))
        return solve_work(self.n_states, len(successor) // self.n_actions, band)

    @cached_property
    def _deterministic(self) -> bool:
        """Such models converge abruptly, so the rate so far says nothing."""
        return bool(np.diff(self.dynamics.offsets).max() <= 1)

    @cached_property
    def _one_each(self) -> Ints:
        return np.arange(self.n_states + 1)


def _by_neighbourhood(weights: Floats) -> Ints:
    """An order in which each block of lanes points one way, by halving along the widest axis."""
    shares = weights / (np.abs(weights).sum(axis=1, keepdims=True) + 1e-300)
    order = position = np.arange(len(weights))
    for level in range(((len(weights) - 1) // LANES).bit_length(), 0, -1):
        points, group, starts = (
            shares[order],
            position // (LANES << level),
            position[:: LANES << level],
        )
        extent = np.maximum.reduceat(points, starts) - np.minimum.reduceat(points, starts)
        order = order[np.lexsort((points[position, extent.argmax(axis=1)[group]], group))]
    return order
