"""How good an agent's answer is in truth, for every preference at once."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from morl_agents.certificates.assumptions import (
    OBSERVED,
    PARTS,
    AssumptionError,
    Assumptions,
    hidden_chance,
)
from morl_agents.certificates.confidence import ConfidenceSet
from morl_agents.certificates.corner_gap import corner_gap, width_shares
from morl_agents.certificates.loss import loss_bound
from morl_agents.certificates.simulation_gap import simulation_gap
from morl_agents.policy import TablePolicy, within
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preference
from morl_envs.planning.evaluation import evaluate
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.solving import solve


class Certificate:
    """With probability at least 1 - `delta`, and under `assumptions`, for every preference w:

        lower <= true value of `policy(w)` <= true optimal value <= upper

    where `(lower, upper) = interval(w)`. On the simplex that policy loses at most `gap`, and
    `policy(w, exact=True)` loses at most `loss(w)`. It is a statement about the data at the time:
    later learning does not change it. `Agent.certificate` makes one.

    Args:
        experience: the counts.
        model: their empirical model.
        known: rewards that were given, or None.
        assumed: the bounds, and what is deterministic.
        delta: the chance that any of this is wrong.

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
    ) -> None:
        closed = known is not None and known.complete
        assumed.check(experience, model.objectives, bounds=not closed)
        self.delta, self._model = delta, model
        self._experience = experience.snapshot()
        self._plans: dict[bytes, Ints] = {}
        self._confidence: ConfidenceSet | None = None
        exact = assumed.exact(experience, known)
        needed = experience.allowed & (experience.live | (model.initial > 0))[:, None]
        # Otherwise the assumptions make the empirical model the true one.
        if not (exact.start and exact.pairs[needed].all()):
            self._confidence = ConfidenceSet(experience, model, known, assumed, delta)
        if assumed.return_bounds is not None:
            self._check_return_bounds(assumed.return_bounds)
        declared = assumed._replace(deterministic=assumed.deterministic - {OBSERVED})
        self.observed = exact.size > declared.exact(experience, known).size
        self.observed_note = _observed_note(experience) if OBSERVED in assumed.deterministic else ""
        self.assumptions = self._list(assumed, known)

    @property
    def gap(self) -> float:
        """The most that `policy(w)` loses, for any w on the simplex."""
        return self._simplex[0]

    @property
    def front(self) -> Front | None:
        """The certified policies; None where they are too many, and each w gets its own plan."""
        return self._simplex[1]

    def loss(self, w: ArrayLike, *, policy: ArrayLike | None = None) -> float:
        """Bound what `policy(w, exact=True)` loses to the true optimum, for one preference.

        It is usually far below `gap`, and costs no further `delta`, however often it is asked.

        Args:
            w: (d,), a weight for each objective. Signs and scale are used as given.
            policy: actions in the numbering of the agent's model, to bound instead.

        Returns:
            The bound. 0 proves that the policy is optimal.

        Raises:
            ValueError: `w` or `policy` has the wrong shape.
        """
        weights = check_preference(w, self._model.n_objectives)
        table = self._plan(weights) if policy is None else self._checked(np.asarray(policy))
        if self._confidence is not None:
            return loss_bound(self._confidence, weights * self._model.signs, table)
        lower, upper = self.interval(weights, policy=table)
        return upper - lower if policy is not None and upper - lower > 1e-12 * abs(upper) else 0.0

    def interval(self, w: ArrayLike, *, policy: ArrayLike | None = None) -> tuple[float, float]:
        """Bound the true values for one preference.

        Args:
            w: (d,), a weight for each objective.
            policy: actions in the numbering of the agent's model, to bound instead of `policy(w)`.

        Returns:
            A lower bound on the policy's value and an upper bound on the optimal one.

        Raises:
            ValueError: `w` or `policy` has the wrong shape.
        """
        model = self._model
        weights = check_preference(w, model.n_objectives)
        signed = weights * model.signs
        table = self._table(weights) if policy is None else self._checked(np.asarray(policy))
        if (confidence := self._confidence) is not None:
            return -confidence.upper(-signed, table).value, confidence.upper(signed).value
        played = float(evaluate(model, table) @ signed)
        return played, max(played, solve(model, weights, tolerance=0).value)

    def policy(self, w: ArrayLike, *, exact: bool = False) -> TablePolicy:
        """The policy that is certified for a preference.

        Args:
            w: (d,), a weight for each objective.
            exact: the empirical optimum, which `loss` is about, instead of a policy of `front`.

        Returns:
            A function of the observation and the step.
        """
        weights = check_preference(w, self._model.n_objectives)
        table = self._plan(weights) if exact else self._table(weights)
        return TablePolicy(table, self._experience, self._model)

    def act(self, observation: Any, w: ArrayLike, step: int = 0) -> Any:
        """Play `policy(w)`.

        Args:
            observation: as the environment gives it.
            w: (d,), a weight for each objective.
            step: the steps taken in this episode so far.

        Returns:
            An action, as the environment takes it.
        """
        return self.policy(w)(observation, step)

    def gap_shares(self) -> Floats | None:
        """How much each pair, and last the start, adds to the gap; None where that is not known."""
        if self._confidence is None or not (widest := self._simplex[2]):
            return None
        parts = [width_shares(self._confidence, w, self._table(w)) for w in widest]
        shares: Floats = np.sum(parts, axis=0)
        return shares if shares.any() else None

    @cached_property
    def informative(self) -> bool:
        """False if the gap exceeds the distance from the worst policy seen to the best."""
        axes = np.eye(self._model.n_objectives)
        try:
            stakes = (solve(self._model, axes).value + solve(self._model, -axes).value).max()
        except InfiniteReturnError:
            limits = self._confidence
            stakes = np.inf if limits is None else np.ptp(limits.return_bounds[0], axis=0).max()
        return bool(self.gap == 0 or self.gap < stakes)

    def __str__(self) -> str:
        claim = f"Certified gap: {self.gap:.4g} for every preference"
        claim += f", with probability {1 - self.delta:g}."
        if not self.informative:
            claim += (
                "\nThat says nothing: the best and the worst policy seem to differ by less."
                "\ncertificate.loss(w) bounds the loss for one preference, and"
                " agent.estimated_loss() estimates it for all."
                "\nMore samples would narrow the gap, as would "
                + ("" if self.observed_note else 'deterministic="observed" or ')
                + "bounds on the returns."
            )
        return "\n".join([claim, *(f"  assumes {text}" for text in self.assumptions)])

    def __repr__(self) -> str:
        return f"Certificate(gap={self.gap:.6g}, delta={self.delta:g})"

    @cached_property
    def _simplex(self) -> tuple[float, Front | None, list[Floats]]:
        """The gap, its policies and the corners where it is widest. This is the costly part."""
        if self._confidence is not None:
            return corner_gap(self._confidence) or (simulation_gap(self._confidence), None, [])
        front = search_front(self._model, 0.0, None)
        return (front.gap, front, []) if front.complete else (0.0, None, [])

    def _table(self, weights: Floats) -> Ints:
        if (weights >= 0).all() and self.front is not None:
            table: Ints = self.front.policies[self.front.best(weights)]
            return table
        return self._plan(weights)

    def _plan(self, weights: Floats) -> Ints:
        if (key := weights.tobytes()) not in self._plans:
            self._plans = {key: solve(self._model, weights, tolerance=0).policy}
        return self._plans[key]

    def _checked(self, table: Ints) -> Ints:
        shape = (*filter(None, [self._model.horizon]), self._model.n_states)
        if table.shape != shape or not np.isin(table, range(self._model.n_actions)).all():
            raise ValueError(f"policy must be action indices of shape {shape}")
        return within(self._experience.allowed, table.astype(np.int64))

    def _check_return_bounds(self, declared: Floats) -> None:
        model = self._model
        for i, axis in enumerate(np.eye(model.n_objectives)):
            for direction, limit in zip((-1, 1), declared[:, i], strict=True):
                w = direction * model.signs * axis
                try:
                    assured = self.interval(w, policy=self._plan(w))[0]
                except InfiniteReturnError:
                    continue
                if assured > direction * limit + 1e-6 * abs(assured):
                    raise AssumptionError(
                        f"the data show a policy whose return of {model.objectives[i]!r} is "
                        f"{direction * assured:g} or beyond, past its assumed bound of {limit:g}; "
                        "give return bounds that hold"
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
        elif self._confidence is not None:
            listed.append(f"rewards within: {ranges(assumed.reward_bounds)}")
        if assumed.return_bounds is not None:
            listed.append(
                f"returns of every policy from every state within: {ranges(assumed.return_bounds)}"
            )
        return tuple(listed)


def _observed_note(experience: Experience) -> str:
    if varied := hidden_chance(experience):
        return f"nothing of steps that drew no random number, since {varied} varied without one"
    tried, start = experience.visits > 0, ", and the start" * experience.start_drew_nothing
    return (
        "a step that drew no random number always gives the same result "
        f"({np.count_nonzero(experience.drew_nothing & tried):,} of {tried.sum():,} pairs{start})"
    )
