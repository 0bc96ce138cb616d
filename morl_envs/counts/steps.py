"""Checking the reward that one step of an environment gives."""

import sys
from typing import Any

import numpy as np
from numpy import ndarray  # Quicker to reach than `np.ndarray`, in code that every step runs.

from morl_envs._support.arrays import FLOAT64

_TOP_BYTES = slice(7 if sys.byteorder == "little" else 0, None, 8)


def packed_reward(reward: Any, n_objectives: int) -> bytes:
    """One step's reward as the bytes of d finite float64; a scalar counts as one objective."""
    try:
        values = reward if type(reward) is ndarray else np.asarray(reward, FLOAT64)
        if values.dtype is not FLOAT64:
            if values.dtype.kind not in "fiubO":
                raise TypeError
            values = values.astype(FLOAT64)
        packed = values.tobytes()
    except (TypeError, ValueError):
        cause = "is not numeric"
    else:
        if len(packed) != 8 * n_objectives:
            cause = "has the wrong length"
        # Every step passes here, so `isfinite` is asked only if a top byte is that of NaN or inf.
        elif (0x7F in (tops := packed[_TOP_BYTES]) or 0xFF in tops) and not _is_finite(packed):
            cause = "holds NaN or infinity"
        else:
            return packed
    raise ValueError(
        f"the reward {reward!r} {cause}; a step must pay {n_objectives} finite number(s)"
    )


def _is_finite(packed: bytes) -> bool:
    return bool(np.isfinite(np.frombuffer(packed)).all())
