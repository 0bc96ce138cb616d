"""A problem and its front as plain data, which is all that a report keeps of a model."""

import math
from fractions import Fraction
from itertools import pairwise, product
from typing import Any

import numpy as np

from morl_agents.report.decisions import state_tables
from morl_agents.report.weights import typed_weights
from morl_agents.runs.terms import start_text
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.text import label_text
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.solving import planner_for, solve

# Values that agree to this share of their size are tied. scripts/weights.js has the same.
_TIE = 1e-12
_MOST_TIES = 200
_MOST_PLAIN_PREFERENCES = 2_000


def describe_front(model: MOMDP, front: Front) -> dict[str, Any]:
    """What a study stores of a model and its coverage set."""
    decisions = state_tables(model, queried_policies(model, front))
    facts = {"start": start_text(model), "decisions": decisions}
    return describe_points(model, front) | describe_ties(model, front) | facts


def describe_points(model: MOMDP, front: Front) -> dict[str, Any]:
    """The problem's size, the front's returns, and weights that select them."""
    return {
        "objectives": list(front.objectives),
        "signs": front.signs.tolist(),
        "returns": front.returns.tolist(),
        "typed": typed_weights(front),
        "gap": front.gap,
        "complete": front.complete,
        "actions": [label_text(action) for action in model.actions],
        "n_states": model.n_states,
        "gamma": model.gamma,
        "horizon": model.horizon,
    }


def describe_ties(model: MOMDP, front: Front) -> dict[str, Any]:
    """What a page needs to choose among equally good policies as `morl query` does."""
    tie_weights = planner_for(model).flat.tie_weights.tolist()
    return {"tie_weights": tie_weights, "ties": _ties(model, front)}


def queried_policies(model: MOMDP, front: Front) -> Ints:
    """A coverage set's policies as `morl query` gives them for their short weights.

    The search may have found one at other weights, where it acts otherwise in unreached states.
    """
    weights = np.array([str(text).split(",") for text in typed_weights(front)], float)
    best = solve(model, weights / weights.sum(axis=1, keepdims=True), tolerance=0)
    policies, same = np.array(front.policies), same_returns(best.returns, front.returns)
    policies[same] = best.policy[same]
    return policies


def same_returns(first: Floats, second: Floats) -> Any:
    """For each pair of rows, whether they differ only by rounding."""
    return (np.abs(first - second) <= 1e-9 * np.abs(second).max(axis=0)).all(axis=1)


def _ties(model: MOMDP, front: Front) -> list[dict[str, Any]]:
    """The planner's choice at the ties that someone could type, which no simple rule predicts."""
    rows = np.flatnonzero(front.supported)
    points = front.returns[rows] * front.signs
    ties = []
    for whole in _plain_preferences(points):
        w = np.array(whole) / sum(whole)
        values, sizes = points @ w, np.abs(points) @ w
        tied = rows[values.max() - values <= _TIE * (sizes[values.argmax()] + sizes)]
        if len(tied) > 1:
            distance = np.abs(front.returns[tied] - solve(model, w, tolerance=0).returns).sum(1)
            chosen = int(tied[distance.argmin()])
            ties.append({"weights": w.tolist(), "tied": tied.tolist(), "chosen": chosen})
        if len(ties) == _MOST_TIES:
            break
    return ties


def _plain_preferences(points: Floats) -> list[tuple[int, ...]]:
    """Small whole weights, and for two objectives the ratios at which neighbours tie."""
    d = points.shape[1]
    count = min(11, int(_MOST_PLAIN_PREFERENCES ** (1 / d)))
    found = {w for w in product(range(count), repeat=d) if math.gcd(*w) == 1}
    found |= {(1,) * d, *map(tuple, np.eye(d, dtype=int).tolist())}
    for first, second in pairwise(points) if d == 2 else ():
        across, up = np.abs(second - first)
        ratio = Fraction(up / across).limit_denominator(10**6) if across else Fraction(0)
        found.add((ratio.numerator, ratio.denominator))
    return sorted(found, key=lambda w: (sum(w), w))
