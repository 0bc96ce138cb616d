"""The compiled updates of an `Experience`."""

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.compiled import internal, lean
from morl_envs.counts.transitions import UNSEEN, Counts, Transitions


def merged(old: Counts, new: Transitions, times: Ints, n_states: int, n_actions: int) -> Counts:
    """New arrays of the counts, with each of the transitions added so many times.

    Raises:
        ValueError: a transition names a state or an action that does not exist.
    """
    keys = np.empty(len(times), np.int64)
    if not _fill_keys(*new[:5], n_states, n_actions, keys):
        raise ValueError("a transition names a state or an action that does not exist")
    room = len(old.count) + len(keys)
    offsets, count = np.zeros(len(old.offsets), np.int64), np.empty(room, np.int64)
    next_state, terminated = np.empty(room, np.int32), np.empty(room, np.bool_)
    out = Counts(offsets, next_state, terminated, count)
    size = _merge(old, new, times, keys.argsort(), n_actions, out)
    return Counts(offsets, next_state[:size], terminated[:size], count[:size]).frozen()


@lean
def _fill_keys(
    step: Ints, state: Ints, action: Ints, next_state: Ints, terminated: Bools,
    n_states: int, n_actions: int, keys: Ints,
) -> bool:  # fmt: skip
    """One key to sort by in place of four. Kernels trust indices, so False if one is invalid."""
    valid = True
    for k in range(len(keys)):
        valid &= step[k] >= 0 and 0 <= state[k] < n_states
        valid &= 0 <= action[k] < n_actions and UNSEEN <= next_state[k] < n_states
        pair = state[k] * n_actions + action[k]
        keys[k] = (pair * (n_states + 1) + next_state[k] + 1) * 2 + terminated[k]
    return valid


@lean
def _merge(
    old: Counts, new: Transitions, times: Ints, order: Ints, n_actions: int, out: Counts
) -> int:
    """Walk through both in order, as a merge sort does. Returns the number of entries."""
    entry = added = row = int(out.offsets[0])  # A literal 0 would compile `_copy` twice.
    for k in order:
        pair = new.state[k] * n_actions + new.action[k]
        y, ends = new.next_state[k], new.terminated[k]
        while row < pair:
            row += 1
            out.offsets[row] = old.offsets[row] + added
        stop = max(entry, old.offsets[pair])
        while stop < old.offsets[pair + 1] and (
            old.next_state[stop] < y or (old.next_state[stop] == y and old.terminated[stop] <= ends)
        ):
            stop += 1
        _copy(old, entry, stop, out, added)
        entry, last = stop, stop + added - 1
        if last >= out.offsets[pair] and out.next_state[last] == y and out.terminated[last] == ends:
            out.count[last] += times[k]
        elif y != UNSEEN:
            added, last = added + 1, last + 1
            out.next_state[last], out.terminated[last], out.count[last] = y, ends, times[k]
    _copy(old, entry, len(old.count), out, added)
    for later in range(row + 1, len(old.offsets)):
        out.offsets[later] = old.offsets[later] + added
    return len(old.count) + added


@internal
def _copy(old: Counts, first: int, end: int, out: Counts, shift: int) -> None:
    """A loop for each array, with unsigned indices, compiles to a block copy."""
    entries, moved = range(np.uint64(first), np.uint64(end)), np.uint64(shift)
    for k in entries:
        out.next_state[k + moved] = old.next_state[k]
    for k in entries:
        out.terminated[k + moved] = old.terminated[k]
    for k in entries:
        out.count[k + moved] = old.count[k]


@lean
def add_to_pairs(
    new: Transitions, times: Ints, live: Bools, visits: Ints,
    count: Ints, mean: Floats, spread: Floats, extremes: Floats,
) -> bool:  # fmt: skip
    """Update the visits and the rewards' statistics. True if a pair has paid different rewards."""
    varied = False
    for k in range(len(times)):
        s, a, h = new.state[k], new.action[k], min(new.step[k], count.shape[2] - 1)
        live[s] = True
        if new.next_state[k] != UNSEEN:
            visits[s, a] += times[k]
            live[new.next_state[k]] |= not new.terminated[k]
        # Welford's update, under which equal rewards keep a spread of exactly 0.
        before = count[s, a, h]
        count[s, a, h] += times[k]
        share = times[k] / count[s, a, h]
        for i in range(mean.shape[3]):
            reward = new.reward[k, i]
            surprise = reward - mean[s, a, h, i]
            mean[s, a, h, i] += surprise * share
            spread[s, a, h, i] += surprise * surprise * before * share
            extremes[0, i] = min(extremes[0, i], reward)
            extremes[1, i] = max(extremes[1, i], reward)
            varied |= spread[s, a, h, i] > 0
    return varied
