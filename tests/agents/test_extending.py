"""Writing an agent with public names alone."""

import subprocess
import sys
from collections import Counter, defaultdict

import gymnasium as gym
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from tests import reference
from tests.models import random_arrays

P, R = random_arrays(0, d=3, H=4)
MODEL = me.MOMDP(P, R[0], horizon=4)
W = [0.2, 0.3, 0.5]


class LeastTried(ma.OnlineAgent):
    def plan_episode(self, w):
        return np.tile(self.experience.visits.argmin(1), (self.horizon, 1))


class EpsilonGreedy(ma.OnlineAgent):
    def __init__(self, env, epsilon=0.3, seed=None):
        super().__init__(env, seed=seed)
        self.epsilon, self.endings, self.notes = epsilon, Counter(), {(0, 1): [np.arange(3)]}

    def plan_episode(self, w):
        greedy = self.policy(w).table
        random = self.rng.integers(self.experience.n_actions, size=greedy.shape)
        return np.where(self.rng.random(greedy.shape) < self.epsilon, random, greedy)

    def observe(self, transitions, w):
        super().observe(transitions, w)
        self.endings[int(transitions.next_state[-1])] += 1


class Cautious(ma.MOUCBVI):
    pass


def test_an_agent_of_one_method_gets_all_the_rest():
    agent = LeastTried(me.TabularEnv(MODEL), seed=0).learn(episodes=600)
    assert agent.experience.visits.sum() == agent.steps == 2400
    assert ma.utility_loss(agent, MODEL).worst < min(0.1, agent.certificate().gap)


@pytest.mark.parametrize("kind", [LeastTried, EpsilonGreedy, Cautious])
def test_a_subclass_loads_as_itself_and_goes_on_as_if_it_had_not_stopped(kind, tmp_path):
    path, env = tmp_path / "agent.npz", me.TabularEnv(MODEL)
    kind(env, seed=0).learn(10).save(path)
    assert type(ma.load(path)) is kind
    resumed, whole = (
        kind.load(path, env=env).learn(10),
        kind(me.TabularEnv(MODEL), seed=0).learn(20),
    )
    assert type(resumed) is kind
    np.testing.assert_array_equal(resumed.experience.visits, whole.experience.visits)
    for name in ("epsilon", "endings", "notes"):
        np.testing.assert_equal(getattr(resumed, name, None), getattr(whole, name, None))


def test_an_unknown_class_is_named_with_the_cure(tmp_path):
    Cautious(me.TabularEnv(MODEL)).learn(1).save(path := tmp_path / "agent.npz")
    with pytest.raises(ValueError, match=r"holds a Cautious.*Cautious\.load"):
        LeastTried.load(path)
    code = f"import morl_agents as ma; ma.load({str(path)!r})"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "import that class, and call Cautious.load(path)" in printed


def test_what_a_file_cannot_hold_is_named_and_can_be_given_again(tmp_path):
    agent = LeastTried(me.TabularEnv(MODEL)).learn(1)
    agent.space = gym.spaces.Discrete(7)
    with pytest.warns(UserWarning, match="attribute space is not saved"):
        agent.save(path := tmp_path / "agent.npz")
    with pytest.raises(ValueError, match=r"load\(path, space=...\)"):
        LeastTried.load(path).space.sample()
    assert LeastTried.load(path, space=agent.space).space.n == 7


def test_a_saved_setting_is_held_to_its_schema(tmp_path):
    agent = ma.MOUCBVI(me.TabularEnv(MODEL))
    agent.bonus_scale = -1
    agent.save(tmp_path / "agent.npz")
    with pytest.raises(ValueError, match=r"damaged.*bonus_scale"):
        ma.load(tmp_path / "agent.npz")


def test_a_bonus_function_is_added_to_each_tried_pair(tmp_path):
    def bonus(visits, variance, steps_left):
        return np.sqrt(variance / visits) + steps_left / visits

    agent = ma.MOUCBVI(me.TabularEnv(MODEL), rewards=R[0], bonus=bonus, seed=0).learn(200)
    frequencies, values = agent.model().transitions.toarray().reshape(P.shape), np.zeros(6)
    for left, q in enumerate(agent.optimistic_q(W)[::-1], 1):
        mean, square = frequencies @ values, frequencies @ values**2
        expected = R[0] @ W + mean + bonus(agent.experience.visits, square - mean**2, left)
        np.testing.assert_allclose(q, expected, atol=1e-7)
        values = q.max(1)

    agent.save(path := tmp_path / "agent.npz")
    assert ma.load(path).act(0, W, 0) == agent.act(0, W, 0)
    with pytest.raises(ValueError, match="bonus="):
        ma.load(path, env=agent.env).learn(1)
    assert ma.load(path, env=agent.env, bonus=bonus).learn(1).episodes == 201
    with pytest.raises(ValueError, match=r"must return.*\(6, 3\)"):
        ma.MOUCBVI(agent.env, bonus=lambda visits, *_: visits[0]).learn(1)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (np.zeros((4, 6)), "plan_episode must return integer"),
        (np.zeros((6, 4), int), "shape"),
        (np.full(6, -1), "action -1"),
    ],
)
def test_a_bad_plan_is_named(plan, message):
    agent = LeastTried(me.TabularEnv(MODEL))
    agent.plan_episode = lambda w: plan
    with pytest.raises(ValueError, match=message):
        agent.learn(1)


def test_the_experience_is_read_only():
    agent = LeastTried(me.TabularEnv(MODEL)).learn(1)
    seen = agent.experience
    for array in (seen.visits, seen.allowed, seen.starts, seen.reward_mean, *seen.counts):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    for owner, name in ((agent, "experience"), (seen, "visits"), (seen, "n_states")):
        with pytest.raises(AttributeError):
            setattr(owner, name, None)


def test_setting_the_discount_reaches_the_model_and_the_policy():
    agent = LeastTried(me.TabularEnv(MODEL), seed=0).learn(100)
    agent.front(), agent.policy(W)
    agent.gamma = 0
    assert agent.model().gamma == 0
    best = reference.episodic_optimum(0 * P, R[:1], np.array(W))[1][0]
    np.testing.assert_array_equal(agent.policy(W).table[0], best)
    with pytest.raises(ValueError, match="gamma"):
        agent.gamma = 2


def test_a_subclass_may_set_common_names_once_the_constructor_has_run():
    class Early(ma.MOUCBVI):
        def __init__(self, env, gamma):
            self.gamma = gamma

    class Eager(ma.MOUCBVI):
        def __init__(self, env, gamma):
            super().__init__(env)
            self.gamma, self.clock = gamma, 0

    with pytest.raises(AttributeError, match="pass it to super"):
        Early(me.TabularEnv(MODEL), 0.5)
    assert Eager(me.TabularEnv(MODEL), 0.5).learn(2).model().gamma == 0.5


def test_a_wrong_exploit_and_a_table_that_was_not_saved_are_named(tmp_path):
    class Careless(LeastTried):
        def exploit(self, w):
            return self.q[0]

    agent = Careless(me.TabularEnv(MODEL)).learn(1)
    agent.q = defaultdict(lambda: np.zeros((4, 6, 2), int))
    with pytest.raises(ValueError, match="exploit must return"):
        agent.act(0, W)
    with pytest.warns(UserWarning, match="q"):
        agent.save(tmp_path / "agent.npz")
    with pytest.raises(ValueError, match="q could not be saved; give it again"):
        ma.load(tmp_path / "agent.npz").act(0, W)


@pytest.mark.parametrize("kind", [ma.MOUCBVI, ma.PreferenceFreeExplorer])
def test_choose_action_decides_each_step_whatever_the_bonus(kind):
    class InTurn(kind):
        def choose_action(self, episode):
            return sum(episode.uses.values()) % 3

    actions = []
    agent = InTurn(me.TabularEnv(MODEL), bonus="paper", planned_episodes=2, seed=0)
    agent.learn(2, callback=lambda episode: actions.append(episode.transitions.action.tolist()))
    assert actions == [[0, 1, 2, 0]] * 2
