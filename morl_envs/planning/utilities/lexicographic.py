"""Thresholded lexicographic order on expected returns, as a series of constrained problems."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from morl_envs._support import checks
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.constrained.mixture import Mixture, solve_constrained


def solve_lexicographic(model: MOMDP, thresholds: Any) -> tuple[Mixture, int]:
    """The best mixture, and the objective that is pursued once the thresholds are dealt with.

    In order of priority, each objective is brought to its threshold, or as near as the earlier
    ones allow. What freedom is left goes to passing the thresholds, in the same order.
    """
    levels = _levels(model, {} if thresholds is None else thresholds)
    capped = [objective for objective, level in levels.items() if level is not None]
    floors: dict[int, float] = {}
    for objective, level in [*levels.items(), *((objective, None) for objective in capped)]:
        sign = model.signs[objective]
        try:
            mixture = _most(model, objective, floors)
            reached = float(mixture.returns[objective])
        except InfiniteReturnError:
            if level is None:
                raise
            reached = level
        floors[objective] = (
            level if level is not None and sign * level < sign * reached else reached
        )
    uncapped = [objective for objective in levels if objective not in capped]
    return replace(mixture, prices={}), (uncapped or capped)[0]


def _levels(model: MOMDP, thresholds: Any) -> dict[int, float | None]:
    """Every objective in order of priority, with its threshold or None."""
    if not isinstance(thresholds, Mapping):
        raise TypeError(
            "thresholds must map objectives to levels in order of priority, as "
            f"{{'safety': 0.9, 'time': None}}, not {thresholds!r}"
        )
    levels: dict[int, float | None] = {}
    for name, level in thresholds.items():
        objective = checks.objective_index("thresholds", name, model.objectives)
        if objective in levels:
            raise ValueError(f"thresholds names {model.objectives[objective]} twice; give it once")
        levels[objective] = None if level is None else checks.number(f"thresholds[{name!r}]", level)
    return levels | {i: None for i in range(model.n_objectives) if i not in levels}


def _most(model: MOMDP, objective: int, floors: dict[int, float], slack: float = 0.0) -> Mixture:
    """The best of one objective, with the others no worse than their floors."""
    signs = model.signs
    limits = {i: level - signs[i] * slack * abs(level) for i, level in floors.items()}
    try:
        return solve_constrained(
            model,
            objective if signs[objective] > 0 else None,
            minimize=objective if signs[objective] < 0 else None,
            at_least={i: level for i, level in limits.items() if signs[i] > 0},
            at_most={i: level for i, level in limits.items() if signs[i] < 0},
        )
    except ValueError as error:
        if slack or isinstance(error, InfiniteReturnError):
            raise
        # The floors were reached before, so only rounding can stand in the way.
        return _most(model, objective, floors, slack=1e-8)
