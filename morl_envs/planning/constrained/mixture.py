"""The most of one objective within limits on others.

The returns of mixed policies fill the convex hull of the deterministic ones', so this is a linear
programme with a column for each policy. Column generation solves it over the policies found so
far, plans for the weights that its duals give, and repeats until that finds nothing better.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.constrained.loops import with_loops
from morl_envs.planning.constrained.search import ColumnSearch, Limit
from morl_envs.planning.policies import PolicyArray


class InfeasibleError(ValueError):
    """No policy, or mixture of policies, meets the limits. The message says what can be reached."""

    reachable: dict[str, float]
    """For each limit at fault, the nearest value that can be reached."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """k policies, of which one is drawn at the start of each episode and followed to its end."""

    returns: Floats
    """(d,): the expected return, in the model's own units and signs."""
    weights: Floats
    """(k,): the chance of each policy, largest first. k is at most one more than the limits."""
    policies: NDArray[Any] = field(repr=False)
    """Actions (k, S), or (k, H, S) with a horizon. They are probabilities (k, S, A) only where
    there is no discount and the answer is to circle a loop for a limited time."""
    policy_returns: Floats = field(repr=False)
    """(k, d): each policy's own return, which may break the limits."""
    prices: dict[str, float]
    """For each limited objective, how the optimum changes for each unit that its limit rises.
    It is 0 where the limit does not bind. At a kink it lies between the two sides' slopes."""
    objectives: tuple[str, ...]


def solve_constrained(
    model: MOMDP,
    maximize: int | str | None = None,
    *,
    minimize: int | str | None = None,
    at_least: Mapping[Any, float] | None = None,
    at_most: Mapping[Any, float] | None = None,
) -> Mixture:
    """Find the mixture of policies with the most, or the least, of one objective within limits.

    Objectives are given by name or index. Goal and limits mean what they say of the expected
    returns in the model's own units and signs, whichever objectives the model itself minimises.

    Args:
        model: the model to solve.
        maximize: the objective of which to have the most.
        minimize: the objective of which to have the least, in place of `maximize`.
        at_least: lower limits, as `{"output": 100}`.
        at_most: upper limits, as `{"cost": 15}`.

    Returns:
        The policies, the chance of each, the expected return and the price of each limit.

    Raises:
        InfeasibleError: the limits cannot be met. It says what can be reached.
        InfiniteReturnError: with no discount and no horizon, the answer has no finite value.
    """
    search = ColumnSearch(model)
    if (maximize is None) == (minimize is None):
        raise ValueError(
            f"give either maximize or minimize, as one of {', '.join(model.objectives)}"
        )
    goal = np.zeros(model.n_objectives)
    for name, objective, sign in (("maximize", maximize, 1), ("minimize", minimize, -1)):
        if objective is not None:
            goal[checks.objective_index(name, objective, model.objectives)] = sign
    limits = _limits("at_least", at_least, 1, model) + _limits("at_most", at_most, -1, model)
    search.seed(goal)
    answer = search.optimum(goal, limits)
    if answer is None:
        raise _infeasible(search, limits)

    used = np.argsort(-answer.weights, kind="stable")[: np.count_nonzero(answer.weights)]
    weights = answer.weights[used]
    policies, returns = np.array([search.policies[i] for i in used]), np.array(search.points)[used]
    if answer.laps.any():
        policies, returns = with_loops(model, policies, weights, returns, search.loops, answer.laps)
    prices = dict.fromkeys((model.objectives[limit.objective] for limit in limits), 0.0)
    for limit, dual in zip(limits, answer.duals, strict=True):
        prices[model.objectives[limit.objective]] -= float(goal.sum() * limit.side * dual)
    tables = PolicyArray(policies, model)
    return Mixture(weights @ returns, weights, tables, returns, prices, model.objectives)


def _limits(name: str, given: Mapping[Any, float] | None, side: int, model: MOMDP) -> list[Limit]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{name} must map objectives to limits, as {{'cost': 15}}, not {given!r}")
    return [
        Limit(
            checks.objective_index(name, objective, model.objectives),
            side,
            checks.number(f"{name}[{objective!r}]", value),
        )
        for objective, value in (given or {}).items()
    ]


def _infeasible(search: ColumnSearch, limits: Sequence[Limit]) -> InfeasibleError:
    """Name the limits that fail alone; failing that, say how far each would have to give."""
    names = search.model.objectives

    def nearest(limit: Limit, others: Sequence[Limit]) -> float | None:
        # Capped at the limit itself, the goal is finite even where the objective is not.
        cap = limit._replace(side=-limit.side)
        answer = search.optimum(limit.side * np.eye(len(names))[limit.objective], [*others, cap])
        if answer is None:
            return None
        value = float(answer.returns[limit.objective])
        rounding = 1e-13 * max(abs(point[limit.objective]) for point in search.points)
        return value if abs(value) > rounding else 0.0

    def wording(limit: Limit) -> str:
        return (
            f"{names[limit.objective]} at {'least' if limit.side > 0 else 'most'} {limit.value:.9g}"
        )

    reached = {one: nearest(one, []) for one in limits if search.optimum(None, [one]) is None}
    lead, joint = f"no policy has {' or '.join(map(wording, reached))}: ", ", and "
    if not reached:
        reached = {one: nearest(one, [o for o in limits if o != one]) for one in limits}
        lead = f"no policy has {' and '.join(map(wording, limits))}: within the other limits, "
        joint = ", or "
    found = {limit: value for limit, value in reached.items() if value is not None}
    message = lead + joint.join(
        f"the {'most' if limit.side > 0 else 'least'} {names[limit.objective]} that can be "
        f"reached is {value:.9g}"
        for limit, value in found.items()
    )
    if not found:
        closest = search.closest(limits).returns
        found = {limit: float(closest[limit.objective]) for limit in limits}
        message = (
            f"no policy has {' and '.join(map(wording, limits))}, nor all but one of these: a "
            "compromise that can be reached has "
            + ", ".join(f"{names[limit.objective]} {value:.9g}" for limit, value in found.items())
        )
    error = InfeasibleError(message)
    error.reachable = {names[limit.objective]: value for limit, value in found.items()}
    return error
