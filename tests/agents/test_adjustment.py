"""Advice from logs in which practice follows more than a state, against known truths."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import morl_agents as ma
import morl_envs as me
from morl_agents.offline.rows import rows_of
from morl_agents.offline.values import Basis, Chain, Moments
from morl_envs.tables.logs import read_log
from scripts import confounded_panels

pytestmark = pytest.mark.filterwarnings("ignore::morl_envs.TableWarning")
ONE_DECISION = {"horizon": 1, "objectives": ["y"]}


def treated(rows, effect, seed=0, slope=1.5):
    """The ill get the drug more often, and fare worse whatever they get."""
    rng = np.random.default_rng(seed)
    illness, age = rng.normal(size=rows), rng.uniform(20, 80, rows)
    chance = expit(slope * illness)
    given = rng.random(rows) < chance
    return pd.DataFrame(
        {
            "illness": illness,
            "age": age,
            "action": np.where(given, "drug", "wait"),
            "y": effect(illness, age) * given - 3 * illness + rng.normal(size=rows),
            "cost": 1.0 * given,
            "chance": np.where(given, chance, 1 - chance),
        }
    )


@pytest.fixture(scope="module")
def for_the_old():
    """The drug gains 2 from the age of 60, and loses 1 before. So the best rule gains 2/3."""
    log = treated(6000, lambda illness, age: np.where(age >= 60, 2, -1), slope=0.7)
    terms = {"objectives": ["y", "cost"], "minimize": ["cost"], "after": ["chance"]}
    return ma.fit(log, horizon=1, before=["illness", "age"], **terms)


@pytest.mark.parametrize("horizon", [None, 3])
def test_values_and_occupancies_are_those_of_dense_least_squares(horizon):
    rng, n = np.random.default_rng(0), 300
    here, there = (Basis(rng.integers(4, size=n), 4, rng.normal(size=(n, 2))) for _ in range(2))
    weight, reward, start = rng.random(n), rng.normal(size=(n, 1)), rng.random(6)
    products = here.products(here, weight), here.products(there, weight)
    chain = Chain([Moments(*products, here.totals(weight[:, None] * reward))], start, 0.9, horizon)

    x, y = (np.hstack([np.eye(4)[basis.level], basis.dense]) for basis in (here, there))
    fit = np.linalg.solve((x.T * weight) @ x + np.diag([0, 0, 0, 0, 1, 1]), x.T * weight)
    total = sum(np.linalg.matrix_power(0.9 * fit @ y, t) for t in range(horizon or 400))
    np.testing.assert_allclose(chain.values(np.ones(1))[0], total @ fit @ reward)
    np.testing.assert_allclose(chain.occupancy.sum(axis=0), start @ total)


def test_a_confounder_stops_the_fit_until_it_has_a_role_and_is_then_adjusted_for():
    log = treated(4000, lambda illness, age: 1).drop(columns=["cost", "chance"])
    with pytest.raises(ValueError, match=r"before=\['illness'\].*after=\['illness'\]"):
        ma.fit(log, **ONE_DECISION)
    assert ma.fit(log, after=["illness"], **ONE_DECISION).recommend([1]).rule == "always: wait"
    advice = ma.fit(log, before=["illness"], **ONE_DECISION).recommend([1])
    assert (advice.status, advice.decisions[0].action) == ("change", "drug")
    applied = advice.apply(log)
    true = np.mean((applied.advice_action == "drug") * expit(-1.5 * log.illness))
    assert advice.interval[0] < true < advice.interval[1] < true + 0.2
    assert true > 0.4


def test_the_raw_numbers_of_a_banded_state_are_adjusted_for():
    log = treated(4000, lambda illness, age: 0)[["illness", "action", "y"]]
    score = ma.fit(log, state=["illness"], bands={"illness": 2}, **ONE_DECISION).score("wait")
    assert -0.2 < score.interval[0] < 0 < score.interval[1] < 0.2
    cut = log.assign(illness=log.illness > 0)
    assert ma.fit(cut, state=["illness"], **ONE_DECISION).score("wait").interval[0] > 0.3


def test_a_logged_propensity_stands_in_for_a_driver_that_was_not_recorded():
    log = treated(20_000, lambda illness, age: 1, slope=0.7)[["action", "y", "chance"]]
    advice = ma.fit(log, columns={"propensity": "chance"}, **ONE_DECISION).recommend([1])
    assert advice.rule == "always: drug"
    assert advice.gain == pytest.approx(0.5, abs=0.1)
    assert ma.fit(log.drop(columns="chance"), **ONE_DECISION).recommend([1]).rule == "always: wait"


def test_a_tree_finds_a_round_edge_and_names_its_column(for_the_old):
    advice = for_the_old.recommend([1, 0])
    edge = re.fullmatch(r"if age (?:>=|<) (\d\d): \w+\notherwise: \w+", advice.rule)[1]
    assert abs(int(edge) - 60) <= 3
    assert advice.interval[0] - 0.05 < 2 / 3 < advice.interval[1] + 0.05
    (drawn,) = advice.to_dict()["rule"]["trees"]
    yes, no = drawn["tree"]["yes"], drawn["tree"]["no"]
    assert (drawn["tree"]["if"], yes["action"], no["action"]) == (f"age >= {edge}", "drug", "wait")
    assert yes["rows"] + no["rows"] == 6000
    assert for_the_old.recommend([1, 5]).rule == "always: wait"


def test_a_tree_gives_no_advice_for_cells_like_none_in_the_log(for_the_old):
    advice = for_the_old.recommend([1, 0])
    added = advice.apply({"age": ["70", "30", "", "old", "25000"]})
    assert list(added["advice_action"]) == ["drug", "wait", None, None, None]
    assert all(map(str.__contains__, added["advice_reason"][2:], ["empty", "'old'", "far from"]))
    with pytest.raises(ValueError, match="no column 'age'"):
        advice.apply({"illness": [1]})
    with pytest.raises(ValueError, match="its rule is a tree"):
        advice.probabilities("all")


def test_a_limit_is_met_by_a_mixture_whose_returns_are_estimated(for_the_old):
    advice = for_the_old.recommend(maximize="y", at_most={"cost": 0.2})
    age = np.linspace(20, 80, 20_000)
    given = advice.apply({"age": age, "illness": np.zeros(len(age))})["advice_action"] == "drug"
    assert advice.status == "change"
    assert (given.mean(), advice.returns[1]) == pytest.approx((0.2, 0.2), abs=0.02)
    earned = np.mean(given * np.where(age >= 60, 2, -1))
    assert advice.return_intervals[0, 0] < earned < advice.return_intervals[0, 1]
    assert earned > 0.35
    with pytest.raises(me.InfeasibleError, match="the nearest has about y") as refusal:
        for_the_old.recommend(minimize="cost", at_least={"y": 5})
    assert refusal.value.reachable["y"] == pytest.approx(2 / 3, abs=0.15)
    with pytest.raises(ValueError, match="either"):
        for_the_old.recommend([1, 1], maximize="y")


def test_a_limit_holds_over_many_steps():
    rows = [("poor", "rest", "poor", 0, 0), ("poor", "train", "fit", 0, 1)]
    rows += [("fit", "rest", "poor", 3, 0), ("fit", "train", "fit", 3, 1)]
    log = pd.DataFrame(rows, columns=["state", "action", "next_state", "health", "cost"])
    agent = ma.fit(log.assign(count=5000), gamma=0.8, minimize=["cost"])
    advice = agent.recommend(maximize="health", at_most={"cost": 4})
    exact = me.evaluate(agent.model(), advice.policy)
    assert advice.returns == pytest.approx(exact, rel=0.01)
    assert exact == pytest.approx([9.6, 4], rel=0.01)


def test_an_action_is_not_advised_where_practice_never_takes_it():
    log = treated(3000, lambda illness, age: 1, slope=0)[["age", "action", "y"]]
    agent = ma.fit(log[(log.age < 50) | (log.action == "wait")], before=["age"], **ONE_DECISION)
    added = agent.recommend([1]).apply({"age": [30, 70]}, unconfirmed=True)
    assert list(added["advice_action"]) == ["drug", None]
    with pytest.raises(ValueError, match=r"cannot tell.*almost never"):
        agent.score("drug")


def engines(seed):
    """Engines are replaced long before their rising cost would show what never doing so costs."""
    rng, mileage, months = np.random.default_rng(seed), np.zeros(40), []
    for month in range(100):
        replaced = rng.random(40) < 0.15 * expit((mileage - 40) / 6)
        cost = np.where(replaced, 10, 0.002 * mileage)
        action = np.where(replaced, "replace", "run")
        columns = {"episode": range(40), "step": month, "mileage": mileage, "action": action}
        months.append(pd.DataFrame(columns | {"cost": cost}))
        mileage = mileage * ~replaced + rng.exponential(0.7, 40)
    return pd.concat(months)


def test_a_rule_that_leaves_the_log_behind_gets_no_number():
    terms = {"gamma": 0.9999, "minimize": ["cost"], "state": ["mileage"], "bands": {"mileage": 4}}
    advice = ma.fit(engines(0), **terms).recommend([1])
    facts = advice.to_dict()
    assert advice.status == "cannot tell"
    assert advice.reason in advice.verdict
    assert {facts[name] for name in ("gain", "interval", "effects", "returns")} == {None}
    assert {row["margin"] for row in facts["decisions"]} == {None}
    assert set(advice.apply({"mileage": [5, 50]})["advice_action"]) == {None}


@pytest.mark.parametrize(("name", "bands"), [("Promoted", 3), ("Drifting", None)])
def test_the_interval_of_a_confounded_panel_holds_the_simulated_gain(name, bands):
    world = confounded_panels.SCENARIOS[name]()
    advice = confounded_panels.fit(world, world.panel(0, 1500), bands).recommend([1])
    true = world.gain(confounded_panels.rule_of(advice, world))
    assert advice.interval[0] < true < advice.interval[1]
    assert true > 0
    assert ("the period" in advice.to_dict()["adjusted_for"]) == (name == "Drifting")


def test_staff_who_follow_last_months_profit_are_adjusted_for():
    # A unit's worth shows only in its profit. Gifts go to those that paid well, and do nothing.
    rng, months = np.random.default_rng(0), []
    worth, profit = rng.normal(size=600), np.zeros(600)
    for month in range(8):
        action = np.where(rng.random(600) < expit(profit), "gift", "none")
        profit = worth + rng.normal(0, 0.3, 600)
        columns = {"episode": range(600), "step": month, "state": "s", "action": action}
        months.append(pd.DataFrame(columns | {"profit": profit}))
    score = ma.fit(pd.concat(months), gamma=0.5).score("gift")
    assert -0.3 < score.interval[0] < 0 < score.interval[1] < 0.3  # Unadjusted, it is near 1.


def test_rows_with_next_states_need_the_next_value_of_what_is_adjusted_for():
    log = {"state": "s", "action": ["a", "b"], "next_state": "s", "age": [1, 2], "y": [0, 1]}
    with pytest.raises(ValueError, match="'next_age'"):
        ma.fit(pd.DataFrame(log), objectives=["y"], before=["age"])


@pytest.mark.parametrize("seed", range(12))
def test_small_and_degenerate_logs_give_finite_advice(seed):
    rng = np.random.default_rng(seed)
    units, periods = rng.choice([1, 3, 40]), rng.choice([2, 5])
    unit, step = np.divmod(np.arange(n := units * periods), periods)
    log = {
        "episode": unit,
        "step": step,
        "action": rng.integers(rng.integers(1, 4), size=n),
        "y": rng.normal(size=n) * rng.choice([0, 1e-9, 1e9]),
        "gappy": np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
        "same": np.ones(n),
        "word": rng.choice([*"abc"], n),
    }
    options = {"horizon": [None, 1, 4][seed % 3], "state": [None, ["word"]][seed % 2]}
    before = ["gappy", "same"] if options["state"] else ["gappy", "same", "word"]
    advice = ma.fit(log, objectives=["y"], before=before, **options).recommend([1])
    assert advice.status == "cannot tell" or np.isfinite([advice.gain, *advice.interval]).all()
    assert len(advice.apply(log)["advice_reason"]) == n


def short_episodes(seed):
    """The rich, who stay so, pay 10 for each offer. Each episode is logged for two steps."""
    rng = np.random.default_rng(seed)
    unit, step = np.divmod(np.arange(400), 2)
    rich, offer = 1 * (unit % 4 == seed), rng.integers(2, size=400)
    log = {"episode": unit, "step": step, "state": "s", "next_state": "s", "rich": rich}
    return pd.DataFrame(log | {"action": offer, "y": 10 * offer * rich})


@pytest.mark.parametrize("files", [1, 2])
def test_an_episodes_last_row_does_not_lead_to_a_made_up_value(files):
    logs = [short_episodes(seed) for seed in range(files)]
    score = ma.fit(logs, gamma=0.5, objectives=["y"], before=["rich"]).score(1)
    assert score.returns[0] == pytest.approx(0.25 * 10 / (1 - 0.5), rel=0.05)


def test_logs_that_number_their_episodes_alike_keep_their_rows_together():
    log = read_log([short_episodes(0), short_episodes(1)], objectives=["y"], before=["rich"])
    rows = rows_of(log, np.arange(1), np.arange(2))
    assert rows.follows.tolist() == [False, True] * 400


def test_labels_that_are_adjusted_for_are_spelt_alike_and_known():
    place, mail = np.tile(["north", "south", "north", "south", None], 36), np.arange(180) % 2
    log = pd.DataFrame(
        {"place": place, "action": mail, "y": np.where(place == "north", 1, -1) * mail}
    )
    advice = ma.fit(log, before=["place"], **ONE_DECISION).recommend([1])
    added = advice.apply({"place": ["North", "nrth", None]})
    assert list(added["advice_action"]) == [1, None, 0]
    assert added["advice_reason"][1].endswith("the log has no such label")
    log.loc[0, "place"] = "North"
    with pytest.raises(ValueError, match="column 'place': 'North' and 'north' may be one label"):
        ma.fit(log, before=["place"], **ONE_DECISION)


def test_an_experiments_tallies_are_not_taken_for_single_rows():
    log = {"action": [*"aabb"], "y": [1, 0, 1, 0], "n": [100, 900, 300, 700]}
    with pytest.raises(ValueError, match=r"how many times.*'count': 'n'.*'count': None"):
        ma.fit(log, **ONE_DECISION)
    assert ma.fit(log, columns={"count": "n"}, **ONE_DECISION).score("b").gain == pytest.approx(0.1)
    assert ma.fit(log, columns={"count": None}, **ONE_DECISION).steps == 4


def test_decisions_about_one_patient_are_not_taken_for_independent():
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(400), 10)
    log = {"patient_id": patient, "action": rng.integers(2, size=400)[patient]}
    log["y"] = rng.normal(size=400)[patient]
    with pytest.raises(ValueError, match="'episode': 'patient_id'"):
        ma.fit(log, **ONE_DECISION)
    for role in ({"after": ["patient_id"]}, {"columns": {"episode": "patient_id"}}):
        lower, upper = ma.fit(log, **role, **ONE_DECISION).score(1).interval
        assert (upper - lower) / 2 == pytest.approx(1.96 / np.sqrt(400), rel=0.15)


def test_a_saved_panel_is_shuffled_and_gives_the_same_advice(tmp_path):
    panel = short_episodes(0).drop(columns="next_state").assign(rich=np.arange(400))
    agent = ma.fit(panel, gamma=0.5, objectives=["y"], before=["rich"])
    agent.save(tmp_path / "agent.npz")
    loaded = ma.load(tmp_path / "agent.npz")
    (table,) = loaded.history.tables
    by_id = np.argsort(np.argsort(panel.episode.astype(str), kind="stable"))
    assert abs(np.corrcoef(by_id[table.columns[0].values.astype(int)], range(400))[0, 1]) < 0.2
    assert loaded.recommend([1]).to_dict() == agent.recommend([1]).to_dict()
