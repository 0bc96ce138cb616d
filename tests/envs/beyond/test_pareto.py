import mo_gymnasium as mo_gym
import moocore
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from morl_envs.planning.pareto import vector_sets
from morl_envs.planning.pareto.search import search_pareto
from tests.envs.beyond import oracles
from tests.models import one_shot, random_model, same_points

TREASURES = np.column_stack(
    [[1, 2, 3, 5, 8, 16, 24, 50, 74, 124], [-1, -3, -5, -7, -8, -9, -13, -14, -17, -19]]
)


def model_of(rows, **options):
    """From rows of (state, action, next state, probability, reward, terminated)."""
    return me.MOMDP.from_outcomes(*zip(*rows, strict=True), **options)


@pytest.mark.parametrize(("gamma", "horizon"), [(1, None), (1, 100), (0.99, None)])
def test_concave_treasure_from_a_learned_model(gamma, horizon):
    env = mo_gym.make("deep-sea-treasure-concave-v0")
    front = me.pareto_front(me.GenerativeModel(env, seed=0).estimate(1, gamma, horizon))
    assert (len(front), front.gap, front.complete, front.kind) == (10, 0, True, "pareto")
    if gamma == 1:
        assert np.array_equal(front.returns, TREASURES)
        assert front.supported.tolist() == [True, *[False] * 8, True]
    else:
        volume = moocore.hypervolume(front.returns, ref=[0, -25], maximise=True)
        assert volume == pytest.approx(1101.38, abs=0.005)
    for policy, point in zip(front.policies, front.returns, strict=True):
        assert np.allclose(me.rollout(env, policy, episodes=2, seed=0), point)


def test_concave_treasure_by_reset_and_step():
    env = mo_gym.make("deep-sea-treasure-concave-v0")
    agent = ma.PreferenceFreeExplorer(env, gamma=1, seed=0).learn(steps=4000)
    assert np.array_equal(agent.pareto_front().returns, TREASURES)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("branches", [1, 2])
def test_exact_fronts_agree_with_brute_force(seed, branches):
    d = (2, 3, 5 if branches == 1 else 2, 1)[seed // 4]
    model = oracles.varied_model(seed, d=d, branches=branches, horizon=3 if branches > 1 else 5)
    front = me.pareto_front(model)
    assert front.gap == 0
    assert same_points(
        front.returns, oracles.pareto_points(oracles.every_return(model), model.signs)
    )
    assert same_points(front.returns[front.supported], me.coverage_set(model).returns)
    assert np.array_equal(
        front.best(front.weights[front.supported]), np.flatnonzero(front.supported)
    )
    for j in range(0, len(front), 1 + len(front) // 4):
        chances, returns = oracles.played_episodes(model, front.policies[j])
        assert np.allclose(chances @ returns, front.returns[j])


@pytest.mark.parametrize("seed", range(12))
def test_the_gap_holds_on_a_grid(seed):
    model = oracles.varied_model(seed, S=4, d=2 + seed // 8, branches=1 + seed % 2, horizon=4)
    exact = me.pareto_front(model)
    for epsilon in (1.0, 0.3, 0.05):
        front = me.pareto_front(model, epsilon)
        assert oracles.shortfall(front, exact.returns) - 1e-9 <= front.gap <= epsilon
        chances, returns = oracles.played_episodes(model, front.policies[len(front) // 2])
        assert np.allclose(chances @ returns, front.returns[len(front) // 2])


@pytest.mark.parametrize("seed", range(8))
def test_discounted_cycles_against_a_long_horizon(seed):
    model = oracles.varied_model(seed, branches=1 + seed % 2, horizon=None, gamma=0.4)
    front = me.pareto_front(model, 0.1)
    close = me.pareto_front(model.replace(horizon=12), 0.02)
    assert oracles.shortfall(front, close.returns) - 1e-3 <= front.gap <= 0.1
    for j in (0, len(front) // 2, -1):
        assert np.allclose(oracles.controller_return(model, front.policies[j]), front.returns[j])


def test_sums_in_blocks_give_the_same_front(monkeypatch):
    model = random_model(0, S=3, A=2, horizon=3)
    whole = me.pareto_front(model)
    monkeypatch.setattr(vector_sets, "_BLOCK", 7)
    assert same_points(me.pareto_front(model).returns, whole.returns)


def test_a_point_that_needs_memory():
    """Both ways lead to state 2, and the middle return takes a different action after each."""
    rows = [(0, 0, 1, 0.5, [0, 0], 0), (0, 0, 2, 0.5, [0, 0], 0), (1, 0, 2, 1, [0, 0], 0)]
    model = model_of([*rows, (2, 0, 2, 1, [2, 0], 1), (2, 1, 2, 1, [0, 2], 1)], actions="ab")
    front = me.pareto_front(model)
    assert front.returns.tolist() == [[0, 2], [1, 1], [2, 0]]
    assert front.supported.tolist() == [True, False, True]
    assert [len(region) for region in front.regions()] == [2, 0, 2]
    header, *table = front.policies[1].table()
    assert header[:2] == ["node", "state"]
    assert table[0] == [0, "0", 1, 1, "a", "1: node 1; 2: node 2"]
    assert sorted(row[-2:] for row in table if row[1] == "2") == [["a", "end"], ["b", "end"]]
    assert len(front.policies[1].table(limit=2)) == 3


def test_endless_cycles_with_a_finite_front_are_exact():
    rewards = [[1, 0], [0.4, 0.4], [0, 1]]
    rows = [(0, a, a + 1, 1, [0, 0], 0) for a in range(3)]
    rows += [
        (s + 1, a, s + 1, 1, np.multiply(r, a), 0) for s, r in enumerate(rewards) for a in (0, 1)
    ]
    front = me.pareto_front(model_of(rows, gamma=0.99))
    assert front.gap == 0
    assert same_points(front.returns, 99 * np.array(rewards))


def test_resting_and_traps_with_no_discount():
    rows = [(0, 0, 0, 1, [0, 0], 0), (0, 1, 0, 1, [5, -1], 1), (0, 2, 0, 1, [-1, 5], 1)]
    rows += [(0, 3, 1, 1, [9, 9], 0), (1, 0, 1, 1, [-1, -1], 0)]
    assert me.pareto_front(model_of(rows)).returns.tolist() == [[-1, 5], [0, 0], [5, -1]]
    with pytest.raises(me.InfiniteReturnError, match="objective_0"):
        me.pareto_front(model_of([(0, 0, 0, 1, [1, -1], 0), (0, 1, 0, 1, [0, 0], 1)]))


def test_chance_and_cycles_with_no_discount():
    rows = [(0, a, 0, 0.5, r, end) for a, r in enumerate([[1, 0], [0, 1]]) for end in (0, 1)]
    model = model_of(rows)
    front = me.pareto_front(model, 0.05)
    line = np.linspace([0, 2], [2, 0], 257)
    assert oracles.shortfall(front, line) - 1e-9 <= front.gap <= 0.05
    assert np.allclose(oracles.controller_return(model, front.policies[3]), front.returns[3])


@pytest.mark.parametrize("horizon", [None, 3])
@pytest.mark.parametrize("initial", [[0, 1], [0.5, 0.5]])
@pytest.mark.parametrize("epsilon", [0, 0.01])
def test_starts_that_are_already_over(horizon, initial, epsilon):
    rewards = [[[1, 0], [0, 1]], [[0, 0], [0, 0]]]
    model = me.MOMDP(np.tile([0, 1], (2, 2, 1)), rewards, initial, [1], gamma=0.9, horizon=horizon)
    front = me.pareto_front(model, epsilon)
    assert same_points(front.returns, np.unique(initial[0] * np.eye(2), axis=0))


def test_ties_rounding_and_units():
    assert me.pareto_front(one_shot([[1, 2], [1, 2], [1, 1], [2, 0]])).returns.tolist() == [
        [1, 2],
        [2, 0],
    ]
    assert len(me.pareto_front(one_shot([[0.1 + 0.2, 1], [0.3, 2]]))) == 1
    assert len(me.pareto_front(one_shot([[1e9, 0], [4e8, 4e-9], [0, 1e-8], [-1e12, 0]]))) == 3


@pytest.mark.parametrize("horizon", [None, 30])
def test_an_infinite_front_stops_with_the_gap_reached(horizon):
    model = me.MOMDP(np.ones((1, 2, 1)), [[[1, 0], [0, 1]]], gamma=0.8, horizon=horizon)
    with pytest.warns(me.FrontLimitWarning, match="raise epsilon or max_points"):
        front = me.pareto_front(model, max_points=50)
    choices = np.random.default_rng(0).integers(2, size=(500, horizon or 150))
    returns = np.einsum("t,ntd->nd", 0.8 ** np.arange(choices.shape[1]), np.eye(2)[choices])
    assert not front.complete
    assert oracles.shortfall(front, returns) <= front.gap < 0.3


def test_a_large_model_still_gets_a_gap():
    model = random_model(0, S=60, A=3, d=3, successors=20, horizon=10)
    front = search_pareto(model, 0.0, max_points=20)
    assert not front.complete
    assert (
        oracles.shortfall(front, me.solve(model, me.sample_preferences(3, 50, 0)).returns)
        <= front.gap
    )


def test_bad_arguments():
    with pytest.raises(ValueError, match="epsilon"):
        me.pareto_front(one_shot([[1, 0]]), -1)
    with pytest.raises(ValueError, match="max_points"):
        me.pareto_front(one_shot([[1, 0]]), max_points=0)
    with pytest.raises(TypeError, match="MOMDP"):
        me.pareto_front("model")
