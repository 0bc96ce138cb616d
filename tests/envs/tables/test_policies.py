import io
from pathlib import Path

import numpy as np
import pytest

import morl_envs as me
from morl_envs.tables.policies import constant_policy, read_policy
from morl_envs.tables.table import StateScheme
from morl_envs.tables.write import state_columns, write_csv

pytestmark = pytest.mark.filterwarnings("error::morl_envs.tables.table.TableWarning")

PUMP_FILE = Path(__file__).parents[3] / "examples" / "pump.csv"
PUMP = me.read_model(PUMP_FILE, gamma=0.95)
EVERY_ACTION = PUMP.allowed / PUMP.allowed.sum(axis=1, keepdims=True)


def policy_of(text, model=PUMP, **options):
    return read_policy(io.StringIO(text.replace("|", "\n")), model, **options)


def chosen(policy, state):
    row = policy[..., PUMP.states.index(state), :]
    return {action: p for action, p in zip(PUMP.actions, row.tolist(), strict=True) if p}


def test_states_that_are_never_reached_need_no_row():
    (policy,), weights = read_policy({"new": "idle"}, PUMP)
    assert (me.evaluate(PUMP, policy).tolist(), weights.tolist()) == ([0, 0], [1])
    assert policy.model is PUMP
    with pytest.raises(ValueError, match="leads to state 'worn' and gives no action"):
        read_policy({"new": "run"}, PUMP)


@pytest.mark.parametrize(
    "text",
    ["State,Action,Prob|new,run,25%|new,idle,0.75", 'state,action|new,"run 0.25, idle 0.75"'],
)
def test_probabilities(text):
    (policy,), _ = policy_of(text, default=EVERY_ACTION)
    assert chosen(policy, "new") == {"run": 0.25, "idle": 0.75}
    np.testing.assert_array_equal(policy[1:], EVERY_ACTION[1:])


@pytest.mark.parametrize("first", [0, 1])
def test_steps(first):
    rows = f"step,state,action|{first},new,idle|{first + 1},new,run"
    model = PUMP.replace(horizon=2)
    (policy,), _ = policy_of(rows, model)
    assert me.evaluate(model, policy)[0] == pytest.approx(0.95 * PUMP.rewards[0, 0, 0])
    with pytest.raises(ValueError, match="state 'new' at step 2"):
        policy_of(rows, PUMP.replace(horizon=3))


def test_a_mixture():
    text = "state,policy 0 (probability 0.25),policy 1 (probability 0.75)|new,run,idle"
    policies, weights = policy_of(text, default=EVERY_ACTION)
    assert [chosen(policy, "new") for policy in policies] == [{"run": 1}, {"idle": 1}]
    assert weights.tolist() == [0.25, 0.75]


def test_one_action_everywhere():
    (policy,), _ = constant_policy("idle", PUMP)
    assert chosen(policy, "new") == {"idle": 1}
    with pytest.raises(ValueError, match="leads to state 'broken'"):
        constant_policy("run", PUMP)


def test_what_a_log_never_saw_keeps_the_default():
    with pytest.warns(me.TableWarning) as notices:
        (policy,), _ = policy_of("state,action|broken,run|rusty,run", default=EVERY_ACTION)
    np.testing.assert_array_equal(policy, EVERY_ACTION)
    assert len(notices) == 2


def test_structured_states_have_columns_and_are_read_back(tmp_path):
    states = [{"at": np.array([i // 2, i % 2]), "key": 1} for i in range(4)]
    header, rows = state_columns(states)
    assert (header, rows[1]) == (["state.at.0", "state.at.1", "state.key"], [0, 1, 1])
    assert state_columns([(0, 2), (1, 2)]) == (["state"], [["(0, 2)"], ["(1, 2)"]])
    write_csv(tmp_path / "p.csv", [*header, "action"], [[*rows[3], "replace"]])
    (policy,), _ = read_policy(
        tmp_path / "p.csv", PUMP.replace(states=states), default=EVERY_ACTION
    )
    assert chosen(policy, "broken") == {"replace": 1}


def read_back(policy, model, path):
    header, *rows = policy.table()
    write_csv(path / "p.csv", header, rows[::-1])
    return read_policy(path / "p.csv", model)


def test_every_policy_of_a_pareto_front_reads_back(tmp_path):
    model = me.read_model(PUMP_FILE, gamma=0.95, horizon=3, minimize=["cost"])
    front = me.pareto_front(model)
    assert len(front.returns) > 3
    for policy, returns in zip(front.policies, front.returns, strict=True):
        np.testing.assert_allclose(read_back(policy, model, tmp_path).returns(model), returns)
        np.testing.assert_allclose(me.evaluate(model, policy), returns)


def test_a_policy_that_remembers_its_rewards_reads_back(tmp_path):
    text = "state,action,next_state,prob,x,y|a,bet,a,.5,2,0|a,bet,a,.5,0,2|a,x,a,1,1,0|a,y,a,1,0,1"
    model = me.read_model(io.StringIO(text.replace("|", "\n")), horizon=3)
    best = me.solve_utility(model, lambda returns: returns.min(axis=-1), criterion="esr")
    named = read_back(best.policy, model, tmp_path)
    assert named.policies[0].table() == best.policy.table()
    np.testing.assert_allclose(named.returns(model), best.returns)
    np.testing.assert_allclose(me.evaluate(model.replace(), best.policy), best.returns)
    with pytest.raises(ValueError, match="another model"):
        named.returns(model.replace(gamma=0.5))


def test_the_columns_of_a_scheme():
    model = PUMP.replace(states=["a/<5", "a/>=5", "b/<5", "b/>=5"])
    scheme = StateScheme(("plan", "use"), {"use": (5.0,)})
    (policy,), _ = policy_of("plan,use,action|a,1,idle|a,2,idle|a,,", model, scheme=scheme)
    assert chosen(policy, "new") == {"idle": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state,action|new,fly", "line 2, column 'action': 'fly' is no action"),
        ("state,action|broken,run", "line 2, column 'action': 'run' is not allowed"),
        (
            "state,action|new,run|new,idle",
            "state 'new' must have probabilities that sum to 1, not 2",
        ),
        ("state,action,probability|new,run,0.5", "sum to 1, not 0.5"),
        ("state,action|old,run", "none of 'old' is a state"),
        ("state,action|new,idle|,run", "line 3, column 'state'"),
        ("step,state,action|0,new,run", "needs a horizon"),
        ("state,choice|new,run", "there is no column 'action'"),
    ],
)
def test_faults(text, message):
    with pytest.raises(ValueError, match=message):
        policy_of(text)
