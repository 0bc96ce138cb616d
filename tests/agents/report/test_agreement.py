"""The page gives the answer of `morl query`, in every state, for the weights on screen."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from morl_agents.runs import answer_book
from morl_envs.planning.fronts.everywhere import optimal_everywhere

PUMP = Path(__file__).parents[3] / "examples" / "pump.csv"


def sparse_model(seed, n_objectives, **options):
    """Each action leads to two of 12 states, so a policy leaves some unreached."""
    rng = np.random.default_rng(seed)
    transitions = np.zeros((12, 3, 12))
    for row in transitions.reshape(-1, 12):
        row[rng.choice(12, 2, replace=False)] = 0.75, 0.25
    rewards = rng.random((12, 3, n_objectives))
    return me.MOMDP(transitions, rewards, terminal=[11], minimize=[1], **options)


def query(reader, morl, folder):
    """Runs the command that the page prints."""
    words = reader.text(".command").split()
    return json.loads(morl("query", folder, *words[3:], "--json"))


def assert_same_policy(reader, answer):
    assert reader.returns() == pytest.approx(answer["returns"], rel=1e-4)
    shown = dict(reader.states())
    assert set(shown) == {row["state"] for row in answer["policy"]}
    for row in answer["policy"]:
        begun = [
            action
            for action, steps, _ in shown[row["state"]]
            if int(re.search(r"\d+", steps or "0")[0]) <= row.get("step", np.inf)
        ]
        assert begun[-1] == row["action"], row


def choose_notches(reader, rng):
    """Moves every slider at random, and returns the weights that are then on screen."""
    for slider in reader.page.get_by_role("slider").all():
        slider.fill(str(rng.integers(1, int(slider.get_attribute("max")) + 1)))
    return ",".join(menu.input_value() for menu in reader.page.locator(".weights select").all())


def test_the_pump_in_a_language_with_a_decimal_comma(reported, show, morl):
    folder = reported("solve", PUMP, "--gamma 0.95 --minimize cost")
    reader, unreached = show(folder, "de-DE"), set()
    assert_same_policy(reader, query(reader, morl, folder))
    for w in np.round(10 ** np.random.default_rng(0).uniform(-1, 1, (12, 2)), 2):
        reader.type(*(f"{weight:g}".replace(".", ",") for weight in w))
        assert reader.text(".command").endswith(f" {w[0]:g},{w[1]:g}")
        assert_same_policy(reader, query(reader, morl, folder))
        if reader.policy() == 2:
            unreached.add(dict(reader.states())["failing"][0][0])
    assert len(unreached) > 1  # One listed policy cannot stand for both.


@pytest.mark.parametrize(("n_objectives", "horizon"), [(3, None), (2, 6)])
def test_a_solved_model_for_any_weights(n_objectives, horizon, show, morl, tmp_path):
    model = sparse_model(0, n_objectives, gamma=0.9, horizon=horizon)
    me.save_model(model, tmp_path / "model.npz")
    ma.write_report(tmp_path)
    reader = show(tmp_path)
    for w in np.random.default_rng(1).exponential(size=(8, n_objectives)).round(4):
        reader.type(*w)
        assert_same_policy(reader, answer := query(reader, morl, tmp_path))
        assert answer["preference"] == pytest.approx(w / w.sum())


def test_a_model_too_large_for_that_offers_only_the_weights_it_holds(
    show, morl, tmp_path, monkeypatch
):
    monkeypatch.setattr(answer_book, "_SECONDS_TO_SEARCH", 0)
    monkeypatch.setattr(answer_book, "_MOST_ANSWERS", 7)
    me.save_model(sparse_model(2, 3, gamma=0.9), tmp_path / "model.npz")
    morl("report", tmp_path, "--preference", "0.3,7,2")
    reader = show(tmp_path)
    assert not reader.page.get_by_role("textbox").count()
    menu = reader.page.get_by_role("combobox", name="Weights")
    assert menu.input_value() == "0.3,7,2"
    for index in range(menu.locator("option").count()):
        menu.select_option(index=index)
        assert reader.text(".command").endswith(menu.input_value())
        assert_same_policy(reader, query(reader, morl, tmp_path))
    while "--trade-off" not in reader.text(".command"):
        reader.page.get_by_role("button", name="Previous policy").click()
    assert_same_policy(reader, query(reader, morl, tmp_path))
    assert menu.evaluate("menu => getComputedStyle(menu).color") == "rgba(0, 0, 0, 0)"


def test_a_trained_run_with_its_bound_and_its_estimate(show, morl, tmp_path):
    env = me.TabularEnv(sparse_model(3, 3, gamma=0.9, horizon=4))
    ma.ModelBasedEVI(env, seed=0).learn(samples=3000).save(tmp_path / "agent.npz")
    ma.write_report(tmp_path)
    reader, rng = show(tmp_path), np.random.default_rng(0)
    for _ in range(5):
        weights = choose_notches(reader, rng)
        assert reader.text(".command").endswith(f" {weights}")
        assert_same_policy(reader, query(reader, morl, tmp_path))
        printed = morl("query", tmp_path, "--preference", weights).splitlines()
        bound, estimate = reader.page.locator(".trust p").all_inner_texts()
        assert bound.startswith("Certified loss")
        assert {bound, estimate} <= set(printed)
        assert reader.text(".trust strong") == bound


def test_a_bound_that_says_nothing_is_not_in_bold_and_has_a_remedy(show, tmp_path, monkeypatch):
    monkeypatch.setattr(answer_book, "_MOST_ANSWERS", 5)
    env = me.TabularEnv(sparse_model(3, 2, gamma=0.9, horizon=4))
    ma.ModelBasedEVI(env, seed=0).learn(samples=2).save(tmp_path / "agent.npz")
    ma.write_report(tmp_path)
    reader = show(tmp_path)
    assert re.match(r"Estimated loss: .* says nothing.* To narrow it: ", reader.text(".trust"))
    assert not reader.page.locator(".trust strong, .quality strong").count()


def test_a_fitted_run_gives_the_advice_for_the_weights_on_screen(customers, show, morl):
    reader, rng, gains = show(customers), np.random.default_rng(0), set()
    for _ in range(4):
        weights = choose_notches(reader, rng)
        advice = json.loads(morl("query", customers, "--preference", weights, "--json"))["advice"]
        assert reader.text(".verdict:visible") == advice["verdict"]
        doubt = "" if advice["status"] == "change" else "as before to test: "
        expected = [
            (row["label"], doubt + row["action"] if row["changed"] else "as before")
            for row in advice["decisions"]
        ]
        assert [(row[0], row[1].split(" so far")[0]) for row in reader.rows(".advised")] == expected
        if advice["changes"]:
            gain, interval = reader.page.locator(".gain:visible strong").all_inner_texts()
            shown = [reader.number(text) for text in (gain, *interval.split(" to "))]
            assert shown == pytest.approx([advice["gain"], *advice["interval"]], rel=1e-3)
            gains.add(gain)
    assert len(gains) > 1


def test_a_large_model_is_reported_without_planning(morl, show, tmp_path, monkeypatch):
    monkeypatch.setattr(answer_book, "MANY_STATES", 4)
    morl("solve", PUMP, "--gamma", 0.95, "--minimize", "cost", "--out", tmp_path / "run")
    with monkeypatch.context() as patched:
        patched.delattr(answer_book, "with_answers")
        patched.setattr(me, "load_model", None)
        ma.write_report(copy := shutil.copytree(tmp_path / "run", tmp_path / "copy"))
    reader = show(copy)
    assert_same_policy(reader, query(reader, morl, copy))


@pytest.mark.parametrize("options", [{"gamma": 0.95}, {"horizon": 5}, {"gamma": 1.0}])
def test_policies_that_are_optimal_everywhere_agree_with_the_planner_up_to_ties(options):
    rng = np.random.default_rng(0)
    for _ in range(4):
        # Whole rewards and sure steps make many ties. Every step leads on, so episodes end.
        ahead = np.minimum(np.arange(10)[:, None] + rng.integers(1, 4, (10, 3)), 9)
        rewards = rng.integers(0, 3, (10, 3, 2)) * [1, 1e4]
        model = me.MOMDP(np.eye(10)[ahead], rewards, terminal=[9], minimize=[1], **options)
        found, weights = optimal_everywhere(model, 1000), rng.random((40, 2)) * [1e4, 1]
        for w, policy in zip(weights, me.solve(model, weights, tolerance=0).policy, strict=True):
            tied = found.tied[(found.scores @ w).argmax()]
            actions = np.asarray(policy).reshape(-1, 10, 1)
            assert np.take_along_axis(tied, actions, 2)[:, :9].all()
