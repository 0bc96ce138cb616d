"""The random generators that an environment draws from while it is being sampled."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


class RandomStreams:
    """A private generator of each kind, and private states for the two global ones."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._legacy = np.random.RandomState(rng.integers(2**32))
        self._python = random.Random(int(rng.integers(2**32)))
        self.by_type: dict[type, Any] = {type(g): g for g in (rng, self._legacy, self._python)}
        self._globals = (
            random.Random(int(rng.integers(2**32))).getstate(),
            np.random.RandomState(rng.integers(2**32)).get_state(),
        )
        self.uses_globals = False
        self.uses_twisters = False
        """Whether a Mersenne Twister (all but `rng`) was drawn from. Their states copy slowly."""

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Within this block the global generators are the private ones."""
        users = _global_states()
        _set_global_states(self._globals)
        try:
            yield
        finally:
            before, self._globals = self._globals, _global_states()
            _set_global_states(users)
            self.uses_globals |= _differ(before, self._globals)
            self.uses_twisters |= self.uses_globals

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Find out whether this block `uses_twisters`."""
        before = self._twisters()
        yield
        self.uses_twisters |= _differ(before, self._twisters())

    def state(self) -> Any:
        """What `rewind` needs to repeat the draws from the generators known to be in use."""
        return self._rng.bit_generator.state, self._twisters() if self.uses_twisters else None

    def rewind(self, state: Any) -> None:
        self._rng.bit_generator.state, twisters = state
        if twisters is not None:
            self._legacy.set_state(twisters[0])
            self._python.setstate(twisters[1])
            _set_global_states(twisters[2])

    def _twisters(self) -> Any:
        return self._legacy.get_state(), self._python.getstate(), _global_states()


def _differ(one: Any, other: Any) -> bool:
    return pickle.dumps(one) != pickle.dumps(other)


def _global_states() -> Any:
    return random.getstate(), np.random.get_state()  # noqa: NPY002


def _set_global_states(states: Any) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])  # noqa: NPY002
