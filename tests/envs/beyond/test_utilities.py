import functools
import itertools

import mo_gymnasium as mo_gym
import numpy as np
import pytest
from scipy.optimize import linprog, minimize_scalar

import morl_envs as me
from tests.envs.beyond import oracles
from tests.envs.beyond.oracles import fishwood, meals
from tests.models import one_shot, random_arrays, random_model


@pytest.mark.parametrize(("horizon", "value"), [(13, 0.906612), (50, 3.933884)])
def test_fishwood_has_its_known_values(horizon, value):
    best = me.solve_utility(fishwood(horizon), meals, "esr")
    assert (best.value, best.gap) == (pytest.approx(value, abs=1e-6), 0)


def test_fishwood_estimated_and_played():
    env = mo_gym.make("fishwood-v0")
    model = me.GenerativeModel(env, seed=0).estimate(4000, gamma=1, horizon=13)
    best = me.solve_utility(model, meals, criterion="esr")
    assert best.value == pytest.approx(0.906612, abs=0.1)
    played = meals(me.rollout(env, best.policy, episodes=1000, seed=0))
    assert played.mean() == pytest.approx(0.906612, abs=4 * played.std() / 1000**0.5)


@pytest.mark.parametrize("seed", range(16))
def test_esr_agrees_with_brute_force(seed):
    def utility(v):
        return np.sin(v[..., 0]) + v[..., 0] * v[..., -1] / 5 + (v[..., 1] > 2.05)

    model = oracles.varied_model(seed, d=2 + seed % 2, branches=1 + seed % 3, horizon=3)
    best = me.solve_utility(model, utility, "esr")
    assert best.value == pytest.approx(oracles.best_expected_utility(model, utility))
    chances, returns = oracles.played_episodes(model, best.policy)
    assert chances @ utility(returns) == pytest.approx(best.value)
    assert np.allclose(chances @ returns, best.returns)


def test_the_two_criteria_differ_on_a_gamble():
    rows = [(0, 0, 0, 0.5, [4, 0], 1), (0, 0, 0, 0.5, [0, 4], 1), (0, 1, 0, 1, [1, 1], 1)]
    model = me.MOMDP.from_outcomes(*zip(*rows, strict=True), horizon=1)
    assert [me.solve_utility(model, "maximin", c).value for c in ("ser", "esr")] == [2, 1]


def test_esr_counts_a_start_that_is_already_over():
    model = me.MOMDP(np.tile([0, 1], (2, 1, 1)), [[[2]], [[0]]], [0.5, 0.5], [1], horizon=2)
    assert me.solve_utility(model, lambda v: v[..., 0] + 1, "esr").value == 2


def test_esr_refuses_what_it_cannot_answer():
    with pytest.raises(ValueError, match="needs a horizon"):
        me.solve_utility(random_model(0), meals, "esr")
    with pytest.raises(ValueError, match=r"only their means.*from_outcomes"):
        me.solve_utility(random_model(0, horizon=2).replace(rewards_are_means=True), meals, "esr")
    with pytest.raises(me.TooLargeError, match="max_outcomes"):
        me.solve_utility(random_model(0, horizon=50), meals, "esr", max_outcomes=10_000)


@pytest.mark.parametrize("seed", range(8))
def test_maximin_agrees_with_the_occupancy_programme(seed):
    S, A, d, gamma = 6, 3, 2 + seed % 4, 0.9
    P, R = random_arrays(seed, S, A, d)
    start, signs = np.full(S, 1 / S), np.where(np.arange(d) < seed % 2, -1, 1)
    flow = np.repeat(np.eye(S), A, axis=0) - gamma * P.reshape(-1, S)
    expected = linprog(
        [0] * (S * A) + [-1],
        np.column_stack([-R.reshape(-1, d).T, np.ones(d)]),
        np.zeros(d),
        np.column_stack([flow.T, np.zeros(S)]),
        start,
    )
    model = me.MOMDP(P, R * signs, start, gamma=gamma, minimize=np.flatnonzero(signs < 0))
    named = me.solve_utility(model, "maximin")
    assert (named.value, named.gap) == (pytest.approx(-expected.fun, abs=1e-9), 0)
    own = me.solve_utility(model, lambda v: (v * signs).min(axis=-1), concave=True)
    assert own.value - 1e-9 <= -expected.fun <= own.value + own.gap + 1e-9 < own.value + 1e-6
    for best in (named, own):
        mixture = best.policy
        assert len(mixture.weights) <= d + 1
        assert np.allclose(
            mixture.weights @ [me.evaluate(model, p) for p in mixture.policies], best.returns
        )


CONCAVE = {
    "logarithms": lambda v: np.log(v).sum(axis=-1),
    "roots": lambda v: np.sqrt(v) @ [1, 2],
    "kinked": lambda v: np.minimum(2 * v[..., 0], v[..., 0] + 3) + np.minimum(v[..., 1], 6),
    "far from zero": lambda v: 1e4 + v @ [0.3, 0.7],
    "nash": lambda v: np.sqrt(v.prod(axis=-1)),
    "gini": lambda v: np.sort(v) @ [2 / 3, 1 / 3],
}


def best_on_the_hull(model, utility):
    points = me.coverage_set(model).returns
    inner = [
        -minimize_scalar(
            lambda t, a=a, b=b: -utility(a + t * (b - a)), bounds=(0, 1), options={"xatol": 1e-12}
        ).fun
        for a, b in itertools.pairwise(points)
    ]
    return max(*inner, *utility(points))


@pytest.mark.parametrize("name", CONCAVE)
@pytest.mark.parametrize("horizon", [None, 8])
def test_ser_proves_its_gap(name, horizon):
    model = random_model(3, horizon=horizon)
    best = me.solve_utility(
        model, name if name in ("nash", "gini") else CONCAVE[name], concave=True
    )
    assert best.value == pytest.approx(CONCAVE[name](best.returns))
    assert (
        best.value - 1e-7 <= best_on_the_hull(model, CONCAVE[name]) <= best.value + best.gap + 1e-9
    )
    assert best.gap < 1e-5


def test_ser_at_the_edge_of_a_domain_inside_the_hull_and_in_any_units():
    corners = one_shot([[1, 0, 0], [0, 1, 0], [0, 0, 0]])
    solve = functools.partial(me.solve_utility, concave=True)
    best = solve(corners, lambda v: np.log(v[..., :2]) @ [1, 3] + np.sqrt(v[..., 2]))
    assert np.allclose(best.returns, [0.25, 0.75, 0], atol=1e-3)
    assert best.gap < 1e-5
    best = solve(corners, lambda v: -((v - [0.2, 0.3, 0]) ** 2).sum(axis=-1))
    assert np.allclose(best.returns, [0.2, 0.3, 0], atol=1e-3)
    best = solve(one_shot([[1e8, 0], [0, 1e-6]]), lambda v: np.log(v).sum(axis=-1))
    assert np.allclose(best.returns / [1e8, 1e-6], 0.5, atol=1e-3)


def test_maximin_is_undominated_and_needs_no_discount():
    assert me.solve_utility(one_shot([[1, 1], [1, 5], [0, 9]]), "maximin").returns.tolist() == [
        1,
        5,
    ]
    treasure = me.GenerativeModel(mo_gym.make("deep-sea-treasure-concave-v0"), seed=0).estimate(
        1, 1
    )
    assert me.solve_utility(treasure, "maximin").value == pytest.approx(-1)
    best = me.solve_utility(treasure, lambda v: np.sqrt(v[..., 0]) + v[..., 1] / 2, concave=True)
    assert best.returns[0] == pytest.approx((123 / 18) ** 2, rel=1e-2)
    assert best.gap < 1e-4


@pytest.mark.parametrize(
    "utility", [lambda v: v.prod(axis=-1), lambda v: (v**2).sum(axis=-1), lambda v: v.max(axis=-1)]
)
def test_a_utility_that_is_not_concave_gets_no_gap(utility):
    model = random_model(3)
    with pytest.warns(me.NotConcaveWarning, match="no proven gap"):
        best = me.solve_utility(model, utility)
    assert best.gap == np.inf
    assert best.value == pytest.approx(best_on_the_hull(model, utility))


def test_the_local_search_finds_the_policies_that_it_needs():
    model = random_model(0, S=8, d=6)
    with pytest.warns(me.NotConcaveWarning):
        product = me.solve_utility(model, lambda v: v.prod(axis=-1))
    assert product.value == pytest.approx(me.solve_utility(model, "nash").value ** 6, rel=1e-4)


@pytest.mark.parametrize("criterion", ["ser", "esr"])
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda v: np.sqrt(v[..., 0] - 0.5), "returned NaN"),
        (lambda v: 1 / v[..., 0], "returned infinity"),
        (lambda v: v, "returned shape"),
        (lambda v: v.sum(), "returned shape"),
        (lambda v: v[0] * v[1], "returned shape"),
        (lambda v: None, "returned shape"),
        (lambda v: min(v[0], v[1]), "failed on"),
        (lambda v: v[..., 2], "failed on"),
        (lambda v: np.full(len(v), -np.inf), "is -inf for every policy"),
    ],
)
def test_a_bad_utility_is_named(criterion, function, cause):
    def fairness(v):
        return function(v)

    with pytest.raises(ValueError, match=f"the utility fairness {cause}"):
        me.solve_utility(one_shot([[1, 0], [0, 1]], horizon=1), fairness, criterion)


@pytest.mark.parametrize(
    ("thresholds", "returns", "value"),
    [
        ({"gain": 5}, [5, 3], 3),
        ({"gain": 99}, [10, 9], 9),
        ({"cost": 1.5}, [3, 1.5], 3),
        ({"cost": None}, [1, 0], 0),
        ({"cost": 6, "gain": 2}, [2, 0.75], 0.75),
        (None, [10, 9], 10),
    ],
)
def test_lexicographic_order(thresholds, returns, value):
    model = one_shot(
        [[0, 0], [1, 0], [5, 3], [10, 9]], objectives=["gain", "cost"], minimize="cost"
    )
    best = me.solve_utility(model, "lexicographic", thresholds=thresholds)
    assert np.allclose([*best.returns, best.value], [*returns, value])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"utility": "fair"}, "one of maximin"),
        ({"utility": [1, 2]}, "must be a function"),
        ({"utility": "nash"}, "is minimised"),
        ({"utility": "maximin", "criterion": "mean"}, "criterion"),
        ({"utility": "maximin", "thresholds": {0: 1}}, "thresholds are for"),
        ({"utility": "lexicographic", "criterion": "esr"}, "expected returns"),
        ({"utility": "lexicographic", "thresholds": [1]}, "must map"),
        ({"utility": "lexicographic", "thresholds": {"speed": 1}}, "no objective 'speed'"),
        ({"utility": "lexicographic", "thresholds": {0: 1, "objective_0": 2}}, "twice"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        me.solve_utility(one_shot([[1, 0], [0, 1]], minimize=[1]), **arguments)


@pytest.mark.parametrize("tenths", range(6, 36, 3))
def test_a_threshold_on_decimal_rewards_gives_what_whole_numbers_give(tenths):
    def value(unit):
        rewards = np.array([[[1, 3], [2, 2], [7, 1]]]) / [unit, 1]
        model = me.MOMDP(np.ones((1, 3, 1)), rewards, horizon=5)
        return me.solve_utility(model, lambda v: (v[..., 0] >= tenths / unit) * v[..., 1], "esr")

    assert value(10).value == value(1).value


def test_a_bonus_that_few_mixtures_reach_is_found_and_claims_no_gap():
    tree = me.GenerativeModel(mo_gym.make("fruit-tree-v0"), seed=0).estimate(1, gamma=1)
    with pytest.warns(me.NotConcaveWarning):
        best = me.solve_utility(tree, lambda v: v[..., 0] + 10 * (v >= 3.43).all(axis=-1))
    optimum = 10 + me.solve_constrained(tree, 0, at_least=dict.fromkeys(range(6), 3.43)).returns[0]
    assert best.gap == np.inf
    assert 13.43 <= best.value <= optimum + 1e-9


def test_a_false_claim_of_concavity_is_refused_where_it_shows():
    with pytest.raises(ValueError, match="is not concave"):
        me.solve_utility(one_shot([[3, 0], [0, 2]]), lambda v: (v**2).sum(axis=-1), concave=True)


@pytest.mark.filterwarnings("ignore::morl_envs.NotConcaveWarning")
@pytest.mark.parametrize("concave", [None, True])
@pytest.mark.parametrize("seed", range(6))
def test_limits_written_as_minus_infinity_get_the_optimum_or_are_sent_on(seed, concave):
    model = random_model(seed, d=2 + seed % 3)
    floors = me.solve_utility(model, "maximin").returns[1:] - 0.3
    optimum = me.solve_constrained(model, 0, at_least=dict(enumerate(floors, 1))).returns[0]

    def walled(v):
        return np.where((v[..., 1:] >= floors).all(axis=-1), v[..., 0], -np.inf)

    def steep(v):
        return v[..., 0] - 1000 * np.maximum(floors - v[..., 1:], 0).sum(axis=-1)

    try:
        value, cure = me.solve_utility(model, walled, concave=concave).value, ""
    except ValueError as error:
        value, cure = None, str(error)
    assert "solve_constrained" in cure or value == pytest.approx(optimum, abs=1e-4)
    if concave:
        assert me.solve_utility(model, steep, concave=True).value == pytest.approx(
            optimum, abs=1e-3
        )
