"""The one store of what has been seen: sparse counts of transitions, and the rewards."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from morl_envs._support.arrays import Bools, Floats, Ints, frozen, offsets_of, row_sums
from morl_envs._support.compiled import internal, lean
from morl_envs._support.memory import require_memory
from morl_envs.counts.transitions import (
    FEW_REWARDS,
    NO_COUNTS,
    UNSEEN,
    Counts,
    RewardDistribution,
    Transitions,
)
from morl_envs.model.index import Index


class Experience:
    """What an agent has seen of S states and A actions, with d objectives.

    Its arrays are read-only, and cover the states met so far. Memory grows with the states and
    the distinct transitions.

    Args:
        states: numbers the observations; `states.find(observation)` is a state's index.
        actions: numbers the actions.
        n_objectives: d.
        reward_steps: the horizon where rewards depend on the step, and otherwise 1.
        most_rewards: keep the distribution of the rewards until a transition has shown more
            distinct ones than this. Their means are always kept.

    Attributes:
        version: rises with every change, so that what is derived from the counts can be cached.
        rewards_vary: whether some pair has paid two different rewards.
        start_is_declared: whether the start distribution is known, and not estimated.
        start_drew_nothing: whether a reset was seen to draw no random number.
    """

    def __init__(
        self,
        states: Index,
        actions: Index,
        n_objectives: int,
        reward_steps: int = 1,
        most_rewards: float = FEW_REWARDS,
    ) -> None:
        self.states, self.actions = states, actions
        self.n_objectives, self.reward_steps = n_objectives, reward_steps
        self.version = 0
        self.rewards_vary = self.start_is_declared = self.start_drew_nothing = False
        self._n_states, self._n_actions = 0, len(actions)
        self._arrays = self._blank(0)
        """By state, with spare rows so that a new state seldom moves them."""
        self._live_states: dict[Any, int] = {}
        """The index of each key that `add_state` has seen live."""
        self._reward_range = np.outer([np.inf, -np.inf], np.ones(n_objectives))
        self._counts = NO_COUNTS
        self._distribution = RewardDistribution(n_objectives, reward_steps, most_rewards)
        self._make_room()

    @property
    def n_states(self) -> int:
        """S, which grows where states are discovered on the way."""
        return self._n_states

    @property
    def n_actions(self) -> int:
        """A."""
        return self._n_actions

    @property
    def visits(self) -> Ints:
        """(S, A): N(s, a), the transitions seen from each pair."""
        return self._view("visits")

    @property
    def tries(self) -> Ints:
        """(S, A): the steps taken from each pair, those whose successor is not known included."""
        by_step = self.reward_count
        # `sum` is several times slower over a short last axis, and every plan asks for this.
        return by_step[..., 0] if self.reward_steps == 1 else np.einsum("sah->sa", by_step)

    @property
    def ended_on_time(self) -> Bools:
        """(S, A): the pairs that terminated at an episode's last step, perhaps by a clock."""
        return self._view("ended_on_time")

    @property
    def counts(self) -> Counts:
        """N(s, a, s') as sparse rows. Later transitions leave these arrays as they are."""
        offsets = self._counts.offsets
        if missing := self.visits.size + 1 - len(offsets):
            offsets = np.append(offsets, np.full(missing, offsets[-1]))
            self._counts = self._counts._replace(offsets=frozen(offsets))
        return self._counts

    @property
    def allowed(self) -> Bools:
        """(S, A): each state's action mask; all True where none was given."""
        return self._view("allowed")

    @property
    def live(self) -> Bools:
        """(S,): the states that were seen with the episode going on."""
        return self._view("live")

    @property
    def starts(self) -> Ints:
        """(S,): the episodes that began in each state."""
        return self._view("starts")

    @property
    def start_distribution(self) -> Floats:
        """(S,): the declared one, or else the frequencies of `starts`; all 0 before the first."""
        if self.start_is_declared:
            return self._view("declared_start")
        starts = self.starts
        return starts / max(int(starts.sum()), 1)

    @property
    def drew_nothing(self) -> Bools:
        """(S, A): the pairs that were seen to finish a step without drawing a random number."""
        return self._view("drew_nothing")

    @property
    def reward_count(self) -> Ints:
        """(S, A, reward_steps): the rewards seen, those of steps that were cut off included."""
        return self._view("reward_count")

    @property
    def reward_mean(self) -> Floats:
        """(S, A, reward_steps, d); 0 where none was seen."""
        return self._view("reward_mean")

    @property
    def reward_spread(self) -> Floats:
        """(S, A, reward_steps, d): sums of squared deviations from the mean."""
        return self._view("reward_spread")

    @property
    def reward_range(self) -> Floats:
        """(2, d): the least and the most reward seen; infinite before the first."""
        return frozen(self._reward_range[:])

    def distinct_transitions(self) -> tuple[Transitions, Ints] | None:
        """Each transition with each of its rewards, and their counts; None if they were many."""
        return self._distribution.distinct()

    def add_state(self, key: Any, live: bool = True, mask: Bools | None = None) -> int:
        """The index of the state with this key, which is added if it is new.

        Raises:
            ValueError: the state's action mask is not the one that it had before.
        """
        if mask is None and (state := self._live_states.get(key)) is not None:
            return state  # Nearly every step of an episode ends here.
        state = self.states.add_key(key)
        if state >= self._n_states:
            self._make_room()
        if live and key not in self._live_states:
            self._arrays["live"][state], self._live_states[key] = True, state
            self.version += 1
        if live and mask is not None:
            allowed = self._arrays["allowed"][state]
            if mask.tobytes() != allowed.tobytes():
                if not allowed.all():  # All True may only mean that a log showed no mask.
                    raise ValueError(
                        f"the action mask of observation {self.states[state]!r} has changed, so "
                        "the observation is not the whole state; add what the mask depends on to it"
                    )
                self.set_allowed(state, mask)
        return state

    def add_labels(self, states: Iterable[Any], actions: Iterable[Any]) -> tuple[Ints, Ints]:
        """The indices of the states and the actions with these keys, which are added if new."""
        counts, before = self.counts, self.visits.shape
        state = np.array([self.states.add_key(key) for key in states], np.int64)
        action = np.array([self.actions.add_key(key) for key in actions], np.int64)
        self._make_room()
        if new_actions := self.n_actions - before[1]:
            lengths = np.pad(np.diff(counts.offsets).reshape(before), ((0, 0), (0, new_actions)))
            self._counts = counts._replace(offsets=frozen(offsets_of(lengths.ravel())))
        self.version += 1
        return state, action

    def set_allowed(self, states: Any, masks: Bools) -> None:
        """Give these states their action masks, which also shows them to be live."""
        self._arrays["allowed"][states], self._arrays["live"][states] = masks, True
        self.version += 1

    def add_starts(self, states: Any, times: Any = 1) -> None:
        """Count episodes that began in these states."""
        if type(states) is int:  # Every episode passes here, and `np.add.at` is slow.
            self._arrays["starts"][states] += times
        else:
            np.add.at(self._arrays["starts"], states, times)
        self._arrays["live"][states] = True
        self.version += 1

    def declare_start(self, states: Ints, weights: Floats) -> None:
        """Fix the start distribution. Episodes no longer move it, and it has no error."""
        self._arrays["declared_start"][:] = 0
        np.add.at(self._arrays["declared_start"], states, weights / weights.sum())
        self.start_is_declared = True
        self.version += 1

    def add(self, transitions: Transitions, times: ArrayLike | None = None) -> None:
        """Count each transition, once or so many `times`. Its states must have been added.

        Raises:
            ValueError: a transition names a state or an action that does not exist, or the rewards
                have another shape.
        """
        new, arrays, n = transitions, self._arrays, len(transitions.state)
        if not n:
            return
        repeats = np.empty(n, np.int64)
        repeats[:] = 1 if times is None else times
        if new.reward.shape != (n, self.n_objectives):
            raise ValueError(f"the rewards must be {n} rows of {self.n_objectives} numbers")
        counts = _merged(self.counts, new, repeats, self._n_states, self._n_actions)
        self.version += 1
        try:
            self.rewards_vary |= _add_to_pairs(
                new, repeats, arrays["live"], arrays["visits"], arrays["reward_count"],
                arrays["reward_mean"], arrays["reward_spread"], self._reward_range,
            )  # fmt: skip
            self._counts = counts
        except BaseException:  # After Ctrl-C the counts must still add up, to be saved.
            visits = row_sums(self._counts.offsets, self._counts.count)
            arrays["visits"][: self.n_states] = visits.reshape(self.visits.shape)
            raise
        self._distribution.add(new, repeats)

    def add_drew_nothing(self, states: Any, actions: Any) -> None:
        """Note that a step of each of these pairs drew no random number."""
        self._arrays["drew_nothing"][states, actions] = True
        self.version += 1

    def add_ended_on_time(self, state: int, action: int) -> None:
        """Note that a pair terminated at an episode's last step, where that was not counted."""
        self._arrays["ended_on_time"][state, action] = True
        self.version += 1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_views": {}}  # A copy of a view would not follow its array.

    def snapshot(self) -> Self:
        """A copy that later learning leaves as it is."""
        other = type(self)(
            copy.copy(self.states), copy.copy(self.actions), self.n_objectives, self.reward_steps
        )
        other.restore(self.to_arrays())
        return other

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Everything but the states and the actions themselves, for `restore`."""
        arrays = {name: self._view(name) for name in self._arrays} | self.counts._asdict()
        arrays |= {
            "reward_range": self.reward_range,
            "start_flags": np.array([self.start_is_declared, self.start_drew_nothing]),
            "most_rewards": np.array(self._distribution.most_rewards, np.float64),
        }
        table = self._distribution.table()
        return arrays if table is None else arrays | {"distribution": table}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Take over a copy of what `to_arrays` gave.

        Raises:
            ValueError: the arrays do not fit each other. Kernels trust them, so they are checked.
        """
        given = {}
        for name, blank in self.to_arrays().items():
            if name == "distribution" and name not in arrays:
                continue
            given[name] = array = np.array(arrays[name], order="C")
            free = int(name in ("next_state", "terminated", "count", "distribution"))
            if (array.shape[free:], array.dtype) != (blank.shape[free:], blank.dtype):
                raise ValueError(f"{name} has the wrong shape or type")
        counts = Counts(*(given[name] for name in Counts._fields))
        if (
            {len(column) for column in counts[1:]} != {counts.offsets[-1]}
            or counts.offsets[0] != 0
            or (np.diff(counts.offsets) < 0).any()
            or ((counts.next_state < 0) | (counts.next_state >= self.n_states)).any()
            or (counts.count < 0).any()
            or not np.array_equal(row_sums(counts.offsets, counts.count), given["visits"].ravel())
        ):
            raise ValueError("the counts do not add up")
        self._arrays = {name: given[name] for name in self._arrays}
        self._live_states = {}
        self._make_room()
        self._counts, self._reward_range = counts.frozen(), given["reward_range"]
        self.start_is_declared, self.start_drew_nothing = given["start_flags"].tolist()
        self._distribution.most_rewards = float(given["most_rewards"])
        self._distribution.replace(given.get("distribution"))
        self.rewards_vary = bool(self.reward_spread.any())
        self.version += 1

    def _view(self, name: str) -> NDArray[Any]:
        if name not in self._views:
            self._views[name] = frozen(self._arrays[name][: self._n_states])
        return self._views[name]

    def _blank(self, n_states: int) -> dict[str, NDArray[Any]]:
        pairs = n_states, self.n_actions
        require_memory(
            n_states * self.n_actions * (19.0 + self.reward_steps * (8 + 16 * self.n_objectives)),
            f"counting for {n_states:,} states and {self.n_actions:,} actions",
            "use an observation space with fewer states (an integer Box holds only those it meets)",
        )
        return {
            "live": np.zeros(n_states, np.bool_),
            "starts": np.zeros(n_states, np.int64),
            "declared_start": np.zeros(n_states),
            "allowed": np.ones(pairs, np.bool_),
            "drew_nothing": np.zeros(pairs, np.bool_),
            "ended_on_time": np.zeros(pairs, np.bool_),
            "visits": np.zeros(pairs, np.int64),
            "reward_count": np.zeros((*pairs, self.reward_steps), np.int64),
            "reward_mean": np.zeros((*pairs, self.reward_steps, self.n_objectives)),
            "reward_spread": np.zeros((*pairs, self.reward_steps, self.n_objectives)),
        }

    def _make_room(self) -> None:
        """Follow the states and the actions that have been added."""
        self._n_states, self._n_actions = len(self.states), len(self.actions)
        self._views: dict[str, NDArray[Any]] = {}
        held, n_actions = self._arrays["visits"].shape
        if self.n_states > held or self.n_actions > n_actions:
            grown = self._blank(max(self.n_states, held + held // 2))
            for name, array in self._arrays.items():
                grown[name][tuple(map(slice, array.shape))] = array
            self._arrays = grown


def _merged(old: Counts, new: Transitions, times: Ints, n_states: int, n_actions: int) -> Counts:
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
    """Fill `keys` with numbers that sort the transitions as `Counts` orders its entries.

    Returns False if an index is out of range, which the other kernels would not notice.
    """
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
    """Fill `out` with the `old` entries and the `new` ones, in order, as a merge sort does.

    `order` sorts the new transitions. Returns the number of entries in `out`.
    """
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
    """Copy the entries `first:end` to `out`, `shift` places further on."""
    # A loop for each array, with unsigned indices, compiles to a block copy.
    entries, moved = range(np.uint64(first), np.uint64(end)), np.uint64(shift)
    for k in entries:
        out.next_state[k + moved] = old.next_state[k]
    for k in entries:
        out.terminated[k + moved] = old.terminated[k]
    for k in entries:
        out.count[k + moved] = old.count[k]


@lean
def _add_to_pairs(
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
