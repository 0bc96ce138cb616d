"""Sparse counts of what has been seen, and the empirical model that they make."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from morl_envs._support.arrays import Bools, Floats, Ints, offsets_of, row_of_each
from morl_envs._support.memory import require_memory
from morl_envs.counts.tallying import insert, tally, unseen_keys
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.model.outcomes import Outcomes

_ONE_EACH = np.ones(1, np.int64)
_SPARE_ENTRIES = 256


class Counts(NamedTuple):
    """Sparse rows, one a pair. An outcome is `2 * next_state + terminated`, in rising order."""

    offsets: Ints
    outcome: Ints
    count: Ints  # type: ignore[assignment]


class Experience:
    """Memory grows with the states and the distinct transitions seen.

    Arrays by state and by pair (`s * A + a`) have spare rows past `n_states`, all unvisited.
    Rewards are summarised for each pair and each of `reward_steps` steps (1 if all are alike).
    """

    _BY_STATE = ("allowed", "live", "starts")
    _BY_PAIR = ("visits", "reward_count", "reward_mean", "reward_spread")

    def __init__(
        self, states: Index, actions: Index, n_objectives: int, reward_steps: int = 1
    ) -> None:
        self.states, self.actions = states, actions
        self.n_actions, self.n_objectives, self.reward_steps = (
            len(actions),
            n_objectives,
            reward_steps,
        )
        self.allowed: Bools = np.ones((0, self.n_actions), np.bool_)
        self.live: Bools = np.zeros(0, np.bool_)
        """States that were seen with the episode going on."""
        self.familiar: dict[Any, int] = {}
        """Some of those by key, for episode loops that cannot afford a `meet` at every step."""
        self.starts: Ints = np.zeros(0, np.int64)
        self.visits: Ints = np.zeros(0, np.int64)
        self.reward_count: Ints = np.zeros((0, reward_steps), np.int64)
        self.reward_mean: Floats = np.zeros((0, reward_steps, n_objectives))
        self.reward_spread: Floats = np.zeros((0, reward_steps, n_objectives))
        """Sums of squared deviations from the mean."""
        self.reward_range: Floats = np.outer([np.inf, -np.inf], np.ones(n_objectives))
        self.store = Counts(np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int64))
        """The `counts`, with spare room past `offsets[-1]` into which they grow in place."""
        self.version = 0
        """Rises with every change, so that what is derived from the counts can be cached."""
        self.make_room()

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_pairs(self) -> int:
        return len(self.states) * self.n_actions

    @property
    def counts(self) -> Counts:
        """A view, which the next `add` outdates."""
        offsets, outcome, count = self.store
        return Counts(offsets, outcome[: offsets[-1]], count[: offsets[-1]])

    def add_state(self, key: Any, live: bool = True, mask: Bools | None = None) -> int:
        """The index of the state with this key, which is added if it is new."""
        state = self.states.add_key(key)
        if state >= len(self.live):
            self.make_room()
        if live and not self.live[state]:
            self.live[state] = True
            self.version += 1
            if mask is not None:
                self.allowed[state] = mask
        elif live and mask is not None and mask.tobytes() != self.allowed[state].tobytes():
            # A state known only from a log has had no mask yet.
            if not self.allowed[state].all():
                raise ValueError(
                    f"the action mask of observation {self.states[state]!r} has changed, so the "
                    "observation is not the whole state; add what the mask depends on to it"
                )
            self.allowed[state] = mask
            self.version += 1
        return state

    def add_starts(self, states: Ints, counts: Ints | int = 1) -> None:
        np.add.at(self.starts, states, counts)
        self.live[states] = True
        self.version += 1

    def add(self, transitions: Floats, count: Ints = _ONE_EACH) -> None:
        """Record each of the `tallying.transition_rows`, `count` times. Its states must be met."""
        self.version += 1
        while not tally(
            *self.store, self.visits, self.reward_count, self.reward_mean, self.reward_spread,
            self.reward_range, transitions, count,
        ):  # fmt: skip
            offsets, outcome, counts = self.store
            keys = np.sort(unseen_keys(offsets, outcome, transitions))
            keys = keys[np.append(True, keys[1:] > keys[:-1])]
            if (extra := offsets[-1] + len(keys) - len(outcome)) > -_SPARE_ENTRIES:
                extra = max(extra + _SPARE_ENTRIES, len(outcome) // 4)
                self.store = Counts(offsets, _padded(outcome, extra), _padded(counts, extra))
            insert(*self.store, keys)

    def make_room(self) -> None:
        """Grow the arrays to fit states, and actions, that were added to the indices."""
        if len(self.actions) > self.n_actions:
            self._widen(len(self.actions))
        held = len(self.live)
        if self.n_states <= held:
            return
        extra = max(self.n_states - held, held // 2)
        require_memory(
            (held + extra)
            * self.n_actions
            * (17.0 + self.reward_steps * (8 + 16 * self.n_objectives)),
            f"counting for {held + extra:,} states and {self.n_actions:,} actions",
            "use an observation space with fewer states (an integer Box holds only those it meets)",
        )
        grown = {
            name: _padded(
                getattr(self, name), extra * (1 if name in self._BY_STATE else self.n_actions)
            )
            for name in self._BY_STATE + self._BY_PAIR
        }
        grown["allowed"][held:] = True
        offsets = np.pad(self.store.offsets, (0, extra * self.n_actions), mode="edge")
        self.__dict__.update(grown, store=self.store._replace(offsets=offsets))

    def _widen(self, n_actions: int) -> None:
        def widened(array: NDArray[Any]) -> NDArray[Any]:
            table = np.zeros((len(self.live), n_actions, *array.shape[1:]), array.dtype)
            table[:, : self.n_actions] = array.reshape(len(table), self.n_actions, *array.shape[1:])
            return table.reshape(-1, *array.shape[1:])

        grown = {name: widened(getattr(self, name)) for name in self._BY_PAIR}
        store = self.store._replace(offsets=offsets_of(widened(np.diff(self.store.offsets))))
        allowed = np.pad(
            self.allowed, ((0, 0), (0, n_actions - self.n_actions)), constant_values=True
        )
        self.__dict__.update(grown, store=store, allowed=allowed, n_actions=n_actions)

    def samples(self) -> Ints:
        """Each pair's samples, where one sample is a visit at each of the `reward_steps`."""
        return self.visits[: self.n_pairs] // self.reward_steps

    def tried(self) -> Bools:
        """The (S, A) mask of the pairs that have been tried."""
        return (self.visits[: self.n_pairs] > 0).reshape(-1, self.n_actions)

    def model(
        self,
        gamma: float,
        horizon: int | None,
        objectives: Iterable[str],
        worst: Floats,
        minimize: Iterable[int | str] = (),
        rewards: Floats | None = None,
    ) -> MOMDP:
        """The empirical model, which counts on nothing that was not tried.

        Untried pairs are not allowed. A state that was entered but never left pays `worst` for the
        rest of the episode, and so does a pair at a step for which its reward was not seen. With
        no end to the episode in sight, that rest is one step for each state. `rewards` (pairs,
        steps, d) replaces the observed means.
        """
        if not self.starts.any():
            raise ValueError("there is no experience yet; call learn first")
        n_states, n_pairs = self.n_states, self.n_pairs
        offsets, outcome, count = self.counts
        pair, allowed = row_of_each(offsets), self.tried()
        entered = self.starts[:n_states] > 0
        entered[outcome[outcome % 2 == 0] // 2] = True
        terminal = ~entered & ~allowed.any(axis=1)
        stranded = np.flatnonzero(entered & ~allowed.any(axis=1))
        stand_in = stranded * self.n_actions + self.allowed[stranded].argmax(axis=1)
        allowed.ravel()[stand_in] = True
        allowed[terminal] = self.allowed[:n_states][terminal]

        if rewards is None:
            rewards = np.where(
                self.reward_count[:n_pairs, :, None], self.reward_mean[:n_pairs], worst
            )
        table = np.moveaxis(rewards[:n_pairs], 1, 0).copy()
        endless = gamma == 1 and horizon is None
        table[:, stand_in] = worst * (np.count_nonzero(self.live) if endless else 1)
        table = table.reshape(len(table), n_states, self.n_actions, -1)

        places, lengths = offsets[stand_in], np.diff(offsets[: n_pairs + 1])
        lengths[stand_in] = 1
        outcomes = Outcomes(
            offsets_of(lengths),
            np.insert(outcome // 2, places, stranded),
            np.insert(count / np.maximum(self.visits[pair], 1), places, 1.0),
            np.insert(outcome % 2 == 1, places, endless),
            None,
        )
        initial = self.starts[:n_states] / self.starts.sum()
        return MOMDP(
            outcomes, table if len(table) > 1 else table[0], initial,
            terminal, allowed, gamma, horizon, objectives,
            minimize=minimize, states=self.states.snapshot(), actions=self.actions.snapshot(),
        )  # fmt: skip

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Everything but the indices, without the spare rows."""
        arrays = {name: getattr(self, name)[: self.n_states] for name in self._BY_STATE}
        arrays |= {name: getattr(self, name)[: self.n_pairs] for name in self._BY_PAIR}
        counts = self.counts._replace(offsets=self.counts.offsets[: self.n_pairs + 1])
        return arrays | counts._asdict() | {"reward_range": self.reward_range}

    def restore(self, arrays: dict[str, NDArray[Any]]) -> None:
        """Take over what `arrays` gave. Kernels trust these, so they are checked first."""
        for name, blank in self.arrays().items():
            given = arrays[name]
            shape = (len(arrays["outcome"]),) if name in ("outcome", "count") else blank.shape
            if given.shape != shape or given.dtype != blank.dtype:
                raise ValueError(f"{name} has the wrong shape or type")
        counts = Counts(*(arrays[name] for name in Counts._fields))
        totals = np.concatenate([[0], np.cumsum(counts.count)])
        if (
            (counts.offsets[0], counts.offsets[-1]) != (0, len(counts.outcome))
            or (np.diff(counts.offsets) < 0).any()
            or (
                (counts.outcome < 0) | (counts.outcome >= 2 * self.n_states) | (counts.count < 0)
            ).any()
            or not np.array_equal(np.diff(totals[counts.offsets]), arrays["visits"])
        ):
            raise ValueError("the counts do not add up")
        for name in (*self._BY_STATE, *self._BY_PAIR, "reward_range"):
            setattr(self, name, np.ascontiguousarray(arrays[name]))
        self.store, self.familiar = counts, {}


def _padded(array: NDArray[Any], rows: int) -> NDArray[Any]:
    grown = np.zeros((len(array) + rows, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
