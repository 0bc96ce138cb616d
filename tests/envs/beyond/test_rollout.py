import pickle

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from tests.envs.beyond import oracles
from tests.models import one_shot, random_model


def assert_mean(returns, expected):
    error = returns.std(axis=0) / np.sqrt(len(returns))
    assert (np.abs(returns.mean(axis=0) - expected) <= 4.5 * error + 1e-8).all()


class Renamed(gym.Wrapper):
    """A corridor seen through a Dict, with actions that do not count from 0."""

    def __init__(self):
        rows = [(s, 0, s, 1, [s * s, -1], 1) for s in range(4)]
        rows += [(s, 1, min(s + 1, 3), 1, [0, -1], 0) for s in range(4)]
        super().__init__(me.TabularEnv(me.MOMDP.from_outcomes(*zip(*rows, strict=True), gamma=0.9)))
        place = gym.spaces.Box(-9, 9, (1,), np.int64)
        self.observation_space = gym.spaces.Dict(place=place, odd=gym.spaces.Discrete(2))
        self.action_space = gym.spaces.Discrete(2, start=5)

    def shown(self, state):
        return {"place": np.array([-state]), "odd": state % 2}

    def reset(self, **options):
        return self.shown(self.env.reset(**options)[0]), {}

    def step(self, action):
        state, *rest = self.env.step(action - 5)
        return self.shown(state), *rest


@pytest.mark.parametrize("seed", range(4))
def test_every_kind_of_policy_earns_its_return(seed):
    model = oracles.varied_model(seed, horizon=3 if seed else None)
    env, uniform = me.TabularEnv(model), model.allowed / model.allowed.sum(axis=1, keepdims=True)
    best, front = me.solve(model, [1, 1]), me.pareto_front(model, 0.5)
    answers = [best, me.solve_utility(model, "maximin")]
    answers += [me.solve_utility(model, "maximin", "esr")] if model.horizon else []
    for answer in answers:
        assert_mean(me.rollout(env, answer.policy, 300, seed), answer.returns)
    middle = len(front) // 2
    assert_mean(me.rollout(env, front.policies[middle], 300, seed), front.returns[middle])
    assert_mean(me.rollout(env, uniform, 300, seed), me.evaluate(model, uniform))
    assert np.array_equal(me.rollout(env, best, 5, 1), me.rollout(env, best.policy, 5, 1))


def test_a_mixture_is_drawn_once_an_episode_and_apart_from_the_environment():
    model = me.MOMDP(
        np.tile(np.eye(2)[:, None], (1, 2, 1)), np.tile(np.eye(2), (2, 1, 1)), [0.5, 0.5], horizon=3
    )
    mixture = me.solve_constrained(model, 0, at_least={1: 1})
    returns = me.rollout(me.TabularEnv(model), mixture, 600, seed=0)
    assert {*returns[:, 0]} == {0, 3}
    assert_mean(returns, [2, 1])


@pytest.mark.parametrize("make", [Renamed, lambda: mo_gym.make("deep-sea-treasure-v0")])
def test_learned_policies_play_on_the_environments_own_spaces(make):
    env = make()
    agent = ma.ModelBasedEVI(env, gamma=0.9, seed=0).learn(samples=1)
    for front in (agent.front(), agent.front().menu(2), me.pareto_front(agent.model())):
        for policy, point in zip(front.policies, front.returns, strict=True):
            assert np.allclose(me.rollout(env, policy), point)
            assert np.allclose(me.rollout(me.TabularEnv(agent.model()), policy), point)
    w = [0.9, 0.1]
    best = me.solve(agent.model(), w).returns
    assert np.allclose(me.rollout(env, agent, preference=w), best)
    assert np.allclose(me.rollout(env, agent.policy(w)), best)
    assert np.allclose(me.rollout(env, agent.certificate(deterministic=True).policy(w)), best)
    assert np.allclose(
        me.rollout(env, pickle.loads(pickle.dumps(front.policies[-1]))), front.returns[-1]
    )
    with pytest.raises(TypeError, match="bare table"):
        me.rollout(env, np.array(agent.front().policies[0]))


def test_labels_are_matched_by_name():
    rows = [
        ("a", "go", "b", 1, [1], 0),
        ("a", "stop", "a", 1, [0], 1),
        ("b", "stop", "b", 1, [2], 1),
    ]
    ours, theirs = (
        me.MOMDP.from_outcomes(*zip(*r, strict=True), initial="a") for r in (rows, rows[::-1])
    )
    assert me.rollout(me.TabularEnv(theirs), me.solve(ours, [1])).tolist() == [[3]]


@pytest.mark.filterwarnings("ignore:.*coverage is thin")
def test_an_agent_fitted_to_a_log_plays_by_its_labels():
    rows = [
        ("b", "stop", "b", 1, [2], 1),
        ("a", "stop", "a", 1, [0], 1),
        ("a", "go", "b", 1, [1], 0),
    ]
    env = me.TabularEnv(me.MOMDP.from_outcomes(*zip(*rows, strict=True), initial="a"))
    log = {"episode": [0, 0, 1], "state": [*"aba"], "action": ["go", "stop", "stop"]}
    log |= {"next_state": [*"bba"], "gain": [1, 2, 0], "terminated": [0, 1, 1]}
    agent = ma.fit(log, gamma=0.5)
    assert me.rollout(env, agent, preference=[1]).tolist() == [[2]]
    for policy in (agent.front().policies[0], agent.policy([1]), agent.pareto_front().policies[0]):
        assert me.rollout(env, policy).tolist() == [[2]]
    assert {*me.rollout(env, agent.recommend([1]), 30, seed=0)[:, 0]} == {0, 2}
    named = me.read_policy({"a": "go", "b": "stop"}, agent.model())
    assert me.rollout(env, named).tolist() == [[2]]


def test_tables_are_still_plain_arrays():
    policies = me.coverage_set(random_model(0)).policies
    plain = np.array(policies)
    assert repr(policies[0]) == repr(plain[0])
    assert type(policies + 1) is np.ndarray
    assert type(policies.max()) is type(plain.max())
    assert np.array_equal(pickle.loads(pickle.dumps(policies)), plain)


def test_functions_get_what_they_ask_for():
    model = me.MOMDP(np.ones((1, 3, 1)), [[[1], [10], [100]]], allowed=[[1, 1, 0]], horizon=2)
    env = me.TabularEnv(model)
    for policy, total in [
        (lambda observation: 1, 20),
        (lambda observation, t: t, 11),
        (lambda observation, step=5: step, 11),
        (lambda observation, action=0: action, 2),
        (lambda observation, action_mask: action_mask.sum() - 1, 20),
    ]:
        assert me.rollout(env, policy).tolist() == [[total]]
    assert me.rollout(env, lambda observation: 1, gamma=0.5).tolist() == [[15]]
    assert me.rollout(env, lambda observation: 1, horizon=1).tolist() == [[10]]
    assert me.rollout(gym.make("CartPole-v1"), lambda observation: 0, 3, seed=0).shape == (3, 1)


def test_episodes_that_never_end():
    model = me.MOMDP(np.ones((1, 1, 1)), [[[1]]], gamma=0.9)
    assert me.rollout(me.TabularEnv(model), [0])[0, 0] == pytest.approx(10, abs=1e-8)
    with pytest.raises(ValueError, match=r"has not ended.*give a horizon"):
        me.rollout(me.TabularEnv(model), [0], gamma=1)


def test_a_memory_policy_keeps_its_aim_after_a_surprise():
    def model_of(first):
        rows = [(0, 0, first, 1, [0, 0], 0), (0, 1, 2, 1, [-9, -9], 0)]
        rows += [(s, a, s, 1, np.eye(2)[(a + s) % 2], 1) for s in (1, 2) for a in (0, 1)]
        return me.MOMDP.from_outcomes(*zip(*rows, strict=True))

    front = me.pareto_front(model_of(1))
    for policy, point in zip(front.policies, front.returns, strict=True):
        assert np.array_equal(me.rollout(me.TabularEnv(model_of(2)), policy)[0], point)


def test_a_player_in_ones_own_loop():
    model = oracles.fishwood(13)
    env, policy = me.TabularEnv(model), me.solve_utility(model, oracles.meals, "esr").policy
    player, (observation, _), rewards = me.Player(env, policy), env.reset(seed=3), [None]
    for _ in range(13):
        observation, reward, *_ = env.step(player.act(observation, rewards[-1]))
        rewards.append(reward)
    assert np.array_equal(sum(rewards[1:]), me.rollout(env, policy, seed=3)[0])
    with pytest.raises(ValueError, match="last reward"):
        player.act(observation)


def test_a_video_is_complete_when_rollout_returns(tmp_path):
    env = gym.make("morl_envs/RiverSwim-v0", render_mode="rgb_array")
    policy = me.solve(env.unwrapped.model, np.ones(env.unwrapped.reward_dim)).policy
    me.rollout(gym.wrappers.RecordVideo(env, str(tmp_path / "videos")), policy, horizon=3)
    (video,) = (tmp_path / "videos").iterdir()
    assert video.stat().st_size > 1000


@pytest.mark.parametrize(
    ("policy", "options", "cause"),
    [
        ([0, 0, 0], {}, "policy has shape"),
        ([2], {}, "action from 0 to 1"),
        ([[0.5, 0.2]], {}, "sum to 1"),
        ("left", {}, "must be a table"),
        ([0], {"episodes": 0}, "episodes"),
        ([0], {"preference": [1, 0]}, "preference is for an agent"),
    ],
)
def test_bad_arguments(policy, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        me.rollout(me.TabularEnv(one_shot([[1, 0], [0, 1]])), policy, **options)


def test_mistaken_kinds_of_policy():
    env, front = me.TabularEnv(random_model(0, horizon=2)), me.coverage_set(random_model(0, S=4))
    with pytest.raises(ValueError, match="preference=w"):
        me.rollout(env, ma.MOUCBVI(env))
    with pytest.raises(TypeError, match="whole front"):
        me.rollout(env, front)
    with pytest.raises(ValueError, match="policy is for 4 states"):
        me.rollout(env, front.policies[0])
