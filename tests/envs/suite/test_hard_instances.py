"""The hard instances against their closed forms, with their secrets read back from the arrays."""

import math

import numpy as np
import pytest

import morl_envs as me
from morl_envs.envs.hard_instances import hard_basic, hard_tree
from morl_envs.envs.leaky_loops import leaky_loops
from tests import reference


def dense(model):
    return model.transitions.toarray().reshape(model.n_states, model.n_actions, -1)


def assert_balanced_and_distinct(vectors):
    count, length = vectors.shape
    assert np.abs(vectors) == pytest.approx(1)
    assert vectors.sum(axis=1) == pytest.approx(0)
    assert len(np.unique(vectors.round(), axis=0)) == min(count, math.comb(length, length // 2))


def episodic_value(model, w):
    rewards = np.broadcast_to(model.rewards, (model.horizon, *model.rewards.shape))
    return reference.episodic_optimum(dense(model), rewards, w)[0][0]


@pytest.mark.parametrize(("d", "n_actions"), [(2, 5), (4, 6), (6, 4), (20, 9)])
def test_basic(d, n_actions):
    epsilon, horizon = 0.3, 7
    model = hard_basic(d, n_actions, epsilon=epsilon, horizon=horizon, seed=d)
    z = (d * dense(model)[0, :, 1:] - 1) / epsilon
    assert_balanced_and_distinct(z)
    for w in me.sample_preferences(d, 10, seed=0):
        closed_form = (horizon - 1) * (1 + epsilon * (z @ w).max()) / d
        assert episodic_value(model, w) == pytest.approx(closed_form, abs=1e-12)
        assert me.solve(model, w).value == pytest.approx(closed_form, abs=1e-12)


def test_each_action_of_basic_is_singled_out_by_a_preference():
    model = hard_basic()
    z = (4 * dense(model)[0, :, 1:] - 1) / 0.5
    assert me.solve(model, (1 + z) / 4).policy[:, 0, 0].tolist() == list(range(6))


@pytest.mark.parametrize(("depth", "d", "n_actions"), [(1, 2, 2), (2, 4, 3), (4, 10, 5)])
def test_tree(depth, d, n_actions):
    epsilon, horizon, n = 0.4, depth + 5, 2**depth
    model = hard_tree(depth, d, n_actions, epsilon=epsilon, horizon=horizon, seed=1)
    transitions = dense(model)
    for level in range(depth):
        for s in range(2**level):
            children = [2 ** (level + 1) - 1 + s + 2**level * (a > 0) for a in range(n_actions)]
            assert (transitions[2**level - 1 + s, range(n_actions), children] == 1).all()
    codes = model.rewards[n - 1 : 2 * n - 1, 0, :d]
    z = (d * transitions[n - 1 : 2 * n - 1, :, 2 * n - 1 :] - 1) / epsilon
    for vectors in 2 * codes - 1, *z:
        assert_balanced_and_distinct(vectors)
    for w in me.sample_preferences(2 * d, 10, seed=0):
        u, v = w[:d], w[d:]
        leaves = (horizon - depth - 1) / d * (v.sum() + epsilon * (z @ v).max(axis=1))
        assert episodic_value(model, w) == pytest.approx((codes @ u + leaves).max(), abs=1e-12)
        assert me.solve(model, w).value == pytest.approx((codes @ u + leaves).max(), abs=1e-12)


@pytest.mark.parametrize(("gamma", "epsilon"), [(0.3, 0.04), (0.9, 0.1), (0.99, 9.0)])
def test_leaky_loops(gamma, epsilon):
    n_starts, n_actions = 4, 6
    model = leaky_loops(n_starts, n_actions, 3, gamma=gamma, epsilon=epsilon, seed=2)
    loops = dense(model)[:n_starts].argmax(axis=2)
    stay, pay = dense(model)[loops, 0, loops], model.rewards[loops, 0]
    p = (4 * gamma - 1) / (3 * gamma)
    alpha = 2 * (1 - gamma * p) ** 2 * epsilon / gamma**2
    assert np.sort(stay.reshape(-1, 2)) == pytest.approx(np.tile([p, p + alpha], (12, 1)))
    assert (pay[:, ::2] == pay[:, 1::2]).all()
    assert 0 <= pay.min() < pay.max() <= 1
    returns = gamma * pay / (1 - gamma * stay[..., None])
    for action in range(n_actions):
        policy = np.full(model.n_states, action)
        assert me.evaluate(model, policy) == pytest.approx(returns[:, action].mean(axis=0))
    for w in me.sample_preferences(3, 10, seed=0):
        assert me.solve(model, w).value == pytest.approx((returns @ w).max(axis=1).mean())
