"""Fits of formats 1 and 2, which kept counts and no rows. Their counts become rows with weights."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from morl_agents.offline.rows import ENDED, sums_by
from morl_envs._support.arrays import Floats, Ints, row_of_each
from morl_envs.counts.experience import Experience
from morl_envs.tables.table import History, StateScheme
from morl_envs.tables.units import N_FOLDS


class _Cells(NamedTuple):
    """What format 2 saved.

    Attributes:
        keys: (n, 4), each distinct fold, state, action and outcome.
        count: (n,), the rows of each.
        reward: (n, d), their mean reward.
        pairs: (m, 3), each distinct fold, state and action, in order.
        scatter: (m, d, d), the sums of products of rewards' deviations from their cells' means.
    """

    keys: Ints
    count: Ints  # type: ignore[assignment]
    reward: Floats
    pairs: Ints
    scatter: Floats


def upgrade(
    attributes: dict[str, Any], experience: Experience, objectives: tuple[str, ...], signs: Floats
) -> None:
    """Replace an old `LogAgent`'s attributes with today's."""
    saved, scheme, reading, _ = (
        attributes.pop(name, None) for name in ("_folds", "_scheme", "_reading", "_caveats")
    )
    reading = reading or {}
    attributes["_history"] = History(
        scheme=msgspec.convert(scheme or {}, StateScheme),
        objectives=objectives,
        minimize=[name for name, sign in zip(objectives, signs, strict=True) if sign < 0],
        columns=reading.get("columns", {}),
        period=reading.get("period"),
        spacing=reading.get("spacing"),
    ).to_plain()
    # A fit of format 1 has no folds, or folds only for the logs that were added to it later.
    has_folds = saved and saved[1].sum() == experience.reward_count.sum()
    kept = experience.snapshot()
    attributes["_counted"] = {
        "states": kept.states,
        "actions": kept.actions,
        "counts": kept.to_arrays(),
        "rows": _as_rows(_Cells(*saved) if has_folds else _dealt_into_folds(experience)),
    }


def _as_rows(cells: _Cells) -> dict[str, Any]:
    """2d rows for each cell, whose rewards have the saved means and scatter (sigma points)."""
    d = cells.reward.shape[1]
    _, pair = np.unique(cells.keys[:, :3], axis=0, return_inverse=True)
    covariance = cells.scatter / np.bincount(pair, cells.count)[:, None, None]
    variances, axes = np.linalg.eigh(covariance)
    steps = (axes * np.sqrt(d * variances.clip(0))[:, None]).swapaxes(1, 2)[pair]
    fold, state, action, outcome = np.repeat(cells.keys, 2 * d, axis=0).T
    return {
        "state": state,
        "action": action,
        "outcome": outcome,
        "reward": (cells.reward[:, None] + np.hstack([steps, -steps])).reshape(-1, d),
        "count": np.repeat(cells.count / (2 * d), 2 * d),
        "fold": fold,
    }


def _dealt_into_folds(experience: Experience) -> _Cells:
    """The transitions dealt at random, with the rewards' means varying as they would by chance.

    How the objectives vary together was not saved. Scatter d times as large allows for any way.
    """
    rng, counts, d = np.random.default_rng(0), experience.counts, experience.n_objectives
    dealt = rng.multinomial(counts.count, np.full(N_FOLDS, 1 / N_FOLDS))
    entry, fold = np.nonzero(dealt)
    pair, count = row_of_each(counts.offsets)[entry], dealt[entry, fold]
    outcome = np.where(counts.terminated, ENDED, counts.next_state)[entry]
    keys = np.column_stack([fold, *np.divmod(pair, experience.n_actions), outcome])

    size, rows = experience.visits.size, np.maximum(experience.visits.reshape(-1, 1), 1)
    mean = experience.reward_mean.reshape(size, d)
    variance = experience.reward_spread.reshape(size, d) / rows
    luck = rng.normal(size=(len(pair), d)) * np.sqrt(variance[pair] / count[:, None])
    luck -= (sums_by(pair, count[:, None] * luck, size) / rows)[pair]
    between = sums_by(pair, count[:, None] * luck**2, size) / rows
    pairs, index = np.unique(keys[:, :3], axis=0, return_inverse=True)
    within = sums_by(index, count[:, None] * (d * variance - between).clip(0)[pair], len(pairs))
    return _Cells(keys, count, mean[pair] + luck, pairs, within[..., None] * np.eye(d))
