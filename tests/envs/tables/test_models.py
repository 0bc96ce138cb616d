import io
from pathlib import Path

import numpy as np
import pytest

import morl_envs as me
from morl_envs.tables.table import TableWarning

PUMP = Path(__file__).parents[3] / "examples" / "pump.csv"

pytestmark = pytest.mark.filterwarnings("error::morl_envs.tables.table.TableWarning")


def model_of(rows, extra="", **options):
    text = f"state,action,next_state,probability,x{extra}\n" + rows.replace(" ", "\n")
    return me.read_model(io.StringIO(text), **options)


def test_the_pump_has_its_known_front():
    model = me.read_model(PUMP, gamma=0.95, minimize=["cost"])
    front = sorted(me.coverage_set(model).returns.tolist())
    expected = [(0, 0), (52.037983, 3.137304), (179.178082, 22.123288)]
    np.testing.assert_allclose(front, expected, atol=1e-6)
    assert model.states == ("new", "worn", "failing", "broken")
    assert model.allowed[0].tolist() == [action in ("run", "idle") for action in model.actions]


def test_repeated_outcomes_add_up():
    model = model_of("a,go,a,0.25,4 a,go,a,0.75,8")
    assert (model.transitions.toarray().tolist(), model.rewards.item()) == ([[1.0]], 7.0)


def test_termination_belongs_to_the_row():
    model = model_of("a,go,a,0.5,1,no a,go,a,0.25,1,yes a,go,end,0.25,1,yes", ",terminal")
    assert me.solve(model, [1]).value == pytest.approx(2)


def test_the_start():
    rows = "a,go,b,1,0,1 b,go,a,0.5,0,3 b,go,b,0.5,0,"
    assert model_of(rows, ",initial").initial.tolist() == [0.25, 0.75]
    assert model_of(rows, ",initial").sources["start"] == "column 'initial'"
    assert model_of("b,go,b,1,0").sources["start"] == "the first row"
    unused = {"columns": {"initial": None}}
    assert model_of(rows, ",initial", **unused).initial.tolist() == [1, 0]
    assert model_of(rows, ",initial", start="b", **unused).initial.tolist() == [0, 1]
    assert model_of("7,go,0,1,0 0,go,7,1,0", start=0).initial.tolist() == [0, 1]
    with pytest.warns(TableWarning, match="start is not used"):
        model_of(rows, ",initial", start="b")


@pytest.mark.parametrize("third", ["0.33", "0.333", "33.3%", "33.3"])
def test_rounded_probabilities_are_renormalised(third):
    with pytest.warns(TableWarning) as notices:
        model = model_of(" ".join(f"a,go,a,{third},{x}" for x in (1, 2, 6)))
    assert model.rewards.item() == pytest.approx(3)
    assert "renormalised" in str(notices[-1].message)


@pytest.mark.parametrize(
    ("rows", "extra", "message"),
    [
        ("a,go,a,0.7,0 a,go,a,0.2,0", "", "line 2, .* state 'a', action 'go' sum to 0.9,"),
        ("a,go,a,0.4991,0 a,go,a,0.4991,0", "", "sum to 0.9982"),
        ("a,go,a,0.5,0 a,go,a,-0.5,0", "", "line 3, column 'probability': -0.5 is not a"),
        ("a,go,a,1,0 a,stop,b,1,0", "", "line 3, column 'next_state': state 'b' is entered"),
        ("a,go,a,1,0,1 a,stop,a,1,0,2", ",initial", "line 3, column 'initial': state 'a' has"),
        ("a,go,a,1,0,0 a,go,a,1,0,2", ",step", "step 1 has no rows"),
        ("a,go,a,1,0,0 a,go,a,1,0,1 a,stop,a,1,0,1", ",step", "line 4, .* only rewards may"),
    ],
)
def test_faults(rows, extra, message):
    with pytest.raises(ValueError, match=message):
        model_of(rows, extra)


def test_a_log_and_an_unknown_start_are_named():
    with pytest.raises(ValueError, match="use fit if the table is a log"):
        me.read_model(PUMP.with_name("pump-log.csv"))
    with pytest.raises(ValueError, match="no state 'old'; choose from 'new'"):
        me.read_model(PUMP, start="old")


def test_steps_may_split_an_outcome_differently():
    model = model_of("a,go,a,1,5,0 a,go,a,0.5,1,1 a,go,a,0.5,3,1", ",step")
    assert (model.horizon, model.rewards.ravel().tolist()) == (2, [5, 2])


@pytest.mark.parametrize("steps", [(), (3,)])
@pytest.mark.parametrize("terminal", [(), (0, 3)])
def test_arrays_round_trip(tmp_path, steps, terminal):
    rng = np.random.default_rng(0)
    transitions = np.zeros((5, 3, 5))
    transitions[:, :, 1:] = rng.dirichlet(np.ones(4), (5, 3))
    allowed = np.ones((5, 3), bool)
    allowed[1, 0] = False
    initial = [0, 0.5, 0, 0.25, 0.25]
    rewards = rng.normal(size=(*steps, 5, 3, 2))
    model = me.MOMDP(transitions, rewards, initial, terminal, allowed, gamma=0.9)
    me.write_model(model, tmp_path / "m.csv")
    again = me.read_model(tmp_path / "m.csv", gamma=0.9)
    assert (again.states, again.actions) == (tuple("01234"), tuple("012"))
    assert again.horizon == model.horizon
    weights = me.sample_preferences(2, 5, seed=0)
    np.testing.assert_allclose(me.solve(again, weights).returns, me.solve(model, weights).returns)


def test_labels_and_outcome_rewards_round_trip(tmp_path):
    labels = ["=A1", "'=A1", " padded ", "007", "7", "NA", 'say "hi",\nthen', "-1", "żółć"]
    count = len(labels)
    model = me.MOMDP.from_outcomes(
        labels * 2, ["@go"] * 2 * count, (labels[1:] + labels[:1]) * 2,
        [0.25] * count + [0.75] * count, np.arange(2 * count)[:, None] / 3,
        [True] * count + [False] * count, objectives=["-cost"], initial="7",
    )  # fmt: skip
    me.write_model(model, tmp_path / "m.csv")
    again = me.read_model(tmp_path / "m.csv")
    assert (again.states, again.actions, again.objectives) == (tuple(labels), ("@go",), ("-cost",))
    np.testing.assert_array_equal(again.initial, model.initial)
    for written, read in zip(model.outcomes, again.outcomes, strict=True):
        np.testing.assert_array_equal(written, read)


def test_an_objective_may_not_pass_for_another_column(tmp_path):
    with pytest.raises(ValueError, match="would be read back as the step column"):
        me.write_model(me.MOMDP([[[1]]], [[[1]]], objectives=["Step"]), tmp_path / "m.csv")
