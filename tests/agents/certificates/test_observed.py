"""deterministic="observed": a step that drew no random number is exact."""

import itertools
import math

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest

import morl_agents as ma
from morl_envs.counts.transitions import UNSEEN, Transitions


class HiddenChance(gym.Wrapper):
    """Every fifth reward is halved, by a counter that no generator shows."""

    ticks = itertools.count()

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward / (2 if next(HiddenChance.ticks) % 5 == 0 else 1), *rest


def resources(**budget):
    agent = ma.ModelBasedEVI(mo_gym.make("resource-gathering-v0"), 0.9, seed=0)
    return agent.learn(deterministic="observed", **budget)


def test_it_is_asked_for_and_then_makes_a_deterministic_task_exact():
    agent = ma.ModelBasedEVI(mo_gym.make("deep-sea-treasure-v0"), 0.99, seed=0).learn(2)
    default, observed = agent.certificate(), agent.certificate(deterministic="observed")
    assert (default.informative, default.observed, default.observed_note) == (False, False, "")
    assert "deterministic='observed'" in default.remedy in str(default)
    assert (observed.gap, observed.loss([1, 1]), observed.observed) == (0, 0, True)
    assert "drew no random number always gives the same result (248 of 248" in str(observed)


def test_a_target_spends_its_samples_on_the_pairs_that_draw(tmp_path):
    with pytest.warns(ma.BudgetWarning):
        agent = resources(epsilon=0.01, steps=30_000)
    visits, exact = agent.experience.visits, agent.experience.drew_nothing
    assert visits[exact].max() == 1
    assert visits[~exact].sum() > 25_000
    gap = agent.certificate().gap
    assert gap < agent.certificate(deterministic=False).gap / 10
    agent.save(tmp_path / "agent.npz")
    assert ma.load(tmp_path / "agent.npz").certificate().gap == gap


def test_one_pair_that_varies_without_a_draw_drops_the_rule_for_all():
    env = HiddenChance(mo_gym.make("deep-sea-treasure-v0"))
    agent = ma.PreferenceFreeExplorer(env, horizon=10, seed=0).learn(50, deterministic="observed")
    bounds = {"reward_bounds": (-1, 24)}
    certificate = agent.certificate(deterministic="observed", **bounds)
    assert agent.experience.drew_nothing.any()
    assert (certificate.gap, certificate.observed) == (
        agent.certificate(deterministic=False, **bounds).gap,
        False,
    )
    assert "varied without one" in str(certificate)


def test_a_start_that_varies_without_a_draw_drops_it_too():
    agent = resources(samples=1)
    agent.experience.add_starts(1)
    assert "since the start varied" in agent.certificate().observed_note


def test_a_reward_without_a_transition_is_not_a_whole_pair():
    agent = ma.ModelBasedEVI(mo_gym.make("fruit-tree-v0", depth=5), 0.9, seed=0).learn(1)
    new = agent.experience.add_state((9, 9))
    agent.experience.add_starts(new)
    agent.experience.add(Transitions.of(0, new, [0, 1], UNSEEN, False, np.zeros((2, 6))))
    assert agent.certificate(deterministic=["transitions", "rewards"]).loss(np.ones(6)) > 0.1


def test_bounds_are_needed_only_once_something_draws():
    def learn(name):
        agent = ma.ModelBasedEVI(mo_gym.make(name), 1.0, math.inf, seed=0)
        return agent.learn(epsilon=0.1, deterministic="observed")

    assert learn("deep-sea-treasure-v0").certificate().gap == 0
    with pytest.raises(ma.UnboundedError, match="return_bounds"):
        learn("resource-gathering-v0")


def test_spawning_a_generator_counts_as_a_draw():
    class Lottery(gym.Wrapper):
        def step(self, action):
            self.np_random.spawn(1)[0].random()
            return self.env.step(action)

    agent = ma.MOUCBVI(Lottery(mo_gym.make("deep-sea-treasure-v0")), seed=0)
    agent.assume(deterministic="observed")
    agent.learn(5)
    assert not agent.experience.drew_nothing.any()
