"""Planning with neither a discount nor a horizon.

Only policies with a finite return in every objective compete: those that surely terminate, or come
to rest among pairs that pay nothing. Policy iteration starts from one, and a strict improvement can
only leave that set by closing a cycle that gains, which proves the optimum infinite.
"""

from functools import cached_property, partial
from typing import NoReturn

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import InfiniteReturnError, Message
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.planners import graphs
from morl_envs.planning.planners.base import Optima, Planner, WarmStart
from morl_envs.planning.planners.discounted import make_exact, value_iteration
from morl_envs.planning.planners.flat_model import Choices, FlatModel, kept
from morl_envs.planning.planners.linear import solve_chain
from morl_envs.planning.planners.policy_evaluation import (
    DISCOUNT_OR_HORIZON,
    Evaluation,
    evaluate_policy,
    refuse_slow_ending,
)
from morl_envs.planning.planners.policy_iteration import iterate_policies, solve_exactly


def refuse_infinite(objective: str, cause: str) -> NoReturn:
    text = f"the return of objective {objective!r} is infinite: {cause}; give "
    raise InfiniteReturnError(Message(text, DISCOUNT_OR_HORIZON))


class UndiscountedPlanner(Planner):
    """Policy iteration among the policies that surely end or rest.

    A state can *rest* if some policy stays among pairs that pay nothing for ever. There, the end
    pair is one more choice. A *trap* is a state from which no policy surely ends or rests.
    """

    def __init__(self, model: MOMDP) -> None:
        super().__init__(model)
        flat = self.flat
        continuation, playable, ending = flat.continuation, flat.playable, flat.ending
        free = (np.abs(model.rewards) <= 1e-15 * flat.reward_scale).all(axis=2)
        resting, component = graphs.end_components(continuation, playable & free & ~ending)
        can_rest = resting.sum(axis=1) > 0
        self._resting_place = np.where(can_rest, component, -1)
        self.idle_actions = np.where(can_rest, resting.argmax(axis=1), self.idle_actions)

        self.at_rest = at_rest = can_rest | model.terminal
        safe, toward_end = graphs.sure_endings(continuation, playable, ending, at_rest)
        self.safe = safe
        """The (S, A) mask of the pairs after which an episode can still surely end or rest."""
        self._traps = ~at_rest & ~safe.any(axis=1)
        self._choices = flat.choices_among(safe, at_rest)
        self._screen = partial(_without_cycles, flat)
        proper = np.where(at_rest | self._traps, flat.end, flat.first_pair + toward_end)
        self._proper_policy = proper.astype(np.int32)

    def optimize(
        self,
        weights: Floats,
        tolerance: Floats,
        warm: WarmStart | None = None,
        threshold: Floats | None = None,
    ) -> Optima:
        flat, count = self.flat, len(weights)
        if self._traps.any() and flat.reachable[self._traps].any():
            self._check_traps(weights)
        # Value iteration is right only from below, as from a known policy's returns. Even then its
        # greedy policy may cycle among tied actions, so it serves only to rule preferences out.
        if warm is not None and threshold is not None:
            optima, _ = value_iteration(flat, self._choices, weights, tolerance, warm)
            rows = np.flatnonzero(np.isinf(optima.error) | (optima.values >= threshold))
        else:
            policies = np.empty((count, flat.n_states), np.int32)
            optima, rows = Optima(np.empty(count), np.empty(count), policies), np.arange(count)

        def solve_row(row: int, neighbour: Evaluation | None) -> Evaluation:
            if warm is None:
                return self._solve(weights[row], neighbour or self._proper)
            known = warm.nearest[row]
            return self._solve(weights[row], Evaluation(warm.policies[known], warm.returns[known]))

        make_exact(flat, weights, optima, rows, solve_row)
        return optima

    @cached_property
    def _proper(self) -> Evaluation:
        """A policy that surely ends or rests, from which policy iteration can start."""
        return evaluate_policy(self.flat, self._proper_policy)

    def _solve(self, weights: Floats, start: Evaluation) -> Evaluation:
        best = solve_exactly(self.flat, self._choices, weights, start, self._screen)
        # Resting moves about its component, so all of a component rests or none of it does.
        rests = best.policy == self.flat.end
        places = self._resting_place[rests & (self._resting_place >= 0)]
        if (joining := np.isin(self._resting_place, places) & ~rests).any():
            joined = evaluate_policy(self.flat, np.where(joining, self.flat.end, best.policy))
            best = joined._replace(reliable=best.reliable and joined.reliable)
        if not best.reliable:
            refuse_slow_ending()
        return best

    def _check_traps(self, weights: Floats) -> None:
        """Refuse where a policy can gain for ever in a trap, or where an episode starts in one."""
        flat, rewards = self.flat, self.flat.dynamics.rewards[0][:-1]
        may_stop = flat.choices_among(flat.playable, np.ones(flat.n_states, np.bool_))
        stop = np.full(flat.n_states, flat.end, dtype=np.int32)
        stopped = Evaluation(stop, np.zeros((flat.n_states, len(flat.objectives))))
        repeatable = rewards[~flat.ending.ravel()]
        for row in weights:
            if (repeatable @ row > 0).any():
                iterate_policies(flat, may_stop, row, stopped, self._screen)
        if flat.initial[self._traps].any():
            trapped = flat.playable & (self._traps & flat.reachable)[:, None]
            cycles, _ = graphs.end_components(flat.continuation, trapped & ~flat.ending)
            sizes = np.abs(rewards[cycles.ravel()] * flat.tie_weights).sum(axis=0)
            objective = flat.objectives[sizes.argmax()]
            refuse_infinite(objective, "no policy is sure to end the episode or to stop paying it")


def _without_cycles(
    flat: FlatModel, weights: Floats, choices: Choices, old: Ints, new: Ints
) -> tuple[Ints, Choices]:
    """Refuse a cycle of `new` that gains and can be reached; undo and forbid any other."""
    can_end = np.append(flat.ending, True)
    while True:
        classes = graphs.closed_classes(flat.continuation[new], can_end[new])
        cycling = classes >= 0
        if not cycling.any():
            return new, choices
        if (reached := cycling & flat.reachable).any():
            _refuse_a_gain(flat, weights, new, np.where(reached, classes, -1))
        choices = kept(choices, ~np.isin(choices.pairs, new[cycling & (new != old)]))
        new = np.where(cycling, old, new)


def _refuse_a_gain(flat: FlatModel, weights: Floats, policy: Ints, classes: Ints) -> None:
    """Refuse if the policy gains on average in any of the closed classes, labelled from 0."""
    states = np.flatnonzero(classes >= 0)
    _, anchors = np.unique(classes[states], return_index=True)
    # A lap runs from a class's anchor until it returns there.
    onward = np.ones(len(states))
    onward[anchors] = 0.0
    chain = flat.continuation[policy[states]][:, states].multiply(onward).tocsr()
    chain.eliminate_zeros()
    rewards = flat.dynamics.rewards[0][policy[states]] * weights
    laps = solve_chain(chain, np.column_stack([rewards, np.abs(rewards).sum(axis=1)]))[anchors]
    gaining = laps[:, :-1].sum(axis=1) > 1e-10 * laps[:, -1]
    if gaining.any():
        objective = flat.objectives[laps[gaining.argmax(), :-1].argmax()]
        refuse_infinite(objective, "a policy can collect it for ever")
