"""What the seeds of a study add up to: estimates, the cost to reach a quality, and who did best.

Estimates and rankings follow Agarwal et al., "Deep reinforcement learning at the edge of the
statistical precipice" (2021): interquartile means, probabilities of improvement, and percentile
bootstrap intervals that resample the seeds of each environment apart.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np

from morl_agents.studies.folder import Record, Results
from morl_envs._support.arrays import Floats

METRICS = (
    *("max_utility_loss", "mean_utility_loss", "expected_utility", "hypervolume", "regret"),
    *("igd", "sparsity", "cardinality"),
)
RESAMPLES, _BATCH = 2_000, 200
PERCENTS = (10, 5, 1)
_COSTS = ("steps", "cpu_seconds", "episodes", "evaluation_steps", "expected_utility_margin")
# Two agents that are alike sort wholly apart once in 70 times with four runs each, once in 20 with
# three. With fewer than four, a narrow interval therefore proves nothing.
_FEWEST_RUNS_TO_BE_SURE = 4
_MARKS = {"simulator": "†", "known rewards": "‡", "the rule for ending": "§"}
# Each agent has its own colour, marker and dashes, so that print in grey tells them apart too.
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#d1301f", "#222222", "#cc79a7"),
    *("#7a3ee8", "#8c510a", "#a6b800", "#22c8d8", "#8b0a50"),
)
# Matplotlib's markers, and the same shapes as text. The three cycles have no common factor.
_MARKERS, _GLYPHS = "os^DvPX", "●■▲◆▼✚✖"
_DASHES = (
    *("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1))),
    *((0, (2.5, 1)), (0, (8, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (1, 2.5)), (0, (2, 3))),
)


class Estimate(NamedTuple):
    """A value with its 95% interval. Each is a number, or an array of them."""

    value: Any
    low: Any
    high: Any


class Cost(NamedTuple):
    """Medians over the seeds of the best budget; None unless most of them reached the quality."""

    steps: int | None
    cpu_seconds: float | None
    seeds: int
    """How many reached it."""
    budget: int | None


def interquartile_mean(samples: Floats, axis: int = 0) -> Any:
    """The mean of the middle half. For up to three seeds that is all of them."""
    ordered = np.moveaxis(np.sort(samples, axis=axis), axis, 0)
    cut = len(ordered) // 4
    return ordered[cut : len(ordered) - cut].mean(axis=0)


def estimate(samples: Any, statistic: Callable[..., Any] = interquartile_mean) -> Estimate:
    """A statistic over the first axis, which is that of the seeds."""
    samples = np.array(samples, np.float64)
    value = statistic(samples, axis=0)
    if not np.ptp(samples, axis=0).any():
        return Estimate(value, value, value)
    return Estimate(value, *_interval([samples], statistic))


def targets(problem: Record) -> dict[int, float]:
    """The mean losses that are each of `PERCENTS` of the best utility's mean size."""
    return {percent: utility_size(problem) * percent / 100 for percent in PERCENTS}


def utility_size(problem: Record) -> float:
    return float(np.abs(problem["optimal_values"][: problem["n_uniform"]]).mean())


@dataclass(frozen=True)
class Series:
    """One agent's finished runs on one environment."""

    agent: str
    position: int
    """Among the study's agents, which fixes how it is drawn."""
    by_budget: dict[int, list[Record]]
    """The largest budget comes first."""
    span: float
    """A quality has to last until this many times the steps at which it was reached."""

    @property
    def runs(self) -> list[Record]:
        """Those of the largest budget, which give the curves and the final scores."""
        return next(iter(self.by_budget.values()))

    @property
    def colour(self) -> str:
        return _COLOURS[self.position % len(_COLOURS)]

    @property
    def marker(self) -> str:
        return _MARKERS[self.position % len(_MARKERS)]

    @property
    def glyph(self) -> str:
        return _GLYPHS[self.position % len(_GLYPHS)]

    @property
    def dashes(self) -> Any:
        return _DASHES[self.position % len(_DASHES)]

    @property
    def given(self) -> list[str]:
        return list(self.runs[0]["given"])

    @property
    def cut_short(self) -> int:
        return sum(run["cut_short"] for run in self.runs)

    @property
    def name(self) -> str:
        """Its label, and what makes it another algorithm than its name says."""
        return f"{self.agent} ({variant})" if (variant := self.runs[0]["variant"]) else self.agent

    @property
    def marks(self) -> str:
        return "".join(_MARKS[advantage] for advantage in self.given)

    @property
    def label(self) -> str:
        return f"{self.name} {self.marks}".rstrip()

    @cached_property
    def curves(self) -> dict[str, Estimate]:
        """Each score at the checkpoints that every run passed, and then at the runs' ends."""
        return curves_of(self.runs)

    @cached_property
    def final(self) -> dict[str, Estimate]:
        return {
            name: Estimate(*(float(part[-1]) for part in curve))
            for name, curve in self.curves.items()
        }

    def median_run(self) -> Record:
        ranked = sorted(self.runs, key=lambda run: run["rows"][-1]["max_utility_loss"])
        return ranked[len(ranked) // 2]

    def cost_to_reach(self, loss: float) -> Cost:
        """The fewest steps, over its budgets, from which the mean loss stays at most `loss`."""
        costs = []
        for budget, runs in self.by_budget.items():
            firsts = [_first_lasting(run["rows"], loss, self.span) for run in runs]
            steps, seconds = map(median_high, zip(*firsts, strict=True))
            costs.append((steps, -sum(math.isfinite(n) for n, _ in firsts), seconds, budget))
        steps, minus_seeds, seconds, budget = min(costs)
        if math.isinf(steps):
            return Cost(None, None, -minus_seeds, None)
        return Cost(int(steps), seconds, -minus_seeds, budget)

    def losses_at(self, steps: int) -> Floats:
        """Each seed's mean loss after these steps, with the budget that is best for them."""
        choices = []
        for budget, runs in self.by_budget.items():
            if budget >= steps or runs is self.runs:
                rows = [[r for r in run["rows"] if r["checkpoint"] <= steps] for run in runs]
                latest = [
                    (each or run["rows"][:1])[-1] for each, run in zip(rows, runs, strict=True)
                ]
                choices.append(np.array([row["mean_utility_loss"] for row in latest]))
        return min(choices, key=interquartile_mean)


def series_of(results: Results, environment: str) -> list[Series]:
    grouped: dict[str, dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for run in sorted(results.finished(environment), key=lambda run: -run["budget"]):
        grouped[run["agent"]][run["budget"]].append(run)
    return [
        Series(agent, position, dict(grouped[agent]), results.manifest["span"])
        for position, agent in enumerate(results.manifest["agents"])
        if agent in grouped
    ]


def curves_of(runs: list[Record]) -> dict[str, Estimate]:
    # An estimate from only the runs that got further would be one from other seeds.
    length = min(len(run["rows"]) for run in runs)
    rows = [[*run["rows"][: length - 1], run["rows"][-1]] for run in runs]
    names = [n for n in (*_COSTS, *METRICS) if all(r.get(n) is not None for x in rows for r in x)]
    whole = estimate([[[row[name] for row in each] for name in names] for each in rows])
    return {name: Estimate(*(part[i] for part in whole)) for i, name in enumerate(names)}


class Contest(NamedTuple):
    """Two agents, on the environments that both ran on."""

    agent: str
    rival: str
    environments: int
    improvement: Estimate
    """The chance that a run of `agent` loses less than one of `rival`; a tie counts as half."""
    runs: int
    """The fewer of the two's."""

    @property
    def is_clear(self) -> bool:
        return bool(self.improvement.low > 0.5 and self.runs >= _FEWEST_RUNS_TO_BE_SURE)

    def reversed(self) -> "Contest":
        value, low, high = self.improvement
        return self._replace(
            agent=self.rival, rival=self.agent, improvement=Estimate(1 - value, 1 - high, 1 - low)
        )


class Ranking:
    """The agents by their mean loss at equal steps, as a share of the best utility's size.

    Attributes:
        steps: on each environment, the last checkpoint that all of its agents have.
        losses: each agent's shares on each of its environments, one for each seed.
        contests: each agent against each other that shares an environment with it.
    """

    def __init__(self, results: Results, groups: dict[str, list[Series]]) -> None:
        self.steps = {label: _shared_steps(group) for label, group in groups.items() if group}
        self.losses: dict[str, dict[str, Floats]] = defaultdict(dict)
        for label, steps in self.steps.items():
            size = utility_size(results.environments[label]) or 1.0
            for series in groups[label]:
                self.losses[series.agent][label] = series.losses_at(steps) / size
        pairs = filter(None, (self._contest(*pair) for pair in combinations(self.losses, 2)))
        self.contests = [each for contest in pairs for each in (contest, contest.reversed())]

    def closest_contests(self) -> list[Contest]:
        """Each agent against its hardest rival. The agent that fares best in that comes first."""
        hardest: dict[str, Contest] = {}
        for contest in sorted(
            self.contests, key=lambda c: (c.improvement.value, c.improvement.low)
        ):
            hardest.setdefault(contest.agent, contest)
        return sorted(hardest.values(), key=lambda c: (-c.improvement.value, -c.environments))

    def loss_of(self, agent: str) -> Estimate:
        """The interquartile mean over all of its runs."""

        def pooled(*samples: Floats, axis: int) -> Any:
            return interquartile_mean(np.concatenate(samples, axis=axis), axis)

        samples = list(self.losses[agent].values())
        return Estimate(*map(float, (pooled(*samples, axis=0), *_interval(samples, pooled))))

    def _contest(self, agent: str, rival: str) -> Contest | None:
        shared = [label for label in self.losses[agent] if label in self.losses[rival]]
        if not shared:
            return None
        ours, theirs = ([self.losses[a][label] for label in shared] for a in (agent, rival))

        def improvement(*samples: Floats, axis: int) -> Any:
            pairs = zip(samples[: len(shared)], samples[len(shared) :], strict=True)
            return np.mean([_chance_of_less(x, y) for x, y in pairs], axis=0)

        value, interval = (
            improvement(*ours, *theirs, axis=-1),
            _interval(ours + theirs, improvement),
        )
        runs = min(sum(map(len, samples)) for samples in (ours, theirs))
        return Contest(agent, rival, len(shared), Estimate(*map(float, (value, *interval))), runs)


def verdict(ranking: Ranking) -> str | None:
    """Which agent did best and how surely, in a sentence or two. None if there is no rival."""
    if not (contests := ranking.closest_contests()):
        return None
    best = contests[0]
    chance, low, high = (f"{x:.0%}" for x in best.improvement)
    if best.improvement.value <= 0.5:
        return f"No agent did best at equal steps: {best.rival} did as well as {best.agent}."
    where = ""
    if best.environments < len(ranking.steps):
        where = (
            f", on the {best.environments} of {len(ranking.steps)} environments that both ran on"
        )
    lead = (
        f"{best.agent} did best at equal steps. Its closest rival is {best.rival}, whose runs it "
        f"beats {chance} of the time"
    )
    if best.runs < _FEWEST_RUNS_TO_BE_SURE:
        return f"{lead}{where}. With so few seeds that may be chance."
    sureness = "The lead is clear" if best.is_clear else "That may be chance; more seeds would tell"
    return f"{lead} (95% interval {low} to {high}){where}. {sureness}."


def _interval(samples: list[Floats], statistic: Callable[..., Any]) -> tuple[Any, Any]:
    """Each sample is resampled on its own, along its first axis."""
    # Importing scipy.stats for this would take a quarter of a report's time.
    rng, found = np.random.default_rng(0), []
    by_seed = [np.moveaxis(sample, 0, -1) for sample in samples]
    for _ in range(RESAMPLES // _BATCH):
        drawn = [x[..., rng.integers(x.shape[-1], size=(_BATCH, x.shape[-1]))] for x in by_seed]
        found.append(statistic(*drawn, axis=-1))
    low, high = np.quantile(np.concatenate(found, axis=-1), [0.025, 0.975], axis=-1)
    return low, high


def _chance_of_less(x: Floats, y: Floats) -> Any:
    """Mann and Whitney's statistic over the last axis, with rounding errors taken as ties."""
    gaps = (y[..., None, :] - x[..., :, None]).round(7)
    return (np.sign(gaps).mean(axis=(-1, -2)) + 1) / 2


def _first_lasting(rows: list[Record], loss: float, span: float) -> tuple[float, float]:
    """The steps and CPU seconds of the first row whose quality lasts; infinite if there is none.

    A run that ends within the span keeps its last policy, as it would for its user.
    """
    for first, row in enumerate(rows):
        within = (later for later in rows[first:] if later["steps"] <= max(row["steps"], 1) * span)
        if all(later["mean_utility_loss"] <= loss for later in within):
            return row["steps"], row["cpu_seconds"]
    return math.inf, math.inf


def _shared_steps(group: list[Series]) -> int:
    passed = [{row["checkpoint"] for run in s.runs for row in run["rows"]} for s in group]
    return int(max(set.intersection(*passed), default=min(map(max, passed))))
