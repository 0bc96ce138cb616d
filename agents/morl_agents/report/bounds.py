"""Proven bounds on the loss, worked out ahead for a page's sliders.

A fixed policy's true loss is convex in the weights, and scales with them. So its bounds at a few
anchors give a bound at any non-negative combination of those anchors. scripts/bound.js finds the
combination whose bound is least.
"""

import math
from typing import Any

import numpy as np

from morl_agents.certificates.certificate import Certificate
from morl_envs._support.arrays import Floats, Ints
from morl_envs.planning.fronts.front import Front

# Bounds for one page, by the size of a policy's table. They take some seconds in all.
_WORK, _FEWEST_BOUNDS, _MOST_BOUNDS = 40_000, 12, 600
# The bound rises steeply near a region's edge, so spare anchors go this far towards each corner.
_TOWARDS_CORNERS = (0.9, 0.6, 0.98, 0.3)
# With more objectives a region has too many corners, and the simplex's own stand in.
_MOST_OBJECTIVES_BY_REGION = 4


def loss_bounds(
    certificates: list[Certificate], front: Front, policies: Ints, first: Floats
) -> dict[int, dict[str, Any]]:
    """The `anchors` of as many policies as there is time for, and each certificate's `losses`.

    Args:
        front: a coverage set.
        policies: its policies, as the page lists them.
        first: the preference at which the page opens. Its policy is never left out.
    """
    budget = int(np.clip(_WORK // policies[0].size, _FEWEST_BOUNDS, _MOST_BOUNDS))
    return {
        j: {
            "anchors": anchors.tolist(),
            "losses": [
                [_rounded_up(certificate.loss(w, policy=policies[j])) for w in anchors]
                for certificate in certificates
            ],
        }
        for j, anchors in _anchors(front, first, budget).items()
    }


def _anchors(front: Front, first: Floats, budget: int) -> dict[int, Floats]:
    """Each region's middle and corners, the widest regions first, and then points between."""
    d, opening = len(first), front.best(first)
    corners = front.regions() if d <= _MOST_OBJECTIVES_BY_REGION else [np.eye(d)] * len(front)
    spans = np.ptp(front.returns, axis=0)
    sample = np.random.default_rng(0).exponential(size=(4_000, d)) / np.where(spans, spans, 1)
    shares = np.bincount(front.best(sample), minlength=len(front))
    order = sorted(range(len(front)), key=lambda j: (j != opening, -shares[j]))
    anchors = {opening: np.vstack([first / first.sum(), front.weights[opening]])}
    for share in (1.0, *_TOWARDS_CORNERS):
        for j in order:
            centre = front.weights[j]
            if (budget := budget - len(corners[j]) - (j not in anchors)) < 0:
                return anchors
            ring = (1 - share) * centre + share * corners[j].clip(0)
            anchors[j] = np.vstack([anchors.get(j, centre), ring])
    return anchors


def _rounded_up(bound: float) -> float | None:
    """To five digits; None where there is no finite bound."""
    return float(f"{bound * (1 + 1e-4):.5g}") if math.isfinite(bound) else None
