"""Logs as other programs write them: their flags, counts, cut-offs and spare columns."""

import io

import numpy as np
import pandas as pd
import pytest

import morl_envs as me
from morl_envs._support.errors import worded
from morl_envs.tables.logs import read_log


def log_of(text, **options):
    return read_log(io.StringIO(text.replace(" ", "\n")), **options)


def next_states(table):
    return [table.states[i] if i >= 0 else None for i in table.next_state]


@pytest.mark.parametrize(
    "name", ["terminations", "terminals", "dones", "Terminated", "is_terminal"]
)
def test_terminal_flags_by_any_name(name):
    table = log_of(f"state,action,next_state,x,{name} a,go,a,1,0 a,go,a,1,1.0")
    assert (table.terminal.tolist(), table.objectives) == ([False, True], ("x",))


@pytest.mark.parametrize("cut", ["truncated", "truncations", "timeouts", "TimeLimit.truncated"])
@pytest.mark.parametrize(("end", "real"), [("done", False), ("dones", False), ("terminated", True)])
def test_done_and_truncated_is_a_cut_off(end, cut, real):
    table = log_of(f"state,action,next_state,x,{end},{cut} a,go,a,1,1,1 a,go,a,1,1,0 a,go,a,1,0,0")
    assert (table.terminal.tolist(), table.objectives) == ([real, True, False], ("x",))
    assert table.truncated.tolist() == [True, False, False]
    assert len(table.notices) == real


def test_a_spare_flag_is_no_objective_but_a_tally_is():
    table = log_of("obs,actions,next_obs,done,terminated,timeouts a,go,a,1,0,3 a,go,a,1,1,0")
    assert (table.terminal.tolist(), table.objectives) == ([False, True], ("timeouts",))


def test_a_replay_buffers_arrays():
    labels = {name: np.zeros((2, 1), int) for name in ("observations", "actions", "next_obs")}
    flags = {"dones": np.ones((2, 1)), "timeouts": np.eye(2, 1)}
    table = read_log(labels | flags | {"rewards": np.ones((2, 2))})
    assert (table.terminal.tolist(), table.objectives) == (
        [False, True],
        ("rewards_0", "rewards_1"),
    )


def test_a_column_that_pandas_shifted():
    frame = pd.DataFrame(
        {"episode": [1, 1, 1, 2, 2], "state": [1, 2, 3, 2, 1], "action": 0, "x": 1}
    )
    frame["next_state"] = frame.groupby("episode").state.shift(-1)
    for missing in ("", "NA"):
        table = read_log(
            io.StringIO(frame.to_csv(index=False, na_rep=missing)), dropouts="censored"
        )
        assert (table.states, next_states(table)) == (("1", "2", "3"), ["2", "3", None, "1", None])
        assert "2 row(s) have no next state" in table.notices[0]
    assert next_states(read_log(frame, dropouts="censored")) == [2, 3, None, 1, None]
    assert read_log(frame, dropouts="ended").terminal.tolist() == [False, False, True, False, True]
    with pytest.raises(ValueError, match=r"row 4: the rows of 1 unit.* stop early"):
        read_log(frame)


@pytest.mark.parametrize(
    ("rows", "states", "actions"),
    [
        ("1,0,2.0,1 2,0.0,end,1", ("1", "2", "end"), ("0",)),
        ("1,a,1.0,1 1.0,a,1.10,1 1.1,a,1,1", ("1", "1.10", "1.1"), ("a",)),
        ("1.0,a,2.0,1", ("1.0", "2.0"), ("a",)),
    ],
)
def test_whole_numbers_saved_as_floats(rows, states, actions):
    table = log_of(f"state,action,next_state,x {rows}")
    assert (table.states, table.actions) == (states, actions)
    assert table.start(1).weights[0] == 1


def test_rows_with_no_next_state():
    head = "episode,state,action,next_state,truncated,x"
    table = log_of(f"{head} 1,a,go,b,0,1 1,b,go,,1,2 1,a,go,b,0,3")
    assert (next_states(table), table.notices) == (["b", None, "b"], [])
    with pytest.raises(ValueError, match="line 2, column 'next_state': the cell is empty"):
        log_of(f"{head} 1,a,go,,0,1 1,b,go,a,0,2")
    with pytest.raises(ValueError, match="line 2, column 'next_state': the cell is empty"):
        me.read_model(io.StringIO("state,action,next_state,probability,x\na,go,,1,1"))


def test_counts():
    text = "state,action,next_state,count,x a,go,b,90,1 a,go,d,0,1 a,go,c,10,1"
    table = log_of(text)
    assert (table.count.tolist(), table.objectives) == ([90, 10], ("x",))
    assert (table.states, table.place(1)) == (("a", "b", "c"), "the table, line 4")
    assert log_of(text, objectives=["x"]).count.tolist() == [90, 10]
    assert log_of(text.replace("count", "k"), columns={"count": "k"}).count.tolist() == [90, 10]
    for options in (
        {"objectives": ["count"]},
        {"minimize": ["count"]},
        {"columns": {"count": None}},
    ):
        assert log_of(text, **options).count is None
    assert log_of("state,action,next_state,n a,go,a,2").objectives == ("n",)
    model = me.read_model(io.StringIO("state,action,next_state,prob,n,x\na,go,a,1,2,3"))
    assert model.objectives == ("n", "x")
    with pytest.raises(ValueError, match=r"line 2, column 'count': 0\.9 is not a number of times"):
        log_of(text.replace("90", "0.9"))


def test_columns_that_look_like_no_objective_are_refused():
    names = ["customerId", "month", "is_new", "row", "cost_per_month", "time", "paid"]
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(30, 7)), columns=names)
    frame = frame.assign(row=range(30), state="a", action="go", next_state="a")
    with pytest.raises(ValueError, match="would be maximised") as refusal:
        read_log(frame)
    message = worded(refusal.value)
    assert [name for name in names if f"'{name}' looks like" in message] == names[:4]
    assert "--columns episode=customerId,step=month, or" in message
    assert message.endswith("--objectives cost_per_month,time,paid")
    assert read_log(frame, objectives=names).notices == []


def test_a_column_that_looks_like_an_ending_needs_a_role():
    text = "state,action,next_state,x,died a,go,a,1,0 a,go,a,1,1"
    with pytest.raises(ValueError, match=r"if so give columns=\{'terminal': 'died'"):
        log_of(text, objectives=["x"])
    assert not log_of(text, objectives=["x"], columns={"terminal": None}).terminal.any()
    both = log_of(text, objectives=["x", "died"], minimize=["died"], columns={"terminal": "died"})
    assert both.terminal.tolist() == both.reward[:, 1].tolist() == [0, 1]


def test_other_columns_are_features_with_their_next_values():
    head = "episode,state,action,next_state,x,age,next_age,ward,mood"
    table = log_of(
        f"{head} 1,a,go,b,1,7,8,east,low 2,a,go,a,1,,,NA,low 1,b,go,a,1,8,9,west,high",
        before=["age", "ward"],
    )
    now, after = table.features(), table.next_features()
    assert [(x.name, x.role, x.labels) for x in now] == [
        ("state", "state", ("a", "b")),
        ("age", "before", None),
        ("ward", "before", ("east", "west")),
        ("mood", "none", ("high", "low")),
    ]
    np.testing.assert_equal([x.values for x in now[:3]], [[0, 0, 1], [7, np.nan, 8], [0, -1, 1]])
    np.testing.assert_equal([x.values for x in after[:3]], [[1, 0, 0], [8, np.nan, 9], [1, -1, -1]])


def test_one_decision_a_row():
    text = "age,action,spend,propensity 30,mail,5,0.25 40,none,0,0.75 50,mail,2,0.25"
    table = log_of(text, horizon=1, before=["age"])
    assert (table.kind, table.states, table.objectives) == ("decisions", ("all",), ("spend",))
    assert (table.terminal.all(), table.position.any()) == (True, False)
    assert table.propensity.tolist() == [0.25, 0.75, 0.25]
    for old, new, message in [
        ("0.75", "0", "line 3, column 'propensity': it is 0"),
        ("40", "forty", "line 3, column 'age': 'forty' is not a finite number"),
    ]:
        with pytest.raises(ValueError, match=message):
            log_of(text.replace(old, new), horizon=1, before=["age"])
    with pytest.raises(ValueError, match="for one decision a row, give horizon=1"):
        log_of(text, before=["age"])


def walks(deaths):
    """Episodes that are flagged `done` at step 10, and with `deaths` also by chance before."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(100):
        for step in range(10):
            done = step == 9 or rng.random() < deaths
            rows.append((episode, "a", rng.choice(["go", "stay"]), "a", 1, done, step == 9))
            if done:
                break
    frame = pd.DataFrame(
        rows, columns=["episode", "state", "action", "next_state", "x", "done", ""]
    )
    return frame.drop(columns=""), frame[""].to_numpy()


@pytest.mark.parametrize("deaths", [0, 0.1])
@pytest.mark.parametrize("dropped", [[], ["episode"]])
def test_a_flag_at_the_last_step_is_a_time_limit(deaths, dropped):
    frame, at_limit = walks(deaths)
    frame = frame.drop(columns=dropped)
    for horizon in (10, 5, np.inf):
        table = read_log(frame, horizon=horizon)
        np.testing.assert_array_equal(table.terminal, frame.done & ~at_limit)
        np.testing.assert_array_equal(table.next_state < 0, at_limit)
        assert table.survived.any() == (deaths == 0)
    for horizon in (None, 20):
        with pytest.raises(ValueError, match="as by a time limit; give horizon=10"):
            read_log(frame, horizon=horizon)


@pytest.mark.parametrize("horizon", [None, 3])
def test_a_goal_that_is_always_reached_at_one_step_is_an_ending(horizon):
    text = "state,action,next_state,x,done" + 50 * " a,go,b,0,0 b,go,c,0,0 c,go,goal,1,1"
    assert log_of(text, horizon=horizon).terminal.sum() == 50


def test_terminal_states_and_states_of_several_columns():
    text = "a,b,action,next_a,next_b,x u,1,go,v,7,1 v,7,go,Dead,,2 Dead,,,,,"
    table = log_of(text, state=["a", "b"], bands={"b": [5]}, terminal_states=["Dead"])
    assert (table.states, table.objectives) == (("u/<5", "v/>=5", "Dead"), ("x",))
    assert (table.next_state.tolist(), table.terminal.tolist()) == ([1, 2], [False, True])


def test_dates_put_a_logs_rows_in_order():
    table = log_of("step,state,action,next_state,x 2024-03,a,go,a,1 2023-12,a,go,a,1")
    assert table.step.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("start", "weights", "source"),
    [
        (None, [1, 0, 0], "the first row"),
        ("b", [0, 1, 0], "the start option"),
        ("x=1,y=2", [0, 0, 1], "the start option"),
        ("a=1, b=3", [0.25, 0.75, 0], "the start option"),
        ("b=30%,a=0.7", [0.7, 0.3, 0], "the start option"),
    ],
)
def test_the_start_and_its_source(start, weights, source):
    found = log_of('state,action,next_state,x a,go,b,1 b,go,"x=1,y=2",1').start(start)
    assert (found.weights.tolist(), found.source) == (pytest.approx(weights), source)


def test_a_state_is_given_one_start_weight():
    with pytest.raises(ValueError, match="state 'a' is named twice"):
        log_of("state,action,next_state,x a,go,a,1").start("a=1,a=2")
