"""An agent's file: its class's name, its task and its attributes, as plain data and no code.

docs/agents.md describes the format.
"""

import typing
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple, NoReturn

import msgspec
import numpy as np
from numpy.typing import NDArray

from morl_agents.core.migration import upgraded
from morl_envs._support.archive import Arrays, PathLike, RefusedError, read_archive, write_archive
from morl_envs._support.arrays import Floats
from morl_envs.model.index import Index
from morl_envs.wrappers.declarations import Task

Positive = Annotated[int, msgspec.Meta(ge=1)]
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"dict": dict, "Counter": Counter}
_GENERATORS = {
    name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
}


class Header(msgspec.Struct):
    """The fields that every agent's file has."""

    agent: str
    """The name of its class."""
    module: str
    """Where that was defined. It is only compared and shown, and never imported."""
    gamma: Annotated[float, msgspec.Meta(ge=0, le=1)]
    horizon: Positive | None
    objectives: tuple[str, ...]
    minimize: tuple[int, ...]
    reward_steps: Positive
    sources: dict[str, str]
    attributes: dict[str, Any]
    not_saved: tuple[str, ...]


class SavedAgent(NamedTuple):
    """What a file holds. `header` and `arrays` are all of it, for a class's own parts."""

    kind: type
    task: Task
    minimize: tuple[int, ...]
    attributes: dict[str, Any]
    header: dict[str, Any]
    arrays: Mapping[str, NDArray[Any]]


def write(
    path: PathLike,
    kind: type,
    task: Task,
    signs: Floats,
    attributes: dict[str, Any],
    own_fields: dict[str, Any],
    own_arrays: Arrays,
) -> None:
    arrays: Arrays = {}
    plain = {}
    for name, value in attributes.items():
        try:
            plain[name] = encode(value, arrays)
        except TypeError as error:
            if not callable(value):
                warnings.warn(
                    f"the attribute {name} is not saved, since {error}; give it again as "
                    f"load(path, {name}=...), or list it in the class's `transient`",
                    stacklevel=3,
                )
    header = Header(
        agent=kind.__name__,
        module=kind.__module__,
        gamma=task.gamma,
        horizon=task.horizon,
        objectives=task.objectives,
        minimize=tuple(np.flatnonzero(signs < 0).tolist()),
        reward_steps=task.reward_steps,
        sources=dict(task.sources),
        attributes=plain,
        not_saved=tuple(name for name in attributes if name not in plain),
    )
    arrays |= {"reward_bounds": task.reward_bounds} | own_arrays
    write_archive(path, "agent", msgspec.structs.asdict(header) | own_fields, arrays)


@contextmanager
def reading(path: PathLike, asked: type) -> Iterator[SavedAgent]:
    """A file whose class is `asked` or derives from it. An error in the block is the file's."""
    with read_archive(path, "agent") as stored:
        fields, arrays = upgraded(*stored, encode)
        header = msgspec.convert(fields, Header)
        bounds = arrays["reward_bounds"].reshape(2, len(header.objectives))
        terms = header.gamma, header.horizon, header.objectives, header.reward_steps
        attributes = {name: decode(data, arrays) for name, data in header.attributes.items()}
        attributes |= {name: NotSaved(name) for name in header.not_saved}
        kind, task = _saved_class(path, header, asked), Task(*terms, bounds, header.sources)
        yield SavedAgent(kind, task, header.minimize, attributes, fields, arrays)


def _saved_class(path: PathLike, header: Header, asked: type) -> type:
    """Look among the classes that exist already, so that a file can never run code."""

    def fits(kind: type) -> bool:
        ours = (
            name.partition(".")[0] == "morl_agents" for name in (kind.__module__, header.module)
        )
        return kind.__name__ == header.agent and len(set(ours)) == 1

    # An ancestor fits too, since version 1 saved a subclass under the name of its parent.
    if any(map(fits, asked.__mro__)):
        return asked
    found = {kind.__module__: kind for kind in _descendants(asked) if fits(kind)}
    if header.module in found or len(found) == 1:
        return found.get(header.module) or found.popitem()[1]
    raise RefusedError(
        f"{path} holds a {header.agent} (from {header.module}), which is not a known kind of "
        f"{asked.__name__}; import that class, and call {header.agent}.load(path)"
    )


def _descendants(kind: type[object]) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


class NotSaved:
    """Stands in a loaded agent for a function, or for another object that a file cannot hold."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            f"this agent's {self._name} could not be saved; give it again, as "
            f"load(path, {self._name}=...)"
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self()

    __getitem__ = __setitem__ = __iter__ = __contains__ = __call__


def encode(value: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    """`value` as JSON data, with its arrays moved to `arrays`. TypeError if it is not plain."""
    kind = type(value).__name__
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        arrays[name := f"agent.{len(arrays)}"] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if isinstance(value, np.random.Generator):
        return {"generator": encode(value.bit_generator.state, arrays)}
    if isinstance(value, Index):
        form, keys = value.to_data()
        return {"index": [form, encode(keys, arrays)]}
    if _SEQUENCES.get(kind) is type(value):
        return {kind: [encode(item, arrays) for item in value]}
    if _MAPPINGS.get(kind) is type(value):
        return {kind: [[encode(part, arrays) for part in item] for item in value.items()]}
    raise TypeError(f"a {kind} is not plain data")


def decode(data: Any, arrays: Mapping[str, NDArray[Any]]) -> Any:
    """The value that `encode` was given."""
    if not isinstance(data, dict):
        return data
    ((kind, content),) = data.items()
    if kind in ("array", "scalar"):
        return arrays[content] if kind == "array" else arrays[content][()]
    if kind == "generator":
        state = decode(content, arrays)
        source = _GENERATORS[state["bit_generator"]]()
        source.state = state
        return np.random.Generator(source)
    if kind == "index":
        return Index.from_data(content[0], decode(content[1], arrays))
    if kind in _MAPPINGS:
        return _MAPPINGS[kind]({decode(k, arrays): decode(v, arrays) for k, v in content})
    return _SEQUENCES[kind](decode(item, arrays) for item in content)


def check_settings(agent: object) -> None:
    """Hold the attributes that an agent's classes declare with `msgspec.Meta` to their schema."""
    for cls in type(agent).__mro__:
        for name, hint in vars(cls).get("__annotations__", {}).items():
            if typing.get_origin(hint) is Annotated:
                try:
                    msgspec.convert(getattr(agent, name), hint)
                except msgspec.ValidationError as error:
                    raise ValueError(f"{name}: {error}") from None
