"""Quality indicators against closed forms and against morl-baselines."""

import moocore
import numpy as np
import pytest

from morl_agents.evaluation.indicators import cardinality, hypervolume, igd, sparsity, volume


@pytest.mark.parametrize("d", [2, 3, 6])
def test_indicators_equal_those_of_morl_baselines(d):
    theirs = pytest.importorskip("morl_baselines.common.performance_indicators")
    pareto = pytest.importorskip("morl_baselines.common.pareto")
    points, wanted = np.random.default_rng(d).normal(size=(2, 40, d))
    points = np.vstack([points, points[:20]])
    front = pareto.filter_pareto_dominated(points)
    assert igd(points, wanted) == pytest.approx(theirs.igd(wanted, front))
    assert sparsity(points) == pytest.approx(theirs.sparsity(front))
    assert cardinality(points) == theirs.cardinality(front)


def test_closed_forms_with_ties_and_rounding():
    points = [[0.3, 4], [0.1 + 0.2, 4 - 1e-15], [3.3, 0], [3.3, -1]]
    assert cardinality(points) == 2
    assert sparsity(points) == pytest.approx(25)
    assert sparsity([[1, 2]]) == 0
    assert igd([[0, 0]], [[3, 4], [0, 1]]) == pytest.approx(3)
    assert (cardinality([[1], [2]]), igd([[1], [2]], [[5]])) == (1, 3)


@pytest.mark.parametrize(
    ("returns", "wanted", "message"),
    [
        ([], [[1, 2]], "returns"),
        ([[1, 2]], [[np.nan, 2]], "reference_front"),
        ([[1, 2]], [[1]], "same"),
    ],
)
def test_bad_points_are_named(returns, wanted, message):
    with pytest.raises(ValueError, match=message):
        igd(returns, wanted)


@pytest.mark.parametrize(("n", "d"), [(3, 7), (12, 8), (40, 7), (5, 32), (9, 64)])
def test_hypervolume_of_a_small_front_is_exact_whatever_the_units(n, d):
    # Only the first two objectives differ, so the volume is that of a staircase.
    points = np.ones((n, d))
    points[:, 0], points[:, 1], points[:, 2] = np.arange(1, n + 1), np.arange(n, 0, -1), 100
    for measure in (hypervolume, volume):
        assert measure(points, np.zeros(d)) == pytest.approx(100 * n * (n + 1) / 2)


def test_inclusion_and_exclusion_agrees_with_moocore():
    points = np.random.default_rng(0).random((14, 8))
    expected = moocore.hypervolume(points, ref=np.full(8, 0.05), maximise=True)
    assert hypervolume(points, np.full(8, 0.05)) == pytest.approx(expected)


@pytest.mark.parametrize("d", [7, 32])
def test_estimated_volume_of_a_large_front_is_close_whatever_the_units(d):
    points = np.full((200, d), 0.5)
    points[:, :4] = np.random.default_rng(0).dirichlet(np.ones(4), 200) * [1, 100, 1, 1e-3]
    exact = hypervolume(points[:, :4], np.zeros(4)) * 0.5 ** (d - 4)
    assert volume(points, np.zeros(d)) == pytest.approx(exact, rel=0.03)
