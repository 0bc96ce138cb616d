"""The ways in which `learn` can be given each episode's preference."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support.arrays import Floats
from morl_envs.model.preferences import check_preference, check_preferences

Preferences = ArrayLike | Iterable[ArrayLike] | Callable[[Any], ArrayLike]


def preference_stream(preferences: Any, agent: object, d: int) -> Iterator[Floats] | None:
    """Checked preferences without end, or None if there are none. A function gets the `agent`."""
    if preferences is None:
        return None
    if callable(preferences):
        return (check_preference(preferences(agent), d) for _ in itertools.count())
    if isinstance(preferences, np.ndarray | list | tuple):
        rows = np.atleast_2d(check_preferences(preferences, d))
        return map(np.ndarray.copy, itertools.cycle(rows))
    if not isinstance(preferences, Iterable):
        raise TypeError(
            f"preferences must be an array, an iterable or a function, not {preferences!r}"
        )
    return _then_refuse(preferences, d)


def _then_refuse(preferences: Iterable[Any], d: int) -> Iterator[Floats]:
    for preference in preferences:
        yield check_preference(preference, d)
    raise ValueError("preferences ran out before the budget did; give more, or a smaller budget")
