"""Learning until the certified gap is small enough."""

import warnings

import numpy as np

from morl_agents.certificates.assumptions import OBSERVED, PARTS, UnboundedError
from morl_agents.certificates.certificate import Certificate
from morl_agents.certificates.confidence import return_bounds
from morl_agents.core.counting import CountingAgent
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.progress import Report


class BudgetWarning(UserWarning):
    """The budget ran out before the certified gap fell to epsilon. The data are kept."""


class Target:
    """A gap to reach. It is sound to stop there, since the intervals hold at all times."""

    def __init__(self, agent: CountingAgent, epsilon: float, delta: float) -> None:
        self._agent, self.gap = agent, np.inf
        self.epsilon = checks.number("epsilon", epsilon, 0, strict=True)
        self._delta = checks.number("delta", delta, 0, 1, strict=True)
        self._first_gap: float | None = None
        self._certificate: Certificate | None = None
        assumed, known = agent.assumptions, agent.known_rewards
        # Bounds that are missing are reported before any sample is spent.
        if not self._may_become_exact() and not (known and known.complete):
            return_bounds(assumed.reward_bounds, assumed.return_bounds, agent.task)

    def check(self, report: Report) -> bool:
        """Certify the agent as it stands, and say whether that is good enough."""
        try:
            self._certificate = self._agent.certificate(self._delta)
        except UnboundedError:
            if not self._may_become_exact():
                raise
            return False
        self.gap = self._certificate.gap
        self._first_gap = self._first_gap or max(self.gap, 2 * self.epsilon)
        done = np.log(self._first_gap / max(self.gap, self.epsilon))
        remark = f"gap {self.gap:.3g} of {self.epsilon:g}, {self._agent.steps:,} samples"
        report(max(done, 0.0), np.log(self._first_gap / self.epsilon), remark)
        return self.gap <= self.epsilon

    @property
    def growth(self) -> float:
        """By how much to multiply the data before the next check, without overshooting."""
        return float(np.clip(self.gap / self.epsilon, 1.15, 3.0)) if self._certificate else 1.25

    def gap_shares(self) -> Floats | None:
        """Each pair's share of the widest intervals, and last the start's."""
        return None if self._certificate is None else self._certificate.gap_shares()

    def allocation(self, drawn: Ints, starts: int) -> tuple[Ints, int]:
        """Targets for each pair, and further resets. A heuristic, on which soundness does not rest.

        A pair adds about c / sqrt(n) to the gap, and a sum of such terms is least for n ~ c^(2/3).
        """
        agent, shares = self._agent, self.gap_shares()
        exact = agent.assumptions.exact(agent.experience, agent.known_rewards)
        useful, starts = np.where(exact.pairs.ravel(), 0, drawn), 0 if exact.start else starts
        useful = useful if useful.any() else drawn  # Every round must spend some of the budget.
        total = max(int(useful.sum()), 1) * (self.growth - 1)
        even = (useful > 0) / max(int(np.count_nonzero(useful)), 1)
        if shares is None:
            return drawn + np.ceil(total * even).astype(np.int64), int(starts * (self.growth - 1))
        ideal = (shares[:-1] * np.sqrt(useful)) ** (2 / 3)
        lacking = np.maximum(ideal / max(ideal.sum(), 1e-300) * (useful.sum() + total) - useful, 0)
        extra = total * (0.9 * lacking / max(lacking.sum(), 1e-300) + 0.1 * even)
        resets = int(starts * min(self.growth**2 - 1, 3)) if shares[-1] > 0.03 * shares.sum() else 0
        return drawn + np.ceil(extra).astype(np.int64), resets

    def warn_if_short(self) -> None:
        if self.gap > self.epsilon:
            warnings.warn(
                f"the budget ran out at a certified gap of {self.gap:.4g}, above epsilon="
                f"{self.epsilon:g}; the data are kept, so learn on, or declare what you know "
                "(deterministic dynamics, bounds on returns)",
                BudgetWarning,
                stacklevel=4,
            )

    def _may_become_exact(self) -> bool:
        """Whether all that was seen is exact, so that trying the rest may make bounds needless."""
        agent, experience = self._agent, self._agent.experience
        parts = agent.assumptions.deterministic
        exact = agent.assumptions.exact(experience, agent.known_rewards)
        return parts >= set(PARTS) or bool(
            OBSERVED in parts
            and exact.pairs[experience.visits > 0].all()
            and (
                exact.start or experience.starts.sum() < 2
            )  # A first, seeded reset is not watched.
        )
