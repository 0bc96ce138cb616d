"""Models on which rounding could pass for a gain, or hide one."""

import numpy as np
import pytest

import morl_envs as me
from tests.envs.test_constrained import PUMP
from tests.models import random_arrays, same_points


def slippery_grid(side, slip):
    """Reaching the far corner pays 1, and any policy that keeps trying gets there."""
    S, moves = side**2, [(0, 1), (1, 0), (0, -1), (-1, 0)]
    P = np.zeros((S, 4, S))
    for s, a in np.ndindex(S, 4):
        for turn, chance in ((0, 1 - slip), (1, slip / 2), (-1, slip / 2)):
            y, x = np.clip(np.add(divmod(s, side), moves[(a + turn) % 4]), 0, side - 1)
            P[s, a, y * side + x] += chance
    return me.MOMDP(P, P[:, :, -1:], terminal=[S - 1])


@pytest.mark.parametrize("slip", [0.1, 0.2])
@pytest.mark.parametrize("side", range(2, 11))
def test_a_sure_goal_is_worth_its_weight_where_every_action_ties(side, slip):
    model = slippery_grid(side, slip)
    for w in (1, 0.1, 0.3, 0.7, 0.9, 3):
        best = me.solve(model, [w])
        assert (best.value, *me.evaluate(model, best.policy)) == pytest.approx((w, 1))


def test_outcomes_may_share_a_next_state_with_no_discount():
    model = me.MOMDP.from_outcomes(
        [0, 0, 0, 1], [0, 1, 1, 0], [1] * 4, [1, 0.5, 0.5, 1], [[0], [0], [2], [0]], [1, 0, 0, 1]
    )
    assert me.solve(model, [1]).value == 1


@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.parametrize("first", [0, 1])
def test_an_avoided_penalty_hides_no_gain(gamma, first):
    P, R = np.zeros((3, 3, 3)), np.zeros((3, 3, 2))
    P[:, :, 2], P[0, 2] = 1, (0, 1, 0)
    R[0, first], R[0, 1 - first], R[1, :, 0] = (1, 0), (0.9995, 1), -1e9
    model = me.MOMDP(P, R, terminal=[2], gamma=gamma)
    np.testing.assert_array_equal(me.solve(model, [1, 0]).returns, [1, 0])


@pytest.mark.parametrize(("gamma", "lag"), [(0.9999, 5e-9), (0.999999, 5e-7)])
def test_a_near_tie_that_adds_up_is_no_tie(gamma, lag):
    model = me.MOMDP(np.ones((1, 2, 1)), [[[1, 0], [1 - lag, 1]]], gamma=gamma)
    assert me.solve(model, [1, 0]).policy.tolist() == [0]


@pytest.mark.parametrize("options", [{}, {"gamma": 0.5}, {"horizon": 3}])
def test_rewards_that_cancel_tie_with_zero(options):
    rewards = [[0.1, 0], [0.2, 0], [-0.3, 0], [0, 5]]
    model = me.MOMDP.from_outcomes(
        [0] * 4, [0, 0, 0, 1], [0] * 4, [1 / 3, 1 / 3, 1 / 3, 1], rewards, [1] * 4, **options
    )
    np.testing.assert_array_equal(me.solve(model, [1, 0]).returns, [0, 5])
    np.testing.assert_array_equal(me.coverage_set(model).returns, [[0, 5]])


@pytest.mark.parametrize(("S", "up"), [(30, 0.3), (30, 0.1), (200, 0.3)])
def test_a_walk_too_slow_for_float64_is_refused(S, up):
    P = np.zeros((S + 1, 1, S + 1))
    for s in range(S):
        P[s, 0, [s + 1, max(s - 1, 0)]] = up, 1 - up
    model = me.MOMDP(P, P[:, :, -1:], terminal=[S])
    with pytest.raises(ValueError, match="rounding would spoil"):
        me.solve(model, [1])
    with pytest.raises(ValueError, match="rounding would spoil"):
        me.evaluate(model, np.zeros(S + 1, int))


def with_a_disaster(model, penalty):
    """The model with one more action, which gains a little and leads to a state of huge cost."""
    S, A, d = model.rewards.shape
    P, R = np.zeros((S + 1, A + 1, S + 1)), np.zeros((S + 1, A + 1, d))
    P[:S, :A, :S], R[:S, :A] = model.transitions.toarray().reshape(S, A, S), model.rewards
    P[:, A, S], P[S, :, S], R[S, :, -1] = 1, 1, -model.signs[-1] * penalty
    allowed = np.pad(model.allowed, (0, 1), constant_values=True)
    if model.terminal.any():
        P[S] = np.append(model.terminal / model.terminal.sum(), 0)
    return me.MOMDP(
        P, R, np.append(model.initial, 0), np.append(model.terminal, False), allowed, model.gamma,
        model.horizon, model.objectives, minimize=model.minimize,
    )  # fmt: skip


@pytest.mark.parametrize("penalty", [1e6, 1e9, 1e12, 1e15, 1e30])
def test_the_pump_ignores_a_disaster_that_it_can_avoid(penalty):
    pump = me.read_model(PUMP, gamma=0.95, minimize=["cost"])
    model = with_a_disaster(pump, penalty)
    np.testing.assert_allclose(me.solve(model, [1, 0]).returns, [179.18, 22.12], atol=0.01)
    assert same_points(me.coverage_set(model).returns, me.coverage_set(pump).returns, atol=1e-5)
    within = me.solve_constrained(model, "output", at_most={"cost": 15})
    assert within.returns[0] == pytest.approx(131.4768, abs=1e-4)


@pytest.mark.parametrize("penalty", [1e5, 1e8, 1e16, 1e100])
@pytest.mark.parametrize("setting", ["discount", "horizon", "terminal", "deterministic", "large"])
def test_an_avoidable_penalty_of_any_size_changes_no_answer(setting, penalty):
    sizes = {"deterministic": {"successors": 1}, "large": {"S": 400}}.get(setting, {})
    P, R = random_arrays(1, **sizes)
    options = {"horizon": {"horizon": 3}, "terminal": {"terminal": [4, 5]}}
    plain = me.MOMDP(P, R, **options.get(setting, {"gamma": 0.9}))
    model, weights = with_a_disaster(plain, penalty), me.preference_lattice(2, 8)
    expected = me.solve(plain, weights, tolerance=0)
    best = me.solve(model, weights)
    np.testing.assert_allclose(best.value, expected.value, atol=1e-6)
    np.testing.assert_allclose(best.returns, expected.returns, atol=1e-4)
    np.testing.assert_allclose(me.evaluate(model, best.policy[4]), best.returns[4], atol=1e-9)
    front = me.coverage_set(model, epsilon=1e-3)
    assert ((weights @ front.returns.T).max(axis=1) >= expected.value - front.gap - 1e-9).all()
    fairest = me.solve_utility(model, "maximin")
    assert fairest.value == pytest.approx(me.solve_utility(plain, "maximin").value)
    limit = {1: expected.returns[4, 1] - 0.01}
    within = me.solve_constrained(model, 0, at_least=limit).returns[0]
    assert within == pytest.approx(me.solve_constrained(plain, 0, at_least=limit).returns[0])
    if setting == "horizon":
        assert same_points(me.pareto_front(model).returns, me.pareto_front(plain).returns)


@pytest.mark.parametrize("penalty", [1e7, 1e9, 1e12, 1e15])
def test_a_penalty_that_is_worth_paying_for_some_weights_is_right_or_refused(penalty):
    pump = me.read_model(PUMP, gamma=0.95, minimize=["cost"])
    model = with_a_disaster(pump, penalty)
    rewards = model.rewards.copy()
    rewards[-1, :, 0] = 20
    model = model.replace(rewards=rewards)
    weights = me.preference_lattice(2, 10)[:-1]
    for answer, right in [
        (lambda: me.solve_constrained(model, 0, at_most={1: 15}).returns[0], 131.4768),
        (
            lambda: (weights * [1, -1] @ me.coverage_set(model).returns.T).max(axis=1),
            me.solve(pump, weights).value,
        ),
    ]:
        try:
            value, cause = answer(), ""
        except ValueError as error:
            value, cause = None, str(error)
        assert "state 4, action" in cause or value == pytest.approx(right, abs=1e-4)


def test_rewards_that_cancel_over_several_steps_tie_with_zero():
    rewards = [[-0.3, 5], [0.2, 0], [0.1 - 1e-17, 0], [0, 0]]
    model = me.MOMDP.from_outcomes(
        [0, 1, 2, 0], [0, 0, 0, 1], [1, 2, 0, 0], [1] * 4, rewards, [0, 0, 1, 1], horizon=3
    )
    for sign in (1, -1):
        signed = model.replace(rewards=model.rewards * [sign, 1])
        assert me.solve(signed, [1, 0]).returns[1] == 5
