"""How good an agent's answer is in truth, for every preference at once."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from morl_agents.certificates.assumptions import (
    OBSERVED,
    PARTS,
    RETURN_BOUNDS,
    AssumptionError,
    Assumptions,
    hidden_chance,
)
from morl_agents.certificates.confidence import ConfidenceSet, return_bounds, unseen_starts
from morl_agents.certificates.gap import Gap, GapFinder, width_shares
from morl_agents.certificates.loss import loss_bound
from morl_agents.policy import TablePolicy, within
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import InfiniteReturnError, Message, Option
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preference
from morl_envs.planning.evaluation import evaluate
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.solving import planner_for, solve
from morl_envs.planning.time_limit import without_horizon

Plan = Callable[[MOMDP, Floats], Ints]
# Past this many steps times states, `range_of_returns` leaves a discounted model's horizon out.
_LARGE_POLICY = 10_000_000
# Bounds on the returns are the best remedy where the rewards' allow this many times their range.
_LOOSE_RETURNS = 5


def optimal_policy(model: MOMDP, w: Floats) -> Ints:
    return solve(model, w).policy


class Certificate:
    """With probability at least 1 - `delta`, and under `assumptions`, for every preference w:

        lower <= true value of the agent's policy for w <= true optimal value <= upper

    where `(lower, upper) = interval(w)`. That policy loses at most `loss(w)`. On the simplex it
    loses at most `gap`, and so does each policy of the agent's exact front where it is the best
    listed. It is a statement about the data at the time: later learning does not change it.
    `CountingAgent.certificate` makes one.

    Args:
        experience: the counts.
        model: their empirical model.
        known: rewards that were given, or None.
        assumed: the bounds, and what is deterministic.
        delta: the chance that any of this is wrong.
        plan: gives an optimal policy of a model, as the agent does.
        own_rule: gives the actions for a preference, of an agent that plays something else.

    Attributes:
        delta: as given.
        assumptions: a sentence for each.
        observed: whether `deterministic="observed"` is in force, and makes anything exact.
        observed_note: the sentence on it in `assumptions`; "" if it was not asked for.
    """

    def __init__(
        self,
        experience: Experience,
        model: MOMDP,
        known: KnownRewards | None,
        assumed: Assumptions,
        delta: float,
        plan: Plan = optimal_policy,
        own_rule: Callable[[Floats], Ints] | None = None,
    ) -> None:
        closed = known is not None and known.complete
        assumed.check(experience, model.objectives, bounds=not closed)
        self.delta, self._model, self._assumed = delta, model, assumed
        self._experience, self._plan, self._own_rule = experience.snapshot(), plan, own_rule
        self._last_plan: dict[bytes, Ints] = {}
        exact = assumed.exact(experience, known)
        needed = experience.allowed & (experience.live | (model.initial > 0))[:, None]
        self._confidence: ConfidenceSet | None = None
        """None where the assumptions make the empirical model the true one, but for `_doubt`."""
        self._doubt = np.zeros(model.n_objectives)
        """The most by which a start that was never seen can move each return."""
        has_one_start = np.count_nonzero(model.initial) == 1 and not closed
        if not (exact.pairs[needed].all() and (exact.start or has_one_start)):
            self._confidence = ConfidenceSet(experience, model, known, assumed, delta)
        elif not exact.start:
            ends = return_bounds(assumed.reward_bounds, assumed.return_bounds, model)[0]
            self._doubt = unseen_starts(experience, delta) * np.ptp(ends, axis=0)
        if assumed.return_bounds is not None:
            self._check_return_bounds(assumed.return_bounds)
        declared = assumed._replace(deterministic=assumed.deterministic - {OBSERVED})
        self.observed = exact.size > declared.exact(experience, known).size
        self.observed_note = _observed_note(experience) if OBSERVED in assumed.deterministic else ""
        self.assumptions = self._list(assumed, known)

    @cached_property
    def gap(self) -> float:
        """The most that the agent's policy loses, for any w on the simplex."""
        if self._own_rule is None:
            return self._optimal_gap.value
        # Nothing is known of such a rule but that it is no worse than the worst policy.
        if self._confidence is None:
            return self.range_of_returns + float(self._doubt.max())
        return self._finder.at_stake

    def gap_of(self, front: Front) -> float:
        """Bound what the policies of a front lose, each for the preferences that it serves.

        Args:
            front: one that the agent gave on the same data, perhaps with `epsilon`, or a menu.

        Returns:
            The most that any w on the simplex loses. For the exact front that is `gap`.
        """
        if front.complete and front.gap == 0:
            return self._optimal_gap.value
        if self._confidence is None:
            return front.gap + float(self._doubt.max())
        return self._finder.of_listed_policies(front)

    @cached_property
    def front(self) -> Front | None:
        """The exact front of the empirical model; None where it has too many policies to list."""
        front = search_front(self._model, 0.0, None)
        return front if front.complete else None

    def loss(self, w: ArrayLike, *, policy: ArrayLike | None = None) -> float:
        """Bound what the agent's policy loses to the true optimum, for one preference.

        It is often far below `gap`, and costs no further `delta`, however often it is asked.

        Args:
            w: (d,), a weight for each objective. Signs and scale are used as given.
            policy: actions in the numbering of the agent's model, to bound instead.

        Returns:
            The bound. 0 proves that the policy is optimal.

        Raises:
            ValueError: `w` or `policy` has the wrong shape.
        """
        weights = check_preference(w, self._model.n_objectives)
        table = self._table(weights, policy)
        if self._confidence is not None:
            return loss_bound(self._confidence, weights * self._model.signs, table)
        played, best = self._empirical_values(weights, table)
        loss = best - played if best - played > 1e-9 * abs(best) else 0.0
        return loss + float(np.abs(weights) @ self._doubt)

    def interval(self, w: ArrayLike, *, policy: ArrayLike | None = None) -> tuple[float, float]:
        """Bound the true values for one preference.

        Args:
            w: (d,), a weight for each objective.
            policy: actions in the numbering of the agent's model, to bound instead of the agent's.

        Returns:
            A lower bound on the policy's value and an upper bound on the optimal one.

        Raises:
            ValueError: `w` or `policy` has the wrong shape.
        """
        weights = check_preference(w, self._model.n_objectives)
        signed, table = weights * self._model.signs, self._table(weights, policy)
        if (confidence := self._confidence) is not None:
            return -confidence.upper(-signed, table).value, confidence.upper(signed).value
        played, best = self._empirical_values(weights, table)
        doubt = float(np.abs(weights) @ self._doubt)
        return played - doubt, best + doubt

    def policy(self, w: ArrayLike, *, exact: bool = False) -> TablePolicy:
        """The policy that is certified for a preference: the agent's, on the data at the time.

        Args:
            w: (d,), a weight for each objective.
            exact: the optimum of the empirical model, even if the agent plays a rule of its own.

        Returns:
            A function of the observation and the step.
        """
        weights = check_preference(w, self._model.n_objectives)
        table = self._optimal(weights) if exact else self._table(weights, None)
        return TablePolicy(table, self._experience, self._model, (self._model, weights))

    def act(self, observation: Any, w: ArrayLike, step: int | None = None) -> Any:
        """Play `policy(w)`.

        Args:
            observation: as the environment gives it.
            w: (d,), a weight for each objective.
            step: the steps taken in this episode so far, as for the agent's `act`.

        Returns:
            An action, as the environment takes it.
        """
        return self.policy(w)(observation, step)

    def outlook(self, epsilon: float = 0.0) -> tuple[float, Floats | None]:
        """Guide further sampling, at less cost than `gap` while that is far above a target.

        Args:
            epsilon: the target.

        Returns:
            `gap`; or a guess at it, if that is above `epsilon`. And how much each pair, and last
            the start, adds to it; None where that is not known.
        """
        if self._confidence is None:
            return self.gap, None
        gap = self._finder.guess()
        if gap.value <= epsilon:
            gap = self._optimal_gap
        confidence = self._confidence.within_space()
        shares = np.sum([width_shares(confidence, *corner) for corner in gap.widest], axis=0)
        return gap.value, shares if shares.any() else None

    @cached_property
    def range_of_returns(self) -> float:
        """The best policy's return less the worst's on the widest objective, as estimated."""
        return max(self._ranges())

    @cached_property
    def informative(self) -> bool:
        """False if the gap is no less than `range_of_returns`, so that it says nothing."""
        return self.gap == 0 or any(self.gap < width for width in self._ranges())

    @property
    def remedy(self) -> str:
        """What would narrow a gap that says nothing, in one line; "" if it is `informative`."""
        if self.informative:
            return ""
        if self._own_rule is not None:
            loss = Option("loss(w)", flag="morl query --preference")
            return Message("this agent does not plan on its counts; ", loss, " bounds one answer")
        experience, assumed = self._experience, self._assumed
        certain = experience.drew_nothing[experience.visits > 0]
        if not assumed.deterministic and certain.mean() > 0.5 and not hidden_chance(experience):
            observed = Option("deterministic", OBSERVED, "--observed")
            return Message("if steps that draw no random number never vary, give ", observed)
        if self._confidence is not None and assumed.return_bounds is None:
            allowed = np.ptp(self._confidence.return_bounds[0], axis=0).max()
            if allowed > _LOOSE_RETURNS * self.range_of_returns > 0:
                return Message("if you know bounds on the returns, give ", RETURN_BOUNDS)
        if experience.states.form["kind"] == "label":
            return "only more rows would narrow it"
        return Message("learn on, with a larger budget of ", Option("steps"))

    def __str__(self) -> str:
        if self.informative:
            claim = f"Certified gap: {self.gap:.4g} for every preference"
            claim += f", with probability {1 - self.delta:g}."
        else:
            claim = f"The certified gap says nothing yet: {self.remedy}."
        return "\n".join([claim, *(f"  assumes {text}" for text in self.assumptions)])

    def __repr__(self) -> str:
        return f"Certificate(gap={self.gap:.6g}, delta={self.delta:g})"

    @cached_property
    def _finder(self) -> GapFinder:
        assert self._confidence is not None
        return GapFinder(self._confidence)

    @cached_property
    def _optimal_gap(self) -> Gap:
        if self._confidence is None:
            return Gap(float(self._doubt.max()))
        return self._finder.of_optimal_policies()

    def _ranges(self) -> Iterator[float]:
        """For each objective, the best return less the worst."""
        model = self._model
        if (model.horizon or 0) * model.n_states > _LARGE_POLICY and model.gamma < 1:
            model = without_horizon(model) if model.rewards.ndim == 3 else model
        for i, axis in enumerate(np.eye(model.n_objectives)):
            try:
                yield float(solve(model, [axis, -axis]).value.sum())
            except InfiniteReturnError:
                limits = self._confidence
                yield np.inf if limits is None else float(np.ptp(limits.return_bounds[0, :, i]))

    def _optimal(self, weights: Floats) -> Ints:
        if (key := weights.tobytes()) not in self._last_plan:
            self._last_plan = {key: self._plan(self._model, weights)}
        return self._last_plan[key]

    def _table(self, weights: Floats, given: ArrayLike | None) -> Ints:
        """The actions that a question is about: those given, or else the agent's."""
        if given is None and self._own_rule is None:
            return self._optimal(weights)
        table = np.asarray(self._own_rule(weights) if given is None and self._own_rule else given)
        model = self._model
        shapes = [(model.n_states,), planner_for(model).flat.policy_shape]
        if table.shape not in shapes or not np.isin(table, range(model.n_actions)).all():
            raise ValueError(f"policy must be action indices of shape {shapes[-1]}")
        return within(self._experience.allowed, table.astype(np.int64))

    def _empirical_values(self, weights: Floats, table: Ints) -> tuple[float, float]:
        """The value of these actions in the empirical model, and the optimal one."""
        model, optimal = self._model, self._optimal(weights)
        played, best = (evaluate(model, t) @ (weights * model.signs) for t in (table, optimal))
        return float(played), float(max(played, best))

    def _check_return_bounds(self, declared: Floats) -> None:
        model = self._model
        for i, axis in enumerate(np.eye(model.n_objectives)):
            for direction, limit in zip((-1, 1), declared[:, i], strict=True):
                w = direction * model.signs * axis
                try:
                    assured = self.interval(w, policy=self._optimal(w))[0]
                except InfiniteReturnError:
                    continue
                if assured > direction * limit + 1e-6 * abs(assured):
                    raise AssumptionError(
                        Message(
                            f"the data show a policy whose return of {model.objectives[i]!r} is "
                            f"{direction * assured:g} or beyond, past its assumed bound of "
                            f"{limit:g}; give ",
                            RETURN_BOUNDS,
                            " that hold",
                        )
                    )

    def _list(self, assumed: Assumptions, known: KnownRewards | None) -> tuple[str, ...]:
        def ranges(bounds: Floats) -> str:
            ends = zip(self._model.objectives, *bounds, strict=True)
            return ", ".join(f"{name} {low:g} to {high:g}" for name, low, high in ends)

        listed = ["the observation is the whole state, and the dynamics never change"]
        if self._experience.states.form["kind"] == "label":
            listed.append(
                "nothing unlogged drove the actions, and no row was dropped for its outcome"
            )
        if parts := [part for part in PARTS if part in assumed.deterministic]:
            listed.append("deterministic " + ", ".join(parts))
        if self.observed_note:
            listed.append(self.observed_note)
        if known is not None:
            listed.append("the given rewards are the true mean rewards")
        if known is not None and known.complete:
            listed.append(
                "the reward table has every state, and episodes end early only if one was seen to"
            )
        elif self._confidence is not None or self._doubt.any():
            listed.append(f"rewards within: {ranges(assumed.reward_bounds)}")
        if assumed.return_bounds is not None:
            listed.append(
                f"returns of every policy from every state within: {ranges(assumed.return_bounds)}"
            )
        return tuple(listed)


def _observed_note(experience: Experience) -> str:
    if varied := hidden_chance(experience):
        return f"nothing of steps that drew no random number, since {varied} varied without one"
    tried = experience.visits > 0
    exact = f"{np.count_nonzero(experience.drew_nothing & tried):,} of {tried.sum():,} pairs"
    if experience.start_drew_nothing:
        exact += ", and the start"
    return f"a step that drew no random number always gives the same result ({exact})"
