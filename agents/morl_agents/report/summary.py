"""What the seeds of a study add up to: means with intervals, and the cost to reach a quality."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np

from morl_agents.studies.results import Results
from morl_envs._support.arrays import Floats

METRICS = (
    *("max_utility_loss", "mean_utility_loss", "expected_utility", "hypervolume", "regret"),
    *("igd", "sparsity", "cardinality"),
)
RESAMPLES = 2_000
PERCENTS = (10, 5, 1)
_AVERAGED = ("steps", "cpu_seconds", "episodes", "evaluation_steps", "expected_utility_margin")
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#d1301f", "#222222", "#cc79a7"),
    *("#7a3ee8", "#8c510a", "#a6b800", "#22c8d8", "#8b0a50"),
)
# Matplotlib's markers, and the same shapes as text. Seven, so they fall on new colours in turn.
_MARKERS, _GLYPHS = "os^DvPX", "●■▲◆▼✚✖"


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


class Cost(NamedTuple):
    """Medians over seeds; None unless most of them reached the quality."""

    steps: int | None
    cpu_seconds: float | None
    seeds: int
    """How many reached it."""


def targets(problem: dict[str, Any]) -> dict[int, float]:
    """The mean losses that are each of `PERCENTS` of the best utility's mean size."""
    size = np.abs(problem["optimal_values"][: problem["n_uniform"]]).mean()
    return {percent: float(size * percent / 100) for percent in PERCENTS}


def estimate(values: Sequence[float]) -> Estimate:
    """The mean and its 95% percentile bootstrap interval."""
    sample = np.array(values, dtype=np.float64)
    return Estimate(float(sample.mean()), *map(float, intervals(sample)))


def intervals(samples: Floats) -> Floats:
    """The interval's two ends, for the means along the first axis."""
    if not np.ptp(samples, axis=0).any():
        return np.array([samples.mean(axis=0)] * 2)
    # This is scipy.stats.bootstrap, whose import takes longer than all the rest of a report.
    draws = np.random.default_rng(0).integers(len(samples), size=(RESAMPLES, len(samples)))
    ends: Floats = np.quantile(samples[draws].mean(axis=1), [0.025, 0.975], axis=0)
    return ends


@dataclass(frozen=True)
class Series:
    """One agent's finished runs on one environment."""

    agent: str
    position: int
    """Among the spec's agents, which fixes its colour and marker."""
    runs: list[dict[str, Any]]
    points: list[dict[str, Estimate]]
    """The checkpoints that every run passed, and then the runs' ends."""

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
    def given(self) -> list[str]:
        return list(self.runs[0]["given"])

    @property
    def cut_short(self) -> int:
        return sum(run["cut_short"] for run in self.runs)

    @property
    def marks(self) -> str:
        return "†" * ("simulator" in self.given) + "‡" * ("known rewards" in self.given)

    @property
    def label(self) -> str:
        return f"{self.agent} {self.marks}".rstrip()

    def median_run(self) -> dict[str, Any]:
        ranked = sorted(self.runs, key=lambda run: run["rows"][-1]["max_utility_loss"])
        return ranked[len(ranked) // 2]

    def cost_to_reach(self, loss: float) -> Cost:
        """At the first checkpoint from which a run's mean loss stays at or below `loss`."""
        never = {"steps": math.inf, "cpu_seconds": math.inf}
        firsts = []
        for run in self.runs:
            good = takewhile(lambda row: row["mean_utility_loss"] <= loss, reversed(run["rows"]))
            firsts.append([never, *good][-1])
        seeds = sum(row is not never for row in firsts)
        steps, seconds = (median_high(row[key] for row in firsts) for key in never)
        return Cost(None, None, seeds) if math.isinf(steps) else Cost(int(steps), seconds, seeds)


def series_of(results: Results, environment: str) -> list[Series]:
    by_agent = defaultdict(list)
    for run in results.runs:
        if run["environment"] == environment and "rows" in run:
            by_agent[run["agent"]].append(run)
    agents = results.manifest["agents"]
    return [Series(a, agents.index(a), runs, _points(runs)) for a, runs in by_agent.items()]


def summary_table(
    results: Results, groups: dict[str, list[Series]]
) -> tuple[list[str], list[list[Any]]]:
    """The header and rows of `summary.csv`."""
    header = ["environment", "agent", "seeds", "cut_short", "given", "steps", "cpu_seconds"]
    header += [f"{metric}{end}" for metric in METRICS for end in ("", "_low", "_high")]
    header += [f"{name}_within_{p}" for p in PERCENTS for name in ("loss", *Cost._fields)]
    rows = []
    for environment, group in groups.items():
        for series in group:
            last = series.points[-1]
            row: list[Any] = [environment, series.agent, len(series.runs), series.cut_short]
            row += [" and ".join(series.given), last["steps"].mean, last["cpu_seconds"].mean]
            row += [x for metric in METRICS for x in last.get(metric, [None] * 3)]
            for loss in targets(results.environments[environment]).values():
                row += [loss, *series.cost_to_reach(loss)]
            rows.append(row)
    return header, rows


def _points(runs: list[dict[str, Any]]) -> list[dict[str, Estimate]]:
    # A mean over only the runs that got further would be a mean over other seeds.
    shared = zip(*(run["rows"][:-1] for run in runs), strict=False)
    return [
        {
            name: estimate([row[name] for row in rows])
            for name in (*_AVERAGED, *METRICS)
            if all(row.get(name) is not None for row in rows)
        }
        for rows in [*shared, tuple(run["rows"][-1] for run in runs)]
    ]
