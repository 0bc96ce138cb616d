import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from tests import reference
from tests.models import random_arrays, random_model


def test_the_theorems_constants_match_the_reference():
    assert (ma.evi_samples(20, 5, 3, 0.9, 0.1, 0.05), ma.evi_iterations(0.9, 0.1)) == (
        530_601_348,
        63,
    )
    for case in [(3, 2, 1, 0.5, 1.0, 0.3), (100, 7, 9, 0.99, 5.0, 0.01)]:
        assert ma.evi_samples(*case) == pytest.approx(reference.evi_samples(*case), abs=1)


def test_algorithm_one_gives_the_references_q_on_the_sample():
    P, R = random_arrays(0, d=3)
    W = [[0.5, -0.5, 0], [0.2, 0.3, 0.5]]
    env = me.TabularEnv(me.MOMDP(P, R, gamma=0.9))
    agent = ma.ModelBasedEVI(env, rewards=R, preferences=W, iterations=7, seed=0).learn(samples=50)
    sampled = agent.model().transitions.toarray().reshape(P.shape)
    expected = reference.envelope_value_iteration(sampled, R, 0.9, np.array(W), 7)
    np.testing.assert_allclose(agent.Q, expected)
    assert [agent.act(s, W[0]) for s in range(6)] == (expected[:, :, 0] @ W[0]).argmax(1).tolist()
    assert agent.steps == 50 * 18
    assert agent.learn(samples=25).steps == 75 * 18


def test_the_policy_played_collects_the_front():
    env = mo_gym.make("deep-sea-treasure-v0")
    agent = ma.ModelBasedEVI(env, gamma=0.99, seed=0).learn(samples=1)
    assert len(agent.front()) == 10
    for w, expected in zip(agent.front().weights, agent.front().returns, strict=True):
        (obs, _), total, done, t = env.reset(), 0, False, 0
        while not done:
            obs, reward, done, _, _ = env.step(agent.act(obs, w))
            total, t = total + 0.99**t * reward, t + 1
        np.testing.assert_allclose(total, expected, rtol=1e-5)
    assert agent.act([11, 11], [1, 0]) == 0


def test_one_seed_repeats_a_run_and_every_step_is_counted():
    calls = []

    def run(seed):
        env = mo_gym.make("resource-gathering-v0")
        env = gym.wrappers.TransformReward(env, lambda reward: (calls.append(1), reward)[1])
        calls.clear()
        agent = ma.ModelBasedEVI(env, 0.9, seed=seed).learn(samples=10)
        assert agent.steps == len(calls)
        return agent.front().returns.tolist()

    assert run(0) == run(0) != run(1)


def test_rewards_that_depend_on_the_step_are_learned_step_by_step():
    model = me.MOMDP(*random_arrays(0, H=4))
    agent = ma.ModelBasedEVI(me.TabularEnv(model), seed=0).learn(samples=10**9)
    np.testing.assert_allclose(agent.model().rewards, model.rewards)
    assert ma.utility_loss(agent, model).worst < 1e-4


def test_known_rewards_can_be_a_function():
    env = mo_gym.make("deep-sea-treasure-v0")
    agent = ma.ModelBasedEVI(env, 0.5, rewards=lambda obs, action: [action == 3, 0]).learn(1)
    np.testing.assert_allclose(agent.front().returns, [[2, 0]])


def test_an_interrupt_keeps_what_was_sampled():
    calls = iter(range(3000))

    def tire(reward):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return reward

    agent = ma.ModelBasedEVI(
        gym.wrappers.TransformReward(mo_gym.make("deep-sea-treasure-v0"), tire), 0.99
    )
    with pytest.raises(KeyboardInterrupt):
        agent.learn(samples=1000)
    assert agent.steps >= 3000
    assert len(agent.front()) == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [({"gamma": 2}, "gamma"), ({"rewards": np.ones((6, 3, 5))}, "5 objectives"),
     ({"rewards": np.ones((2, 2))}, "shape"), ({"preferences": [[1, 2, 3]]}, "2 weights")],
)  # fmt: skip
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ma.ModelBasedEVI(me.TabularEnv(random_model(0)), **options)
