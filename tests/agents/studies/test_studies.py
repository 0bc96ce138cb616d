"""Whole studies: without a model, of Pareto methods, and with a search of settings."""

import json

import numpy as np
import pytest
from scipy import stats

from morl_agents import comparison
from morl_agents.studies import workers
from morl_agents.studies.problem import SCORING_SEED
from morl_agents.studies.results import read_results, write_tables
from morl_agents.studies.store import Store

LAB = "tests.agents.studies.lab"


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    """Runs stay in this process and nothing is drawn. Other tests cover workers and reports."""
    monkeypatch.setattr(
        workers, "on_processes", lambda jobs, _: ((i, job()) for i, job in enumerate(jobs))
    )
    monkeypatch.setattr(
        comparison, "write_report", lambda out: write_tables(Store(out), read_results(Store(out)))
    )


def test_without_a_model_all_play_the_same_episodes_against_the_best_found(bench):
    spec = f"""
        seeds = 2
        steps = 6
        checkpoints = 1
        [[environments]]
        id = "{LAB}:Signs-v0"
        gamma = 0.5
        episodes = 8
        preferences = [[0.5, 0.5], [0, 1]]
        [[agents]]
        name = "{LAB}:Constant"
        """
    x = np.array([np.random.default_rng(SCORING_SEED + i).random() for i in range(8)])
    alone = bench.compare(spec).rows
    by_episode = 1.75 * x / 4
    low, high = stats.ttest_1samp(by_episode, 0).confidence_interval()
    for row in alone:
        assert (row["scored_on"], row["max_utility_loss"]) == ("episodes", 0)
        assert row["expected_utility"] == pytest.approx(by_episode.mean())
        assert row["expected_utility_margin"] == pytest.approx((high - low) / 2)

    # A better agent raises the reference, and the stored runs are not repeated.
    before = bench.stored()
    rows = bench.compare(spec + f'[[agents]]\nname = "{LAB}:Threshold"').rows
    assert before.items() < bench.stored().items()
    losses = 1.75 * np.array([np.maximum(1 - 2 * x, 0).mean() / 2, (1 - x).mean()])
    assert rows[0]["max_utility_loss"] == pytest.approx(losses.max())
    assert rows[0]["mean_utility_loss"] == pytest.approx(losses.mean())
    assert rows[-1]["max_utility_loss"] == 0
    assert rows[0]["igd"] > rows[-1]["igd"] > 0


def test_episodes_of_a_deterministic_problem_give_its_exact_scores(bench):
    rows = bench.compare(f"""
        seeds = 1
        steps = 50
        checkpoints = 1
        [[environments]]
        id = "{LAB}:Alternating-v0"
        score_on = "episodes"
        episodes = 2
        [[agents]]
        name = "explorer"
        [[agents]]
        name = "{LAB}:EchoesObservation"
        """).rows
    assert [row["expected_utility"] for row in rows] == pytest.approx([1, 1])


def test_pareto_methods_are_scored_on_their_own_fronts_against_the_true_one(bench):
    pytest.importorskip("morl_baselines")
    weighted, ours, pql = bench.compare(f"""
        seeds = 1
        steps = 100
        checkpoints = 1
        [[environments]]
        id = "{LAB}:Concave-v0"
        reference = [0, 0]
        [[agents]]
        name = "explorer"
        [[agents]]
        name = "explorer"
        label = "Pareto"
        pareto = true
        [[agents]]
        name = "morl-baselines/pql"
        """).rows
    names = ("max_utility_loss", "hypervolume", "cardinality", "sparsity", "igd")
    missed = np.hypot(2.5, 1.5) / 3
    assert [weighted[name] for name in names] == pytest.approx([0, 0, 2, 32, missed])
    for row in (ours, pql):
        assert [row[name] for name in names] == pytest.approx([0, 2.25, 3, 8.5, 0])
    [environment] = read_results(Store(bench.out)).environments.values()
    assert environment["optimal"]["hypervolume"] == pytest.approx(2.25)


def test_search_chooses_on_other_seeds_and_resumes(bench):
    spec = f"""
        seeds = [1000000, 4]
        steps = 20
        checkpoints = 1
        search = {{ seeds = 2, steps = 5 }}
        [[environments]]
        id = "{LAB}:Fork-v0"
        [[agents]]
        name = "{LAB}:Constant"
        search = [{{ action = 7 }}, {{ action = 2 }}, {{ action = 1 }}]
        [[agents]]
        name = "psrl"
        """
    found = bench.compare(spec)
    assert not found.failures
    assert [row["expected_utility"] for row in found.rows[:2]] == pytest.approx([0.6, 0.6])
    table = bench.table("search.csv")
    assert [json.loads(row["settings"]) for row in table if row["chosen"] == "TRUE"] == [
        {"action": 2}
    ]
    assert [bool(row["error"]) for row in table] == [False, True, False, False]
    for record in read_results(Store(bench.out)).manifest["search"]:
        assert (record["seeds"], record["steps"]) == ([1000001, 1000002], 5)

    lines = []
    bench.compare(progress=lines.append)
    assert [line for line in lines if "to do" in line] == [
        "2 of 8 runs of the search to do",
        "0 of 4 runs to do",
    ]
