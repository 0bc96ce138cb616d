"""Whole studies: without a model, of Pareto methods, and with a search of settings."""

import json
import threading
import time

import numpy as np
import pytest
from scipy import stats

import morl_agents as ma
from morl_agents.runs import outputs
from morl_agents.studies.folder import StudyFolder
from morl_agents.studies.problem import SCORING_SEED

LAB = "tests.agents.studies.lab"
pytestmark = pytest.mark.usefixtures("quickly")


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
    [environment] = StudyFolder(bench.out).results().environments.values()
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
    assert bench.table("summary.csv")[0]["settings"] == '{"action": 2}'
    assert r"action = 2 \\" in (bench.out / "summary.tex").read_text()
    assert [bool(row["error"]) for row in table] == [False, True, False, False]
    for record in StudyFolder(bench.out).results().manifest["search"]:
        assert (record["seeds"], record["steps"]) == ([1000001, 1000002], 5)

    lines = []
    bench.compare(progress=lines.append)
    assert [line for line in lines if "to do" in line] == [
        "2 of 8 runs of the search to do",
        "0 of 4 runs to do",
    ]


FORK = f'seeds = 2\nsteps = 1000\n[[environments]]\nid = "{LAB}:Fork-v0"\n[[agents]]\n'


def test_steps_to_a_quality_are_the_best_over_the_budgets(bench):
    found = bench.compare(FORK + f'name = "{LAB}:Late"\nbudgets = [50, 200]')
    assert "Late|2|50|50|50|1,000|" in found.table.replace(" ", "")
    [row] = bench.table("summary.csv")
    assert (row["steps_within_1"], row["budget_within_1"], row["steps"]) == ("50", "50", "1000.0")
    assert {row["budget"] for row in bench.table()} == {"50", "200", "1000"}


def test_trained_agents_are_kept_on_request_and_play_what_was_scored(bench):
    bench.compare(FORK + 'name = "explorer"\nsteps = 20')
    assert not (bench.out / "agents").exists()
    bench.compare("keep_agents = true\n" + FORK + 'name = "explorer"\nsteps = 20')
    kept = bench.table("agents.csv")
    assert [row["seed"] for row in kept] == ["0", "1"]
    agent = ma.load(bench.out / kept[0]["folder"] / "agent.npz")
    assert (agent.steps, agent.act(0, [0.5, 0.5], 0)) == (20, 2)


def test_names_are_text_in_the_latex_tables(bench):
    bench.compare(FORK + f"name = '{LAB}:Constant'\nsteps = 5\nlabel = '\\input{{x}} 5% & a_b'")
    text = (bench.out / "summary.tex").read_text()
    assert r"\textbackslash{}input\{x\} 5\% \& a\_b & 2 & 5 & $0.26$ & $1$ & $0.5$" in text


def test_a_second_command_waits_and_then_stops(bench, monkeypatch):
    bench.write(FORK + 'name = "explorer"\nsteps = 20')
    with monkeypatch.context() as patch, outputs.locked(bench.out):
        patch.setattr(outputs, "LOCK_SECONDS", 0.1)
        with pytest.raises(ValueError, match="another command is writing"):
            bench.compare()

    # The first finishes while the second waits. Its tables must stay.
    other, errors = bench.folder / "other.toml", []
    other.write_text(FORK + 'name = "psrl"\nsteps = 20')

    def second():
        try:
            ma.compare(other, bench.out)
        except ValueError as error:
            errors.append(str(error))

    def start_second(line):
        if line.startswith("Solving"):
            waiting.start()
            time.sleep(0.3)

    waiting = threading.Thread(target=second)
    bench.compare(progress=start_second)
    waiting.join()
    assert "another command has just written" in errors[0]
    assert {row["agent"] for row in bench.table()} == {"explorer"}
