"""Utilities: those that have a name, and a user's own with its answers checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from morl_envs._support.arrays import Floats
from morl_envs.model.momdp import MOMDP

NAMES = ("maximin", "nash", "gini", "lexicographic")
_CURE = "it must map returns (..., d) to numbers (...), so write v[..., 0] and axis=-1"


@dataclass(frozen=True)
class Utility:
    """A function of returns in the model's own units and signs."""

    function: Callable[[Floats], Any]
    name: str
    concave: bool
    rank_weights: Floats | None = None
    """Where it is a weighted sum of the signed returns in rising order, those weights."""

    def __call__(self, returns: Floats) -> Floats:
        """The utilities (n,) of returns (n, d) that can occur. -inf rules a return out."""
        values = self.anywhere(returns)
        if not (valid := values < np.inf).all():
            row = int(valid.argmin())
            raise ValueError(
                f"{self.name} returned {'NaN' if np.isnan(values[row]) else 'infinity'} for the "
                f"return {returns[row].tolist()}; it must give a number, or -inf to rule it out"
            )
        return values

    def anywhere(self, returns: Floats) -> Floats:
        """The same for any vectors, with NaN where the utility is not defined."""
        # With as many rows as objectives, a utility that takes the wrong axis would go unseen.
        square = len(returns) == returns.shape[1]
        given = np.vstack([returns, returns[0]]) if square else returns.copy()
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(self.function(given))
        except (TypeError, ValueError, IndexError) as error:
            raise ValueError(
                f"{self.name} failed on returns of shape {given.shape} ({error}); {_CURE}"
            ) from error
        if values.shape != (len(given),) or values.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.name} returned shape {values.shape} and type {values.dtype} for returns "
                f"of shape {given.shape}; {_CURE}"
            )
        return values[: len(returns)].astype(np.float64)


def utility_of(utility: Any, model: MOMDP, concave: bool = False) -> Utility:
    """A user's function, which is `concave` on their word, or the one with this name."""
    if callable(utility):
        name = getattr(utility, "__name__", type(utility).__name__)
        return Utility(utility, f"the utility {name}", concave)
    if not isinstance(utility, str) or utility not in NAMES:
        error = ValueError if isinstance(utility, str) else TypeError
        raise error(f"utility must be a function or one of {', '.join(NAMES)}, not {utility!r}")
    if utility == "nash":
        if model.minimize:
            raise ValueError(
                f"the utility nash multiplies gains, and {model.minimize[0]} is minimised; give a "
                "function that measures it from a baseline"
            )
        return Utility(_geometric_mean, "the utility nash", True)
    ranks = np.arange(model.n_objectives)
    weights = 1.0 * (ranks == 0) if utility == "maximin" else 0.5**ranks / (0.5**ranks).sum()
    return Utility(
        lambda v: np.sort(v * model.signs) @ weights, f"the utility {utility}", True, weights
    )


def _geometric_mean(returns: Floats) -> Floats:
    return np.where((returns < 0).any(axis=-1), -np.inf, np.exp(np.log(returns).mean(axis=-1)))
