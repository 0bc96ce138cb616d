"""Models on which plain value iteration is slow, to 1e-6."""

from collections.abc import Iterator

import icu_sepsis
import numpy as np

import morl_envs as me
from benchmarks.measuring import random_model
from benchmarks.scalar_peers import race
from morl_envs.envs.building import outcomes_of_grid
from morl_envs.envs.river_swim import river_swim


def slippery_grid(side: int, gamma: float) -> me.MOMDP:
    """Four moves, each replaced by a random one a fifth of the time; a tenth of the cells pay."""
    moves = np.array([(-1, 0), (0, -1), (0, 1), (1, 0)])
    cells = np.stack(np.divmod(np.arange(side**2), side), axis=1)
    reached = np.clip(cells[:, None] + moves, 0, side - 1) @ [side, 1]
    shape = (side**2, 4, 4)
    outcomes = outcomes_of_grid(
        np.broadcast_to(reached[:, None], shape), np.broadcast_to(0.05 + 0.8 * np.eye(4), shape)
    )
    rng = np.random.default_rng(0)
    paid = rng.random((side**2, 1, 3)) * (rng.random((side**2, 1, 1)) < 0.1)
    return me.MOMDP(outcomes, np.repeat(paid, 4, axis=1), gamma=gamma)


def models() -> Iterator[tuple[str, me.MOMDP, bool]]:
    """Each with whether QuantEcon's policy iteration is worth trying."""
    yield "random, S=5,000, γ=0.999", random_model(5_000, 5, 5, 3, gamma=0.999), False
    yield "deterministic, S=5,000, γ=0.999", random_model(5_000, 5, 1, 3, gamma=0.999), True
    yield "river, S=1,000, γ=0.999", river_swim(1_000, 3, horizon=None, gamma=0.999), True
    yield "grid, 50×50, γ=0.99", slippery_grid(50, 0.99), True
    yield "grid, 50×50, γ=0.999", slippery_grid(50, 0.999), True
    yield "ICU-Sepsis, γ=1", icu_sepsis.load()[0], True


def run() -> None:
    for name, model, factorize in models():
        for count in (1, 16):
            preferences = me.sample_preferences(3, count, seed=0)
            if "survival" in model.objectives:  # Otherwise no dose is ever worth giving.
                preferences *= [1, 0.002, 0.002]
            race(f"{name}, {count} preference(s)", model, preferences, factorize)
