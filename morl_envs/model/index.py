"""Numbering states and actions: a Discrete space's own way, or in the order that they are met."""

import operator
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from morl_envs.model import spaces


class Index(Sequence[Any]):
    """A growing sequence of observations, actions or text labels that can find their positions."""

    def __init__(self, form: dict[str, Any] | None = None, keys: Iterable[Hashable] = ()) -> None:
        """`form` describes a space; without one, the items are text labels.

        Labels whose form has `numbers` were integers in a data frame, and are given back as such.
        """
        self.form = form or {"kind": "label"}
        self.fixed = self.form["kind"] == "discrete"
        """Whether every item is known from the start."""
        self.key_of: Callable[[Any], Any]
        self.keys: Any
        self._start = self._stop = 0
        if self.fixed:
            self._start, self._stop = self.form["start"], self.form["start"] + self.form["n"]
            self.key_of, self.keys = _integer, range(self._start, self._stop)
        else:
            self.key_of = str if self.form["kind"] == "label" else spaces.key_maker(self.form)
            self.keys = list(keys)
            self._positions = {key: i for i, key in enumerate(self.keys)}

    @classmethod
    def of_observations(cls, space: gym.Space[Any]) -> Self:
        return cls(spaces.describe(space))

    @classmethod
    def of_actions(cls, space: gym.Space[Any]) -> Self:
        return cls(spaces.describe(space, "action"), spaces.action_keys(space))

    def find(self, item: Any) -> int:
        """The item's position, or -1 if it has not been met."""
        if type(item) is int and self._start <= item < self._stop:
            return item - self._start
        return self.find_key(self.checked_key(item))

    def find_key(self, key: Any) -> int:
        if not self.fixed:
            return self._positions.get(key, -1)
        if key not in self.keys:
            raise ValueError(
                f"{key} is outside the Discrete space of {self.keys[0]} to {self.keys[-1]}"
            )
        return int(key - self.keys.start)

    def add_key(self, key: Any) -> int:
        """The position of the item with this key, which is appended if it is new."""
        position = self.find_key(key)
        if position < 0:
            self._check(key)
            position = len(self.keys)
            self.keys.append(key)
            self._positions[key] = position
        return position

    def checked_key(self, item: Any) -> Any:
        try:
            key = self.key_of(item)
        except (TypeError, ValueError, KeyError, IndexError):
            raise ValueError(f"{item!r} is not a point of the {self.form['kind']} space") from None
        self._check(key)
        return key

    def _check(self, key: Any) -> None:
        if type(key) is not tuple:
            return
        if not {*map(type, key)} <= {int}:
            spaces.require_whole(key)
        if len(key) != self._width:
            raise ValueError(
                f"the observation {list(key)} does not fit its space, whose points are "
                f"{self._width} whole number(s)"
            )

    @cached_property
    def _width(self) -> int:
        return spaces.width_of(self.form)

    def snapshot(self) -> Sequence[Any]:
        """The items so far, as labels for a model."""
        if self.fixed:
            return self.keys  # type: ignore[no-any-return]
        return tuple(self[:]) if self.form["kind"] == "label" else Index(self.form, self.keys)

    def to_data(self) -> tuple[dict[str, Any], NDArray[np.int64]]:
        """JSON data and an array, from which `from_data` rebuilds the index."""
        if self.form["kind"] == "label":
            return self.form | {"labels": self.keys}, np.zeros((0, 0), np.int64)
        return self.form, np.array([] if self.fixed else self.keys, dtype=np.int64)

    @classmethod
    def from_data(cls, data: dict[str, Any], keys: NDArray[np.int64]) -> Self:
        if data["kind"] == "label":
            return cls({"kind": "label", "numbers": data.get("numbers", False)}, data["labels"])
        return cls(data, map(tuple, keys.tolist()))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return [self[i] for i in range(len(self))[position]]
        key = self.keys[position]
        if self.form.get("numbers") and re.fullmatch(r"0|-?[1-9][0-9]*", key):
            return int(key)
        return spaces.point_of(self.form, iter(key)) if type(key) is tuple else key

    def __contains__(self, item: object) -> bool:
        try:
            return self.find(item) >= 0
        except ValueError:
            return False

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        if (position := self.find(value)) not in range(len(self))[start:stop]:
            raise ValueError(f"{value!r} has not been met")
        return position

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.form, () if self.fixed else self.keys)


def _integer(item: Any) -> int:
    try:
        return operator.index(item)
    except TypeError:
        value = np.asarray(item).item()
        if not spaces.is_whole(value):
            raise ValueError(f"{item!r} is not a whole number, as a Discrete space needs") from None
        return int(value)
