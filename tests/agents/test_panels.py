"""Logs as people export them: panels, counted and cut-off rows, and today's table."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

import morl_agents as ma
import morl_envs as me
from scripts import panels

pytestmark = pytest.mark.filterwarnings("ignore::morl_envs.TableWarning")


def table(text):
    return io.StringIO(text.replace(" ", "\n"))


@pytest.mark.parametrize(
    ("text", "options", "front"),
    [
        pytest.param(
            "episode,state,action,next_state,x 1,1,go,2.0,0 1,2,go,2.0,1 1,2,go,1.0,1",
            {"gamma": 0.5},
            [[0.8]],
            id="shifted by pandas",
        ),
        pytest.param(
            "state,action,next_state,count,x a,go,b,90,1 a,go,c,10,1 b,go,b,1,1 c,go,c,1,0",
            {"gamma": 0.5},
            [[1.9]],
            id="counted",
        ),
        pytest.param(
            "state,action,next_state,done,count,x a,go,b,0,9,4 b,go,b,1,6,1 b,go,b,1,3,4",
            {"gamma": 0.5},
            [[4 + 0.5 * 2]],
            id="counted rows are not episodes in order",
        ),
        pytest.param(
            "episode,state,action,next_state,done,count,x 1,a,go,a,1,3,4 2,b,go,b,1,1,0",
            {"gamma": 0.5},
            [[3]],
            id="counted episodes weigh the start",
        ),
        pytest.param(
            "episode,state,action,next_state,truncated,x 1,a,go,b,0,1 1,b,go,a,0,2 1,a,go,,1,4",
            {"gamma": 0.5},
            [[(2.5 + 0.5 * 2) / 0.75]],
            id="cut off",
        ),
        pytest.param(
            "state,action,next_state,x,cost,terminations 0,0,1,0,1,0 1,2,0,10,1,1 0,3,0,1,0,1",
            {"gamma": 0.9, "minimize": ["cost"]},
            [[1, 0], [9, 1.9]],
            id="Minari's flag",
        ),
        pytest.param(
            "state,action,next_state,x,done,truncated on,run,on,1,0,0 on,run,on,1,1,1",
            {"gamma": 0.9},
            [[10]],
            id="done and truncated",
        ),
        pytest.param(
            "episode,step,state,action,x 1,3,b,go,2 1,1,a,go,1 1,2,b,go,2 1,7,a,go,1 1,8,b,go,2",
            {"gamma": 0.5},
            [[1 + 0.5 * 4]],
            id="a panel with a gap",
        ),
        pytest.param(
            "episode,step,state,action,x 1,1,ill,go,1 1,2,ill,go,1 1,3,Dead,,",
            {"gamma": 1, "terminal_states": ["Dead"]},
            [[2]],
            id="a panel with a terminal state",
        ),
    ],
)
def test_a_log_gives_its_known_front(text, options, front):
    np.testing.assert_allclose(ma.fit(table(text), **options).front().returns, front)


def test_ids_among_the_objectives_are_refused():
    with pytest.raises(ValueError, match="'customer_id'"):
        ma.fit(table("customer_id,state,action,next_state,x 1001,a,go,a,1 1002,a,go,a,2"))


def test_an_online_agent_takes_counted_and_cut_off_rows():
    env = me.TabularEnv(me.MOMDP(np.full((2, 1, 2), 0.5), np.zeros((2, 1, 1)), horizon=3))
    agent = ma.MOUCBVI(env)
    ma.add_log(agent, table("state,action,next_state,count,x 0,0,1,7,0"))
    ma.add_log(agent, table("state,action,next_state,truncated,x 0,0,1,0,0 1,0,,1,0"))
    assert (agent.experience.visits.tolist(), agent.steps) == ([[8], [0]], 9)


def test_the_task_says_where_its_terms_came_from(tmp_path):
    agent = ma.fit(table("state,action,next_state,x a,go,b,1 b,go,a,1"), horizon=3)
    assert agent.task.sources == {
        "gamma": "the default",
        "horizon": "given",
        "objectives": "the columns of numbers",
        "start": "the first row",
    }
    ma.add_log(agent, table("state,action,next_state,x b,go,b,1"), start="b").save(tmp_path / "a")
    assert ma.load(tmp_path / "a").task.sources["start"] == "the start option"


def test_later_logs_get_the_first_ones_labels_and_bands(tmp_path):
    header = "episode,step,plan,use,action,x"
    options = {"state": ["plan", "use"], "bands": {"use": 2}}
    first = ma.fit(
        table(f"{header} 1,1,p,1,go,1 1,2,p,3,go,1 1,3,p,1,go,1 1,4,p,3,go,1"), **options
    )
    first.save(tmp_path / "agent.npz")
    agent, later = ma.load(tmp_path / "agent.npz"), f"{header} 2,3,p,50,go,1 2,4,p,90,go,1"
    for again in ({}, options):
        assert ma.add_log(agent, table(later), **again).model().states == first.model().states
    with pytest.raises(ValueError, match="made from 'plan', 'use', with 'use' cut at"):
        ma.add_log(agent, table(later), bands={"use": [60]})
    agent = ma.fit(table("state,action,next_state,x 1,go,2,0 2,go,1,0"))
    assert ma.add_log(agent, table("state,action,next_state,x 1.0,go,2.0,0")).model().n_states == 2


def test_a_state_that_hides_what_matters_is_called_too_coarse():
    business = panels.machines()
    for seed in range(3):
        advice = panels.fit(business, panels.simulate(business, 5000, seed)).recommend([1, 1])
        assert advice.to_dict()["adjusted_for"] == []
    # In a cycle of four phases, two of which look alike, the previous phase tells them apart.
    rng, unit, step = np.random.default_rng(0), *np.divmod(np.arange(400), 10)
    phase = (rng.random(400) < 0.8).cumsum() % 4
    panel = {"episode": unit, "step": step, "state": np.array([*"abac"])[phase], "x": phase}
    advice = ma.fit(panel | {"action": ["go"] * 400}).recommend([1])
    assert "too coarse" in advice.notes[0]
    assert "the previous state" in advice.to_dict()["adjusted_for"]


@pytest.fixture(scope="module")
def advice():
    rows = [("plus", 5, "=call", 3), ("plus", 5, "wait", 1), ("plus", 50, "wait", 1)]
    log = pd.DataFrame(rows, columns=["plan", "use", "action", "x"])
    log = log.assign(next_plan="gone", next_use=0, count=[100, 300, 40])
    options = {"state": ["plan", "use"], "bands": {"use": [10]}, "terminal_states": ["gone/<10"]}
    return ma.fit(log, **options).recommend([1])


def test_advice_is_applied_to_a_frame(advice):
    columns = {"use": [9.5, 10, 3, None, 1], "plan": ["plus", "plus", "new", "plus", "gone"]}
    today = pd.DataFrame(columns, index=[*"vwxyz"])
    applied = advice.apply(today)
    pd.testing.assert_frame_equal(applied[["use", "plan"]], today)
    assert applied.advice_action.iloc[0] == "=call"
    assert applied.advice_action[1:].isna().all()
    assert applied.advice_count.tolist() == [100, 40, 0, 0, 0]
    np.testing.assert_allclose(applied.advice_margin, [1.5, 0, np.nan, np.nan, np.nan], 0.02)
    causes = ["change", "keep", "'new/<10' is unseen", "column 'use'", "terminal"]
    assert all(map(str.__contains__, applied.advice_reason, causes))
    with pytest.raises(ValueError, match=r"'advice_action'.* already"):
        advice.apply(applied)
    with pytest.raises(ValueError, match="no column 'use'"):
        advice.apply(today[["plan"]])


def test_an_applied_file_keeps_text_as_text(advice, tmp_path):
    advice.apply(table("id,note,plan,use 007,=1+1,plus,1.50 1e5,NA,new,2"), tmp_path / "out.csv")
    _, first, second = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert first[:6] == ["007", "'=1+1", "plus", "1.50", "'=call", "100"]
    assert second[:7] == ["1e5", "NA", "new", "2", "", "0", ""]


def churn_panel(units, months, seed=0):
    """Each month pays 1 and costs 0.1, and is the last with a chance of one half."""
    lives = np.random.default_rng(seed).geometric(0.5, units)
    rows = [
        (unit, month, "s", "keep", 1, 0.1, int(month + 1 == life))
        for unit, life in enumerate(lives)
        for month in range(min(life, months))
    ]
    names = ["episode", "step", "state", "action", "gain", "cost", "churned"]
    return pd.DataFrame(rows, columns=names)


CHURN = {"columns": {"terminal": "churned"}, "gamma": 1, "objectives": ["gain", "cost"]}


@pytest.mark.parametrize("months", [2, 3])
def test_a_short_panel_does_not_overstate_endings(months):
    panel = churn_panel(4000, months)
    agent = ma.fit(panel, **CHURN)
    assert agent.steps == len(panel)
    assert agent.front().returns[0, 0] == pytest.approx(1 / panel.churned.mean(), rel=1e-3)
    assert agent.front().returns[0, 0] == pytest.approx(2, rel=0.03)
    assert agent.recommend([1, 1]).returns[0] == pytest.approx(1 / panel.churned.mean())


def test_counted_rows_lose_the_same_share_of_their_endings():
    log = "state,action,next_state,done,count,x a,go,a,0,30,1 a,go,,0,30,1 a,go,a,1,40,1"
    assert ma.fit(table(log), gamma=1).front().returns[0, 0] == pytest.approx(100 / 40)


@pytest.mark.parametrize("options", [{}, {"objectives": ["cost", "gain"]}])
def test_a_later_log_is_read_like_the_first(options, tmp_path):
    first, second = churn_panel(50, 99), churn_panel(50, 99, seed=1)
    second["episode"] += 50
    ma.fit(first, **CHURN).save(tmp_path / "agent.npz")
    agent = ma.add_log(ma.load(tmp_path / "agent.npz"), second, **options)
    life = (len(first) + len(second)) / 100
    np.testing.assert_allclose(agent.front().returns, [[life, 0.1 * life]])
    ma.add_log(agent, second.sample(frac=1, random_state=0))
    assert agent.steps == len(first) + len(second)


def test_a_later_log_that_differs_is_refused_and_changes_nothing():
    panel = churn_panel(50, 99)
    agent, others = ma.fit(panel, **CHURN), panel.assign(episode=panel.episode + 50)
    for later, options, cause in [
        (others.assign(fee=1), {"objectives": ["cost", "fee"]}, "in its place"),
        (others.drop(columns="churned"), {}, "no column 'churned', which ended episodes"),
        (others, {"minimize": ["cost"]}, "the agent maximises 'cost'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ma.add_log(agent, later, **options)
    assert agent.steps == len(panel)


@pytest.mark.parametrize("dtype", ["float32", "float64", "str"])
def test_a_number_at_an_edge_is_in_the_upper_band_whatever_its_type(dtype):
    panel = churn_panel(9, 99)
    panel["state"] = pd.Series([6.1] * len(panel), dtype=float).astype(dtype)
    assert list(ma.fit(panel, bands={"state": [6.1]}, **CHURN).experience.states) == [">=6.1"]


def test_a_terminal_state_may_name_its_column():
    rows = "id,step,account,ticket,action,x 1,1,open,0,a,1 1,2,open,4,a,1 1,3,4,0,a,1"
    options = {"state": ["account", "ticket"], "gamma": 1}
    assert ma.fit(table(rows), terminal_states=["account=4"], **options).front().returns == [[2]]
    with pytest.raises(ValueError, match="'account=closed'"):
        ma.fit(table(rows.replace("4", "closed")), terminal_states=["closed"], **options)


def test_an_unrelated_column_called_state_does_not_stand_in_for_a_missing_one():
    panel = churn_panel(9, 99).rename(columns={"state": "plan"})
    advice = ma.fit(panel, state=["plan"], **CHURN).recommend([1, 1])
    assert list(advice.apply(pd.DataFrame({"state": ["s"]}))["advice_count"]) == [len(panel)]
    with pytest.raises(ValueError, match="no column 'plan'"):
        advice.apply(pd.DataFrame({"state": ["CA", "NY"]}))
