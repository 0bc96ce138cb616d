"""A preference's scalar reward for each pair, and how well it is known."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from morl_envs._support.archive import Arrays
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import compiled
from morl_envs.counts.experience import Experience
from morl_envs.counts.tallying import PAIR, REWARD, STEP

Scalarize = Callable[[Floats, Floats], float]


class ScalarRewards(NamedTuple):
    """Arrays are (pairs, steps). Known rewards have no `count` and no `variance`."""

    mean: Floats
    samples: Ints | None
    variance: Floats | None
    low: float
    high: float
    """`low` and `high` are what a step might pay; a guess where no bound is declared."""


def linear(
    experience: Experience, table: Floats | None, bounds: Floats, w: Floats
) -> ScalarRewards:
    low, high = _linear_range(experience.reward_range, bounds, w)
    n_pairs, d = experience.n_pairs, len(w)
    means = experience.reward_mean[:n_pairs] if table is None else table
    mean = means.reshape(-1, d).dot(w).reshape(means.shape[:2])
    if table is not None:
        return ScalarRewards(mean, None, None, low, high)
    count = experience.reward_count[:n_pairs]
    return ScalarRewards(mean, count, _variance(count, experience.reward_spread, w), low, high)


@compiled
def _linear_range(seen: Floats, bounds: Floats, w: Floats) -> tuple[float, float]:
    low = high = 0.0
    for i in range(len(w)):
        least, most = _widened(seen[0, i], seen[1, i])
        # A wrapper that rescales rewards often leaves the reward_space behind.
        if bounds[0, i] <= seen[0, i] and seen[1, i] <= bounds[1, i]:
            least = bounds[0, i] if np.isfinite(bounds[0, i]) else least
            most = bounds[1, i] if np.isfinite(bounds[1, i]) else most
        low, high = low + min(least * w[i], most * w[i]), high + max(least * w[i], most * w[i])
    return low, high


@compiled
def _variance(count: Ints, spread: Floats, w: Floats) -> Floats:
    """Adding deviations is right however the objectives are correlated."""
    variance, d = np.zeros(count.shape), len(w)
    cells, counts, spreads = variance.ravel(), count.ravel(), spread.ravel()
    for cell in range(len(cells)):
        deviation, own, noisy = 0.0, spreads[cell * d : (cell + 1) * d], False
        for i in range(d):
            noisy |= own[i] > 0
        for i in range(d if noisy else 0):
            deviation += np.sqrt(own[i]) * abs(w[i])
        cells[cell] = deviation * deviation / max(counts[cell], 1)
    return variance


class Nonlinear:
    """`function(reward, w)` of each step. Its mean needs every distinct reward, not their mean."""

    def __init__(self, function: Scalarize | None) -> None:
        self.function = function
        self._tally: Counter[tuple[float, ...]] = Counter()

    def record(self, transitions: Floats, reward_steps: int) -> None:
        step = np.minimum(transitions[:, STEP], reward_steps - 1)
        rows = np.column_stack([transitions[:, PAIR], step, transitions[:, REWARD:]])
        self._tally.update(map(tuple, rows.tolist()))

    def rewards(self, experience: Experience, table: Floats | None, w: Floats) -> ScalarRewards:
        if table is not None:
            mean = self._apply(table.reshape(-1, len(w)), w).reshape(table.shape[:2])
            return ScalarRewards(mean, None, None, *_widened(mean.min(), mean.max()))
        rows = self.arrays()["tally"].reshape(-1, len(w) + 3)
        values, shape = self._apply(rows[:, 2:-1], w), (experience.n_pairs, experience.reward_steps)
        slot = (rows[:, 0] * shape[1] + np.minimum(rows[:, 1], shape[1] - 1)).astype(np.int64)
        count, total, square = (
            np.bincount(slot, rows[:, -1] * values**power, shape[0] * shape[1]).reshape(shape)
            for power in range(3)
        )
        mean = total / np.maximum(count, 1)
        variance = np.maximum(square / np.maximum(count, 1) - mean**2, 0)
        low, high = _widened(values.min(initial=np.inf), values.max(initial=-np.inf))
        return ScalarRewards(mean, count.astype(np.int64), variance, low, high)

    def arrays(self) -> Arrays:
        return {"tally": np.array([(*key, n) for key, n in self._tally.items()], dtype=np.float64)}

    def restore(self, arrays: Arrays) -> None:
        self._tally = Counter({tuple(row[:-1]): int(row[-1]) for row in arrays["tally"].tolist()})

    def _apply(self, rewards: Floats, w: Floats) -> Floats:
        if self.function is None:
            raise ValueError(
                "this agent learned with a scalarize function; use load(path, scalarize=...)"
            )
        distinct, which = np.unique(rewards, axis=0, return_inverse=True)
        values = np.array([self.function(reward, w) for reward in distinct], dtype=np.float64)
        if values.shape != (len(distinct),) or not np.isfinite(values).all():
            raise ValueError("scalarize(reward, w) must return one finite number")
        return values[which.ravel()]


@compiled
def _widened(least: float, most: float) -> tuple[float, float]:
    """The range seen, with as much again on either side: room for a reward not seen yet."""
    least, most = least if np.isfinite(least) else 0.0, most if np.isfinite(most) else 0.0
    room = most - least if most > least else abs(most) if most else 1.0
    return least - room, most + room
