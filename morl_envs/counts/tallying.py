"""The compiled updates of an `Experience`."""

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.compiled import compiled
from morl_envs.counts.transitions import UNSEEN, Counts, Transitions


@compiled
def in_range(new: Transitions, n_states: int, n_actions: int) -> bool:
    """Kernels trust their indices, so these are checked first."""
    valid = True
    for k in range(len(new.state)):
        valid &= new.step[k] >= 0 and 0 <= new.state[k] < n_states
        valid &= 0 <= new.action[k] < n_actions and UNSEEN <= new.next_state[k] < n_states
    return valid


@compiled
def merged(old: Counts, new: Transitions, times: Ints, order: Ints, n_actions: int) -> Counts:
    """The counts with `new` added. `order` sorts it by state, action, next state and ending."""
    room = len(old.count) + len(order)
    offsets, next_state = np.zeros(len(old.offsets), np.int64), np.empty(room, np.int32)
    terminated, count = np.empty(room, np.bool_), np.empty(room, np.int64)
    size = entry = taken = 0
    for pair in range(len(offsets) - 1):
        end, stop = old.offsets[pair + 1], taken
        while stop < len(order):
            if new.state[order[stop]] * n_actions + new.action[order[stop]] != pair:
                break
            stop += 1
        while entry < end or taken < stop:
            k = order[min(taken, len(order) - 1)]
            successor, ends, n = new.next_state[k], new.terminated[k], times[k]
            if taken == stop or (
                entry < end and (old.next_state[entry], old.terminated[entry]) < (successor, ends)
            ):
                successor, ends, n = old.next_state[entry], old.terminated[entry], old.count[entry]
                entry += 1
            else:
                taken += 1
            last = size - 1
            if size > offsets[pair] and next_state[last] == successor and terminated[last] == ends:
                count[last] += n
            elif successor != UNSEEN:
                next_state[size], terminated[size], count[size] = successor, ends, n
                size += 1
        offsets[pair + 1] = size
    return Counts(offsets, next_state[:size], terminated[:size], count[:size])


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
