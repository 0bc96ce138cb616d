import csv
import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from morl_envs.envs import SUITE

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_main_job(morl):
    printed = morl("train deep-sea-treasure-v0 --gamma 0.99 --out run")
    assert "10 optimal trade-offs" in printed
    assert float(re.search(r"Certified gap: (\S+)", printed)[1]) <= 0.001
    assert "assumes a step that drew no random number" in printed
    assert Path("run/front.png").read_bytes().startswith(b"\x89PNG")
    assert len(Path("run/front.csv").read_text().splitlines()) == 11
    answer = morl("query run --preference 3,7 --json")
    np.testing.assert_allclose(answer["returns"], [8.2 * 0.99**2, -2.9701], rtol=1e-6)
    assert answer["interval"][0] <= answer["value"] <= answer["interval"][1]
    assert answer["observed_loss"] == answer["estimated_loss"] == answer["loss"] == 0
    assert answer["policy"][0] == {"state": "[0, 0]", "action": "3"}
    assert morl("query run --preference time=7,treasure=3 --json") == answer


@pytest.mark.parametrize("name", SUITE)
def test_train_certifies_the_suite_to_a_hundredth_of_its_range(morl, name):
    line = f"{name} --env-arg n_objectives=2" if "Random" in name else name
    exact, learned = morl(f"solve {line} --json"), morl(f"train {line} --json")
    model = me.model_of(gym.make(name, **{"n_objectives": 2} if "Random" in name else {}))
    axes = np.eye(model.n_objectives)
    best, worst = me.solve(model, axes).value, -me.solve(model, -axes).value
    allowed = 0.01 * (best - worst).max()
    assert learned["certificate"]["list_gap"] <= allowed
    for result in (exact, learned):
        assert result["horizon"] == model.horizon
        listed = (np.array(result["front"]) * model.signs).max(axis=0)
        np.testing.assert_allclose(listed, best, atol=allowed)


@pytest.mark.parametrize("agent", ["ucbvi", "explorer", "psrl", "q-learning"])
def test_online_agents_train_and_resume(morl, agent):
    line = f"train morl_envs/RiverSwim-v0 --agent {agent} --episodes 20 --out run --json"
    first = morl(line)["steps"]
    assert morl(f"{line} --resume")["steps"] == 2 * first


def test_fifteen_objectives_state_their_gap_and_answer_one_preference(morl):
    assert "proven gap" in morl("solve morl_envs/RandomMOMDP-v0 --env-arg n_states=8 --out run")
    answer = morl("query run --preference objective_3=1 --json")
    assert answer["value"] == pytest.approx(answer["returns"][3])


def test_a_gap_that_says_nothing_points_to_what_is_left_to_try(morl):
    line = "fit EXAMPLES/pump-log.csv --gamma 0.95 --reward-bounds 0,2000"
    assert "--logged-actions-only" in morl(line)
    printed = morl(f"{line} --logged-actions-only")
    assert "--logged-actions-only" not in printed
    assert "says nothing" in printed
    assert "Certified gap" not in printed
    assert "(an estimate, not a bound)" in printed


def test_train_to_a_gap(morl):
    result = morl("train morl_envs/LeakyLoops-v0 --epsilon 0.05 --out run --json")
    assert result["certificate"]["gap"] <= 0.05
    result = morl("train deep-sea-treasure-v0 --epsilon 0.05 --observed --json")
    assert result["certificate"]["gap"] == result["observed_certificate"]["gap"] == 0
    assert result["steps"] < 5000
    assert "--reward-bounds" in morl("train FrozenLake-v1 --samples 5")
    assert morl("train FrozenLake-v1 --samples 5 --reward-bounds 0,1 --json")["certificate"]


@pytest.mark.parametrize(
    ("command", "front", "most"),
    [
        (
            "solve EXAMPLES/pump.csv",
            [(0, 0), (52.037983, 3.137304), (179.178082, 22.123288)],
            131.476815,
        ),
        (
            "fit EXAMPLES/pump-log.csv",
            [(0, 0), (44.725412, 3.841756), (174.289857, 27.317027)],
            106.309864,
        ),
    ],
)
def test_tables_are_answered_in_the_users_terms(morl, command, front, most):
    result = morl(f"{command} --gamma 0.95 --minimize cost --out run --json")
    np.testing.assert_allclose(result["front"], front, atol=1e-6)
    answer = morl("query run --maximize output --at-most cost=15 --json")
    np.testing.assert_allclose(answer["returns"], [most, 15], atol=1e-6)
    assert f"{front[-1][0]:.0f}" in morl("query run --minimize cost --at-least output=999", 2)


def test_more_logs_are_added_to_a_run(morl):
    morl("fit EXAMPLES/pump-log.csv --gamma 0.95 --minimize cost --reward-bounds 0,20 --out run")
    Path("more.csv").write_text("state,action,next_state,output,cost\nnew,run,new,10,0\n")
    result = morl("fit more.csv --resume --out run --json")
    assert (result["steps"], result["minimize"], bool(result["certificate"])) == (
        241,
        ["cost"],
        True,
    )


def test_text_stays_text(morl):
    Path("m.csv").write_text("from,action,next_state,probability,$\\x$,=b\n=1+1,@go,=1+1,1,1,2\n")
    morl("solve m.csv --gamma 0.5 --columns state=from --out run")
    morl("query run --preference 1,1 --out policy.csv")
    assert list(csv.reader(Path("policy.csv").read_text().splitlines()))[1] == ["'=1+1", "'@go"]
    assert Path("run/front.csv").read_text().startswith("$\\x$,'=b")


def test_a_users_module_and_an_interrupt(morl, walk):
    line = "train my_walk:Walk-v0 --gamma 0.5 --env-arg prize=8 --out run"
    walk("SIGINT", 5001)
    assert "--resume" in morl(f"{line} --samples 9999", 130)
    assert ma.load("run/agent.npz").steps >= 5000
    assert morl(f"{line} --resume --json")["front"] == [[0, 0], [4, -1.5]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train nowhere-v0 --out run", "unknown environment"),
        ("train minecart-rgb-v0 --out run", "images"),
        ("train CartPole-v1 --samples 5 --out run", "the agent here is continuous"),
        ("train CartPole-v1 --delta 0.01 --out run", "--delta is for --agent"),
        ("query run --maximize output --minimize cost", "--maximize or --minimize"),
        ("query run --maximize output --at-most cost=nan", "--at-most cost must be"),
        ("query run --maximize ²", "no objective"),
        ("train FrozenLake-v1 --horizon 0", "or inf"),
        ("train FrozenLake-v1 --gamma 2 --out run", "gamma"),
        ("train FrozenLake-v1 --gamma x", "--gamma"),
        ("train FrozenLake-v1 --max-states 3 --out run", "--max-states"),
        ("train FrozenLake-v1 --episodes 3", "--episodes"),
        ("train FrozenLake-v1 --out run/front.csv", "not a folder"),
        ("solve EXAMPLES/pump.csv --out run", "infinite"),
        ("solve EXAMPLES/pump.csv --gamma 3 --out run", "1/(1+r)"),
        ("solve EXAMPLES/pump.csv --sheet a --sheet=b", "--sheet is given more than once"),
        ("fit EXAMPLES/pump-log.csv --out run --out other", "as 'run' and 'other'"),
        ("train FrozenLake-v1 --env-arg map_name=4x4 --env-arg map_name=8x8", "map_name twice"),
        ("train FrozenLake-v1 --reward-bounds 0,1 --reward-bounds 0,2", "twice"),
        ("solve EXAMPLES/pump.csv --columns state=a,state=b", "state twice"),
        ("train FrozenLake-v1 --resume --out run", "holds no agent"),
        ("compare EXAMPLES/comparison.toml --out run", "holds a run"),
        ("query run --preference cost=1,Cost=2", "twice"),
        ("query run --preference 1,1 --out run/front.csv", "did not write"),
        ("query run --preference 1,1 --menu 2", "one question at a time"),
        ("query run --preference 1,1 --at-most cost=1", "--maximize"),
        ("query run --trade-off 3", "at most 2"),
        ("query run --utility joy", "maximin"),
        ("query run --utility lexicographic", "--threshold"),
        ("query run --always fly", "'fly'"),
        ("train fruit-tree-v0 --agent ucbvi", "horizon"),
        ("solve Inventory-v0", "Did you mean morl_envs/Inventory-v0?"),
        ("solve EXAMPLES/pump-log.csv", "--columns"),
        ("solve missing.csv", "missing.csv"),
        ("solve FrozenLake-v1", "morl train"),
        ("query run --preference 1,2,3", "2 weights"),
        ("query run --preference 0,0", "all zero"),
        ("query run --maximize joy", "no objective 'joy'"),
        ("query run", "either"),
        ("query elsewhere --preference 1,1", "holds no run"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(morl, line, cause):
    Path("run").mkdir()
    for saved in (Path(__file__).parents[1] / "saved/v1/model").iterdir():
        (Path("run") / saved.name).write_bytes(saved.read_bytes())
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    (message,) = morl(line, status=2).splitlines()
    assert cause in message
    assert before == {path: path.read_bytes() for path in Path("run").iterdir()}


def test_an_environment_that_lacks_a_package_names_it(morl, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Road-v0", "no_such_package:Road")
    monkeypatch.setitem(gym.registry, "Road-v0", spec)
    assert "needs the module no_such_package; install" in morl("train Road-v0", 2)


def test_help_and_list_load_no_numba():
    code = (
        "import sys; from morl_agents.cli import main; main(['--help']); main(['list']);"
        "print(sorted({'numba', 'scipy', 'torch', 'matplotlib'} & set(sys.modules)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.endswith("[]\n")
    assert all(name in printed for name in SUITE)


def test_a_mixture_is_written_with_its_probabilities_and_units_may_be_left_out(morl):
    text = (EXAMPLES / "pump.csv").read_text()
    Path("units.csv").write_text(text.replace("output,cost", "Output (t),Cost (EUR)"))
    morl("solve units.csv --gamma 0.95 --minimize cost --out run")
    answer = morl("query run --minimize cost --at-least output=100 --out mix.csv --json")
    header = Path("mix.csv").read_text().splitlines()[0]
    chances = [float(part.split(")")[0]) for part in header.split("probability ")[1:]]
    np.testing.assert_allclose(chances, answer["weights"])
    assert len(chances) == 2
    assert "holds nothing back" in morl("query run --maximize output --at-most cost=1000")
    assert "seeks more Cost (EUR)" in morl("query run --preference 1,-1")
