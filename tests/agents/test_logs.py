import io
from pathlib import Path

import mo_gymnasium
import numpy as np
import pandas as pd
import pytest

import morl_agents as ma
import morl_envs as me

EXAMPLES = Path(__file__).parents[2] / "examples"
LOG = EXAMPLES / "pump-log.csv"
PUMP = {"gamma": 0.95, "minimize": ["cost"]}
FRONT = [(0, 0), (44.725412, 3.841756), (174.289857, 27.317027)]
BOUNDS = {"output": (0, 10), "cost": (0, 20)}

pytestmark = pytest.mark.filterwarnings("ignore:.*coverage is thin")


def log_of(rows, extra=""):
    return io.StringIO(f"state,action,next_state,x{extra}\n" + rows.replace(" ", "\n"))


def start_of(agent):
    model = agent.model()
    return {state: p for state, p in zip(model.states, model.initial, strict=True) if p}


@pytest.fixture(scope="module")
def pump():
    return me.read_model(EXAMPLES / "pump.csv", **PUMP)


def random_play(model, episodes, length, seed=0):
    """A log of uniformly random allowed actions, in the model's labels and signs."""
    env, rng, rows = me.TabularEnv(model), np.random.default_rng(seed), []
    for episode in range(episodes):
        state, _ = env.reset(seed=seed if episode == 0 else None)
        for _ in range(length):
            action = rng.choice(np.flatnonzero(model.allowed[state]))
            reached, reward, terminated, truncated, _ = env.step(action)
            labels = model.states[state], model.actions[action], model.states[reached]
            rows.append((episode, *labels, terminated, *reward * model.signs))
            state = reached
            if terminated or truncated:
                break
    names = ["episode", "state", "action", "next_state", "terminal", *model.objectives]
    return pd.DataFrame(rows, columns=names)


def test_the_pump_log_has_its_known_answers():
    agent = ma.fit(LOG, **PUMP)
    np.testing.assert_allclose(agent.front().returns, FRONT, atol=1e-6)
    mixture = me.solve_constrained(agent.model(), "output", at_most={"cost": 15})
    assert mixture.returns[0] == pytest.approx(106.309864)
    assert (agent.act("new", [1, 0]), agent.act("new", [0, 1])) == ("run", "idle")


def test_the_order_and_marking_of_episodes_do_not_matter():
    log = pd.read_csv(LOG)
    log["step"] = log.groupby("episode").cumcount()
    interleaved = log.sort_values("step", kind="stable")
    for source in (
        interleaved.drop(columns="step"),
        log.sample(frac=1, random_state=0),
        log.drop(columns="episode").sample(frac=1, random_state=0),
        log.drop(columns=["episode", "step"]),
    ):
        np.testing.assert_allclose(ma.fit(source, **PUMP).front().returns, FRONT, atol=1e-6)


@pytest.mark.parametrize(
    ("extra", "marks", "options", "expected"),
    [
        ("", None, {}, {"a": 1}),
        ("", None, {"start": "b"}, {"b": 1}),
        ("", None, {"start": {"a": 3, "b": 1}}, {"a": 0.75, "b": 0.25}),
        (",episode", "1123", {}, {"a": 2 / 3, "b": 1 / 3}),
        (",terminal", "0110", {}, {"a": 2 / 3, "b": 1 / 3}),
        (",initial", "1011", {}, {"a": 2 / 3, "b": 1 / 3}),
        (",initial", "2323", {}, {"a": 0.4, "b": 0.6}),
    ],
)
def test_where_episodes_start(extra, marks, options, expected):
    rows = ["a,go,b,1", "b,go,a,1", "a,go,b,1", "b,go,a,1"]
    rows = [f"{row},{mark}" for row, mark in zip(rows, marks, strict=True)] if marks else rows
    assert start_of(ma.fit(log_of(" ".join(rows), extra), **options)) == pytest.approx(expected)


def test_a_jump_inside_an_episode_is_noticed():
    with pytest.warns(me.TableWarning, match="line 3: state 'b' is not where"):
        ma.fit(log_of("a,go,a,1,1 b,go,a,1,1", ",episode"))


def test_a_state_that_is_never_left_is_named_and_is_no_free_exit():
    with pytest.warns(me.TableWarning, match="state 'unknown' is entered but never left"):
        agent = ma.fit(log_of("a,stay,a,1 a,pay,a,3 a,leave,unknown,0"), minimize=["x"])
    assert agent.act("a", [1]) == "stay"
    ended = ma.fit(log_of("a,stay,a,1,0 a,pay,a,3,0 a,leave,out,0,1", ",terminal"), minimize=["x"])
    assert (ended.act("a", [1]), ended.coverage().dead_ends) == ("leave", ())


def test_coverage_counts_the_rows():
    visits = pd.read_csv(LOG).groupby(["state", "action"]).size()
    with pytest.warns(me.TableWarning, match="coverage is thin"):
        coverage = ma.fit(LOG, **PUMP).coverage(min_visits=20)
    assert (coverage.rows, coverage.pairs, coverage.untried) == (240, 9, 7)
    assert {(s, a): n for s, a, n in coverage.thin} == visits[visits < 20].to_dict()


def test_the_logged_return_of_whole_episodes_is_their_mean():
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(4), (4, 2)), rng.normal(size=(4, 2, 2))
    log = random_play(me.MOMDP(transitions, rewards, [0.5, 0.5, 0, 0], terminal=[3]), 50, 1000)
    totals = log.groupby("episode")[["objective_0", "objective_1"]].sum()
    np.testing.assert_allclose(ma.fit(log, gamma=1).logged_returns(), totals.mean())


def test_the_certificate_holds_the_truth(pump):
    model = pump.replace(gamma=0.5)
    log = random_play(model, 1000, 10)
    with pytest.raises(ValueError, match="needs bounds on the rewards"):
        ma.fit(log, gamma=0.5).certificate()
    agent = ma.fit(log, gamma=0.5, minimize=["cost"], reward_bounds=BOUNDS)
    wide, narrow = agent.certificate(), agent.certificate(logged_actions_only=True)
    assert narrow.gap < wide.gap
    for w in me.preference_lattice(2, 4):
        played = w @ (model.signs * me.evaluate(model, narrow.policy(w).on(model)))
        lower, upper = narrow.interval(w)
        assert lower <= played <= me.solve(model, w).value + 1e-9 <= upper
    with pytest.raises(ValueError, match=r"line 8, column 'cost': the reward 20 is outside"):
        ma.fit(LOG, reward_bounds=(0, 10))


def test_logs_added_to_a_saved_agent_equal_one_log(tmp_path):
    log = pd.read_csv(LOG)
    ma.fit(log[:3], **PUMP).save(tmp_path / "agent.npz")
    agent = ma.load(tmp_path / "agent.npz")
    with pytest.raises(ValueError, match="row 236, column 'cost'"):
        ma.add_log(agent, log[3:].assign(cost=[1] * 236 + ["?"]))
    assert agent.steps == 3
    ma.add_log(agent, log[3:].iloc[:, ::-1].rename(columns=str.upper), start="new")
    np.testing.assert_allclose(agent.front().returns, FRONT, atol=1e-6)
    assert agent.model().actions == tuple(log.action.unique())


def test_integer_labels_come_back_as_integers(tmp_path):
    log = {"state": [7, 7], "action": [5, 2], "next_state": [7, 7], "x": [0.0, 1.0]}
    ma.fit(log).save(tmp_path / "agent.npz")
    agent = ma.load(tmp_path / "agent.npz")
    assert (agent.act(7, [1]), agent.model().states) == (2, (7,))


def test_an_online_agent_starts_from_a_log_in_names_or_numbers(pump):
    log = pd.read_csv(LOG)
    numbered = log.assign(
        state=log.state.map(pump.states.index),
        action=log.action.map(pump.actions.index),
        next_state=log.next_state.map(pump.states.index),
    )
    expected = ma.fit(LOG, horizon=20, **PUMP).front().returns * pump.signs
    for source in (LOG, numbered):
        agent = ma.add_log(ma.MOUCBVI(me.TabularEnv(pump), horizon=20), source)
        np.testing.assert_allclose(agent.front().returns, expected, atol=1e-9)
    with pytest.raises(ValueError, match="row 1, column 'next_state': 'used' is not among"):
        ma.add_log(agent, log.replace("worn", "used"))
    assert agent.steps == 240


@pytest.mark.parametrize("kind", ["MOUCBVI", "PosteriorSampling", "PreferenceFreeExplorer"])
def test_an_online_agent_learns_on_from_a_log(pump, kind):
    agent = ma.add_log(getattr(ma, kind)(me.TabularEnv(pump), horizon=20, seed=0), LOG)
    assert agent.learn(episodes=2).steps == 280


def test_array_observations_are_matched_by_their_numbers():
    agent = ma.MOUCBVI(mo_gymnasium.make("deep-sea-treasure-v0"), horizon=5, gamma=0.9, seed=0)
    rows = '"(0, 0)",3,[0 1],0,-1,0\n[0 1],1,[1 1],0,-1,0\n[1 1],1,[2 1],8.2,-1,1'
    ma.add_log(agent, io.StringIO("state,action,next_state,treasure,time,terminal\n" + rows))
    np.testing.assert_allclose(agent.front().returns, [[6.642, -2.71]])
    assert agent.act(np.array([0, 0]), [1, 0]) == 3
    assert agent.learn(episodes=1).steps > 3


def test_rewards_that_depend_on_the_step_are_counted_by_step():
    model = me.MOMDP(np.ones((1, 2, 1)), np.array([[1, 0], [0, 2]]).reshape(2, 1, 2, 1))
    agent = ma.add_log(ma.MOUCBVI(me.TabularEnv(model)), random_play(model, 20, 2))
    assert [agent.act(0, [1], step) for step in range(2)] == [0, 1]


def test_a_model_is_not_taken_for_a_log():
    with pytest.raises(ValueError, match="looks like a model"):
        ma.fit(EXAMPLES / "pump.csv")


def test_a_log_does_not_hide_the_simulators_masks(pump):
    agent = ma.add_log(ma.ModelBasedEVI(me.TabularEnv(pump), seed=0), LOG).learn(samples=10)
    np.testing.assert_array_equal(agent.model().allowed, pump.allowed)


def test_a_mistyped_state_is_refused():
    with pytest.raises(ValueError, match="no state 'wron'; choose from 'new', 'worn'"):
        ma.fit(LOG, **PUMP).act("wron", [0.5, 0.5])


def test_a_given_start_holds_for_later_logs():
    agent = ma.add_log(ma.fit(LOG, start="worn", **PUMP), EXAMPLES / "pump-log-2.csv")
    assert (start_of(agent), agent.task.sources["start"]) == ({"worn": 1}, "the start option")
