"""The best policy for a utility, of the expected return or of each episode's."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.errors import NotConcaveWarning
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.constrained.mixture import Mixture
from morl_envs.planning.memory_policy import MemoryPolicy
from morl_envs.planning.solving import planner_for
from morl_envs.planning.utilities.esr import MAX_OUTCOMES, solve_esr
from morl_envs.planning.utilities.lexicographic import solve_lexicographic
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


def solve_utility(
    model: MOMDP,
    utility: Callable[[Floats], Any] | str,
    criterion: str = "ser",
    *,
    thresholds: Mapping[Any, float | None] | None = None,
    max_outcomes: int = MAX_OUTCOMES,
) -> UtilitySolution:
    """The best policy for a utility that need not be a weighted sum.

    Args:
        model: the problem.
        utility: a function from returns (..., d), in the model's own units and signs, to numbers
            (...), where -inf rules a return out. Or a name: "maximin" for the worst objective,
            "gini" for weights that halve from the worst objective to the best (both negate
            minimised objectives), "nash" for the geometric mean, or "lexicographic".
        criterion: "ser" maximises u(E[return]), where the average over many episodes counts. Its
            gap is proven if u is concave. "esr" maximises E[u(return)], where each episode counts
            by itself. It is exact for any u, and needs a horizon and the distribution of rewards.
        thresholds: for "lexicographic", objectives in order of priority, each with the level that
            is good enough, or None. Those left out follow in the model's order.
        max_outcomes: for ESR, the most outcomes to follow, over all steps, states and returns.

    Returns:
        The policy, its value and return, and the gap.

    Raises:
        ValueError: the utility returns NaN, +inf or the wrong shape, or rules out every policy;
            or ESR is asked of a model with no horizon, or with only the means of its rewards.
        TooLargeError: ESR is past `max_outcomes`.
        InfiniteReturnError: with no discount and no horizon, an objective can grow for ever.

    Warns:
        NotConcaveWarning: for SER, the utility was found not to be concave.
    """
    planner_for(model)  # It refuses what is no model.
    if not isinstance(criterion, str) or criterion.lower() not in ("ser", "esr"):
        raise ValueError(f"criterion must be 'ser' or 'esr', not {criterion!r}")
    criterion = criterion.lower()
    if isinstance(utility, str) and utility == "lexicographic":
        if criterion == "esr":
            raise ValueError("a lexicographic order is on expected returns; use criterion='ser'")
        mixture, pursued = solve_lexicographic(model, thresholds)
        return UtilitySolution(
            float(mixture.returns[pursued]), mixture.returns, mixture, 0.0, "ser"
        )
    if thresholds is not None:
        raise ValueError("thresholds are for the utility 'lexicographic'; leave them out")

    u = utility_of(utility, model)
    if criterion == "esr":
        value, returns, policy = solve_esr(
            model, u, checks.whole_number("max_outcomes", max_outcomes)
        )
        best = UtilitySolution(value, returns, policy, 0.0, criterion)
    else:
        mixture, upper, concave = solve_ser(model, u)
        value = float(u(mixture.returns[None])[0])
        gap = float(upper - value) if upper > value + 1e-11 * abs(value) else 0.0
        best = UtilitySolution(value, mixture.returns, mixture, gap, criterion)
        if not concave:
            warnings.warn(
                f"{u.name} is not concave, so this is only the best mixture that a local search "
                "found, with no proven gap; maximise a concave transform of it, such as the "
                "logarithm of a product, or look through pareto_front",
                NotConcaveWarning,
                stacklevel=2,
            )
    if best.value == -np.inf:
        raise ValueError(
            f"{u.name} is -inf for every policy that was tried; give it finite values, for "
            "example by measuring the returns from a lower baseline"
        )
    return best
