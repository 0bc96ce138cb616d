"""The arguments of a model other than its transitions and rewards, checked and made uniform."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats
from morl_envs.model.outcomes import SUM_TOLERANCE


def horizon_of(horizon: int | None, rewards: Floats) -> int | None:
    if horizon is not None:
        horizon = checks.whole_number("horizon", horizon)
    if rewards.ndim == 3:
        return horizon
    if horizon not in (None, len(rewards)):
        raise ValueError(
            f"horizon is {horizon}, but rewards covers {len(rewards)} steps; make them agree"
        )
    return len(rewards)


def labels_of(name: str, labels: Sequence[Any] | None, count: int) -> Sequence[Any]:
    if labels is None:
        return range(count)
    if len(labels) != count:
        raise ValueError(f"{name} has {len(labels)} labels; give one for each of the {count}")
    if isinstance(labels, np.ndarray) and labels.ndim == 1:
        return tuple(labels.tolist())
    # Other sequences may make their labels on demand, which large models rely on.
    return tuple(labels) if isinstance(labels, list | np.ndarray) else labels


def mask_of(name: str, values: ArrayLike) -> Bools:
    array = np.asarray(values)
    if array.dtype != np.bool_ and not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must hold only True and False")
    return array.astype(np.bool_)


def allowed_mask(allowed: ArrayLike | None, shape: tuple[int, int]) -> Bools:
    mask = np.ones(shape, np.bool_) if allowed is None else mask_of("allowed", allowed)
    if mask.shape != shape:
        raise ValueError(f"allowed has shape {mask.shape}; give a mask of shape {shape}")
    return mask


def terminal_mask(terminal: Any, n_states: int) -> Bools:
    given = np.atleast_1d(list(terminal) if isinstance(terminal, set | frozenset) else terminal)
    if given.dtype == np.bool_ and given.shape == (n_states,):
        return given.copy()
    mask = np.zeros(n_states, np.bool_)
    if given.size:
        if given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= n_states:
            raise ValueError(
                f"terminal must list states from 0 to {n_states - 1}, or be a mask of "
                f"{n_states} booleans, not {given}"
            )
        mask[given] = True
    return mask


def start_distribution(initial: Any, states: Sequence[Any]) -> Floats:
    if isinstance(initial, str):
        if initial not in states:
            raise ValueError(f"initial: there is no state {initial!r}; check its spelling")
        initial = states.index(initial)
    if np.ndim(initial) == 0:
        start = np.zeros(len(states))
        start[checks.whole_number("initial", np.asarray(initial).item(), 0, len(states) - 1)] = 1.0
        return start
    start = checks.float_array("initial", initial)
    if start.shape != (len(states),):
        raise ValueError(
            f"initial has shape {start.shape}; give a state, or {len(states)} probabilities"
        )
    if not (start >= 0).all():
        state = int((start >= 0).argmin())
        raise ValueError(
            f"initial: state {states[state]!r} has probability {start[state]}; "
            "use numbers from 0 to 1"
        )
    total = float(start.sum())
    if abs(total - 1) > SUM_TOLERANCE:
        raise ValueError(f"initial sums to {total:.9g}, not 1; normalise it")
    return start if abs(total - 1) < 1e-14 else start / total
