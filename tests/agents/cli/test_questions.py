"""What results say of themselves, and the questions that `morl query` answers."""

import csv
import io
import re
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from morl_agents.runs import files

PUMP = "solve EXAMPLES/pump.csv --gamma 0.95 --minimize cost"
# One decision, so that each action's return is its row.
CARE = {"none": (1, 1000), "drug": (2, 21_000), "poor": (2.5, 70_000), "surgery": (3, 81_000)}


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(files, "draw", lambda findings: b"")


def write_care(scale=1.0):
    rows = [f"ill,{name},gone,1,1,{qaly},{cost * scale!r}" for name, (qaly, cost) in CARE.items()]
    header = "state,action,next_state,probability,terminal,qaly,cost"
    Path("care.csv").write_text("\n".join([header, *rows]))


@pytest.fixture
def care(morl):
    write_care()
    return morl("solve care.csv --minimize cost --out run")


def test_every_result_says_what_it_is_for_and_why(morl):
    header, *rows = (Path(__file__).parents[3] / "examples/pump.csv").read_text().splitlines()
    Path("sorted.csv").write_text("\n".join([header, *sorted(rows)]))
    line = "solve sorted.csv --gamma 0.95 --minimize cost --out run"
    for command in (line, "query run --preference 1,1", "query run --maximize output"):
        assert re.search(r"start +broken +\[the first row\]", morl(command))
        result = morl(f"{command} --json")
        assert (result["gamma"], result["horizon"], result["start"]) == (0.95, None, {"broken": 1})
        assert result["sources"]["gamma"] == "--gamma"
    assert morl(f"{line} --start new --json")["sources"]["start"] == "--start"


@pytest.mark.parametrize(
    "line",
    [
        "train FrozenLake-v1 --samples 2",
        "train morl_envs/RiverSwim-v0 --agent ucbvi --episodes 2",
        "solve morl_envs/RiverSwim-v0",
        "fit EXAMPLES/pump-log.csv",
    ],
)
def test_a_run_remembers_where_its_terms_came_from(morl, line):
    sources = morl(f"{line} --out run --json")["sources"]
    assert list(sources) == ["gamma", "horizon", "start", "objectives"]
    assert not {"not recorded", "--gamma", "--horizon"} & set(sources.values())
    assert morl("query run --maximize 0 --json")["sources"] == sources


def test_a_discount_that_looks_like_a_rate_gets_a_note(morl):
    assert morl("solve EXAMPLES/pump.csv --gamma 0.03 --gamma=0.03 --json")["gamma"] == 0.03
    assert "--gamma 0.9708738" in morl.notes
    morl(PUMP)
    assert "rate" not in morl.notes


def test_a_mixed_start_weighs_the_returns_of_its_states(morl):
    new, worn, mixed = (
        morl(f"{PUMP} --start {start} --json") for start in ("new", "worn", "new=0.3,worn=0.7")
    )
    assert mixed["start"] == pytest.approx({"new": 0.3, "worn": 0.7})
    assert mixed["front"][-1][0] == pytest.approx(
        0.3 * new["front"][-1][0] + 0.7 * worn["front"][-1][0]
    )


@pytest.mark.parametrize("scale", [1e-12, 1e-3, 1, 1e6])
def test_printed_preferences_select_their_rows_in_any_units(morl, scale):
    write_care(scale)
    printed = morl("solve care.csv --minimize cost --out run")
    rows = re.findall(r"(\S+) to (\S+) +(\S+,\S+)$", printed, re.MULTILINE)
    for action, (low, high, typed) in zip(["none", "drug", "surgery"], rows, strict=True):
        middle = (float(low) + float(high)) / 2
        assert float(low) < middle < float(high)
        for preference in (typed, f"{middle!r},{1 - middle!r}"):
            answer = morl(f"query run --preference {preference} --json")
            assert answer["policy"][0]["action"] == action


def test_printed_preferences_select_their_rows_among_three_objectives(morl):
    sizes = "--env-arg n_objectives=3 --env-arg n_states=3 --horizon 3"
    printed = morl(f"solve morl_envs/RandomMOMDP-v0 {sizes} --out run")
    rows = [line.split() for line in re.findall(r"^ +\d+ .*,.*,.*$", printed, re.MULTILINE)]
    assert len(rows) > 5
    for _, *returns, typed in rows:
        answer = morl(f"query run --preference {typed} --json")
        np.testing.assert_allclose(answer["returns"], np.array(returns, float), rtol=1e-6)


def test_steps_are_priced_and_a_willingness_to_pay_chooses_one(morl, care):
    assert re.search(r"extra cost per qaly.*\n.*\n.* 20,000 .*\n.* 60,000 ", care)
    steps = morl("solve care.csv --minimize cost --json")["increments"]
    assert [step["ratio"] for step in steps] == pytest.approx([20_000, 60_000])
    for price, action in [(19_999, "none"), (50_000, "drug"), (60_001, "surgery")]:
        answer = morl(f"query run --willingness-to-pay {price} --json")
        assert answer["policy"] == [{"state": "ill", "action": action}]
        assert answer["value"] == pytest.approx(price * CARE[action][0] - CARE[action][1])


def test_matrices_give_the_ratios_of_the_sick_sicker_model(morl):
    steps = morl("solve EXAMPLES/sick-sicker --gamma 0.9708738 --minimize cost --json")[
        "increments"
    ]
    assert [round(step["ratio"]) for step in steps] == [21_275, 60_000]


def test_named_policies_are_scored_beside_the_front(morl, care):
    Path("mine.csv").write_text("state,action\nill,drug\n")
    line = "query run --policy mine.csv --always poor --willingness-to-pay 50000"
    mine, poor = morl(f"{line} --json")["scores"]
    assert (mine["returns"], mine["loss"]) == ([2, 21_000], 0)
    assert (poor["returns"], poor["loss"]) == ([2.5, 70_000], 24_000)
    assert "That is trade-off 1" in morl(line)


@pytest.mark.parametrize(
    "command", [PUMP, "fit EXAMPLES/pump-log.csv --gamma 0.95 --minimize cost"]
)
def test_a_written_policy_scores_what_it_promised(morl, command):
    morl(f"{command} --out run")
    promised = morl("query run --maximize output --at-most cost=15 --out mix.csv --json")["returns"]
    np.testing.assert_allclose(morl("query run --policy mix.csv --json")["returns"], promised)


def test_a_log_leads_with_advice_and_keeps_its_plan(morl):
    fitted = morl("fit EXAMPLES/pump-log.csv --gamma 0.95 --minimize cost --out run")
    asked = morl("query run --preference 2,1")
    assert "Advice" in fitted
    assert not re.search("ptimistic|ertifi.d|Estimated loss", fitted + asked)
    planned = morl("query run --preference 2,1 --plan")
    assert planned.index("Advice") < planned.index("Optimistic return")
    assert asked.startswith("Advice, for weights of output 2, cost 1")
    assert "and not the advice" in morl("query run --preference 2,1 --out plan.csv")
    answer, agent = morl("query run --preference 2,1 --json"), ma.load("run/agent.npz")
    assert answer["advice"]["gain"] == agent.recommend([2, 1]).gain
    assert answer["returns"] == me.solve(agent.model(), [2, 1]).returns.tolist()
    (scored,) = morl("query run --always run --preference 2,1 --json")["scores"]
    assert "never logged" in morl.notes
    assert scored["interval"][0] < scored["gain"] < scored["interval"][1]


def test_a_log_with_no_state_has_advice_and_no_plan(morl):
    rows = [f"{i % 7},{'ab'[i % 2]},{i % 2 + i % 3 / 10}" for i in range(400)]
    Path("trial.csv").write_text("\n".join(["age,action,spend", *rows]))
    result = morl("fit trial.csv --horizon 1 --objectives spend --before age --out run --json")
    assert (result["front"], result["advice"]["status"]) == (None, "change")
    assert morl("query run --maximize spend --json")["advice"]["gain"] == pytest.approx(0.5, 0.1)
    for question in ("--utility maximin", "--menu 1", "--trade-off 0"):
        assert "--state" in morl(f"query run {question}", 2)


def test_a_log_gives_advice_where_its_plan_is_infinite(morl):
    # By luck, the one logged "wait" pays and never ends the episode.
    rows = [f"{i},s,{'ab'[i % 2]},s,1,{1 + i % 2}" for i in range(200)]
    header = "episode,state,action,next_state,terminal,gain"
    Path("log.csv").write_text("\n".join([header, *rows, "200,s,wait,s,0,0.1"]))
    assert "No front: " in morl("fit log.csv --gamma 1 --plan --out run")
    assert sorted(path.name for path in Path("run").iterdir()) == [
        "agent.npz",
        "result.json",
        "run.json",
    ]
    assert morl("fit log.csv --gamma 1 --json")["front"] is None
    (change,) = morl("query run --preference 1 --json")["advice"]["changes"]
    assert change["action"] == "b"
    assert "morl apply" in morl("query run --preference 1 --out plan.csv", 2)


def test_a_pareto_front_has_the_points_that_weights_miss(morl, care):
    assert "3 optimal trade-offs for weighted sums" in care
    result = morl("solve care.csv --minimize cost --pareto --out run --json")
    assert result["front"] == [list(returns) for returns in CARE.values()]
    assert result["supported"] == [True, True, False, True]
    assert morl("query run --trade-off 2 --json")["policy"][0]["action"] == "poor"
    printed = morl("train deep-sea-treasure-concave-v0 --gamma 1 --samples 1 --pareto")
    assert "10 optimal trade-offs on the Pareto front" in printed
    assert len(re.findall(r"\d +none$", printed, re.MULTILINE)) == 8


def test_utilities_by_name(morl):
    header = "state,action,next_state,probability,terminal,a,b\n"
    Path("m.csv").write_text(header + "s,x,e,1,1,4,0\ns,y,e,1,1,0,4\ns,z,e,1,1,1,1\n")
    morl("solve m.csv --horizon 1 --out run")
    # A coin between x and y is fair on average, and never in one episode.
    assert morl("query run --utility maximin --json")["value"] == pytest.approx(2)
    assert morl("query run --utility maximin --criterion esr --json")["value"] == pytest.approx(1)
    ordered = morl("query run --utility lexicographic --threshold a=3 --threshold b --json")
    np.testing.assert_allclose(ordered["returns"], [3, 1])
    for question in ("maximin", "maximin --criterion esr", "nash"):
        assert "Utility: " in morl(f"query run --utility {question} --out policy.csv")


def test_a_menu_states_what_it_loses(morl):
    front = np.array(morl(f"{PUMP} --out run --json")["front"]) * [1, -1]
    menu = morl("query run --menu 2 --json")
    weights = me.preference_lattice(2, 20_000)
    losses = (weights @ front.T).max(axis=1) - (weights @ front[menu["trade_offs"]].T).max(axis=1)
    assert menu["gap"] == pytest.approx(losses.max(), abs=0.01)
    assert "A menu of 2" in morl("query run --menu 2")


@pytest.mark.parametrize(("price", "action"), [(1, "none"), (4e4, "drug"), (1e6, "surgery")])
def test_questions_find_the_users_trade_off(morl, care, capsys, monkeypatch, price, action):
    class User:
        def readline(self):
            shown = re.findall(r"^ +[12] +(\S+) +(\S+)$", capsys.readouterr().err, re.MULTILINE)
            first, second = np.array(shown, float) @ [price, -1]
            return "1\n" if first >= second else "2\n"

    monkeypatch.setattr(sys, "stdin", User())
    answer = morl("query run --ask --json")
    assert (answer["policy"][0]["action"], answer["regret"]) == (action, 0)


def test_questions_survive_a_typo_and_the_end_of_input(morl, care, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("what?\n"))
    assert "your 0 answers, this loses at most" in morl("query run --ask")


def test_a_policy_is_sorted_and_names_its_actions(morl):
    rows = [f"s{i},go,s{i},1,1" for i in (10, 2, 1)]
    Path("m.csv").write_text("\n".join(["state,action,next_state,probability,r", *rows]))
    morl("solve m.csv --gamma 0.5 --out run")
    assert re.findall(r"^  (s\d+)", morl("query run --preference 1"), re.M) == ["s1", "s2", "s10"]
    morl("train deep-sea-treasure-v0 --samples 1 --out sea")
    assert re.search(r"\[0, 0\] +down \(1\)", morl("query sea --preference 0,1"))


class Rooms(gym.Env):
    observation_space = gym.spaces.Dict(room=gym.spaces.Discrete(2), key=gym.spaces.Discrete(2))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.room = 0
        return {"room": 0, "key": 1}, {}

    def step(self, action):
        self.room = int(action)
        return {"room": self.room, "key": 1}, float(action), False, False, {}


def test_structured_states_are_columns(morl, monkeypatch):
    monkeypatch.setitem(gym.registry, "Rooms-v0", gym.envs.registration.EnvSpec("Rooms-v0", Rooms))
    morl("train Rooms-v0 --gamma 0.5 --samples 1 --out run")
    morl("query run --preference 1 --out policy.csv")
    rows = list(csv.DictReader(Path("policy.csv").read_text().splitlines()))
    assert rows == [{"state.key": "1", "state.room": room, "action": "1"} for room in "01"]
    assert morl("query run --policy policy.csv --json")["returns"] == [2]


def test_every_listed_environment_exists(morl):
    import mo_gymnasium  # noqa: F401

    listed = re.findall(r"^  (\S+)", morl("list"), re.MULTILINE)
    assert len(listed) > 15
    assert set(listed) <= set(gym.registry)
