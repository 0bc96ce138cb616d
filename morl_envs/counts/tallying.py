"""The compiled updates of an `Experience`.

Transitions come as rows of float64: (step, pair, outcome, *reward). The *key* of a
transition is `pair << 32 | outcome`.
"""

import struct

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support.arrays import FLOAT64, Floats, Ints
from morl_envs._support.compiled import compiled, inlined

STEP, PAIR, OUTCOME, REWARD = range(4)
_OUTCOME_BITS = 0xFFFFFFFF
_ONE = np.uint64(1)
# `tally` sorts up to this many keys by insertion, and leaves more to NumPy.
_MOST_TO_SORT = 100


def transition_rows(step: ArrayLike, pair: Ints, outcome: Ints, reward: Floats) -> Floats:
    rows = np.empty((len(pair), REWARD + reward.shape[1]))
    rows[:, STEP], rows[:, PAIR], rows[:, OUTCOME], rows[:, REWARD:] = step, pair, outcome, reward
    return rows


# The bytes of (step, pair, outcome), which those of `task.packed_reward` complete to a row.
_INDICES = struct.Struct("3d")
pack_indices, unpack_indices = _INDICES.pack, _INDICES.unpack_from


def unpacked_rows(packed: list[bytes]) -> Floats:
    """Rows that were gathered as bytes, which is the quickest way for one at a time."""
    return np.ndarray((len(packed), len(packed[0]) // 8), FLOAT64, bytearray().join(packed))


@inlined
def _place(offsets: Ints, known: Ints, pair: int, outcome: int) -> int:
    """The entry of the pair's row at which the outcome is, or belongs."""
    low, high = offsets[pair], offsets[pair + 1]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if known[np.uint64(middle)] < outcome else (low, middle)
    return int(low)


@compiled
def unseen_keys(offsets: Ints, known: Ints, transitions: Floats) -> Ints:
    """The keys of the transitions that have no entry."""
    keys, found = np.empty(len(transitions), np.int64), 0
    for k in range(len(transitions)):
        pair, outcome = int(transitions[k, PAIR]), int(transitions[k, OUTCOME])
        entry = _place(offsets, known, pair, outcome)
        if entry == offsets[pair + 1] or known[entry] != outcome:
            keys[found] = pair << 32 | outcome
            found += 1
    return keys[:found]


@compiled
def tally(
    offsets: Ints, known: Ints, counts: Ints, visits: Ints, reward_count: Ints, mean: Floats,
    spread: Floats, extremes: Floats, transitions: Floats, count: Ints,
) -> bool:  # fmt: skip
    """Add all the transitions; or none, if the new ones are many or there is no room for them.

    `count` has a number for each, or one for all.
    """
    keys = unseen_keys(offsets, known, transitions)
    if len(keys) > min(_MOST_TO_SORT, len(known) - offsets[-1]):
        return False
    for k in range(1, len(keys)):
        while k and keys[k - 1] > keys[k]:
            keys[k - 1], keys[k], k = keys[k], keys[k - 1], k - 1
    insert(offsets, known, counts, keys)
    for k in range(len(transitions)):
        pair, outcome = int(transitions[k, PAIR]), int(transitions[k, OUTCOME])
        row, slot = np.uint64(pair), np.uint64(min(transitions[k, STEP], reward_count.shape[1] - 1))
        times = count[min(k, len(count) - 1)]
        counts[_place(offsets, known, pair, outcome)] += times
        visits[row] += times
        before = reward_count[row, slot]
        reward_count[row, slot] += times
        share = times / reward_count[row, slot]
        for i in range(mean.shape[2]):
            # Welford's update, under which equal rewards keep a spread of exactly 0.
            paid = transitions[k, REWARD + i]
            surprise = paid - mean[row, slot, i]
            mean[row, slot, i] += surprise * share
            spread[row, slot, i] += surprise * surprise * before * share
            extremes[0, i], extremes[1, i] = min(extremes[0, i], paid), max(extremes[1, i], paid)
    return True


@compiled
def insert(offsets: Ints, known: Ints, counts: Ints, keys: Ints) -> None:
    """Give each of the sorted keys an entry of count 0, moving the others up from the last on."""
    shift = 0
    for k in range(len(keys)):
        shift += k == 0 or keys[k] != keys[k - 1]
    unmoved, last_row = offsets[-1], len(offsets)
    for k in range(len(keys) - 1, -1, -1):
        if k and keys[k] == keys[k - 1]:
            continue
        row, outcome = keys[k] >> 32, keys[k] & _OUTCOME_BITS
        place = min(unmoved, offsets[row + 1])
        while place > offsets[row] and known[place - 1] > outcome:
            place -= 1
        for back in range(np.uint64(unmoved - place)):
            entry = np.uint64(unmoved) - _ONE - back
            moved = entry + np.uint64(shift)
            known[moved], counts[moved] = known[entry], counts[entry]
        for later in range(np.uint64(row + 1), np.uint64(last_row)):
            offsets[later] += shift
        shift, unmoved, last_row = shift - 1, place, row + 1
        known[place + shift], counts[place + shift] = outcome, 0
