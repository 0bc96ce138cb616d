from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import morl_envs as me
from morl_envs.envs.combination_lock import combination_lock
from morl_envs.envs.random_momdp import random_momdp
from morl_envs.envs.river_swim import river_swim
from morl_envs.envs.stochastic_treasure import stochastic_treasure
from tests import reference


def test_random_momdp_defaults_to_the_published_setting():
    model = gym.make("morl_envs/RandomMOMDP-v0").unwrapped.model
    rng = np.random.default_rng(0)
    draws, rewards = rng.random((20, 5, 20)), rng.random((10, 20, 5, 15))
    transitions = draws / draws.sum(axis=2, keepdims=True)
    assert model.transitions.toarray() == pytest.approx(transitions.reshape(100, 20))
    assert (model.rewards == rewards).all()
    assert (model.horizon, model.gamma, model.initial[0]) == (10, 1, 1)
    w = me.sample_preferences(15, 1, seed=0)[0]
    exact = reference.episodic_optimum(transitions, rewards, w)[0][0]
    assert me.solve(model, w).value == pytest.approx(exact, abs=1e-12)


@pytest.mark.parametrize("successors", [1, 3, 4])
def test_sparse_rows_are_uniform_subsets(successors):
    model = random_momdp(6, 1000, 1, successors=successors, horizon=None)
    assert (model.gamma, model.horizon, model.rewards.shape) == (0.99, None, (6, 1000, 1))
    subsets = Counter(map(tuple, model.transitions.indices.reshape(6000, successors).tolist()))
    assert len(subsets) == {1: 6, 3: 20, 4: 15}[successors]
    assert stats.chisquare(list(subsets.values())).pvalue > 1e-3


def test_a_large_sparse_model_stays_sparse():
    model = random_momdp(100_000, 2, 2, successors=3, step_rewards=False)
    assert (model.transitions.nnz, model.rewards.shape) == (600_000, (100_000, 2, 2))


def test_river_swim_with_two_objectives_splits_the_classic_reward():
    model = river_swim(4, 2)
    transitions = model.transitions.toarray().reshape(4, 2, 4)
    assert transitions[:, 0].argmax(axis=1).tolist() == [0, 0, 1, 2]
    swim = [[0.4, 0.6, 0, 0], [0.05, 0.6, 0.35, 0], [0, 0.05, 0.6, 0.35], [0, 0, 0.4, 0.6]]
    assert transitions[:, 1] == pytest.approx(np.array(swim))
    assert np.argwhere(model.rewards).tolist() == [[0, 0, 0], [3, 1, 1]]
    assert model.rewards.sum(axis=(0, 1)) == pytest.approx([0.005, 1])


@pytest.mark.parametrize("seed", range(3))
def test_only_the_secrets_open_the_locks(seed):
    model = combination_lock(seed=seed)
    assert (model.n_states, model.n_actions, model.horizon) == (21, 4, 30)
    assert me.coverage_set(model).returns.tolist() == [[0, 20], [20, 0]]
    assert me.evaluate(model, np.full((21, 4), 0.25)).max() < 0.3
    greedy = (model.rewards @ [0.7, 0.3]).argmax(axis=1)
    assert me.evaluate(model, greedy) == pytest.approx([0.3, 0.3])


def test_a_slipping_lock_opens_less_often():
    model = combination_lock(1, 3, slip=0.2, mistake_reward=0, horizon=4)
    assert me.solve(model, [1]).value == pytest.approx(0.8**3)


@pytest.mark.parametrize("seed", range(3))
def test_in_a_still_sea_each_treasure_costs_its_distance(seed):
    model = stochastic_treasure(8, 6, current=0, gamma=1, seed=seed)
    floor = model.terminal.reshape(8, 6).argmax(axis=0)
    distance = floor + np.arange(6)
    expected = np.stack([4 * np.sqrt(distance) - 3, -distance], axis=1)
    assert me.coverage_set(model).returns == pytest.approx(expected, abs=0.005)


def test_the_current_shown_is_the_one_that_carries():
    env = gym.make("morl_envs/StochasticTreasure-v0", current=0.25, render_mode="ansi")
    env.reset(seed=0)
    chart = env.render().splitlines()[2:]
    transitions = env.unwrapped.model.transitions.toarray().reshape(11, 10, 4, 11, 10)
    for row in range(1, 5):
        carried = {"<": 7, ">": 9}[chart[row][8]]
        assert transitions[row, 8, 0, row - 1, 8] == 0.75
        assert transitions[row, 8, 0, row, carried] == 0.25
