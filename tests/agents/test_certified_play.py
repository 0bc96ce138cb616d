"""What `ModelBasedEVI` prints is what is played: time limits, masks, draws and the gap's reach."""

import math

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformAction, TransformReward

import morl_agents as ma
import morl_envs as me
from morl_envs._support.errors import worded
from morl_envs.envs import SUITE
from morl_envs.planning.time_limit import stationary_front, stationary_policy
from morl_envs.simulation.draws import shows_its_draws
from tests.models import random_model


class OneChoice(gym.Env):
    """An episode of one step, which pays `pay(action, rng)`."""

    observation_space = spaces.Discrete(1)

    def __init__(self, action_space, pay, bounds=(0, 20), d=1, info=None):
        self.action_space, self.pay, self.info = action_space, pay, info or {}
        self.reward_space = spaces.Box(*bounds, (d,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.seen(), self.info

    def step(self, action):
        return self.seen(), self.pay(action, self.np_random), True, False, self.info

    def seen(self):
        return 0


def best(env):
    return ma.ModelBasedEVI(env, seed=0).learn(1).front().returns.item()


def test_no_form_of_mask_lets_a_forbidden_action_be_sampled():
    def pay(action, rng):
        return 1 + 10 * action[0] + action[1]

    switches = OneChoice(spaces.MultiBinary(2), pay)
    switches.action_masks = lambda: np.array([True, False, True, True])
    assert best(switches) == 2

    parts = np.int8([1, 0]), np.int8([1, 1, 1])
    assert best(OneChoice(spaces.MultiDiscrete([2, 3]), pay, info={"action_mask": parts})) == 3

    shelf = OneChoice(spaces.Discrete(3), lambda action, rng: (1, 2, 5)[action])
    shelf.observation_space = spaces.Dict(at=spaces.Discrete(1), action_mask=spaces.MultiBinary(3))
    shelf.seen = lambda: {"at": 0, "action_mask": np.int8([1, 1, 0])}
    assert best(shelf) == 2

    def levers(mask):
        return OneChoice(spaces.Discrete(3), lambda a, _: (20, 1, 5)[a], info={"action_mask": mask})

    assert best(TransformAction(levers([0, 1, 1]), lambda a: 2 - a, spaces.Discrete(3))) == 5
    for unreadable in [0, 0, -np.inf], [0, 1, 2]:
        with pytest.raises(ValueError, match="cannot be read"):
            best(levers(unreadable))


def test_the_gap_covers_a_policy_that_only_luck_puts_on_the_front():
    """Route 2 is a hair better than a mix of the others, unless its rare crash was seen."""
    costs = np.array([[0, -1], [-1, 0], [-0.49, -0.49]])

    def pay(action, rng):
        return [-1000, -1000] if action == 2 and rng.random() < 0.005 else costs[action]

    lucky = 0
    for seed in range(4):
        agent = ma.ModelBasedEVI(OneChoice(spaces.Discrete(3), pay, (-1000, 0), 2), seed=seed)
        agent.learn(100, deterministic="observed")
        if agent.act(0, [0.5, 0.5]) == 2:
            lucky += 1
            assert agent.certificate().gap > 0.005 * 1000
    assert lucky


def test_the_gap_covers_each_of_two_actions_that_look_the_same():
    """Action 0 has seldom been tried, and ties with action 1, which is known well."""
    agent = ma.MOUCBVI(OneChoice(spaces.Discrete(2), None, (0, 1)), horizon=1)
    for action in [0] * 3 + [1] * 3000:
        agent.begin_episode(0, [1]).report(action, 0, 1.0, terminated=True)
    assert agent.certificate().gap >= agent.certificate().loss([1], policy=[0]) > 0.5


@pytest.mark.parametrize("epsilon", [0.05, 0.5])
def test_a_coarser_front_has_a_gap_of_its_own(epsilon):
    model = random_model(3, S=10, d=2)
    agent = ma.ModelBasedEVI(me.TabularEnv(model), seed=0).learn(10**7)
    front, certificate = agent.front(epsilon), agent.certificate()
    loss = max(
        (me.solve(model, corners).value - corners @ me.evaluate(model, np.asarray(policy))).max()
        for corners, policy in zip(front.regions(), front.policies, strict=True)
    )
    assert certificate.gap < loss <= certificate.gap_of(front) < epsilon + 0.1
    assert certificate.gap_of(agent.front()) == certificate.gap


def test_no_gap_is_claimed_for_a_rule_that_ignores_the_counts():
    class Stubborn(ma.ModelBasedEVI):
        def exploit(self, w):
            return np.zeros(self.experience.n_states, int)

    model, w = random_model(0), np.array([0.5, 0.5])
    agent = Stubborn(me.TabularEnv(model), seed=0).learn(10**8)
    certificate = agent.certificate()
    loss = me.solve(model, w).value - me.evaluate(model, agent.policy(w).on(model)) @ w
    assert certificate.gap_of(agent.front()) < 0.01 < loss <= certificate.loss(w) <= certificate.gap
    assert "does not plan on its counts" in certificate.remedy
    with pytest.raises(ValueError, match="in place of epsilon"):
        agent.learn(epsilon=0.1)


@pytest.mark.parametrize("wrap", [lambda env: env, me.IntegerBoxView])
def test_a_loaded_agent_draws_anew_from_a_simulator_with_the_same_seed(wrap, tmp_path):
    def simulator():
        return me.GenerativeModel(wrap(me.TabularEnv(random_model(0))), seed=0)

    first, twin = (ma.ModelBasedEVI(simulator()).learn(200) for _ in range(2))
    before = first.model().transitions.toarray()
    np.testing.assert_array_equal(twin.model().transitions.toarray(), before)
    first.save(tmp_path / "agent.npz")
    resumed = ma.load(tmp_path / "agent.npz", env=simulator()).learn(200)
    after = resumed.model().transitions.toarray()
    assert np.isclose(after, before)[before > 0].mean() < 0.3


def test_a_seeded_rollout_in_a_callback_repeats_no_sample():
    class Own(OneChoice):
        def reset(self, *, seed=None, options=None):
            if seed is not None or not hasattr(self, "rng"):
                self.rng = np.random.default_rng(seed)
            return 0, {}

    env = Own(spaces.Discrete(1), lambda action, _: env.rng.random(), (0, 1))
    agent = ma.ModelBasedEVI(env, seed=0)
    agent.experience._distribution.most_rewards = math.inf
    agent.learn(300, callback=lambda _: me.rollout(env, lambda _: 0, seed=0) is not None)
    assert agent.experience.distinct_transitions()[1].tolist() == [1] * 300


def test_a_time_limit_that_changes_no_answer_asks_for_no_step():
    agent = ma.ModelBasedEVI(mo_gym.make("deep-sea-treasure-v0"), seed=0).learn_to_certify()
    assert (agent.horizon, agent.front().policies.shape) == (100, (10, 72))
    assert agent.policy([1, 0]).table.shape == (72,)
    assert (agent.certificate().gap, agent.steps < 2000) == (0, True)

    short = mo_gym.make("deep-sea-treasure-v0", max_episode_steps=10)
    agent = ma.ModelBasedEVI(short, seed=0).learn_to_certify()
    assert len(agent.front()) == 6
    played = me.rollout(short, agent, preference=[1, 0])[0]
    np.testing.assert_allclose(played, agent.front().returns[-1], rtol=1e-6)


def test_running_out_the_clock_is_an_answer_that_the_limit_changes():
    """Waiting costs 1 a step and leaving costs 5, so only with 3 steps left is it best to wait."""
    model = me.MOMDP.from_outcomes([0, 0], [0, 1], [0, 0], [1, 1], [[-1], [-5]], [0, 1], gamma=0.99)
    assert stationary_policy(model.replace(horizon=3), np.ones(1)) is None
    assert stationary_front(model.replace(horizon=3)) is None
    assert stationary_front(model.replace(horizon=30)).policies.tolist() == [[1]]


def test_acting_without_a_step_is_refused_just_where_it_loses():
    env = gym.make("morl_envs/RandomMOMDP-v0", n_objectives=2)
    agent, w = ma.ModelBasedEVI(env, seed=0).learn(10**6), [0.5, 0.5]
    for act in agent.act, agent.eval, agent.certificate().act:
        with pytest.raises(ValueError, match=r"give step=\.\.\."):
            act(0, w)
    # Its late rows differ, and only where the best way to the treasure never leads.
    agent = ma.ModelBasedEVI(mo_gym.make("deep-sea-treasure-v0"), 0.99, 30, seed=0).learn(1)
    table = agent.policy([1, 0]).table
    assert (table != table[0]).any()
    assert agent.act([0, 0], [1, 0]) == agent.act([0, 0], [1, 0], 0)


def test_cached_answers_cannot_be_changed():
    model = random_model(0, successors=1)
    agent = ma.ModelBasedEVI(me.TabularEnv(model), preferences=np.eye(2), seed=0).learn(1)
    front, pareto = agent.front(), agent.pareto_front(0.5)
    tables = agent.policy([1, 1]).table, agent.certificate().policy([1, 1]).table, agent.Q
    for array in front.returns, front.weights, front.policies, pareto.returns, *tables:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


@pytest.mark.parametrize("name", SUITE)
def test_the_default_budget_certifies_the_suite(name):
    certificate = ma.ModelBasedEVI(gym.make(name), seed=0).learn_to_certify().certificate()
    assert certificate.gap <= 0.01 * certificate.range_of_returns
    assert certificate.remedy == ""


def test_only_known_code_is_taken_to_show_its_draws(monkeypatch):
    treasure = mo_gym.make("deep-sea-treasure-v0")
    assert shows_its_draws(TimeLimit(treasure, 5))
    assert not shows_its_draws(TransformReward(treasure, lambda reward: reward))

    monkeypatch.setattr("morl_agents.core.generative._FEWEST_STEPS", 200)
    monkeypatch.setattr("morl_agents.core.generative._MOST_RESETS", 200)
    env = OneChoice(spaces.Discrete(2), lambda action, _: 1 + action, (-2000, 2))
    certificate = ma.ModelBasedEVI(env, horizon=1, seed=0).learn_to_certify().certificate()
    assert (certificate.informative, certificate.observed) == (False, False)
    assert worded(certificate.remedy).endswith("give --observed")


def test_a_start_that_draws_is_the_only_doubt_of_a_deterministic_task():
    class Drawn(OneChoice):
        def reset(self, **options):
            start = super().reset(**options)
            self.np_random.random()
            return start

    agent = ma.ModelBasedEVI(Drawn(spaces.Discrete(2), lambda action, _: action, (0, 1)), 0.5)
    certificate = agent.learn(1, deterministic="observed").certificate()
    lower, upper = certificate.interval([1])
    assert 0.003 * 2 < certificate.gap == certificate.loss([1]) < 0.03
    assert 0.97 < lower < 1 < upper < 1.03
    assert agent.learn(epsilon=0.005).certificate().gap <= 0.005


def test_states_are_limited_by_memory_unless_they_may_have_no_end(monkeypatch):
    class Counting(gym.Env):
        action_space = spaces.Discrete(1)

        def __init__(self, high):
            self.observation_space = spaces.Box(0, high, (1,), np.int64)

        def reset(self, *, seed=None, options=None):
            self.at = 0
            return [0], {}

        def step(self, action):
            self.at += 1
            return [self.at], 1.0, self.at == 21_000, False, {}

    assert me.GenerativeModel(Counting(21_000), check=False).estimate(1).n_states == 21_001
    with pytest.raises(me.TooLargeError, match="max_states=20,000"):
        me.GenerativeModel(Counting(2**62), check=False).estimate(1)
    monkeypatch.setattr("morl_envs._support.memory._NOT_WORTH_ASKING", 0)
    monkeypatch.setattr("morl_envs._support.memory.available_bytes", lambda: 10**6)
    with pytest.raises(me.TooLargeError, match="states found so far needs about"):
        me.GenerativeModel(Counting(21_000)).estimate(1)
