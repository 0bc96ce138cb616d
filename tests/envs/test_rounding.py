"""Models on which rounding could pass for a gain, or hide one."""

import numpy as np
import pytest

import morl_envs as me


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
