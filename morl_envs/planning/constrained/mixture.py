"""The most of one objective within limits on others.

The returns of mixed policies fill the convex hull of the deterministic ones', so this is a linear
programme with a column for each policy. Column generation solves it over the policies found so
far, plans for the weights that its duals give, and repeats until that finds nothing better.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

import numpy as np
from numpy.typing import NDArray

from morl_envs._support import checks
from morl_envs._support.arrays import Floats, frozen
from morl_envs._support.errors import InfeasibleError, InfiniteReturnError, Message
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.constrained.search import ColumnSearch, Limit, with_loops
from morl_envs.planning.planners.policy_evaluation import DISCOUNT_OR_HORIZON
from morl_envs.planning.policies import PolicyArray


@dataclass(frozen=True, eq=False)
class Mixture:
    """k policies, of which one is drawn at the start of each episode and followed to its end.

    Its arrays are read-only.
    """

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

    def __post_init__(self) -> None:
        for array in (self.returns, self.weights, self.policies, self.policy_returns):
            frozen(array)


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


class _OnlyInfiniteError(InfeasibleError, InfiniteReturnError):
    """The limits can be met, but only by policies with an infinite return."""


def _infeasible(search: ColumnSearch, limits: Sequence[Limit]) -> InfeasibleError:
    """Name the limits that fail alone; failing that, say how far each would have to give."""
    model, names = search.model, search.model.objectives

    def wording(chosen: Sequence[Limit], joint: str) -> str:
        return joint.join(
            f"{names[objective]} at {'least' if side > 0 else 'most'} {value:.15g}"
            for objective, side, value in chosen
        )

    alone = [one for one in limits if search.optimum(None, [one]) is None]
    if alone:
        reached = {one: _nearest(search, one, []) for one in alone}
        lead, joint = f"no policy has {wording(alone, ' or ')}: ", ", and "
    else:
        reached = {one: _nearest(search, one, [o for o in limits if o != one]) for one in limits}
        lead = f"no policy has {wording(limits, ' and ')}: within the other limits, "
        joint = ", or "
    found = {limit: value for limit, value in reached.items() if value is not None}
    message = lead + joint.join(
        f"the {'most' if limit.side > 0 else 'least'} {names[limit.objective]} that can be "
        f"reached is {_attainable(value, limit)}"
        for limit, value in found.items()
    )
    if not found:
        closest = search.closest(limits).returns
        found = {limit: float(closest[limit.objective]) for limit in limits}
        values = (f"{names[one.objective]} {_attainable(x, one)}" for one, x in found.items())
        message = (
            f"no policy has {wording(limits, ' and ')}, nor all but one of these: a compromise "
            f"that can be reached has {', '.join(values)}"
        )
    error = InfeasibleError(message)
    if unbounded := _infinite_objectives(model, alone or limits):
        error = _OnlyInfiniteError(
            Message(
                f"a policy can have {wording(alone or limits, ' and ')} only if its return of "
                f"{' or '.join(map(repr, unbounded))} is infinite, so give ",
                DISCOUNT_OR_HORIZON,
                f"; with finite returns, {message}",
            )
        )
    error.reachable = {names[limit.objective]: value for limit, value in found.items()}
    return error


def _nearest(search: ColumnSearch, limit: Limit, others: Sequence[Limit]) -> float | None:
    """The value nearest to `limit` that can be reached within the `others`."""
    # Capped at the limit itself, the goal is finite even where the objective is not.
    goal = limit.side * np.eye(search.model.n_objectives)[limit.objective]
    answer = search.optimum(goal, [*others, limit._replace(side=-limit.side)])
    if answer is None:
        return None
    value = float(answer.returns[limit.objective])
    rounding = 1e-13 * max(abs(point[limit.objective]) for point in search.points)
    return value if abs(value) > rounding else 0.0


def _attainable(value: float, limit: Limit) -> str:
    """Nine digits of `value`, rounded so that they are met if they are given as the limit."""
    toward_slack = Context(prec=9, rounding=ROUND_FLOOR if limit.side > 0 else ROUND_CEILING)
    return f"{float(toward_slack.create_decimal(f'{value:.14g}')):.9g}"


def _infinite_objectives(model: MOMDP, limits: Sequence[Limit]) -> list[str]:
    """Objectives with no limit that must be left to grow for ever, if that meets the limits."""
    free = sorted(set(range(model.n_objectives)) - {limit.objective for limit in limits})
    if model.gamma < 1 or model.horizon or not free:
        return []
    groups = [[one] for one in free]
    if len(free) > 1:
        groups.append(free)
    for ignored in groups:
        counted = ~np.isin(range(model.n_objectives), ignored)
        search = ColumnSearch(model.replace(rewards=model.rewards * counted))
        search.seed(counted * model.signs)
        if search.optimum(None, limits) is not None:
            return [model.objectives[one] for one in ignored]
    return []
