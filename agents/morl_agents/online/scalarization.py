"""A preference's scalar reward for each pair, and how well it is known."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from morl_envs.archive import Arrays
from morl_envs.arrays import Floats, Ints
from morl_envs.experience import Experience
from morl_envs.tallying import PAIR, REWARD, STEP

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
    least, most = experience.reward_range
    # A wrapper that rescales rewards often leaves the reward_space behind.
    trusted = np.isfinite(bounds) & (bounds[0] <= least) & (most <= bounds[1])
    ends = (bounds if trusted.all() else np.where(trusted, bounds, _widened(least, most))) * w
    low, high = float(ends.min(axis=0).sum()), float(ends.max(axis=0).sum())
    if table is not None:
        return ScalarRewards(table @ w, None, None, low, high)
    count = experience.reward_count[: experience.n_pairs]
    # Adding deviations is right however the objectives are correlated.
    deviation = np.sqrt(experience.reward_spread[: len(count)]) @ np.abs(w)
    variance = deviation**2 / np.maximum(count, 1)
    return ScalarRewards(experience.reward_mean[: len(count)] @ w, count, variance, low, high)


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
            return ScalarRewards(mean, None, None, *map(float, _widened(mean.min(), mean.max())))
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
        return ScalarRewards(mean, count.astype(np.int64), variance, float(low), float(high))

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


def _widened(least: Floats, most: Floats) -> Floats:
    """The range seen, with as much again on either side: room for a reward not seen yet."""
    least, most = (np.where(np.isfinite(end), end, 0.0) for end in (least, most))
    room = np.where(most > least, most - least, np.where(most != 0, np.abs(most), 1.0))
    return np.array([least - room, most + room])
