"""An agent's own attributes as plain data, so that a subclass is saved without code of its own."""

import typing
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, NoReturn

import msgspec
import numpy as np
from numpy.typing import NDArray

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"dict": dict, "Counter": Counter}
_GENERATORS = {
    name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
}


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
