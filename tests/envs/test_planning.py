import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import spsolve

import morl_envs as me
from morl_envs.planning.evaluation import state_returns
from morl_envs.planning.planners import flat_model
from morl_envs.planning.planners.linear import solve_chain
from morl_envs.planning.solving import planner_for
from tests import reference
from tests.models import (
    all_policies,
    one_shot,
    random_arrays,
    random_model,
    same_points,
    toy_text_model,
)

seeds = st.integers(0, 10**6)


@given(seeds, st.sampled_from([0.0, 0.5, 0.95, 0.9999]), st.integers(1, 10), st.integers(1, 3))
def test_discounted_answers_match_the_reference(seed, gamma, d, successors):
    P, R = random_arrays(seed, S=12, d=d, successors=successors)
    R -= 0.5
    W = np.random.default_rng(seed).normal(size=(11, d))
    model = me.MOMDP(P, R, initial=np.full(12, 1 / 12), gamma=gamma)
    best = me.solve(model, W)
    for w, value, returns, policy in zip(W, best.value, best.returns, best.policy, strict=True):
        optimum, _ = reference.discounted_optimum(P, R, gamma, w)
        exact = reference.discounted_returns(P, R, gamma, policy)
        assert value == pytest.approx(optimum.mean(), abs=1e-6)
        np.testing.assert_allclose(exact @ w, optimum, atol=1e-6)
        np.testing.assert_allclose(returns, exact.mean(0), atol=1e-6)


@given(
    seeds,
    st.sampled_from([0.5, 0.95, 0.999]),
    st.sampled_from([1, 2, 5]),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([1, 3, 9]),
)
def test_only_allowed_actions_are_chosen(seed, gamma, successors, n_allowed, n_preferences):
    rng, S, A = np.random.default_rng(seed), 40, 4
    P, R = random_arrays(seed, S=S, A=A, successors=successors)
    allowed = rng.permuted(np.tile(np.arange(A) < n_allowed, (S, 1)), axis=1)
    W = rng.dirichlet([1, 1], n_preferences)
    best = me.solve(me.MOMDP(P, R, allowed=allowed, gamma=gamma), W)
    for w, value, returns, policy in zip(W, best.value, best.returns, best.policy, strict=True):
        optimum, _ = reference.discounted_optimum(
            P, np.where(allowed[..., None], R, -1e4), gamma, w
        )
        assert allowed[np.arange(S), policy].all()
        np.testing.assert_allclose([value, returns @ w], optimum[0], atol=1e-6, rtol=0)
        exact = reference.discounted_returns(P, R, gamma, policy)
        np.testing.assert_allclose(exact @ w, optimum, atol=1e-6, rtol=0)


@given(seeds, st.integers(1, 6))
def test_episodic_answers_match_the_reference(seed, H):
    P, R = random_arrays(seed, d=3, H=H)
    W = np.random.default_rng(seed).normal(size=(9, 3))
    best = me.solve(me.MOMDP(P, R), W)
    for w, value, returns, policy in zip(W, best.value, best.returns, best.policy, strict=True):
        values, expected = reference.episodic_optimum(P, R, w)
        assert value == pytest.approx(values[0])
        np.testing.assert_array_equal(policy, expected)
        np.testing.assert_allclose(returns, reference.episodic_returns(P, R, policy)[0])


@pytest.mark.parametrize("gamma", [0.95, 0.999])
@pytest.mark.parametrize("terminal", [(), (7,)])
def test_larger_models_are_solved_to_the_stated_tolerance(gamma, terminal):
    P, R = random_arrays(0, S=400, A=5, d=3, successors=4)
    W = me.preference_lattice(3, 3)
    best = me.solve(me.MOMDP(P, R, terminal=terminal, gamma=gamma), W)
    P[list(terminal)], R[list(terminal)] = 0, 0
    expected = [reference.discounted_optimum(P, R, gamma, w)[0][0] for w in W]
    np.testing.assert_allclose(best.value, expected, atol=1e-6, rtol=0)
    np.testing.assert_allclose((best.returns * W).sum(1), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("gamma", [0.9, 0.999])
@pytest.mark.parametrize("moves", [(1,), (-1, 0, 1), (-1, 1, -15, 15), (7, 100)])
def test_slowly_mixing_models_are_solved_from_every_state(gamma, moves):
    """Sweeps in place and shortlists are least at home here, and must not bend the answer."""
    rng, S = np.random.default_rng(0), 225
    P = np.zeros((S, 3, S))
    for s, a in np.ndindex(S, 3):
        P[s, a, (s + (a + 1) * np.array(moves)) % S] = rng.dirichlet(np.ones(len(moves)))
    R = rng.normal(size=(S, 3, 2)) * (rng.random((S, 1, 1)) < 0.2)
    W = rng.normal(size=(10, 2))
    best = me.solve(me.MOMDP(P, R, gamma=gamma), W, tolerance=1e-6)
    for w, value, returns, policy in zip(W, best.value, best.returns, best.policy, strict=True):
        optimum, _ = reference.discounted_optimum(P, R, gamma, w)
        exact = reference.discounted_returns(P, R, gamma, policy)
        assert value == pytest.approx(optimum[0], abs=1e-6)
        np.testing.assert_allclose(exact @ w, optimum, atol=1e-6, rtol=0)
        np.testing.assert_allclose(returns, exact[0], atol=1e-8)


def finite_return(P, R, policy):
    """The undiscounted return by summing, or None if the rewards never stop."""
    chain, paid = P[range(len(P)), policy], R[range(len(P)), policy]
    total, size = paid, np.abs(paid)
    for _ in range(16):
        total, chain = total + chain @ total, chain @ chain
    late = np.linalg.matrix_power(P[range(len(P)), policy] / 2 + np.eye(len(P)) / 2, 2**16)
    return (total[0] if (late @ size)[0].max() < 1e-9 else None), late, paid


@settings(max_examples=300)
@given(seeds)
def test_undiscounted_answers_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    P = np.zeros((5, 2, 5))
    for s, a in np.ndindex(5, 2):
        np.add.at(P[s, a], rng.integers(5, size=rng.integers(1, 3)), 1)
    P /= P.sum(2, keepdims=True)
    R = rng.choice([-2.0, -1, -1, 0, 1], size=(5, 2, 2)) * (rng.random((5, 2, 1)) < 0.6)
    model = me.MOMDP(P, R, terminal=[4])
    P[4], R[4] = 0, 0
    w = np.array([0.7, 0.3]) + rng.random(2) / 100
    reached = np.linalg.matrix_power(P.sum(1) + np.eye(5), 5)[0] > 0
    results = [finite_return(P, R, policy) for policy in all_policies(5, 2)]
    gains = max((late @ paid @ w)[reached].max() for _, late, paid in results)
    finite = [returns @ w for returns, _, _ in results if returns is not None]
    if gains > 1e-9 or not finite:
        with pytest.raises(me.InfiniteReturnError, match="objective_"):
            me.solve(model, w)
        return
    best = me.solve(model, w)
    assert best.value == pytest.approx(max(finite), abs=1e-8)
    np.testing.assert_allclose(finite_return(P, R, best.policy)[0], best.returns, atol=1e-8)
    np.testing.assert_allclose(me.evaluate(model, best.policy), best.returns, atol=1e-8)


@given(seeds, st.sampled_from([None, 2]))
def test_ties_never_give_a_dominated_return(seed, horizon):
    P, R = random_arrays(seed, S=4, A=3, d=3, successors=1)
    model = me.MOMDP(P, R.round(), gamma=0.9, horizon=horizon)
    others = np.array([me.evaluate(model, policy) for policy in all_policies(4, 3)])
    for returns in me.solve(model, me.preference_lattice(3, 2)).returns:
        assert not ((others >= returns - 1e-9).all(1) & (others > returns + 1e-9).any(1)).any()


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_a_tie_goes_to_the_other_objective_at_any_scale(scale):
    model = me.MOMDP(np.ones((1, 2, 1)), [[[1, 0], [1, scale]]], gamma=0.9)
    np.testing.assert_allclose(me.solve(model, [1, 0]).returns, [10, 10 * scale])
    q = me.envelope_value_iteration(model, [[1, 0]], iterations=900)
    np.testing.assert_allclose(q[0, 1, 0], [10, 10 * scale])


def test_minimised_objectives_keep_their_sign():
    model = one_shot([[1, 5], [1, 2], [3, 9]], objectives=["output", "cost"], minimize=["cost"])
    best = me.solve(model, [[0.5, 0.5], [1, 0]])
    np.testing.assert_allclose(best.returns, [[1, 2], [3, 9]])
    np.testing.assert_allclose(best.value, [-0.5, 3])


@pytest.mark.parametrize(("reward", "expected"), [(1.0, 100.0), (0.0, 0.0)])
def test_one_state(reward, expected):
    model = me.MOMDP([[[1]]], [[[reward]]], gamma=0.99)
    answers = [
        me.solve(model, [1]).value,
        me.solve(model, [1]).returns[0],
        me.evaluate(model, [0])[0],
        me.coverage_set(model).returns[0, 0],
        me.envelope_value_iteration(model, [[1]], iterations=4000).item(),
    ]
    np.testing.assert_allclose(answers, expected, atol=1e-9)


def test_a_ring_of_100000_states_stays_sparse():
    n = 100_000
    ring = sparse.csr_array((np.ones(n), (np.arange(n), (np.arange(n) + 1) % n)))
    model = me.MOMDP(ring, np.ones((n, 1, 1)), gamma=0.9)
    assert me.solve(model, [1]).value == pytest.approx(10)
    assert me.evaluate(model, np.ones((n, 1)))[0] == pytest.approx(10)


@pytest.mark.parametrize("w", [[1, 0], [0, 1], [-1, 0]])
def test_an_infinite_return_names_the_objective(w):
    model = me.MOMDP([[[1]]], [[[1, 0]]], objectives=["fish", "wood"])
    with pytest.raises(me.InfiniteReturnError, match="fish"):
        me.solve(model, w)
    with pytest.raises(me.InfiniteReturnError, match="fish"):
        me.evaluate(model, [0])


@pytest.mark.parametrize(
    ("options", "gamma", "horizon", "expected"),
    [
        ({"map_name": "8x8"}, 1, None, 1),
        ({"is_slippery": False}, 1, None, 1),
        ({}, 0.9, None, 0.068891),
        ({}, 0.99, None, 0.542026),
        ({}, 1, None, 0.823529),
        ({}, 1, 100, 0.74419),
    ],
)
def test_frozen_lake_policies_earn_their_value(options, gamma, horizon, expected):
    model = toy_text_model(gym.make("FrozenLake-v1", **options), gamma=gamma, horizon=horizon)
    best = me.solve(model, [1])
    assert best.value == pytest.approx(expected, abs=1e-5)
    assert me.evaluate(model, best.policy)[0] == pytest.approx(expected, abs=1e-5)


def test_the_first_step_of_a_long_horizon_also_arrives():
    lake = gym.make("FrozenLake-v1", is_slippery=False)
    policy = me.solve(toy_text_model(lake, horizon=100), [1]).policy[0]
    assert me.evaluate(toy_text_model(lake), policy)[0] == 1


@given(seeds, st.integers(0, 12))
def test_envelope_iterates_match_the_reference(seed, T):
    P, R = random_arrays(seed, d=3)
    W = np.random.default_rng(seed).uniform(-1, 1, (5, 3)) / 3
    q = me.envelope_value_iteration(me.MOMDP(P, R, gamma=0.9), W, iterations=T)
    np.testing.assert_allclose(q, reference.envelope_value_iteration(P, R, 0.9, W, T))


@given(seeds, st.sampled_from([None, 4]))
def test_random_policies_are_evaluated_exactly(seed, horizon):
    P, R = random_arrays(seed)
    chances = np.random.default_rng(seed).dirichlet(np.ones(3), 6)
    chain, paid = np.einsum("sa,say->sy", chances, P), np.einsum("sa,sad->sd", chances, R)
    expected = sum(np.linalg.matrix_power(0.8 * chain, t) @ paid for t in range(horizon or 150))
    model = me.MOMDP(P, R, gamma=0.8, horizon=horizon)
    np.testing.assert_allclose(me.evaluate(model, chances), expected[0])


def test_returns_from_every_state_are_nan_only_where_they_are_infinite():
    # State 0 ends, 1 rests, 2 collects for ever, and 3 and 4 lead to 1 and 2.
    rows = range(5), [0] * 5, [0, 1, 2, 1, 2], [1] * 5, [[7], [0], [1], [3], [0]], [1, 0, 0, 0, 0]
    for gamma, expected in ((1, [7, 0, np.nan, 3, np.nan]), (0.5, [7, 0, 2, 3, 1])):
        model = me.MOMDP.from_outcomes(*rows, gamma=gamma)
        np.testing.assert_allclose(state_returns(model, np.zeros(5, int))[:, 0], expected)


@pytest.mark.parametrize("shape", ["acyclic", "banded", "wide", "dense", "scattered"])
def test_each_linear_method_matches_a_direct_solve(shape):
    rng, n = np.random.default_rng(0), 250 if shape == "dense" else 1500
    rows = np.repeat(np.arange(n), 3)
    columns = {
        "acyclic": (rows * rng.random(3 * n)).astype(int),
        "banded": np.clip(rows + np.tile([-1, 0, 1], n), 0, n - 1),
        "wide": np.clip(rows + np.tile([-70, 1, 70], n), 0, n - 1),
        "dense": rng.integers(n, size=3 * n),
        "scattered": rng.integers(n, size=3 * n),
    }[shape]
    chain = sparse.csr_array((np.full(3 * n, 0.9999 / 3), (rows, columns)), shape=(n, n))
    paid = np.column_stack([rng.random(n) * 1e-9, np.eye(1, n, 5)[0], np.zeros(n)])
    expected = spsolve(sparse.eye_array(n, format="csc") - chain, paid)
    error = np.abs(solve_chain(chain, paid) - expected).max(0)
    assert (error <= 1e-9 * np.abs(expected).max(0)).all()


@pytest.mark.parametrize(("successors", "gamma"), [(3, 0.9), (1, 0.999)])
def test_threads_change_no_result(monkeypatch, successors, gamma):
    """Value iteration fails on the second model, at a time that depends on the threads."""
    model = random_model(0, gamma, S=900, A=5, d=3, successors=successors)
    W = me.sample_preferences(3, 70, seed=0)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    together = me.solve(model, W)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    alone = me.solve(model, W)
    np.testing.assert_array_equal(together.value, alone.value)
    np.testing.assert_array_equal(together.policy, alone.policy)


@pytest.mark.parametrize(
    ("w", "message"),
    [([1, 0, 0], "2 weights"), ([0, 0], "all zero"), ([[1, 0], [np.nan, 1]], "preference 1 .*NaN")],
)
def test_bad_preferences_are_named(w, message):
    with pytest.raises(ValueError, match=message):
        me.solve(random_model(0), w)


@pytest.mark.parametrize(
    ("policy", "message"),
    [([0, 0], "shape"), ([0, 0, 7, 0, 0, 0], "action 7 in state 2"), (np.ones((6, 3)), "sum to 1")],
)
def test_bad_policies_are_named(policy, message):
    with pytest.raises(ValueError, match=message):
        me.evaluate(random_model(0), policy)


def test_work_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(me.TooLargeError, match=r"needs about [\d,.]+ GB"):
        me.solve(random_model(0, horizon=10**12), [1, 1])


def test_what_is_no_table_is_refused_with_the_cure():
    model = random_model(0)
    with pytest.raises(TypeError, match=r"not a Mixture; .*\.returns"):
        me.evaluate(model, me.solve_constrained(model, 0))


def test_a_large_models_return_matches_the_returns_of_its_states():
    rng, S = np.random.default_rng(0), 21_000
    rows = np.repeat(np.arange(S), 4)
    P = sparse.csr_array((np.full(4 * S, 0.25), (rows, rng.integers(S, size=4 * S))), (S, S))
    R = np.dstack([rng.normal(size=(S, 1)), np.zeros((S, 1))])
    for gamma, terminal in ((0.9, ()), (0.9999, ()), (0.99, range(1, 500))):
        model = me.MOMDP(P, R, terminal=list(terminal), gamma=gamma)
        best = me.solve(model, [1, 1], tolerance=1e-9)
        expected = state_returns(model, best.policy)[0]
        np.testing.assert_allclose([*best.returns, best.value], [*expected, expected[0]], atol=1e-8)
        assert best.returns[1] == 0


@pytest.mark.parametrize("gamma", [0.9, 0.999, 1])
def test_settling_by_components_changes_no_answer(monkeypatch, gamma):
    """Rooms of 5 states with doors to later rooms, in a shuffled order, and many ties."""
    rng, S, A = np.random.default_rng(0), 200, 3
    state, action = np.divmod(np.arange(S * A), A)
    target = state // 5 * 5 + np.where(action, rng.integers(5, size=S * A), rng.integers(5, 20))
    rewards = rng.integers(-1, 2 + (gamma < 1), (S * A, 3)) - (action > 0)[:, None] * 1.0
    name = rng.permutation(S)
    rows = name[state], action, name[target % S], np.ones(S * A), rewards, target >= S

    def answers():
        model = me.MOMDP.from_outcomes(*rows, initial=name[0], gamma=gamma)
        return me.coverage_set(model), me.solve(model, me.preference_lattice(3, 3)), model

    front, best, model = answers()
    monkeypatch.setattr(flat_model, "MANY_STATES", 100)
    settled_front, settled, settled_model = answers()
    assert planner_for(settled_model).flat.components is not None
    assert same_points(settled_front.returns, front.returns)
    np.testing.assert_allclose(settled.value, best.value, atol=1e-9)
    earned = [me.evaluate(model, policy) for policy in settled_front.policies]
    np.testing.assert_allclose(earned, settled_front.returns, atol=1e-9)


def test_a_policy_of_a_model_with_its_labels_in_another_order_is_refused():
    rows = [("a", "go", "b", 1, [0]), ("a", "stay", "a", 1, [0]), ("b", "go", "a", 1, [0])]
    rows.append(("b", "stay", "b", 1, [1]))

    def model(**labels):
        return me.MOMDP.from_outcomes(*zip(*rows, strict=True), initial="a", gamma=0.5, **labels)

    policy = me.solve(model(), [1]).policy
    assert me.evaluate(model(), policy) == pytest.approx([1])
    for labels in ({"states": ["b", "a"]}, {"actions": ["stay", "go"]}):
        with pytest.raises(ValueError, match="in one order"):
            me.evaluate(model(**labels), policy)
