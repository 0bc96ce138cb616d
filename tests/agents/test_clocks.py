"""Time limits, and other things that depend on the step, in the online agents' loop."""

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import morl_agents as ma
import morl_envs as me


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
    agent = kind(env, horizon=10, seed=0).learn(200)
    lower, upper = agent.certificate().interval([1])
    assert agent.steps == 2000
    assert lower <= agent.front().returns[0, 0] == 10 <= upper


def test_real_termination_keeps_its_chance_beside_a_time_limit():
    env = Scripted(lambda t, rng: (0, 1.0, t == 2 or rng.random() < 0.5, False))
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
    agent = ma.PreferenceFreeExplorer(env, seed=0).learn(100)
    assert agent.front().returns[:, 1].max() == pytest.approx(180, rel=0.02)


def test_the_least_of_nested_time_limits_is_the_horizon():
    env = TimeLimit(TimeLimit(Scripted(lambda t, rng: (0, 1.0, False, False)), 2), 50)
    assert ma.MOUCBVI(env).learn(5).front().returns.tolist() == [[2]]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda t, rng: (0, 1.0, t == 10, False), "reached step 10 ended there.*horizon=10"),
        (lambda t, rng: (0, 1.0, t == 10, t == 10), "reached step 10 ended there.*horizon=10"),
        (lambda t, rng: (0, 1.0, False, t == 10), "off after 10 steps.*horizon=10"),
        (lambda t, rng: (0, t % 2, False, False), "the reward of 'objective_0' depends.*ShowStep"),
        (lambda t, rng: (0, rng.normal(t / 20), False, False), "the reward.*ShowStep"),
        (
            lambda t, rng: (int(rng.random() < 0.3 + 0.4 * (t > 8)), 0, False, False),
            "next state.*ShowStep",
        ),
    ],
)
def test_what_depends_on_the_step_gets_no_value(rule, message):
    with pytest.warns(UserWarning, match=message):
        agent = ma.MOUCBVI(Scripted(rule), horizon=20, seed=0).learn(100)
    for answer in (agent.front, agent.pareto_front, agent.certificate, agent.estimated_loss):
        with pytest.raises(ma.AssumptionError, match=message):
            answer()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [k for k in gym.registry if k.startswith("morl_envs/")])
def test_the_suite_raises_no_alarm(name):
    assert ma.MOUCBVI(gym.make(name), seed=0).learn(steps=3000).steps == 3000


@pytest.mark.filterwarnings("error")
def test_show_step_is_the_cure():
    env = me.ShowStep(Scripted(lambda t, rng: (0, t % 2, t == 10, False)), 20)
    assert ma.MOUCBVI(env, seed=0).learn(20).front().returns.tolist() == [[5]]


def test_a_payoff_at_a_last_step_that_terminates_is_noticed():
    env = Scripted(lambda t, rng: (0, float(t == 10), t == 10, False))
    with pytest.warns(UserWarning, match="the reward of .* depends on the step"):
        ma.MOUCBVI(env, horizon=10, seed=0).learn(50)


def test_evidence_that_comes_late_still_counts_and_is_saved(tmp_path):
    env = Scripted(lambda t, rng: (0, float(rng.random() < 0.6 - t / 40), t == 10, False))
    agent = ma.MOUCBVI(env, horizon=10, seed=0)
    assert agent.learn(5).objection() is None
    with pytest.warns(UserWarning, match="depends on the step"):
        agent.learn(1000).save(tmp_path / "agent.npz")
    with pytest.raises(ma.AssumptionError, match="depends on the step"):
        ma.load(tmp_path / "agent.npz").certificate()


def test_a_horizon_that_is_set_later_is_checked_like_one_that_was_given():
    agent = ma.MOUCBVI(TimeLimit(Scripted(lambda t, rng: (0, 1.0, False, False)), 10)).learn(5)
    with pytest.warns(UserWarning, match="so the horizon is 10"):
        agent.horizon = 50
    assert agent.front().returns.tolist() == [[10]]

    ends = Scripted(lambda t, rng: (0, 1.0, t == 10, False))
    agent = ma.MOUCBVI(ends, horizon=10).learn(5)
    agent.horizon = 50
    with pytest.raises(ma.AssumptionError, match="off after 10 steps"):
        agent.front()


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


@pytest.mark.parametrize("kind", [ma.MOUCBVI, ma.PreferenceFreeExplorer])
def test_both_flags_before_any_time_limit_are_an_ending(kind):
    def rule(t, rng):
        over = rng.random() < 0.5
        return int(over), 1.0, over, over

    agent = kind(TimeLimit(Scripted(rule), 40), seed=0).learn(2000)
    assert agent.front().returns[0, 0] == pytest.approx(2, abs=0.1)


class LateDoor(Scripted):
    """State 1 comes with chance 1/4 a step, and pays 0.5 or 1. Step 5 sets both flags."""

    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.inside = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.t += 1
        reward = self.inside * (1 + action) / 2
        self.inside |= self.np_random.random() < 0.25
        return int(self.inside), reward, self.t == 5, self.t == 5, {}


@pytest.mark.parametrize("kind", [ma.MOUCBVI, ma.PreferenceFreeExplorer, ma.PosteriorSampling])
def test_a_pair_that_was_met_only_at_the_last_step_is_tried_again(kind):
    best = sum(1 - 0.75**t for t in range(5))
    for seed in range(12):
        agent = kind(LateDoor(None), horizon=5, seed=seed).learn(10)
        for episodes in (1, 300):
            lower, upper = agent.learn(episodes).certificate().interval([1])
            assert lower <= best <= upper
        assert agent.act(1, [1], step=2) == 1


def test_an_environment_with_a_generator_of_its_own_draws_afresh_after_an_evaluation():
    class Own(Scripted):
        def reset(self, *, seed=None, options=None):
            if seed is not None:
                self.rng = np.random.default_rng(seed)
            return 0, {}

        def step(self, action):
            return 0, self.rng.random(), True, False, {}

    env, paid = Own(None), []

    def evaluate(episode):
        paid.append(episode.returns[0])
        me.rollout(env, lambda observation: 0, seed=0)

    ma.MOUCBVI(env, horizon=2, seed=0).learn(20, callback=evaluate)
    assert len(set(paid)) == 20


def test_a_file_keeps_what_a_loop_of_ones_own_has_shown(tmp_path):
    agent = ma.MOUCBVI(Scripted(None), horizon=7)
    for _ in range(30):
        episode = agent.begin_episode(0, [1])
        for step in range(7):
            episode.report(0, 0, step % 2)
    agent.save(tmp_path / "agent.npz")
    with pytest.raises(ma.AssumptionError, match="depends on the step"):
        ma.load(tmp_path / "agent.npz").certificate()


def test_a_simulator_finds_a_limit_where_no_observation_comes_twice_in_a_short_play():
    env = Scripted(lambda t, rng: (t % 100, 1.0, t == 1000, False))
    env.observation_space = gym.spaces.Discrete(100)
    agent = ma.ModelBasedEVI(env, gamma=0.999, seed=0).learn(1)
    assert agent.horizon == 1000
    assert agent.front().returns[0, 0] == pytest.approx((1 - 0.999**1000) / 0.001)


def test_a_tiny_first_budget_does_not_hide_a_limit_for_good():
    env = Scripted(lambda t, rng: (0, 1.0, t == 500, False))
    agent = ma.ModelBasedEVI(env, gamma=0.999, seed=0).learn(steps=10)
    with pytest.raises(ma.AssumptionError, match="keeps a clock"):
        agent.certificate(deterministic=True)
    assert agent.learn(1).horizon == 500


def test_scores_are_for_the_time_limit_even_if_the_model_has_none():
    env = gym.make("morl_envs/Inventory-v0", max_episode_steps=2, max_order=2)
    agent, w = ma.ModelBasedEVI(env, seed=0).learn(10**9), [0.3, 0.6, 0.1]
    played = ma.played_returns(agent, env.unwrapped.model, w)[0]
    np.testing.assert_allclose(played, me.solve(me.model_of(env), w).returns)
    assert ma.utility_loss(agent, env.unwrapped.model, w).worst < 1e-9


def test_regret_is_for_the_agents_horizon_where_rewards_depend_on_the_step():
    rewards = np.array([[1.0, 0.0], [0.0, 2.0], [9.0, 0.0]]).reshape(3, 1, 2, 1)
    model = me.MOMDP(np.ones((1, 2, 1)), rewards)
    agent, meter = (
        ma.BestFixedPolicy(me.TabularEnv(model), model, [1], horizon=2),
        ma.RegretMeter(model),
    )
    agent.learn(1, preferences=ma.PickiestCustomer(model, [[-1]]), callback=meter)
    assert meter.total == pytest.approx(1 + 2)


@pytest.mark.parametrize(("copies", "horizon"), [(0, 3), (2, 3), (1, 2.5), (1, 0)])
def test_play_refuses_what_might_never_end(copies, horizon):
    env = Scripted(lambda t, rng: (0, 1.0, False, False))
    with pytest.raises(ValueError, match=r"separate environments|horizon must be"):
        next(me.play([env] * copies, me.as_policy(env, lambda _: 0), horizon=horizon))


def test_a_horizon_cannot_be_raised_past_a_cut_off_that_fell_on_the_last_one():
    brief = Scripted(lambda t, rng: (0, 1.0, False, t == 10))
    agent = ma.MOUCBVI(brief, horizon=10, seed=0).learn(episodes=5)
    assert agent.front().returns.tolist() == [[10]]
    agent.horizon = 30
    with pytest.raises(ValueError, match="cuts episodes off after 10 steps"):
        agent.front()
