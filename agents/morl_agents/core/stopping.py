"""Learning until the certified gap is small enough, and putting samples where they narrow it."""

import warnings

import numpy as np

from morl_agents.certificates.assumptions import OBSERVED, PARTS, UnboundedError, UncheckedError
from morl_agents.certificates.certificate import Certificate
from morl_agents.certificates.confidence import return_bounds
from morl_agents.core.counting import CountingAgent
from morl_agents.core.training import TrainingEpisode
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import Message, Option
from morl_envs._support.progress import Report

_STEPS_TO_FIRST_CHECK = 100
# This share of each round is spread evenly, in case the widest intervals mislead.
_EVEN_SHARE = 0.1


class BudgetWarning(UserWarning):
    """The budget ran out before the certified gap fell to epsilon. The data are kept."""


def allocate(extra: float, drawn: Ints, shares: Floats | None) -> Ints:
    """Divide `extra` samples among the pairs. A heuristic, on which soundness does not rest.

    A pair adds about c / √n to the gap, and a sum of such terms is least for n ~ c^(2/3).

    Args:
        extra: how many to divide.
        drawn: each pair's samples so far; 0 for those that are to get none.
        shares: what each pair adds to the gap. Without them the division is even.
    """
    parts = even = (drawn > 0) / max(int(np.count_nonzero(drawn)), 1)
    if shares is not None:
        ideal = (shares * np.sqrt(drawn)) ** (2 / 3)
        lacking = np.maximum(ideal / max(ideal.sum(), 1e-300) * (drawn.sum() + extra) - drawn, 0)
        parts = (1 - _EVEN_SHARE) * lacking / max(lacking.sum(), 1e-300) + _EVEN_SHARE * even
    samples: Ints = np.ceil(extra * parts).astype(np.int64)
    return samples


class Target:
    """A gap to reach. It is sound to stop there, since the intervals hold at all times."""

    def __init__(self, agent: CountingAgent, epsilon: float, delta: float) -> None:
        self._agent, self.gap = agent, np.inf
        self.epsilon = checks.number("epsilon", epsilon, 0, strict=True)
        self._delta = checks.number("delta", delta, 0, 1, strict=True)
        self.shares: Floats | None = None
        """What each pair, and last the start, added to the gap at the last check."""
        self._first_gap: float | None = None
        self._certificate: Certificate | None = None
        if agent.has_own_rule:
            raise ValueError(
                "this agent does not play the optimum of its counts, so more of them would not "
                "narrow its gap; give a budget in place of epsilon"
            )
        assumed, known = agent.assumptions, agent.known_rewards
        # Bounds that are missing are reported before any sample is spent.
        if not self._may_become_exact() and not (known and known.complete):
            return_bounds(assumed.reward_bounds, assumed.return_bounds, agent.task)

    def check(self, report: Report) -> bool:
        """Certify the agent as it stands, and say whether that is good enough."""
        try:
            self._certificate = self._agent.certificate(self._delta)
        except UncheckedError:
            return False
        except UnboundedError:
            if not self._may_become_exact():
                raise
            return False
        self.gap, self.shares = self._certificate.outlook(self.epsilon)
        self._first_gap = self._first_gap or max(self.gap, 2 * self.epsilon)
        done = np.log(self._first_gap / max(self.gap, self.epsilon))
        remark = f"gap about {self.gap:.3g} of {self.epsilon:g}, {self._agent.steps:,} samples"
        report(max(done, 0.0), np.log(self._first_gap / self.epsilon), remark)
        return self.gap <= self.epsilon

    @property
    def growth(self) -> float:
        """By how much to multiply the data before the next check, without overshooting."""
        return float(np.clip(self.gap / self.epsilon, 1.15, 3.0)) if self._certificate else 1.25

    def next_round(self, drawn: Ints) -> tuple[Ints, int]:
        """The further samples of each pair, and the further resets, before the next check."""
        agent, shares = self._agent, self.shares
        exact = agent.assumptions.exact(agent.experience, agent.known_rewards)
        starts = 0 if exact.start else int(agent.experience.starts.sum())
        useful = np.where(exact.pairs.ravel(), 0, drawn)
        if not useful.any():  # Every round must spend some of the budget, or it would never end.
            useful = np.where(np.arange(len(drawn)) == drawn.argmax(), max(starts, drawn.max()), 0)
        extra = max(int(useful.sum()), 1) * (self.growth - 1)
        if shares is None:
            return allocate(extra, useful, None), int(starts * (self.growth - 1))
        resets = int(starts * min(self.growth**2 - 1, 3)) if shares[-1] > 0.03 * shares.sum() else 0
        return allocate(extra, useful, shares[:-1]), resets

    def warn_if_short(self) -> None:
        if self._certificate is not None and self.gap > self.epsilon:
            self.gap = self._certificate.gap  # The last check may have been a guess.
        if self.gap > self.epsilon:
            warnings.warn(
                Message(
                    f"the budget ran out at a certified gap of {self.gap:.4g}, above ",
                    Option("epsilon", self.epsilon),
                    "; the data are kept, so learn on, or declare what you know (deterministic "
                    "dynamics, bounds on returns)",
                ),
                BudgetWarning,
                stacklevel=4,
            )

    def _may_become_exact(self) -> bool:
        """Whether all that was seen is exact, so that trying the rest may make bounds needless."""
        agent, experience = self._agent, self._agent.experience
        parts = agent.assumptions.deterministic
        exact = agent.assumptions.exact(experience, agent.known_rewards)
        # A first reset is seeded, and so cannot be watched.
        start_may_be_exact = exact.start or experience.starts.sum() < 2
        is_exact_so_far = exact.pairs[experience.visits > 0].all() and start_may_be_exact
        return parts >= set(PARTS) or bool(OBSERVED in parts and is_exact_so_far)


class GapWatch:
    """A callback for episodes, which certifies ever less often and stops at `epsilon`."""

    def __init__(self, agent: CountingAgent, epsilon: float, delta: float, report: Report) -> None:
        self._agent, self._target, self._report = agent, Target(agent, epsilon, delta), report
        self._steps = agent.steps
        self.reached = self._steps > 0 and self._target.check(report)
        self._due = max(self._steps * self._target.growth, _STEPS_TO_FIRST_CHECK)
        self._need = np.ones((0, agent.experience.n_actions))

    def __call__(self, episode: TrainingEpisode) -> bool:
        self._steps += episode.steps
        if self._steps >= self._due:
            self.reached = self._target.check(self._report)
            self._due = self._steps * min(self._target.growth, 2.0)
            self._need = self._need[:0]
            if not self.reached and (shares := self._target.shares) is not None:
                # A pair with N visits adds about need / √N to the gap.
                visits = self._agent.experience.visits
                need = shares[:-1].reshape(visits.shape) * np.sqrt(visits)
                need += _EVEN_SHARE * need.mean()
                self._need = need / (need.max() + 1e-300) + 1e-9
        return not self.reached

    def worth_of_a_sample(self) -> Floats:
        """(S, A): a factor for each pair's bonus, so that it is what a sample takes off the gap."""
        visits = self._agent.experience.visits
        worth, known = np.ones(visits.shape), len(self._need)
        worth[:known] = self._need / np.sqrt(np.maximum(visits[:known], 1))
        return worth

    def finish(self) -> None:
        """Warn if the budget ran out first."""
        if not (self.reached or self._target.check(self._report)):
            self._target.warn_if_short()
