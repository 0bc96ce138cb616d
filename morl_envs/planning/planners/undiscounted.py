"""Planning with neither a discount nor a horizon.

Only policies with a finite return in every objective compete: those that surely terminate, or come
to rest among pairs that pay nothing. Policy iteration starts from one, and a strict improvement can
only leave that set by closing a circle that gains, which proves the optimum infinite.
"""

import warnings
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints, frozen
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.kernels.rows import Choices, kept
from morl_envs.planning.kernels.sweeps import evaluate_by_sweeps
from morl_envs.planning.planners import graphs
from morl_envs.planning.planners.base import Optima, WarmStart
from morl_envs.planning.planners.discounted import DiscountedPlanner
from morl_envs.planning.planners.linear import solve_chain

_MOST_STEPS = 1e10


def refuse_infinite(objective: str, cause: str) -> NoReturn:
    raise InfiniteReturnError(
        f"the return of objective {objective!r} is infinite: {cause}; "
        "give a gamma below 1 or a horizon"
    )


def solve_until_the_end(chain: Any, paid: Floats) -> tuple[Floats, bool]:
    """`solve_chain`, and whether the chain ends soon enough for rounding to stay small."""
    solved = solve_chain(chain, np.column_stack([paid, np.ones(len(paid))]))
    steps = solved[:, -1]
    return np.ascontiguousarray(solved[:, :-1]), bool(((steps > 0.5) & (steps < _MOST_STEPS)).all())


def warn_of_rounding() -> None:
    warnings.warn(
        f"from some state a policy takes over {_MOST_STEPS:.0e} steps on average to end, so "
        "rounding may have spoiled the answer; give a gamma below 1 or a horizon",
        RuntimeWarning,
        stacklevel=2,
    )


def ending_pairs(model: MOMDP) -> Bools:
    """The (S, A) mask of the pairs that may terminate."""
    ends = np.searchsorted(np.flatnonzero(model.outcomes.terminated), model.outcomes.offsets)
    return (np.diff(ends) > 0).reshape(model.playable.shape)


class UndiscountedPlanner(DiscountedPlanner):
    """Resting is one more choice, the end pair, in the states that can."""

    _noise = 1e-12

    def __init__(self, model: MOMDP) -> None:
        super().__init__(model)
        self.dynamics = self.dynamics._replace(leaks=True)
        ending = ending_pairs(model)
        self._can_end = np.append(ending, True)
        unpaid = (np.abs(model.rewards) <= 1e-15 * self.reward_scale).all(axis=2)
        restful, component = graphs.end_components(
            self.continuation, self.playable & unpaid & ~ending
        )
        can_rest = restful.sum(axis=1) > 0
        self._resting_place = np.where(can_rest, component, -1)
        self._idle_action = np.where(can_rest, restful.argmax(axis=1), self._idle_action)

        at_rest = can_rest | model.terminal
        safe, toward_end = graphs.sure_endings(self.continuation, self.playable, ending, at_rest)
        self._doomed = ~at_rest & ~safe.any(axis=1)
        self.choices = self.choices_among(safe, at_rest)
        first = np.where(at_rest | self._doomed, self.end, self._first_pair + toward_end)
        self._proper = first.astype(np.int32)
        self._too_slow: set[int] = set()
        """The hashes of the policies whose returns cannot be trusted."""

    def optimize(
        self,
        weights: Floats,
        tolerance: Floats,
        warm: WarmStart | None = None,
        bar: Floats | None = None,
    ) -> Optima:
        if self._doomed.any() and self._reachable[self._doomed].any():
            self._examine_traps(weights)
        return super().optimize(weights, tolerance, warm, bar)

    def _sweep(
        self, weights: Floats, tolerance: Floats, warm: WarmStart | None
    ) -> tuple[Floats, Floats, Floats, Ints]:
        # Value iteration is only right from below, as it is from a known policy's returns.
        if warm is not None:
            return super()._sweep(weights, tolerance, warm)
        count = len(weights)
        policies = np.tile(self._proper, (count, 1))
        return np.zeros(count), np.full(count, np.inf), np.zeros(count), policies

    def _is_final(self, converged: Bools) -> Bools:
        # A greedy policy can circle among tied actions.
        return np.zeros_like(converged)

    def _first_guess(self, greedy: Ints) -> tuple[Ints, Floats]:
        return self._proper, self._proper_returns

    def _solve_exactly(self, weights: Floats, policy: Ints, returns: Floats) -> tuple[Ints, Floats]:
        policy, returns = super()._solve_exactly(weights, policy, returns)
        # Resting moves about its component, so all of a component rests or none of it does.
        places = self._resting_place[(policy == self.end) & (self._resting_place >= 0)]
        joining = np.isin(self._resting_place, places) & (policy != self.end)
        if joining.any():
            policy = np.where(joining, self.end, policy)
            returns = self._evaluate(policy)
        self._doubt({hash(policy.tobytes())})
        return policy, returns

    def _doubt(self, fingerprints: set[int]) -> None:
        if fingerprints & self._too_slow:
            warn_of_rounding()

    def _evaluate_by_sweeps(self, policy: Choices, budget: int) -> Floats | None:
        # Returns also stand still on a chain that barely ends; the count of its steps does not.
        counting = self.dynamics._replace(rewards=frozen(np.ones((1, self.end + 1, 1))))
        if evaluate_by_sweeps(counting, policy, budget) is None:
            return None
        return super()._evaluate_by_sweeps(policy, budget)

    def _solve_chain(self, chain: Any, policy: Ints) -> Floats:
        returns, sound = solve_until_the_end(chain, self.dynamics.rewards[0][policy])
        if not sound:
            self._too_slow.add(hash(policy.tobytes()))
        return returns

    def _paid(self, weights: Floats) -> Floats:
        # Objectives that cancel must not leave a rounding error for a circle to collect.
        paid = super()._paid(weights)
        paid[np.abs(paid) <= 1e-15 * (np.abs(self.dynamics.rewards[0]) @ np.abs(weights))] = 0.0
        return paid

    def _admit(
        self, weights: Floats, choices: Choices, old: Ints, new: Ints
    ) -> tuple[Ints, Choices]:
        """Refuse a circle that gains and can be reached; undo and bar any other."""
        while True:
            classes = graphs.closed_classes(self.continuation[new], self._can_end[new])
            circling = classes >= 0
            if not circling.any():
                return new, choices
            if (met := circling & self._reachable).any():
                self._refuse_a_gain(weights, new, np.where(met, classes, -1))
            choices = kept(choices, ~np.isin(choices.pairs, new[circling & (new != old)]))
            new = np.where(circling, old, new)

    def _refuse_a_gain(self, weights: Floats, policy: Ints, classes: Ints) -> None:
        states = np.flatnonzero(classes >= 0)
        _, anchors = np.unique(classes[states], return_index=True)
        # A lap runs from a class's anchor until it returns there.
        onward = np.ones(len(states))
        onward[anchors] = 0.0
        chain = self.continuation[policy[states]][:, states].multiply(onward).tocsr()
        chain.eliminate_zeros()
        paid = self.dynamics.rewards[0][policy[states]] * weights
        laps = solve_chain(chain, np.column_stack([paid, np.abs(paid).sum(axis=1)]))[anchors]
        for lap in laps[laps[:, :-1].sum(axis=1) > 1e-10 * laps[:, -1]]:
            refuse_infinite(self.objectives[lap[:-1].argmax()], "a policy can collect it for ever")

    def _examine_traps(self, weights: Floats) -> None:
        """States that cannot end are avoided, unless they gain for ever or hold the start."""
        anywhere = self.choices_among(self.playable, np.ones(self.n_states, np.bool_))
        stop = np.full(self.n_states, self.end, dtype=np.int32)
        nothing = np.zeros((self.n_states, len(self.objectives)))
        repeatable = self.dynamics.rewards[0][~self._can_end]
        for row in weights:
            if (repeatable @ row > 0).any():
                self._iterate_policies(row, anywhere, stop, nothing)
        if self.initial[self._doomed].any():
            trap = self.playable & (self._doomed & self._reachable)[:, None]
            circle, _ = graphs.end_components(
                self.continuation, trap & ~self._can_end[:-1].reshape(trap.shape)
            )
            paid = np.abs(self.dynamics.rewards[0][:-1][circle.ravel()] * self.tie_weights)
            objective = self.objectives[paid.sum(axis=0).argmax()]
            refuse_infinite(objective, "no policy is sure to end the episode or to stop paying it")

    @cached_property
    def _proper_returns(self) -> Floats:
        return self._evaluate(self._proper)

    @cached_property
    def _reachable(self) -> Bools:
        graph = graphs.state_graph(self.continuation, self.playable)
        return np.isfinite(graphs.steps_from(graph, self.initial > 0))
