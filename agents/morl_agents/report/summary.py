"""Means over seeds, with bootstrap intervals."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from morl_agents.experiments.results import Results

METRICS = (
    *("max_utility_loss", "mean_utility_loss", "expected_utility", "hypervolume", "regret"),
    *("igd", "sparsity", "cardinality"),
)
RESAMPLES = 2_000
_AVERAGED = ("steps", "cpu_seconds", "episodes", "evaluation_steps", "expected_utility_margin")


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


def estimate(values: Sequence[float]) -> Estimate:
    """The mean and its 95% percentile bootstrap interval."""
    sample = np.array(values, dtype=np.float64)
    if not np.ptp(sample) > 0:
        return Estimate(*[float(sample.mean())] * 3)
    result = stats.bootstrap((sample,), np.mean, n_resamples=RESAMPLES, method="percentile", rng=0)
    return Estimate(float(sample.mean()), *map(float, result.confidence_interval))


@dataclass(frozen=True)
class Series:
    """One agent's finished runs on one environment."""

    agent: str
    position: int
    """Among the spec's agents, which fixes its colour."""
    runs: list[dict[str, Any]]
    points: list[dict[str, Estimate]]
    """The checkpoints that every run passed, and then the runs' ends."""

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


def series_of(results: Results, environment: str) -> list[Series]:
    by_agent = defaultdict(list)
    for run in results.runs:
        if run["environment"] == environment and "rows" in run:
            by_agent[run["agent"]].append(run)
    agents = results.manifest["agents"]
    return [Series(a, agents.index(a), runs, _points(runs)) for a, runs in by_agent.items()]


def summary_table(groups: dict[str, list[Series]]) -> tuple[list[str], list[list[Any]]]:
    """The header and rows of `summary.csv`."""
    header = ["environment", "agent", "seeds", "cut_short", "given", "steps", "cpu_seconds"]
    header += [f"{metric}{end}" for metric in METRICS for end in ("", "_low", "_high")]
    rows = []
    for environment, group in groups.items():
        for series in group:
            last = series.points[-1]
            row: list[Any] = [environment, series.agent, len(series.runs), series.cut_short]
            row += [" and ".join(series.given), last["steps"].mean, last["cpu_seconds"].mean]
            rows.append(row + [x for metric in METRICS for x in last.get(metric, [None] * 3)])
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
