"""The compiled updates of an `Experience`."""

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.compiled import compiled, internal
from morl_envs.counts.transitions import UNSEEN, Counts, Transitions


@compiled
def in_range(new: Transitions, n_states: int, n_actions: int) -> bool:
    """Kernels trust their indices, so these are checked first."""
    valid = True
    for k in range(len(new.state)):
        valid &= new.step[k] >= 0 and 0 <= new.state[k] < n_states
        valid &= 0 <= new.action[k] < n_actions and UNSEEN <= new.next_state[k] < n_states
    return valid


def merged(old: Counts, new: Transitions, times: Ints, n_actions: int) -> Counts:
    """New arrays of the counts, with each of the transitions added so many times."""
    order = np.lexsort((new.terminated, new.next_state, new.action, new.state))
    room = len(old.count) + len(order)
    columns = np.empty(room, np.int32), np.empty(room, np.bool_), np.empty(room, np.int64)
    offsets = old.offsets.copy()
    size = _merge(old, new, times, order, n_actions, Counts(offsets, *columns))
    return Counts(offsets, columns[0][:size], columns[1][:size], columns[2][:size]).frozen()


@compiled
def _merge(
    old: Counts, new: Transitions, times: Ints, order: Ints, n_actions: int, out: Counts
) -> int:
    """Walk through both in order, as a merge sort does. Returns the number of entries."""
    taken = added = 0
    for pair in range(len(old.offsets) - 1):
        entry, end = old.offsets[pair], old.offsets[pair + 1]
        while taken < len(order):
            k = order[taken]
            if new.state[k] * n_actions + new.action[k] != pair:
                break
            taken, y, ends = taken + 1, new.next_state[k], new.terminated[k]
            stop = entry
            while stop < end and (
                old.next_state[stop] < y
                or (old.next_state[stop] == y and old.terminated[stop] <= ends)
            ):
                stop += 1
            _copy(old, entry, stop, out, added)
            entry, last = stop, stop + added - 1
            same = last >= out.offsets[pair] and out.next_state[last] == y
            if same and out.terminated[last] == ends:
                out.count[last] += times[k]
            elif y != UNSEEN:
                added, last = added + 1, last + 1
                out.next_state[last], out.terminated[last], out.count[last] = y, ends, times[k]
        _copy(old, entry, end, out, added)
        out.offsets[pair + 1] = end + added
    return len(old.count) + added


@internal
def _copy(old: Counts, first: int, end: int, out: Counts, shift: int) -> None:
    for entry in range(np.uint64(first), np.uint64(end)):
        place = entry + np.uint64(shift)
        out.next_state[place], out.terminated[place] = old.next_state[entry], old.terminated[entry]
        out.count[place] = old.count[entry]


@compiled
def add_visits(new: Transitions, times: Ints, visits: Ints, live: Bools) -> None:
    for k in range(len(times)):
        live[new.state[k]] = True
        if new.next_state[k] != UNSEEN:
            visits[new.state[k], new.action[k]] += times[k]
            live[new.next_state[k]] |= not new.terminated[k]


@compiled
def add_rewards(
    new: Transitions, times: Ints, count: Ints, mean: Floats, spread: Floats, extremes: Floats
) -> bool:
    """Welford's update, which keeps a spread of exactly 0 for equal rewards. True if any differ."""
    varied = False
    for k in range(len(times)):
        s, a, h = new.state[k], new.action[k], min(new.step[k], count.shape[2] - 1)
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
