"""Preferences: checking them, and spreading them over the simplex."""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import FLOAT64, Floats
from morl_envs._support.memory import require_memory


def check_preferences(preferences: ArrayLike, n_objectives: int) -> Floats:
    """A copy of one preference (d,) or several (n, d). Signs and scale are kept as given."""
    weights = checks.float_array("a preference", preferences)
    if weights.ndim not in (1, 2) or weights.shape[-1] != n_objectives or not weights.size:
        raise ValueError(
            f"a preference needs {n_objectives} weights, one for each objective, "
            f"but has shape {weights.shape}"
        )
    rows = weights.reshape(-1, n_objectives)
    size = np.abs(rows).max(axis=1)
    usable = np.isfinite(size) & (size > 0)
    if not usable.all():
        row = int(usable.argmin())
        place = "the preference" if weights.ndim == 1 else f"preference {row}"
        cause = "is all zero" if size[row] == 0 else "holds NaN or infinity"
        raise ValueError(
            f"{place} {cause}: {rows[row].tolist()}; give finite weights, at least one not zero"
        )
    return weights


def check_preference(preference: ArrayLike, n_objectives: int) -> Floats:
    """A copy of exactly one preference (d,)."""
    # Every episode passes here, so the usual case avoids NumPy's reductions.
    if (
        type(preference) is np.ndarray
        and preference.shape == (n_objectives,)
        and preference.dtype is FLOAT64
        and 0 < math.hypot(*preference.tolist()) < math.inf
    ):
        return preference.copy()
    weights = check_preferences(preference, n_objectives)
    if weights.ndim != 1:
        raise ValueError(
            f"give one preference of {n_objectives} weights, not an array of shape {weights.shape}"
        )
    return weights


def draw_preference(n_objectives: int, rng: np.random.Generator) -> Floats:
    """One uniform preference, without the checks that every episode would pay for."""
    draws = rng.standard_exponential(n_objectives)
    return draws / sum(draws.tolist())


def sample_preferences(
    n_objectives: int, count: int, seed: int | np.random.Generator | None = None
) -> Floats:
    """Draw preferences uniformly from the simplex.

    Args:
        n_objectives: d, the number of weights in each.
        count: how many to draw.
        seed: a seed, or a generator to draw from.

    Returns:
        An array (count, d) whose rows sum to 1.

    Raises:
        ValueError: a size is not a whole number of at least 1.
    """
    shape = checks.whole_number("count", count), checks.whole_number("n_objectives", n_objectives)
    draws = np.random.default_rng(seed).standard_exponential(shape)
    draws /= draws.sum(axis=1, keepdims=True)
    return draws


def preference_lattice(n_objectives: int, divisions: int) -> Floats:
    """List every preference on the simplex whose weights are multiples of 1 / `divisions`.

    Args:
        n_objectives: d, the number of weights in each.
        divisions: the number of steps from a weight of 0 to one of 1.

    Returns:
        An array (n, d) whose rows sum to 1.

    Raises:
        TooLargeError: the lattice cannot fit in memory.
    """
    n_objectives = checks.whole_number("n_objectives", n_objectives)
    divisions = checks.whole_number("divisions", divisions)
    slots = divisions + n_objectives - 1
    count = math.comb(slots, n_objectives - 1)
    require_memory(
        min(count, 10**30) * (100 + 32 * n_objectives),
        f"a lattice of {count:,} preferences",
        "use fewer divisions, or sample_preferences",
    )
    bars = [(-1, *inner, slots) for inner in itertools.combinations(range(slots), n_objectives - 1)]
    return (np.diff(bars, axis=1) - 1.0) / divisions
