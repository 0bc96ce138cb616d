"""How good an agent's answer is in truth, for every preference at once."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from morl_agents.certificates.assumptions import PARTS, AssumptionError, Assumptions
from morl_agents.certificates.confidence import ConfidenceSet
from morl_agents.certificates.corner_gap import corner_gap, width_shares
from morl_agents.certificates.simulation_gap import simulation_gap
from morl_agents.policy import Policy, within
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

    where `(lower, upper) = interval(w)`. On the simplex that policy loses at most `gap`. It is a
    statement about the data at the time: later learning does not change it. `Agent.certificate`
    makes one.

    Attributes:
        assumptions: a sentence for each.
        front: the certified policies; None where they are too many, and each w gets its own plan.
    """

    gap: float
    front: Front | None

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
        self._widest: list[Floats] = []
        self._confidence: ConfidenceSet | None = None
        if _nothing_left_to_learn(experience, known, assumed):
            front = search_front(model, 0.0, None)
            self.front, self.gap = (front, front.gap) if front.complete else (None, 0.0)
        else:
            self._confidence = ConfidenceSet(self._experience, model, known, assumed, delta)
            found = corner_gap(self._confidence) or (simulation_gap(self._confidence), None, [])
            self.gap, self.front, self._widest = found
        if assumed.return_bounds is not None:
            self._check_return_bounds(assumed.return_bounds)
        self.assumptions = self._list(assumed, known)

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

    def policy(self, w: ArrayLike) -> Policy:
        """The policy that is certified for a preference.

        Args:
            w: (d,), a weight for each objective.

        Returns:
            A function of the observation and the step.
        """
        table = self._table(check_preference(w, self._model.n_objectives))
        return Policy(table, self._experience, self._model)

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
        if self._confidence is None or not self._widest:
            return None
        parts = [width_shares(self._confidence, w, self._table(w)) for w in self._widest]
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
                "\nMore samples would narrow it, as would declaring deterministic dynamics or"
                " bounds on the returns."
            )
        return "\n".join([claim, *(f"  assumes {text}" for text in self.assumptions)])

    def __repr__(self) -> str:
        return f"Certificate(gap={self.gap:.6g}, delta={self.delta:g})"

    def _table(self, weights: Floats) -> Ints:
        if self.front is not None and (weights >= 0).all():
            table: Ints = self.front.policies[self.front.best(weights)]
            return table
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
                try:
                    assured = self.interval(direction * model.signs * axis)[0]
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
        if assumed.deterministic:
            listed.append(
                "deterministic " + ", ".join(p for p in PARTS if p in assumed.deterministic)
            )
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


def _nothing_left_to_learn(
    experience: Experience, known: KnownRewards | None, assumed: Assumptions
) -> bool:
    """Whether the assumptions make the empirical model the true one."""
    if not assumed.deterministic >= ({"transitions", "start"} if known else set(PARTS)):
        return False
    needed = experience.allowed & experience.live[:, None]
    seen = experience.visits > 0 if known else experience.reward_count.min(axis=2) > 0
    return bool(seen[needed].all())
