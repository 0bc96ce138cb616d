"""The most of one objective within limits on others.

The returns of mixed policies fill the convex hull of the deterministic ones', so this is a linear
programme with a column for each policy. Column generation solves it over the policies found so
far, plans for the weights that its duals give, and repeats until that finds nothing better.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.errors import InfeasibleError as InfeasibleError
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.constrained.infeasible import infeasible
from morl_envs.planning.constrained.loops import with_loops
from morl_envs.planning.constrained.search import ColumnSearch, Limit
from morl_envs.planning.policies import PolicyArray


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
        raise infeasible(search, limits)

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
