"""A run's saved result, its list of trade-offs, and what `--out` may replace."""

import csv
import json
import shutil
import stat
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import morl_agents as ma
from morl_agents.cli.summary import result_facts
from morl_agents.runs import files

EXAMPLES = Path(__file__).parents[3] / "examples"
SAVED = Path(__file__).parents[1] / "saved"
PUMP = "solve pump.csv --gamma 0.95 --minimize cost"


@pytest.fixture(autouse=True)
def _pump(morl, monkeypatch):
    monkeypatch.setattr(files, "draw", lambda findings: b"a picture")
    shutil.copy(EXAMPLES / "pump.csv", "pump.csv")


def result_of(folder):
    return files.open_findings(folder, files.open_run(folder)).result


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize(
    "line",
    [
        PUMP,
        f"{PUMP} --horizon 3 --pareto",
        "train morl_envs/LeakyLoops-v0 --samples 50",
        "fit EXAMPLES/pump-log.csv --gamma 0.95 --minimize cost",
    ],
)
def test_later_commands_read_the_result_that_was_printed(morl, monkeypatch, line):
    printed = morl(f"{line} --out run --json")
    shutil.copytree("run", "bare", ignore=shutil.ignore_patterns("result.json", "front.npz"))
    computed = morl("query bare --trade-off 1 --json")
    monkeypatch.setattr(files, "compute", None)
    assert json.loads(json.dumps(result_facts(result_of("run")))) == printed
    assert morl("query run --trade-off 1 --json") == computed
    assert computed["returns"] == printed["front"][1]


@pytest.mark.parametrize("folder", sorted(SAVED.glob("v3/*")), ids=lambda path: path.name)
def test_a_saved_result_of_format_3_is_read_and_not_computed_again(morl, monkeypatch, folder):
    shutil.copytree(folder, "run")
    last = rows_of("run/front.csv")[-1]
    monkeypatch.setattr(files, "compute", None)
    answer = morl(f"query run --trade-off {len(rows_of('run/front.csv')) - 1} --json")
    assert answer["returns"] == [float(last[name]) for name in answer["objectives"]]
    assert answer["policy"]


def test_an_agent_that_learned_on_in_python_gets_a_new_result(morl):
    before = morl("train morl_envs/RiverSwim-v0 --samples 5 --out run --json")
    agent = ma.load("run/agent.npz", gym.make("morl_envs/RiverSwim-v0")).learn(50)
    agent.save("run/agent.npz")
    returns = result_of("run").front.returns
    assert returns == agent.front().returns.tolist() != before["front"]


@pytest.mark.parametrize("name", ["result.json", "front.npz"])
def test_a_damaged_file_that_can_be_computed_again_is(morl, name):
    morl(f"{PUMP} --out run")
    before = morl("query run --trade-off 1")
    Path("run", name).write_bytes(b"torn")
    assert morl("query run --trade-off 1") == before


def test_a_small_chance_of_error_is_not_rounded_to_certainty(morl):
    printed = morl("train morl_envs/LeakyLoops-v0 --samples 2000 --delta 1e-8")
    assert "with probability 0.99999999." in printed


def test_a_study_is_not_called_an_empty_folder(morl):
    Path("study.json").write_text("{}")
    for command in ("query", "report"):
        assert "holds a study" in morl(f"{command} . --preference 1,1", 2)


def test_a_policy_with_memory_reads_back(morl):
    morl(f"{PUMP} --horizon 3 --pareto --out run")
    promised = morl("query run --trade-off 1 --out p.csv --json")["returns"]
    np.testing.assert_allclose(morl("query run --policy p.csv --json")["returns"], promised)
    morl("query run --trade-off 2 --out p.csv")


def test_a_long_list_and_its_file_keep_their_ratios(morl):
    # Dose n gains n and costs n², so the step to it costs 2n - 1 for a unit gained.
    doses = [f"ill,dose {n},gone,1,1,{n},{n * n}" for n in range(100)]
    header = "state,action,next_state,probability,terminal,qaly,cost"
    Path("doses.csv").write_text("\n".join([header, *doses]))
    printed = morl("solve doses.csv --minimize cost --out run")
    assert "20 of 100 shown" in printed
    assert "extra cost per qaly" in printed
    (last,) = [line.split() for line in printed.splitlines() if line.startswith("  99 ")]
    assert last[:4] == ["99", "99", "9801", "197.0"]
    ratios = [row["extra cost per qaly"] for row in rows_of("run/front.csv")]
    assert ratios[0] == ""
    np.testing.assert_allclose(np.array(ratios[1:], float), np.arange(1, 199, 2))


@pytest.mark.parametrize("command", ["solve", "train --samples 5"])
def test_an_environment_has_no_ratios(morl, command):
    printed = morl(f"{command} morl_envs/RiverSwim-v0 --out run")
    assert " per " not in printed + Path("run/front.csv").read_text()


def test_out_replaces_only_a_table_that_the_command_wrote(morl):
    morl(f"{PUMP} --out run")
    Path("panel.csv").write_text("customer,month,revenue,action\n1,1,5,call\n")
    Path("notes.txt").write_text("state\n")
    for name in ("pump.csv", "panel.csv", "notes.txt", "run/front.csv", "run/model.npz"):
        before = Path(name).read_bytes()
        assert "did not write" in morl(f"query run --preference 1,1 --out {name}", 2)
        assert Path(name).read_bytes() == before
    assert "is a folder" in morl("query run --preference 1,1 --out run", 2)
    for question in ("--preference 1,1", "--maximize output --at-most cost=15", "--preference 0,1"):
        morl(f"query run {question} --out policy.csv")
    assert list(rows_of("policy.csv")[0]) == ["state", "action"]


def test_a_folder_with_no_run_keeps_files_that_have_our_names(morl):
    shutil.copy("pump.csv", "front.csv")
    assert "front.csv" in morl("solve front.csv --gamma 0.95 --out .", 2)
    assert sorted(path.name for path in Path().iterdir()) == ["front.csv", "pump.csv"]


def test_a_rewritten_file_keeps_its_mode(morl):
    lines = [f"{PUMP} --out run", "query run --preference 1,1 --out policy.csv"]
    paths = [Path("run/model.npz"), Path("run/front.csv"), Path("policy.csv")]
    for line in lines:
        morl(line)
    for path in paths:
        path.chmod(0o600)
    for line in lines:
        morl(line)
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
