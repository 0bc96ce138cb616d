"""Estimates, costs and rankings against closed forms and SciPy."""

import math
import re

import numpy as np
import pytest
from scipy import stats

from morl_agents.studies.folder import Results
from morl_agents.studies.summary import Ranking, Series, estimate, series_of, verdict


def run_with(losses):
    steps = [10 * n for n in range(1, len(losses) + 1)]
    rows = [
        {"mean_utility_loss": loss, "steps": n, "checkpoint": n, "cpu_seconds": n / 10}
        for n, loss in zip(steps, losses, strict=True)
    ]
    return {"rows": rows, "budget": steps[-1]}


def cost(*losses_by_seed, span=2):
    runs = list(map(run_with, losses_by_seed))
    return Series("agent", 0, {runs[0]["budget"]: runs}, span).cost_to_reach(1)[:3]


def ranking(**environments):
    """Each environment gives each agent's losses, by seed and checkpoint."""
    runs = [
        run_with(np.atleast_1d(losses)) | {"environment": label, "agent": agent}
        for label, agents in environments.items()
        for agent, seeds in agents.items()
        for losses in seeds
    ]
    manifest = {"agents": sorted({run["agent"] for run in runs}), "span": 2}
    problems = {label: {"optimal_values": [10], "n_uniform": 1} for label in environments}
    results = Results(manifest, problems, runs)
    return Ranking(results, {label: series_of(results, label) for label in environments})


def test_a_quality_is_reached_once_it_lasts_in_most_seeds():
    assert cost([0, 2, 1, 0]) == (30, 3, 1)
    assert cost([0, 0], [2, 0], [0, 2]) == (20, 2, 2)
    assert cost([0, 0], [0, 2]) == (None, None, 1)


def test_a_longer_run_has_to_stay_within_for_no_longer():
    assert cost([2, 0, 0, 0]) == cost([2, 0, 0, 0, 0, 0, 2]) == (20, 2, 1)
    assert cost([2, 0, 0, 0, 0, 0, 2], span=math.inf) == (None, None, 0)


def test_estimates_are_interquartile_means_with_intervals_near_the_normal_ones():
    sample = np.random.default_rng(0).normal(5, 2, 400)
    half = 1.96 * sample.std() / 20
    expected = sample.mean() + np.array([0, -half, half])
    assert estimate(sample, np.mean) == pytest.approx(expected, abs=0.02)
    for n in (3, 5, 10, 400):
        assert estimate(sample[:n]).value == pytest.approx(stats.trim_mean(sample[:n], 0.25))
    assert estimate([3.0]) == (3, 3, 3)


def test_improvement_is_mann_and_whitneys_statistic_averaged_over_shared_environments():
    a, b = np.random.default_rng(0).integers(5, size=(2, 7))
    found = ranking(one={"a": a, "b": b, "c": [9]}, two={"a": [1, 1], "b": [2]})
    contests = {(c.agent, c.rival): c for c in found.contests}
    expected = (stats.mannwhitneyu(b, a).statistic / 49 + 1) / 2
    assert contests["a", "b"].improvement.value == pytest.approx(expected)
    assert contests["b", "a"].improvement.value == pytest.approx(1 - expected)
    assert contests["a", "c"].environments == 1


def test_agents_are_ranked_at_equal_steps():
    found = ranking(one={"quick": [[1]] * 5, "slow": [[2, 0]] * 5})
    assert found.steps == {"one": 10}
    assert found.loss_of("slow").value == pytest.approx(0.2)
    assert verdict(found).startswith("quick did best")


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ([1, 2, 3, 4, 5], [6, 7, 8, 9, 10], "a did best .*is b, .*100% .*The lead is clear"),
        ([1, 2, 3, 8, 9], [0, 4, 5, 7, 10], "a did best .*may be chance; more seeds"),
        ([3, 4], [1, 2], "b did best .*With so few seeds"),
        ([0] * 5, [0] * 5, "No agent did best"),
    ],
)
def test_the_verdict_says_who_did_best_and_how_surely(a, b, words):
    assert re.match(words, verdict(ranking(one={"a": a, "b": b})))


def test_an_interval_is_scipys_percentile_bootstrap():
    seeds = np.random.default_rng(1).exponential(size=12)
    theirs = stats.bootstrap(
        [seeds], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=1
    )
    assert estimate(seeds)[1:] == pytest.approx(tuple(theirs.confidence_interval), rel=0.1)
