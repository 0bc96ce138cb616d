"""Measured fronts and limits, on one-step lotteries whose expected returns are known."""

import gymnasium as gym
import numpy as np
import pytest

import morl_envs as me
from morl_agents.continuous import measuring
from morl_envs.simulation.policy import FunctionPolicy
from morl_envs.wrappers.declarations import task_of


class Lottery(gym.Env):
    """Pays its action, with noise."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(-9, 9, (2,), np.float64)

    def __init__(self, noise, shift=0.0):
        self.noise, self.shift, self.steps = noise, shift, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        # Mixing the action into the draw keeps equal seeds from giving all policies equal luck.
        rng = np.random.default_rng([self.np_random.integers(2**31), *action.view(np.uint64)])
        reward = rng.normal(action + self.shift, self.noise)
        return np.zeros(1, np.float32), reward, True, False, {}


def trials(env, seed, episodes=10):
    return measuring.Trials(env, task_of(env, 2), np.random.default_rng(seed), episodes, 0)


def front_of(env, pays, seed=0, episodes=10):
    def policy(w):
        return FunctionPolicy(lambda _: pays(w))

    weights = me.preference_lattice(2, 6)
    data = measuring.measure_front(trials(env, seed, episodes), policy, weights, None)
    return measuring.MeasuredFront.of(data, policy, ["a", "b"])


def on_circle(w):
    return w / np.linalg.norm(w)


def limited(env, front, seed=1, **limits):
    question = measuring.Question("a", None, limits.get("at_least"), limits.get("at_most"))
    return measuring.measured_mixture(trials(env, seed), front, question)


def test_the_luck_that_chose_a_policy_is_not_in_its_returns():
    # All policies are worth about 0, so whichever looks best was lucky.
    fronts = [front_of(Lottery(1.0), lambda w: 1e-9 * w, seed) for seed in range(60)]
    rows = [front.best([1, 0]) for front in fronts]
    assert np.mean([f.expected[i, 0] for f, i in zip(fronts, rows, strict=True)]) > 0.6
    assert abs(np.mean([f.returns[i, 0] for f, i in zip(fronts, rows, strict=True)])) < 0.12
    low, high = np.vstack([front.intervals for front in fronts]).reshape(-1, 2).T
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.98


def test_rows_stay_together_and_every_step_is_counted():
    front = front_of(env := Lottery(0.0), on_circle)
    assert (len(front), front.steps) == (7, env.steps)
    assert np.all(np.diff(front.returns[:, 0]) > 0)
    assert np.isnan(front.gap)
    for listed in (front, front.menu(3)):
        for i, w in enumerate(listed.weights):
            assert listed.best(w) == i
            assert listed.returns[i] == pytest.approx(on_circle(w))
            assert listed.policies[i](None) == pytest.approx(on_circle(w))
            assert pytest.approx(np.array([on_circle(w)] * 2)) == listed.intervals[i].T


def test_policies_that_earn_the_same_are_listed_once():
    front = front_of(Lottery(0.0), lambda w: np.ones(2))
    assert front.weights.tolist() == [[0.5, 0.5]]


def test_a_limit_is_met_in_truth_about_as_often_as_its_margin_says():
    met = []
    for seed in range(30):
        env = Lottery(0.1)
        try:
            mixture = limited(env, front_of(env, on_circle, seed), 99 + seed, at_least={"b": 0.6})
        except me.InfeasibleError:
            continue
        assert mixture.intervals[1, 1] >= 0.6
        truth = mixture.weights @ [on_circle(w) for w in mixture.preferences]
        assert truth == pytest.approx([0.8, 0.6], abs=0.2)
        met.append(truth[1] >= 0.6)
    assert len(met) >= 27
    assert np.mean(met) > 0.6


def test_a_limit_that_cannot_be_met_is_refused_with_what_was_reached():
    front = front_of(Lottery(0.0), on_circle)
    with pytest.raises(me.InfeasibleError, match=r"learned and measured.*most b.* is 1"):
        limited(Lottery(0.0), front, at_least={"b": 2})
    with pytest.raises(me.InfeasibleError, match=r"not met in play.*at least 0\.6 earned 0\.4"):
        limited(Lottery(0.0, shift=-0.2), front, at_least={"b": 0.6})
    with pytest.raises(me.InfeasibleError, match=r"not met in play.*at most 0\.6 earned 0\.8"):
        limited(Lottery(0.0, shift=0.2), front, at_most={"a": 0.6})
