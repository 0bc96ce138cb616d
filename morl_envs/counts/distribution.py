"""Every distinct reward seen, for the questions that a mean cannot answer."""

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs.counts.transitions import Transitions

FEW_REWARDS = 32
_MOST_ROWS = 2_000_000
_BATCH = 20_000
# The columns of the table are the fields of `Transitions`, and then the count.
_STEP, _REWARD = 0, 5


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
