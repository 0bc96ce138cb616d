"""Scores as functions of returns. Reading a study needs these, and so they import little."""

from typing import Any

import moocore
import numpy as np

from morl_agents.evaluation.indicators import non_dominated
from morl_envs._support.arrays import Floats

UNIFORM_PREFERENCES = 256
MOST_EXACT_OBJECTIVES = 6


def utility_scores(utility: Floats, best: Floats, n_uniform: int) -> dict[str, float]:
    """From the utility that was earned for each preference, and the best that can be."""
    loss = best - utility
    loss[loss <= rounding_of(best)] = 0.0
    return {
        "max_utility_loss": float(loss.max()),
        "mean_utility_loss": float(loss[:n_uniform].mean()),
        "expected_utility": float(utility[:n_uniform].mean()),
    }


def rounding_of(values: Floats) -> float:
    """A difference smaller than this is the solver's rounding error."""
    return 1e-9 * float(np.abs(values).max())


def volume(points: Floats, reference: Floats) -> float:
    """The exact hypervolume takes time exponential in the objectives, so many get an estimate."""
    if len(reference) <= MOST_EXACT_OBJECTIVES:
        return float(moocore.hypervolume(points, ref=reference, maximise=True))
    return float(moocore.hv_approx(points, ref=reference, maximise=True, nsamples=50_000))


def point_below(points: Floats) -> Floats:
    """The hypervolume's default reference: a tenth of each objective's range below its worst."""
    span, size = np.ptp(points, axis=0), np.abs(points).max(axis=0)
    margin = np.where(span > 1e-9 * size, span, np.where(size > 0, size, 1.0)) / 10
    below: Floats = points.min(axis=0) - margin
    return below


def score_against_best(environment: dict[str, Any], rows: list[dict[str, Any]]) -> None:
    """Put the best returns of all rows in the place of the optimal ones, and complete each row.

    `environment` is a stored description. It gains the keys that a model would have given it.
    """
    environment |= {"n_states": None, "states": [], "samples": None, "corners_left_out": 0}
    environment |= {"gap": 0.0, "complete": False, "optimal": {}}
    environment |= {"returns": [], "weights": [], "policies": [], "optimal_values": []}
    if not rows:
        return
    preferences, n_uniform = np.array(environment["preferences"]), environment["n_uniform"]
    found = np.vstack([row[key] for row in rows for key in ("returns", "front")])
    front = non_dominated(found)
    best = (preferences @ found.T).max(axis=1)
    reference = np.array(environment["reference"] or point_below(front))
    for row in rows:
        utility = np.einsum("nd,nd->n", preferences, row.pop("returns"))
        row |= utility_scores(utility, best, n_uniform)
        row["hypervolume"] = volume(np.array(row["front"]), reference)
    environment |= {
        "returns": front.tolist(),
        # For each point, the scored preference under which it falls least short of the best.
        "weights": preferences[(best - front @ preferences.T).argmin(axis=1)].tolist(),
        "policies": [{"rows": [], "more": False}] * len(front),
        "optimal_values": best.tolist(),
        "reference": reference.tolist(),
        "optimal": utility_scores(best, best, n_uniform)
        | {"hypervolume": volume(front, reference)},
    }
