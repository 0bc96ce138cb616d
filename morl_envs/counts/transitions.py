"""Transitions: one step's reward, a batch of steps, their counts, and the distinct ones among them.

Nothing here is compiled, so a worker that only steps an environment need not load the compiler.
"""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray  # Quicker to reach than `np.ndarray`, in code that every step runs.
from numpy.typing import ArrayLike

from morl_envs._support.arrays import FLOAT64, Bools, Floats, Ints

UNSEEN = -1
"""The `next_state` of a step that was cut off: its reward is known, and not where it led."""
FEW_REWARDS = 32
"""By default, the most distinct rewards of one transition whose distribution is kept."""
_MOST_ROWS = 2_000_000
_BATCH = 20_000
# The columns of a distribution's table are the fields of `Transitions`, and then the count.
_STEP, _REWARD = 0, 5
# In packed float64s, the bytes that hold the sign and the top of the exponent.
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


class RewardDistribution:
    """Distinct transitions, rewards included, with how often each was seen.

    It gives up for good once a transition has shown more than `most_rewards` distinct rewards.
    """

    def __init__(self, n_objectives: int, reward_steps: int, most_rewards: float) -> None:
        self.most_rewards, self._last_step = most_rewards, reward_steps - 1
        self._table: Floats | None = np.zeros((0, _REWARD + n_objectives + 1))
        self._waiting: list[tuple[Transitions, Ints]] = []
        self._n_waiting = 0

    def add(self, transitions: Transitions, times: Ints) -> None:
        if not self.most_rewards or (len(times) > _BATCH and self._varies_too_much(transitions)):
            self._table = None
        if self._table is not None:
            self._waiting.append((transitions, times))
            self._n_waiting += len(times)
            if self._n_waiting > max(_BATCH, len(self._table)):
                self.table()

    def _varies_too_much(self, new: Transitions) -> bool:
        """Whether a large batch's commonest transition alone has too many distinct rewards.

        Where rewards are measurements it does, and that saves sorting the whole batch.
        """
        rows = np.arange(len(new.state))
        step = np.minimum(new.step, self._last_step)
        for column in (new.state, new.action, new.next_state, new.terminated, step):
            values = column[rows] + 1  # A next state may be -1.
            rows = rows[values == np.bincount(values).argmax()]
        return len(np.unique(new.reward[rows], axis=0)) > self.most_rewards

    def distinct(self) -> tuple[Transitions, Ints] | None:
        """The transitions and their counts, or None where only the means were kept."""
        if (table := self.table()) is None:
            return None
        step, state, action, next_state, terminated = table[:, :_REWARD].T
        seen = Transitions.of(step, state, action, next_state, terminated, table[:, _REWARD:-1])
        return seen, table[:, -1].astype(np.int64)

    def table(self) -> Floats | None:
        """The same as one array, with the fields of `Transitions` and then the count."""
        if self._table is not None and self._waiting:
            batches, times = zip(*self._waiting, strict=True)
            rows = np.column_stack(list(map(np.concatenate, [*zip(*batches, strict=True), times])))
            rows[:, _STEP] = np.minimum(rows[:, _STEP], self._last_step)
            self.replace(_summed(np.vstack([self._table, rows])))
        return self._table

    def replace(self, table: Floats | None) -> None:
        """Take over what `table` gave."""
        if table is not None and len(table) and self.most_rewards < np.inf:
            values = _summed(np.column_stack([table[:, :_REWARD], np.ones(len(table))]))[:, -1]
            if values.max() > self.most_rewards or len(table) - len(values) > _MOST_ROWS:
                table = None
        self._table, self._waiting, self._n_waiting = table, [], 0


def _summed(rows: Floats) -> Floats:
    """Merge rows that are equal but for the last column, which is summed.

    Sorting by one random projection brings equal rows together, many times faster than sorting by
    every column.
    """
    direction = np.random.default_rng(0).random(rows.shape[1] - 1)
    rows = rows[np.argsort((rows[:, :-1] * direction).sum(axis=1))]
    firsts = np.flatnonzero(np.append(True, (rows[1:, :-1] != rows[:-1, :-1]).any(axis=1)))
    return np.column_stack([rows[firsts, :-1], np.add.reduceat(rows[:, -1], firsts)])
