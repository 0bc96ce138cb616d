"""The counts as sparse rows: one for each pair, and a last one for the start.

Their columns are the S states, then the end of the episode, then an outcome that was never seen.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from morl_envs._support.arrays import Bools, Floats, Ints, offsets_of, row_of_each, row_sums
from morl_envs.counts.experience import Experience
from morl_envs.model.momdp import MOMDP

END, UNSEEN = -2, -1


class Frequencies(NamedTuple):
    """An untried pair has one entry, which ends the episode and has a count of 0."""

    offsets: Ints
    successor: Ints
    count: Ints  # type: ignore[assignment]
    frequency: Floats
    n_states: int

    @classmethod
    def of(cls, experience: Experience) -> "Frequencies":
        offsets, next_state, terminated, count = experience.counts
        end, initial = experience.n_states, experience.start_distribution
        lengths, starts = np.diff(offsets), np.flatnonzero(initial)
        untried = offsets[:-1][lengths == 0]
        successor = np.insert(np.where(terminated, end, next_state), untried, end)
        count = np.append(np.insert(count, untried, 0), experience.starts[starts])
        offsets = offsets_of(np.append(lengths.clip(min=1), len(starts)))
        total = row_sums(offsets, count)[row_of_each(offsets)]
        frequency = np.where(total > 0, count / total.clip(min=1), 1.0)
        frequency[offsets[-2] :] = initial[starts]
        return cls(offsets, np.append(successor, starts), count, frequency, end)

    def matrix(self, entries: Floats) -> Any:
        """A CSR array (pairs + 1, S + 2) that has these values for the entries."""
        shape = len(self.offsets) - 1, self.n_states + 2
        return sparse.csr_array((entries, self.successor, self.offsets), shape, copy=True)


def by_step(table: Any) -> Any:
    """(S, A, steps, ...) as (steps, pairs, ...)."""
    return np.ascontiguousarray(table.reshape(-1, *table.shape[2:]).swapaxes(0, 1))


def model_of(chances: Any, rewards: Floats, allowed: Bools, task: MOMDP) -> MOMDP:
    """The model with these rows and rewards (steps, pairs, k). Its last two states are terminal."""
    (n_states, n_actions), moves = allowed.shape, chances[:-1]
    moves.resize((n_states + 2) * n_actions, n_states + 2)
    table = np.zeros((len(rewards), n_states + 2, n_actions, rewards.shape[-1]))
    table[:, :END] = rewards.reshape(len(rewards), n_states, n_actions, -1)
    return MOMDP(
        moves, table if len(table) > 1 else table[0], chances[-1:].toarray()[0],
        [n_states, n_states + 1], np.vstack([allowed, np.ones((2, n_actions), np.bool_)]),
        task.gamma, task.horizon,
    )  # fmt: skip
