"""Transitions as they arrive, and as they are counted."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support.arrays import Bools, Floats, Ints

UNSEEN = -1
"""The `next_state` of a step that was cut off: its reward is known, and not where it led."""


class Transitions(NamedTuple):
    """n steps, with states and actions numbered as in an `Experience`.

    Attributes:
        step: (n,), the position of each in its episode, from 0.
        state: (n,).
        action: (n,).
        next_state: (n,), or -1 where the step was cut off before that was seen.
        terminated: (n,).
        reward: (n, d).
    """

    step: Ints
    state: Ints
    action: Ints
    next_state: Ints
    terminated: Bools
    reward: Floats

    @classmethod
    def of(
        cls,
        step: ArrayLike,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        terminated: ArrayLike,
        reward: ArrayLike,
    ) -> "Transitions":
        """Columns in the types that the counts take. One value stands for a whole column."""
        rewards = np.array(reward, np.float64, order="C")
        indices = np.empty((4, len(rewards)), np.int64)
        indices[0], indices[1], indices[2], indices[3] = step, state, action, next_state
        ends = np.full(len(rewards), terminated, np.bool_)
        return cls(indices[0], indices[1], indices[2], indices[3], ends, rewards)


class Counts(NamedTuple):
    """N(s, a, s'), as sparse rows in rising order of `next_state`.

    Attributes:
        offsets: the pair `s * A + a` owns the entries `offsets[pair]:offsets[pair + 1]`.
        next_state: of each entry.
        terminated: whether the episode ended there. Ending and going on are two entries.
        count: how often each was seen.
    """

    offsets: Ints
    next_state: Ints
    terminated: Bools
    count: Ints  # type: ignore[assignment]

    def frozen(self) -> "Counts":
        """The same arrays, read-only from now on."""
        for array in self:
            array.setflags(write=False)
        return self


NO_COUNTS = Counts(
    np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.bool_), np.zeros(0, np.int64)
).frozen()
