"""Time limits, and other things that depend on the step, in the online agents' loop."""

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from morl_envs.counts.step_dependence import step_dependence

import morl_agents as ma
import morl_envs as me
from morl_envs.counts.transitions import Transitions


class Scripted(gym.Env):
    """`rule(step, rng)` gives the next state, the reward, terminated and truncated."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(1)
    reward_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, rule):
        self.rule = rule

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return *self.rule(self.t, self.np_random), {}


@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize("kind", [ma.MOUCBVI, ma.PreferenceFreeExplorer])
def test_termination_at_the_horizon_is_a_time_limit(kind, truncated):
    env = Scripted(lambda t, rng: (0, 1.0, t == 10, truncated and t == 10))
    with pytest.warns(UserWarning, match="taken as a time limit.*ShowStep"):
        agent = kind(env, horizon=10, seed=0).learn(200)
    lower, upper = agent.certificate().interval([1])
    assert agent.steps == 2000
    assert lower <= agent.front().returns[0, 0] == 10 <= upper


def test_real_termination_keeps_its_chance_beside_a_time_limit():
    env = Scripted(lambda t, rng: (0, 1.0, t == 2 or rng.random() < 0.5, False))
    with pytest.warns(UserWarning, match="taken as a time limit"):
        agent = ma.MOUCBVI(env, horizon=2, seed=0).learn(2000)
    assert agent.front().returns[0, 0] == pytest.approx(1.5, abs=0.04)


def test_a_pair_that_was_first_met_at_the_last_step_forgets_that_it_ended():
    agent = ma.MOUCBVI(Scripted(None), horizon=3)
    for path in ([0, 1, 1], [1, 1, 1]):
        episode = agent.begin_episode(0, [1])
        for step, state in enumerate(path):
            episode.report(0, state, 1.0, terminated=step == 2)
    assert not agent.experience.counts.terminated.any()
    assert (agent.steps, agent.front().returns[0, 0]) == (6, 3)


def test_fishwood_under_a_time_limit_of_its_own_length():
    env = mo_gym.make("fishwood-v0", max_episode_steps=200)
    with pytest.warns(UserWarning, match="taken as a time limit"):
        agent = ma.PreferenceFreeExplorer(env, seed=0).learn(100)
    assert agent.front().returns[:, 1].max() == pytest.approx(180, rel=0.02)


def test_the_least_of_nested_time_limits_is_the_horizon():
    env = TimeLimit(TimeLimit(Scripted(lambda t, rng: (0, 1.0, False, False)), 2), 50)
    assert ma.MOUCBVI(env).learn(5).front().returns.tolist() == [[2]]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda t, rng: (0, 1.0, t == 10, False), "the end of an episode depends"),
        (lambda t, rng: (0, 1.0, False, t == 10), "after 10 steps, but the values are for 20"),
        (lambda t, rng: (0, 1.0, t == 10, t == 10), "after 10 steps, but the values are for 20"),
        (lambda t, rng: (0, t % 2, False, False), "the reward of 'objective_0' depends"),
        (lambda t, rng: (0, rng.normal(t / 20), False, False), "the reward"),
        (lambda t, rng: (int(rng.random() < 0.3 + 0.4 * (t > 8)), 0, False, False), "next state"),
    ],
)
def test_what_depends_on_the_step_is_warned_of(rule, message):
    with pytest.warns(UserWarning, match=f"{message}.*ShowStep"):
        ma.MOUCBVI(Scripted(rule), horizon=20, seed=0).learn(100)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [k for k in gym.registry if k.startswith("morl_envs/")])
def test_the_suite_raises_no_alarm(name):
    assert ma.MOUCBVI(gym.make(name), seed=0).learn(steps=3000).steps == 3000


@pytest.mark.filterwarnings("error")
def test_show_step_is_the_cure():
    env = me.ShowStep(Scripted(lambda t, rng: (0, t % 2, t == 10, False)), 20)
    assert ma.MOUCBVI(env, seed=0).learn(20).front().returns.tolist() == [[5]]


def test_chance_alone_is_not_taken_for_a_clock():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        step, state, action, reached = rng.integers([[8], [3], [2], [3]], size=(4, 500))
        ends, rewards = rng.random(500) < 0.1 * state, rng.exponential(size=(500, 1))
        assert (
            step_dependence(Transitions(step, state, action, reached, ends, rewards), "r") is None
        )


def test_a_payoff_at_a_last_step_that_terminates_is_noticed():
    env = Scripted(lambda t, rng: (0, float(t == 10), t == 10, False))
    with pytest.warns(UserWarning, match="the reward of .* depends on the step"):
        ma.MOUCBVI(env, horizon=10, seed=0).learn(50)


def test_the_notice_of_a_time_limit_does_not_silence_a_later_warning():
    env = Scripted(lambda t, rng: (0, float(rng.random() < 0.6 - t / 40), t == 10, False))
    agent = ma.MOUCBVI(env, horizon=10, seed=0)
    with pytest.warns(UserWarning, match="taken as a time limit"):
        agent.learn(5)
    with pytest.warns(UserWarning, match="depends on the step, which the observation"):
        agent.learn(1000)


def test_a_horizon_that_is_set_later_is_checked_like_one_that_was_given():
    agent = ma.MOUCBVI(TimeLimit(Scripted(lambda t, rng: (0, 1.0, False, False)), 10)).learn(5)
    with pytest.warns(UserWarning, match="so the horizon is 10"):
        agent.horizon = 50
    assert agent.front().returns.tolist() == [[10]]

    ends = Scripted(lambda t, rng: (0, 1.0, t == 10, False))
    with pytest.warns(UserWarning, match="taken as a time limit"):
        agent = ma.MOUCBVI(ends, horizon=10).learn(5)
    with pytest.warns(UserWarning, match="cuts every episode off after 10 steps"):
        agent.horizon = 50

    agent = ma.ModelBasedEVI(ends, horizon=5, seed=0).learn(3)
    with pytest.warns(UserWarning, match="over 5 steps only"):
        agent.horizon = 50
    with pytest.raises(me.SimulationError):
        agent.learn(3)


@pytest.mark.parametrize("copies", [None, 2])
def test_an_evaluation_that_seeds_the_environment_does_not_make_learning_repeat_draws(copies):
    draws = []

    def make():
        return Scripted(lambda t, rng: (0, draws.append(rng.random()) or 0.0, True, False))

    env = gym.vector.SyncVectorEnv([make] * copies) if copies else make()
    agent = ma.MOUCBVI(env, horizon=2, seed=0)
    for _ in range(5):
        agent.learn(4, callback=None if copies else lambda _: env.reset(seed=1))
        env.reset(seed=0)
    assert len(set(draws)) == len(draws) == 20
