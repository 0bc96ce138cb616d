"""The best policy for a utility, of the expected return or of each episode's."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats, frozen
from morl_envs._support.errors import InfiniteReturnError, NotConcaveWarning
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.constrained.mixture import Mixture, solve_constrained
from morl_envs.planning.memory_policy import MemoryPolicy
from morl_envs.planning.solving import planner_for
from morl_envs.planning.utilities.esr import MAX_OUTCOMES, solve_esr
from morl_envs.planning.utilities.named import utility_of
from morl_envs.planning.utilities.ser import solve_ser


@dataclass(frozen=True, eq=False)
class UtilitySolution:
    """The answer of `solve_utility`.

    Attributes:
        value: the policy's exact utility: u(E[return]) for SER, and E[u(return)] for ESR. For a
            lexicographic order, the return of the first objective that has no threshold.
        returns: (d,), the policy's expected return, in the model's own units and signs.
        policy: a `Mixture` for SER, and a `MemoryPolicy` for ESR. `rollout` plays both.
        gap: no policy has more than `value + gap`. It is infinite where nothing is proven.
        criterion: "ser" or "esr".
    """

    value: float
    returns: Floats
    policy: Mixture | MemoryPolicy = field(repr=False)
    gap: float
    criterion: str

    def __post_init__(self) -> None:
        frozen(self.returns)


def solve_utility(
    model: MOMDP,
    utility: Callable[[Floats], Any] | str,
    criterion: str = "ser",
    *,
    concave: bool | None = None,
    thresholds: Mapping[Any, float | None] | None = None,
    max_outcomes: int = MAX_OUTCOMES,
) -> UtilitySolution:
    """The best policy for a utility that need not be a weighted sum.

    Args:
        model: the model to solve.
        utility: a function from returns (..., d), in the model's own units and signs, to numbers
            (...). Limits on expected returns are for `solve_constrained`. Or a name: "maximin" for
            the worst objective, "gini" for weights that halve from the worst objective to the best
            (both negate minimised objectives), "nash" for the geometric mean, or "lexicographic".
        criterion: "ser" maximises u(E[return]), where the average over many episodes counts.
            "esr" maximises E[u(return)], where each episode counts by itself. ESR is exact for any
            u, and needs a horizon and the distribution of rewards.
        concave: for SER, whether your function is concave, which its values cannot show. True gets
            a proven gap, as the named utilities do. Otherwise the answer is that of a local search
            and its gap is infinite, with a warning unless you give False.
        thresholds: for "lexicographic", objectives in order of priority, each with the level that
            is good enough, or None. Those left out follow in the model's order.
        max_outcomes: for ESR, the most outcomes to follow, over all steps, states and returns.

    Returns:
        The policy, its value and return, and the gap.

    Raises:
        ValueError: the utility returns NaN, +inf or the wrong shape, or is -inf for every
            policy, or for SER right beside the best return; or it was declared concave and is seen
            not to be; or ESR is asked of a model with no horizon, or with only mean rewards.
        TooLargeError: ESR is past `max_outcomes`.
        InfiniteReturnError: with no discount and no horizon, an objective can grow for ever.

    Warns:
        NotConcaveWarning: for SER, a function was given without `concave`.
    """
    planner_for(model)  # It refuses what is no model.
    if not isinstance(criterion, str) or criterion.lower() not in ("ser", "esr"):
        raise ValueError(f"criterion must be 'ser' or 'esr', not {criterion!r}")
    if not isinstance(concave, bool | np.bool_ | None):
        raise TypeError(f"concave must be True or False, not {concave!r}")
    criterion = criterion.lower()
    if isinstance(utility, str) and utility == "lexicographic":
        if criterion == "esr":
            raise ValueError("a lexicographic order is on expected returns; use criterion='ser'")
        mixture, pursued = _solve_lexicographic(model, thresholds)
        return UtilitySolution(
            float(mixture.returns[pursued]), mixture.returns, mixture, 0.0, "ser"
        )
    if thresholds is not None:
        raise ValueError("thresholds are for the utility 'lexicographic'; leave them out")

    u = utility_of(utility, model, bool(concave))
    if criterion == "esr":
        value, returns, policy = solve_esr(
            model, u, checks.whole_number("max_outcomes", max_outcomes)
        )
        best = UtilitySolution(value, returns, policy, 0.0, criterion)
    else:
        mixture, upper = solve_ser(model, u)
        value = float(u(mixture.returns[None])[0])
        gap = float(upper - value) if upper > value + 1e-11 * abs(value) else 0.0
        best = UtilitySolution(value, mixture.returns, mixture, gap, criterion)
    if best.value == -np.inf:
        raise ValueError(
            f"{u.name} is -inf for every policy that was tried; for limits on expected returns use "
            "solve_constrained, or else give it finite values, as by a lower baseline"
        )
    if criterion == "ser" and concave is None and not u.concave:
        warnings.warn(
            f"{u.name} is not known to be concave, so this is only the best mixture that a local "
            "search found, with no proven gap; give concave=True if it is, and concave=False if it "
            "is not. Limits on expected returns are for solve_constrained",
            NotConcaveWarning,
            stacklevel=2,
        )
    return best


def _solve_lexicographic(model: MOMDP, thresholds: Any) -> tuple[Mixture, int]:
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
        if level is not None and sign * reached > sign * level:
            reached = level  # What is beyond the threshold is free for later objectives.
        floors[objective] = reached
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
