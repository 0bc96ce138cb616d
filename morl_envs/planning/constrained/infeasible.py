"""Saying why limits cannot be met, and what can be reached."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from morl_envs._support.errors import InfeasibleError, InfiniteReturnError
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.constrained.search import ColumnSearch, Limit


class _OnlyInfiniteError(InfeasibleError, InfiniteReturnError):
    """The limits can be met, but only by policies with an infinite return."""


def infeasible(search: ColumnSearch, limits: Sequence[Limit]) -> InfeasibleError:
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
            f"a policy can have {wording(alone or limits, ' and ')} only if its return of "
            f"{' or '.join(map(repr, unbounded))} is infinite, so give a gamma below 1 or a "
            f"horizon; with finite returns, {message}"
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
    for ignored in [[one] for one in free] + [free] * (len(free) > 1):
        counted = ~np.isin(range(model.n_objectives), ignored)
        search = ColumnSearch(model.replace(rewards=model.rewards * counted))
        search.seed(counted * model.signs)
        if search.optimum(None, limits) is not None:
            return [model.objectives[one] for one in ignored]
    return []
