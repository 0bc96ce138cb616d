"""Finite Gymnasium spaces: their points as hashable keys, and their description as plain data."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy import ndarray

from morl_envs._support.arrays import Ints
from morl_envs._support.errors import TooLargeError

Key = tuple[int, ...]
_MAX_ACTIONS = 100_000
_LARGEST_WHOLE = 2.0**53
_FOR_CONTINUOUS = "for continuous observations use ma.ContinuousExplorer or ma.NeuralExplorer"


def describe(space: gym.Space[Any], role: str = "observation") -> dict[str, Any]:
    """What it takes to make a finite space's points, as JSON data. Other spaces are refused.

    A float Box of observations passes unless a bound is a fraction, since it may hold only whole
    numbers. Each observation is then checked, by `require_whole`.
    """
    if isinstance(space, spaces.Discrete):
        return {"kind": "discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.Tuple):
        return {"kind": "tuple", "parts": [describe(part, role) for part in space.spaces]}
    if isinstance(space, spaces.Dict):
        parts = [describe(part, role) for part in space.values()]
        return {"kind": "dict", "names": list(space.keys()), "parts": parts}
    if _is_whole_array(space) and (role != "action" or np.dtype(space.dtype).kind != "f"):
        shape = [int(n) for n in space.shape or ()]
        return {"kind": "array", "shape": shape, "dtype": np.dtype(space.dtype).name}
    name = " ".join(str(space).split())[:80]
    raise ValueError(
        f"the {role} space {name} is continuous or not finite; use Discrete, an integer Box, "
        "MultiDiscrete, MultiBinary, or a Tuple or Dict of those (discretise it with a wrapper)"
        + ("" if role == "action" else f"; {_FOR_CONTINUOUS}")
    )


def _is_whole_array(space: gym.Space[Any]) -> bool:
    if isinstance(space, spaces.Box):
        return all((np.floor(end, dtype=float) == end).all() for end in (space.low, space.high))
    return isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary)


def is_whole(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and value.is_integer())


def require_whole(coordinates: Sequence[Any]) -> None:
    """Raise ValueError if an observation's coordinates show that it is continuous."""
    if not all(map(is_whole, coordinates)):
        shown = ", ".join(f"{x:.4g}" if type(x) is float else repr(x) for x in coordinates[:8])
        if len(coordinates) > 8:
            shown += ", ..."
        raise ValueError(
            f"the observation [{shown}] does not fit a finite space, whose points are whole "
            f"numbers; {_FOR_CONTINUOUS}"
        )


def key_maker(form: dict[str, Any]) -> Callable[[Any], Key]:
    """A function from a point of the described space to its coordinates."""
    if form["kind"] in ("discrete", "array"):
        return _coordinates
    names = form.get("names", range(len(form["parts"])))
    parts = list(zip(names, map(key_maker, form["parts"]), strict=True))
    return lambda point: sum([key_of(point[name]) for name, key_of in parts], ())


def _coordinates(point: Any) -> Key:
    flat = type(point) is ndarray and point.ndim == 1
    return tuple((point if flat else np.asarray(point).ravel()).tolist())


def point_of(form: dict[str, Any], coordinates: Iterator[int]) -> Any:
    """The point of the described space that has these coordinates."""
    if form["kind"] == "discrete":
        return int(next(coordinates))
    if form["kind"] == "array":
        values = list(itertools.islice(coordinates, math.prod(form["shape"])))
        return np.array(values).astype(form["dtype"]).reshape(form["shape"])
    parts = tuple(point_of(part, coordinates) for part in form["parts"])
    return dict(zip(form["names"], parts, strict=True)) if form["kind"] == "dict" else parts


def width_of(form: dict[str, Any]) -> int:
    """How many coordinates a point has."""
    if "parts" in form:
        return sum(map(width_of, form["parts"]))
    return int(math.prod(form.get("shape", ())))


def bounds(space: gym.Space[Any]) -> tuple[Ints, Ints]:
    """The least and the greatest value of each coordinate of a finite space."""
    low: Any
    high: Any
    if isinstance(space, spaces.Discrete):
        low, high = space.start, int(space.start) + int(space.n) - 1
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, spaces.Box) and space.dtype.kind in "iub":
        low, high = space.low, space.high
    elif isinstance(space, spaces.Box) and _is_whole_array(space):
        low, high = np.array([space.low, space.high], float).clip(-_LARGEST_WHOLE, _LARGEST_WHOLE)
    elif isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.values() if isinstance(space, spaces.Dict) else space.spaces
        low, high = map(np.concatenate, zip(*map(bounds, parts), strict=True))
    else:
        raise TypeError(
            f"env must have finite observations, not {space}; use Discrete, MultiDiscrete, "
            "MultiBinary, an integer Box, or a Tuple or Dict of those"
        )
    return np.ravel(low).astype(np.int64), np.ravel(high).astype(np.int64)


def action_keys(space: gym.Space[Any]) -> Iterator[Key]:
    """The coordinates of every action, in order."""
    describe(space, "action")
    ranges = [range(low, high + 1) for low, high in zip(*bounds(space), strict=True)]
    if (count := math.prod(map(len, ranges))) > _MAX_ACTIONS:
        raise TooLargeError(
            f"the action space has {count:,} actions, past the limit of {_MAX_ACTIONS:,}; "
            "offer fewer through a wrapper"
        )
    return itertools.product(*ranges)
