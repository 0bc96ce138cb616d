"""Returns that are measured by play: of one policy, of a front, and of a mixture within limits.

Episodes that choose a policy never score it, or the lucky ones would be both chosen and reported.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from morl_agents.continuous.spaces import Env
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import InfeasibleError
from morl_envs._support.progress import report_progress
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.constrained.mixture import Mixture, solve_constrained
from morl_envs.planning.fronts.corners import supporting_weights
from morl_envs.planning.fronts.front import Front
from morl_envs.simulation.play import play
from morl_envs.simulation.policy import Actor, Policy, Turn
from morl_envs.simulation.rollout import episode_returns
from morl_envs.wrappers.declarations import Task

CONFIDENCE = 0.95
MOST_POLICIES = 12
_FEWEST_EPISODES, _MOST_EPISODES = 10, 100
_FEWEST_PILOTS, _MOST_PILOTS = 2, 10
# An episode stops once the discount has fallen this low.
_NEGLIGIBLE_DISCOUNT = 1e-6
# A policy is left out of a front if it gains less than this share of the range of the returns.
_NEGLIGIBLE_GAIN = 0.002


class Measurement(NamedTuple):
    """What a policy earned in fresh episodes.

    Attributes:
        returns: (d,), the mean discounted return.
        intervals: (d, 2), a 95% interval for each expected return, by Student's t.
        episodes: how many were played.
        steps: how many they took.
    """

    returns: Floats
    intervals: Floats
    episodes: int
    steps: int


class Trials:
    """Plays episodes that nothing is learned from.

    Args:
        env: where to play.
        task: the discount and the horizon.
        rng: gives the seeds.
        episodes: that score each policy; None for as many as fit in `budget`.
        budget: about how many steps to spend on scoring.

    Attributes:
        steps: all that have been taken.
    """

    def __init__(
        self, env: Env, task: Task, rng: np.random.Generator, episodes: int | None, budget: int
    ) -> None:
        self._env, self._gamma, self.rng, self.budget = env, task.gamma, rng, budget
        self._episodes = None if episodes is None else checks.whole_number("episodes", episodes, 2)
        self._longest = task.horizon or math.inf
        if task.gamma < 1:
            fades = math.log(_NEGLIGIBLE_DISCOUNT, task.gamma) if task.gamma else 1
            self._longest = min(self._longest, math.ceil(fades))
        self.steps = 0

    def play(self, policy: Policy, episodes: int, seed: int | None) -> Floats:
        """The discounted return (episodes, d) of each episode."""
        steps = play(self._env, policy, episodes, seed, horizon=self._longest)
        return episode_returns(map(self._counted, steps), self._gamma)

    def score(self, policies: Sequence[Policy]) -> Floats:
        """The returns (k, episodes, d) of fresh episodes, equally many for each policy."""
        before, first = self.steps, self._episodes or _FEWEST_EPISODES
        rounds = [self._round(policies) for _ in range(first)]
        if self._episodes is None:
            affordable = min(first * self.budget // (self.steps - before), _MOST_EPISODES)
            rounds += [self._round(policies) for _ in range(affordable - first)]
        return np.stack(rounds, axis=1)

    def pilot(self, policies: Sequence[Policy]) -> Floats:
        """Rough mean returns (k, d), to choose by."""
        rounds: list[Floats] = []
        while len(rounds) < _FEWEST_PILOTS or (
            len(rounds) < _MOST_PILOTS and self.steps < self.budget / 2
        ):
            rounds.append(self._round(policies))
        means: Floats = np.mean(rounds, axis=0)
        return means

    def measure(self, policy: Policy) -> Measurement:
        returns = self.score([policy])[0]
        return Measurement(*mean_and_intervals(returns), len(returns), self.steps)

    def _round(self, policies: Sequence[Policy]) -> Floats:
        """An episode's return (k, d) for each. They share a seed, so luck parts them less."""
        report_progress(0, None, f"{len(policies)} policies, {self.steps:,} steps")
        seed = int(self.rng.integers(2**31))
        return np.array([self.play(policy, 1, seed)[0] for policy in policies])

    def _counted(self, step: Any) -> Any:
        self.steps += 1
        return step


def mean_and_intervals(returns: Floats) -> tuple[Floats, Floats]:
    """The mean (d,) of independent returns (n, d), and its intervals (d, 2)."""
    n, mean = len(returns), returns.mean(axis=0)
    error = returns.std(axis=0, ddof=1) / np.sqrt(n)
    half = stdtrit(n - 1, (1 + CONFIDENCE) / 2) * error
    return mean, np.column_stack([mean - half, mean + half])


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasuredFront(Front):
    """A front whose returns are those of fresh episodes.

    Its `weights` are the preferences that the policies were planned for, so `policies[i]` is
    `agent.policy(weights[i])`. Its `gap` is NaN, since nothing bounds what better policies earn.

    Attributes:
        intervals: (k, d, 2), a 95% interval for each expected return, by Student's t.
        expected: (k, d), the rougher returns by which the policies were chosen. `best`, `regions`
            and `menu` go by these too, so that the returns of their choice stay unbiased.
        episodes: how many scored each policy.
        steps: all that choosing and scoring took. They are not among the agent's `steps`.
    """

    intervals: Floats = field(repr=False)
    expected: Floats = field(repr=False)
    episodes: int
    steps: int

    @classmethod
    def of(
        cls, data: Mapping[str, Any], policy: Callable[[Floats], Policy], objectives: Sequence[str]
    ) -> Self:
        """A front from plain data.

        Args:
            data: what `measure_front` gave.
            policy: gives the policy of a preference.
            objectives: their names.
        """
        return cls(
            policies=tuple(map(policy, data["weights"])),
            gap=math.nan,
            complete=True,
            objectives=tuple(objectives),
            signs=np.ones(len(objectives)),
            **data,
        )

    def best(self, w: ArrayLike) -> Any:
        return _unscored(self.expected).best(w)

    def regions(self) -> list[Floats]:
        return _unscored(self.expected).regions()

    def menu(self, k: int) -> "MeasuredFront":
        rows = _unscored(self.expected).menu(k).policies
        return replace(
            self,
            returns=self.returns[rows],
            policies=tuple(self.policies[i] for i in rows),
            weights=self.weights[rows],
            intervals=self.intervals[rows],
            expected=self.expected[rows],
        )


def _unscored(returns: Floats) -> Front:
    """A plain front of these returns, whose policies are their row numbers."""
    k, d = returns.shape
    names = checks.objective_names(None, d)
    return Front(returns, np.arange(k), supporting_weights(returns), 0.0, True, names, np.ones(d))


def measure_front(
    trials: Trials, policy: Callable[[Floats], Policy], weights: Floats, expected: Floats | None
) -> dict[str, Any]:
    """Choose among the policies of some preferences, and score the chosen ones.

    Args:
        trials: plays them.
        policy: gives the policy of a preference.
        weights: (k, d), the preferences.
        expected: (k, d), a model's returns if it has chosen already. Otherwise pilots choose.

    Returns:
        The fields of a `MeasuredFront` that are plain data.
    """
    if expected is None:
        expected = trials.pilot([policy(w) for w in weights])
        rows = _worth_listing(expected, weights)
        weights, expected = weights[rows], expected[rows]
    scores = trials.score([policy(w) for w in weights])
    returns, intervals = map(np.array, zip(*map(mean_and_intervals, scores), strict=True))
    order = returns[:, 0].argsort(stable=True)
    return {
        "returns": returns[order],
        "intervals": intervals[order],
        "weights": weights[order],
        "expected": expected[order],
        "episodes": scores.shape[1],
        "steps": trials.steps,
    }


def _worth_listing(returns: Floats, weights: Floats) -> Ints:
    """The fewest rows, and at most `MOST_POLICIES`, that serve all preferences about as well."""
    # Of preferences whose policies earn the same, the most balanced one stands for all.
    by_balance = weights.max(axis=1).argsort(stable=True)
    rows: Ints = by_balance[np.unique(returns[by_balance], axis=0, return_index=True)[1]]
    rows = rows[_unscored(returns[rows]).supported] if len(rows) > 1 else rows
    if not len(rows):  # They differ by no more than rounding.
        return np.asarray(by_balance[:1])
    ranges = np.ptp(returns[rows], axis=0)
    front = _unscored(returns[rows] / np.where(ranges > 0, ranges, 1))
    for k in range(1, MOST_POLICIES + 1):
        if (menu := front.menu(k)).gap <= _NEGLIGIBLE_GAIN:
            break
    return np.asarray(rows[menu.policies])


def choice_among(returns: Floats, objectives: tuple[str, ...]) -> MOMDP:
    """Choosing one of k policies with returns (k, d), as one step with an action for each."""
    return MOMDP(np.ones((1, len(returns), 1)), returns[None], horizon=1, objectives=objectives)


class Question(NamedTuple):
    """The arguments of `solve_constrained`."""

    maximize: int | str | None
    minimize: int | str | None
    at_least: Mapping[Any, float] | None
    at_most: Mapping[Any, float] | None

    def solved(self, model: MOMDP) -> Mixture:
        return solve_constrained(model, **self._asdict())

    def limits(self, objectives: tuple[str, ...]) -> list[tuple[int, int, float]]:
        """Each limit's objective, its side (1 for at least, -1 for at most) and its value."""
        return [
            (checks.objective_index("limit", objective, objectives), side, float(value))
            for side, given in ((1, self.at_least), (-1, self.at_most))
            for objective, value in (given or {}).items()
        ]


@dataclass(eq=False)
class MeasuredMixture(Policy):
    """m policies, of which one is drawn at the start of each episode and followed to its end.

    Attributes:
        returns: (d,), the mean return of fresh episodes.
        intervals: (d, 2), a 95% interval for each expected return.
        weights: (m,), the chance of each policy, largest first.
        preferences: (m, d), so that `policies[i]` is `agent.policy(preferences[i])`.
        policy_returns: (m, d), each policy's own mean return, which may break the limits.
        episodes: how many scored each policy.
        steps: how many those took.
        rng: draws the policy for each episode.
    """

    returns: Floats
    intervals: Floats
    weights: Floats
    preferences: Floats
    policies: tuple[Policy, ...] = field(repr=False)
    policy_returns: Floats = field(repr=False)
    episodes: int
    steps: int
    rng: np.random.Generator = field(repr=False)

    def __post_init__(self) -> None:
        self._take_terms(self.policies[0])

    def begin(self, turn: Turn | None = None) -> Actor:
        return self.policies[self.rng.choice(len(self.policies), p=self.weights)].begin(turn)


def measured_mixture(trials: Trials, front: MeasuredFront, question: Question) -> MeasuredMixture:
    """Mix a front's policies by its returns, and check the limits on fresh episodes.

    Raises:
        InfeasibleError: the front's returns cannot meet the limits, or the fresh episodes do not.
    """
    rows, chances = _chosen_mixture(front, question)
    policies = tuple(front.policies[i] for i in rows)
    scores = trials.score(policies)
    # The chances are known, so drawing a policy need add nothing to the error.
    mean, intervals = mean_and_intervals(np.tensordot(chances, scores, 1))
    missed = {}
    for objective, side, value in question.limits(front.objectives):
        rounding = 1e-6 * np.abs(scores[..., objective]).max()
        if (side * intervals[objective]).max() < side * value - rounding:
            missed[objective] = f"at {'least' if side > 0 else 'most'} {value:g}"
    if missed:
        error = InfeasibleError(
            "the limits were not met in play: "
            + "; ".join(
                f"the policies chosen for {front.objectives[j]} {limit} earned {mean[j]:.4g} "
                f"({intervals[j, 0]:.4g} to {intervals[j, 1]:.4g})"
                for j, limit in missed.items()
            )
            + "; ask for a little more room than you need, or learn for longer"
        )
        error.reachable = {front.objectives[j]: float(mean[j]) for j in missed}
        raise error
    return MeasuredMixture(
        mean, intervals, chances, front.weights[rows], policies, scores.mean(axis=1),
        scores.shape[1], trials.steps, trials.rng,
    )  # fmt: skip


def _chosen_mixture(front: MeasuredFront, question: Question) -> tuple[Ints, Floats]:
    """Rows of the front and their chances, which keep a standard error clear of each limit."""
    model = choice_among(front.returns, front.objectives)
    try:
        mixture = question.solved(model)
    except InfeasibleError as error:
        error.args = (f"among the policies that were learned and measured, {error}",)
        raise
    half_widths = np.ptp(front.intervals, axis=2)[np.ravel(mixture.policies)] / 2
    errors = mixture.weights @ half_widths / 2  # At most about one standard error.
    tightened: dict[int, dict[int, float]] = {1: {}, -1: {}}
    for objective, side, value in question.limits(front.objectives):
        tightened[side][objective] = value + side * errors[objective]
    with suppress(InfeasibleError):  # There is no such room, so fresh episodes alone will decide.
        mixture = question._replace(at_least=tightened[1], at_most=tightened[-1]).solved(model)
    return np.array(mixture.policies).ravel(), mixture.weights / mixture.weights.sum()
