"""Logs as other programs write them: their flags, counts, cut-offs and spare columns."""

import io

import numpy as np
import pandas as pd
import pytest

from morl_envs.tables.reading import read_table


def log_of(text, **options):
    return read_table(io.StringIO(text.replace(" ", "\n")), **options)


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
    table = read_table(labels | flags | {"rewards": np.ones((2, 2))})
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
        table = read_table(io.StringIO(frame.to_csv(index=False, na_rep=missing)))
        assert (table.states, next_states(table)) == (("1", "2", "3"), ["2", "3", None, "1", None])
        assert "2 row(s) have no next state" in table.notices[0]
    assert next_states(read_table(frame)) == [2, 3, None, 1, None]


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
        log_of("state,action,next_state,probability,x a,go,,1,1")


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
    assert log_of("state,action,next_state,prob,n,x a,go,a,1,2,3").objectives == ("n", "x")
    with pytest.raises(ValueError, match=r"line 2, column 'count': 0\.9 is not a number of times"):
        log_of(text.replace("90", "0.9"))


def test_columns_that_look_like_no_objective_are_named():
    names = ["customerId", "month", "is_new", "row", "cost_per_month", "time", "paid"]
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(30, 7)), columns=names)
    frame = frame.assign(row=range(30), state="a", action="go", next_state="a")
    (notice,) = read_table(frame).notices
    assert [name for name in names if f"'{name}' looks like" in notice] == names[:4]
    assert "the objectives option" in notice
    assert read_table(frame, objectives=names).notices == []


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
