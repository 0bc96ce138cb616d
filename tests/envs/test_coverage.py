from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import morl_envs as me
from morl_envs.planning.fronts import coverage
from tests import reference
from tests.models import all_policies, one_shot, random_arrays, random_model, same_points

seeds = st.integers(0, 10**6)


def strictly_best_somewhere(points):
    """By a linear programme for each point: the widest lead that any preference gives it."""
    points = points[np.unique(points.round(9), axis=0, return_index=True)[1]]
    points = points[[not ((points >= p).all(1) & (points > p).any(1)).any() for p in points]]
    if len(points) == 1:
        return points
    d, kept = points.shape[1], []
    for j, point in enumerate(points):
        rivals = np.column_stack([np.delete(points, j, 0) - point, np.ones(len(points) - 1)])
        bounds = [(0, 1)] * d + [(None, None)]
        lead = linprog([0] * d + [-1], rivals, 0 * rivals[:, 0], [[1] * d + [0]], [1], bounds)
        if -lead.fun > 1e-8:
            kept.append(point)
    return np.array(kept)


def true_loss(model, front, count=300):
    W = np.vstack([me.sample_preferences(model.n_objectives, count, 0), np.eye(model.n_objectives)])
    return (me.solve(model, W, tolerance=0).value - (W @ front.returns.T).max(1)).max()


@given(seeds, st.integers(1, 4), st.booleans())
def test_the_exact_set_matches_brute_force(seed, d, ties):
    P, R = random_arrays(seed, S=4, A=3, d=d, successors=1 if ties else 3)
    R = (2 * R).round() if ties else R - 0.5
    front = me.coverage_set(me.MOMDP(P, R, gamma=0.8))
    every = np.array([reference.discounted_returns(P, R, 0.8, p)[0] for p in all_policies(4, 3)])
    assert same_points(front.returns, strictly_best_somewhere(every))
    assert (front.gap, front.complete) == (0, True)
    for j, policy in enumerate(front.policies):
        exact = reference.discounted_returns(P, R, 0.8, policy)[0]
        np.testing.assert_allclose(front.returns[j], exact, atol=1e-9)
        assert front.best(front.weights[j]) == j


@pytest.mark.parametrize("options", [{"gamma": 0.9}, {"horizon": 4}, {"terminal": [3, 5]}])
@pytest.mark.parametrize("epsilon", [0.0, 1e-3, 0.1])
def test_the_gap_bounds_the_true_loss(options, epsilon):
    model = me.MOMDP(*random_arrays(1, S=10, d=3, successors=9), **options)
    front = me.coverage_set(model, epsilon)
    assert true_loss(model, front) <= front.gap + 1e-8 <= epsilon + 1e-8


@given(seeds, st.sampled_from([(1e-9, 1, 1e9), (1e6, 1e-3, 1), (1e-12, 1e-12, 1e-12)]))
def test_the_exact_set_is_the_same_in_any_units(seed, units):
    P, R = random_arrays(seed, d=3)
    plain = me.coverage_set(me.MOMDP(P, R, gamma=0.9))
    scaled = me.coverage_set(me.MOMDP(P, R * units, gamma=0.9))
    assert same_points(scaled.returns / units, plain.returns)


@given(seeds, st.sampled_from(["equal", "constant", "zero", "sum"]))
def test_a_redundant_objective_adds_no_point(seed, kind):
    P, R = random_arrays(seed, S=8)
    extra = {"equal": R[..., 0], "constant": 1 + 0 * R[..., 0], "zero": 0 * R[..., 0]}
    wider = np.dstack([R, extra.get(kind, R.sum(2))])
    front = me.coverage_set(me.MOMDP(P, wider, gamma=0.9))
    assert same_points(front.returns[:, :2], me.coverage_set(me.MOMDP(P, R, gamma=0.9)).returns)


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ([(1, 0), (0, 1), (0.4, 0.4)], [(0, 1), (1, 0)]),
        ([(0.5, 0.5), (1, 0), (0, 1)], [(0, 1), (1, 0)]),
        ([(1, 2), (1, 2), (1, 1), (2, 0)], [(1, 2), (2, 0)]),
        ([(0, 0), (0, 0)], [(0, 0)]),
    ],
)
@pytest.mark.parametrize("gamma", [0.9, 1])
def test_only_points_that_are_strictly_best_somewhere_stay(returns, expected, gamma):
    np.testing.assert_allclose(me.coverage_set(one_shot(returns, gamma=gamma)).returns, expected)


def test_regions_are_the_preferences_that_each_policy_serves():
    regions = me.coverage_set(one_shot([(0, 3), (2, 2), (3, 0)])).regions()
    ends = [sorted(region[:, 0]) for region in regions]
    np.testing.assert_allclose(ends, [[0, 1 / 3], [1 / 3, 2 / 3], [2 / 3, 1]])


@pytest.mark.parametrize("d", [3, 15])
def test_a_limit_is_reported_with_a_gap_that_holds(d):
    model = random_model(0, S=30, A=4, d=d)
    with pytest.warns(me.FrontLimitWarning, match="gap"):
        front = me.coverage_set(model, max_corners=300)
    assert not front.complete
    assert 0 < true_loss(model, front) <= front.gap + 1e-9


@pytest.mark.parametrize("d", [16, 40, 400])
def test_many_objectives_with_ties_stop_before_the_hull_grows_huge(monkeypatch, d):
    """Qhull splits a corner where points tie into many facets, and its time goes by those."""
    monkeypatch.setattr(coverage, "_MOST_CORNERS", 5_000)
    model = one_shot(np.random.default_rng(0).integers(2, size=(30, d)))
    with pytest.warns(me.FrontLimitWarning):
        front = me.coverage_set(model)
    assert coverage.corners_of(front.returns).facets <= max(d, 10_000 * (20 / d) ** 2)
    assert 0 < true_loss(model, front) <= front.gap + 1e-9


def test_a_front_does_not_answer_for_a_negative_weight():
    with pytest.raises(ValueError, match="negative weight"):
        me.coverage_set(one_shot([[1, 1], [0.9, 0]])).best([1, -1])


def test_a_measured_front_is_drawn_with_its_intervals_and_not_called_optimal():
    front = replace(me.coverage_set(one_shot([[0, 4], [3, 0]])), gap=np.nan)
    vars(front)["intervals"] = front.returns[..., None] + [-0.5, 1.0]
    figure = me.plot_front(front)
    assert figure.get_suptitle() == "2 trade-offs, measured in play"
    across, upward = figure.axes[0].containers[0].lines[2]
    assert across.get_segments()[1].tolist() == [[2.5, 0], [4, 0]]
    assert upward.get_segments()[0].tolist() == [[0, 3.5], [0, 5]]
