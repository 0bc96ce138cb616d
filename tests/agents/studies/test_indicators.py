"""Quality indicators against closed forms and against morl-baselines."""

import numpy as np
import pytest

from morl_agents.evaluation.indicators import cardinality, igd, sparsity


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
