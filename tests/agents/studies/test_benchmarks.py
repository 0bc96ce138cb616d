"""The named benchmarks: their published runs, and a user's agent beside them."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from morl_agents.studies import benchmarks, spec
from morl_agents.studies.folder import StudyFolder
from morl_agents.studies.spec import BENCHMARKS, PUBLISHED, read_spec
from morl_agents.studies.study import Study

pytestmark = pytest.mark.usefixtures("quickly")
EXAMPLES = Path(__file__).parents[3] / "examples"
TINY = """
seeds = 2
steps = 200
[[environments]]
id = "lab:Fork-v0"
[[environments]]
id = "lab:Signs-v0"
episodes = 2
preferences = 2
[[agents]]
name = "lab:Constant"
search = [{ action = 1 }]
"""


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_published_runs_are_all_the_runs_of_the_benchmarks_spec(name, tmp_path):
    published = json.loads(gzip.decompress((PUBLISHED / f"{name}.json.gz").read_bytes()))
    file = PUBLISHED / f"{name}.toml"
    planned = Study(read_spec(file)[0], file, StudyFolder(tmp_path), print)
    expected = [
        (r.environment.label, r.agent.label, r.trial.seed, r.trial.settings, r.trial.checkpoints)
        for r in planned.scored_runs(published["search"])
    ]
    found = [
        (*map(r.get, ("environment", "agent", "seed", "settings")), checkpoints_of(r))
        for r in published["runs"]
    ]
    assert all(run in expected for run in found)
    assert len(found) == len(expected)


def checkpoints_of(run):
    return [row["checkpoint"] for row in run["rows"]]


def test_a_spec_of_three_lines_trains_only_the_users_agent(bench):
    shutil.copy(EXAMPLES / "q_learner.py", bench.folder)
    lines = []
    text = (EXAMPLES / "benchmark.toml").read_text() + "steps = 100\nseeds = 1"
    found = bench.compare(text, progress=lines.append)
    assert "3 of 3 runs to do" in lines
    assert {row["agent"] for row in found.rows if not row["published"]} == {"q_learner:QLearner"}
    sea = {r["agent"]: r for r in bench.table("summary.csv") if "sea" in r["environment"]}
    assert {"q_learner:QLearner", "explorer", "GPI-LS with Dyna"} <= set(sea)
    assert float(sea["explorer"]["max_utility_loss"]) == 0


@pytest.fixture
def tiny(bench, monkeypatch):
    """A benchmark of its own, published from a study. Gives that study's rows."""
    for module in (spec, benchmarks):
        monkeypatch.setattr(module, "PUBLISHED", bench.folder)
    (bench.folder / "finite.toml").write_text(TINY)
    rows = bench.compare(TINY, out=bench.folder / "ours").rows
    assert benchmarks.publish("finite", [StudyFolder(bench.folder / "ours")]) == 4
    return rows


def test_published_runs_score_as_the_same_agent_does_when_it_is_run_again(tiny, bench):
    mine = '[[agents]]\nname = "lab:Constant"\nsearch = [{ action = 1 }]'
    rows = bench.compare(f'benchmark = "finite"\n{mine}').rows
    published = [row for row in rows if row["published"]]
    assert {row["agent"] for row in published} == {"lab:Constant (published)"}
    again = [row for row in rows if not row["published"]]
    for name in ("max_utility_loss", "expected_utility", "hypervolume", "igd"):
        for others in (again, tiny):
            expected = pytest.approx([row[name] for row in others], abs=1e-4)
            assert [row[name] for row in published] == expected


def test_an_environment_that_has_changed_is_not_compared_with_the_published_runs(tiny, bench):
    (bench.folder / "finite.toml").write_text(
        TINY.replace('"lab:Fork-v0"', '"lab:Doubled-v0"\nlabel = "lab:Fork-v0"')
    )
    with pytest.raises(ValueError, match="has changed since the published runs"):
        bench.compare('benchmark = "finite"')
