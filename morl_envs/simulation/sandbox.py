"""A private copy of an environment's attributes, which can be stepped, saved and restored.

`copy` and `pickle` lose the state of many environments, and closures keep pointing at the original.
So the objects stay, and each one's `__dict__` is swapped for a private copy while sampling lasts.
A snapshot holds only the attributes that have been seen to change, and never a random generator.
The pickles here are of the user's own objects, and are never read from a file.
"""

import io
import itertools
import pickle
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import gymnasium as gym
import numpy as np

from morl_envs._support.errors import SimulationError
from morl_envs.model.momdp import MOMDP
from morl_envs.model.sampling import ModelSampler
from morl_envs.simulation.draws import RandomStreams
from morl_envs.wrappers import stack
from morl_envs.wrappers.tabular_env import TabularEnv

Save = Callable[[Any], Any]
Restore = Callable[[Any, Any], None]

_ATOMS = {int, float, bool, str, bytes, complex, type(None), *np.sctypeDict.values()} - {np.void}
_CONTAINERS = {list, tuple, dict, set, frozenset, np.ndarray}
_SHALLOW = {list, set, np.ndarray}
_NEVER_COPIED = (
    type, types.FunctionType, types.ModuleType, gym.Env, gym.Space, gym.envs.registration.EnvSpec,
    MOMDP, ModelSampler,
)  # fmt: skip
# Wrappers that only record, check or restart episodes, which samples are not.
_BYPASSED = stack.RENDERERS | {"Autoreset", "OrderEnforcing", "PassiveEnvChecker"}
CURE = "pass save= and restore= to GenerativeModel"


class _Missing:
    """Stands in a snapshot for an attribute that does not exist. A class is never copied."""


class Sandbox:
    """Swaps an environment's attributes for private ones, and takes snapshots of those.

    Args:
        env: the environment, with its wrappers.
        rng: fixes all that it draws in the sandbox.
        save: with `restore`, takes over from the automatic way for the innermost environment.
        restore: brings back what `save` returned.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        rng: np.random.Generator,
        save: Save | None,
        restore: Restore | None,
    ) -> None:
        self._env, self._save, self._restore = env, save, restore
        self.has_users_save = save is not None
        self.streams = RandomStreams(rng)
        self._generators = self.streams.by_type
        self._uncopyable: dict[int, Any] = {}
        self._referenced: dict[int, Any] = {}
        self._static: dict[int, Any] = {}
        self._constants: list[tuple[dict[str, Any], str, Any]] = []
        self.layers = _layers_of(env)
        self._overlaps = _overlapping_arrays(self.layers)
        self._private = self._private_copies()
        self._set_aside = list(map(list, zip(self.layers, self._private, strict=True)))
        self._tracked: list[tuple[dict[str, Any], str]] = []
        self._bookkeeping: set[int] = set()
        """The slots of `_tracked` that belong to wrappers which change no outcome."""
        self._baseline = self._fingerprints()

    def swap(self) -> None:
        """Exchange the user's attributes and the private ones. Calls come in pairs."""
        for entry in self._set_aside:
            layer, attributes = entry
            entry[1], layer.__dict__ = layer.__dict__, attributes

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Within this block the environment is the private one, global generators included."""
        in_progress = self._users_state()
        try:
            with self.streams.installed():
                self.swap()
                try:
                    yield
                finally:
                    self.swap()
        finally:
            if self._restore and in_progress is not _Missing:
                self._restore(self._env, in_progress)

    def reset(self) -> tuple[Any, dict[str, Any]]:
        result = self._env.reset()
        for layer in self.layers:
            for name, value in vars(layer).items():
                if type(value) in self._generators:
                    vars(layer)[name] = self._generators[type(value)]
        return result

    def snapshot(self) -> Any:
        values = [attributes.get(name, _Missing) for attributes, name in self._tracked]
        mutable = [value for value in values if not _is_immutable(value)]
        if all(map(_is_flat, mutable)) and len(set(map(id, mutable))) == len(mutable):
            saved: Any = tuple([v.copy() if type(v) in _SHALLOW else v for v in values])
        else:
            try:
                saved = self._freeze(values, self._static)
            except Exception as error:
                raise SimulationError(f"the state cannot be copied ({error}); {CURE}") from error
        return saved if self._save is None else (saved, self._save(self._env))

    def restore(self, snapshot: Any) -> None:
        saved = snapshot if self._restore is None else snapshot[0]
        values = self._thaw(saved) if type(saved) is bytes else saved
        # `strict=` would add a third to the cost of this loop, which every sample runs.
        for (attributes, name), value in zip(self._tracked, values):  # noqa: B905
            if type(value) in _SHALLOW and values is saved:
                attributes[name] = value.copy()
            elif value is _Missing:
                attributes.pop(name, None)
            else:
                attributes[name] = value
        if self._restore is not None:
            # The user's restore may install this very object, which stepping would then change.
            try:
                state = self._thaw(self._freeze(snapshot[1], self._static))
            except Exception:
                state = snapshot[1]
            self._restore(self._env, state)

    def differences(self, one: Any, other: Any) -> dict[int, bytes]:
        """The values, by slot, in which a snapshot differs from another, bookkeeping apart."""
        sides = [side if self._save is None else side[0] for side in (one, other)]
        sides = [self._thaw(side) if type(side) is bytes else side for side in sides]
        found = {}
        for slot, values in enumerate(zip(*sides, strict=True)):
            if values[0] is values[1] or slot in self._bookkeeping:
                continue
            mine, theirs = (self._fingerprint(value) for value in values)
            if mine != theirs:
                found[slot] = mine
        return found

    def track_changes(self) -> bool:
        """Add the attributes that have changed to snapshots. If any has, older ones are useless."""
        now = self._fingerprints()
        changed = sorted(
            k for k in now.keys() | self._baseline if now.get(k) != self._baseline.get(k)
        )
        for layer, name in changed:
            if (layer, name) in self._overlaps:
                raise SimulationError(f"attribute {name!r} shares memory with another; {CURE}")
            if isinstance(self.layers[layer], gym.Env) and stack.is_transparent(self.layers[layer]):
                self._bookkeeping.add(len(self._tracked))
            self._tracked.append((vars(self.layers[layer]), name))
        if changed:
            self._baseline = self._fingerprints()
        return bool(changed)

    def a_constant_has_changed(self) -> bool:
        """A quick part of `track_changes`: whether an untracked number or flag has a new value."""
        return any(
            (now := attributes.get(name)) is not value and type(now) in _ATOMS and now != value
            for attributes, name, value in self._constants
        )

    def readings(self) -> dict[tuple[int, str], Any]:
        """The attributes that change, by layer and name: numbers as they are, the rest as bytes."""
        layer_of = {id(attributes): i for i, attributes in enumerate(self._private)}
        found = {}
        for attributes, name in self._tracked:
            value = attributes.get(name)
            is_number = isinstance(value, int | float | np.number)
            found[layer_of[id(attributes)], name] = value if is_number else self._fingerprint(value)
        return found

    def pickled(self, holder: Any) -> bytes:
        """An object that holds this sandbox, which is entered, for another process to load."""
        buffer = io.BytesIO()
        _LayerPickler(buffer, self.layers).dump(holder)
        return buffer.getvalue()

    def after_loading(self) -> None:
        """In another process objects have other ids, so what rests on those is worked out anew."""
        self._uncopyable = {id(value): value for value in self._uncopyable.values()}
        self._baseline = self._fingerprints()

    def _users_state(self) -> Any:
        """What the user's `save` makes of the episode in progress, if there is one."""
        try:
            return _Missing if self._save is None else self._save(self._env)
        except (AttributeError, TypeError):  # The environment has not been reset yet.
            return _Missing

    def _private_copies(self) -> list[dict[str, Any]]:
        for value in itertools.chain.from_iterable(vars(layer).values() for layer in self.layers):
            try:
                self._freeze(value, {})
            except Exception:  # Fonts, locks and the like are shared, and taken to be constant.
                self._uncopyable[id(value)] = value
        copies: list[dict[str, Any]] = self._thaw(self._freeze([vars(x) for x in self.layers], {}))
        for attributes, layer in zip(copies, self.layers, strict=True):
            if not isinstance(layer, gym.Wrapper):
                attributes["_np_random"] = self._generators[np.random.Generator]
            elif _is_bypassed(layer):
                inner = next(x for x in stack.layers(layer) if not _is_bypassed(x))
                attributes["step"], attributes["reset"] = inner.step, inner.reset
            if isinstance(layer, TabularEnv):
                attributes["spares_draws"] = True
        return copies

    def _fingerprints(self) -> dict[tuple[int, str], Any]:
        """The bytes of each attribute that is not tracked. Objects in them are noted as static."""
        tracked = {(id(attributes), name) for attributes, name in self._tracked}
        prints: dict[tuple[int, str], Any] = {}
        self._static, self._constants = {}, []
        for i, attributes in enumerate(self._private):
            if self._save is not None and self.layers[i] is self._env.unwrapped:
                continue
            for name, value in attributes.items():
                if (id(attributes), name) not in tracked:
                    if type(value) in _ATOMS:
                        self._constants.append((attributes, name, value))
                    try:
                        prints[i, name] = self._freeze(value, {}, self._static)
                    except Exception:
                        prints[i, name] = id(value)
        return prints

    def _fingerprint(self, value: Any) -> bytes:
        if type(value) is np.ndarray and _is_flat(value):
            return b"".join([f"{value.shape}{value.dtype.char}".encode(), value.tobytes()])
        return self._freeze(value, self._static)

    def _freeze(self, value: Any, static: dict[int, Any], seen: Any = None) -> bytes:
        """Pickle `value`, referring to what is never copied. `seen` collects the other objects."""

        def reference(thing: Any) -> int | None:
            kind = type(thing)
            if kind in _ATOMS:
                return None
            thing = self._generators.get(kind, thing)
            kept = kind in self._generators or id(thing) in static or id(thing) in self._uncopyable
            if kept or (kind not in _CONTAINERS and isinstance(thing, _NEVER_COPIED)):
                self._referenced[id(thing)] = thing
                return id(thing)
            if seen is not None and kind not in _CONTAINERS:
                seen[id(thing)] = thing
            return None

        buffer = io.BytesIO()
        _Pickler(buffer, reference).dump(value)
        return buffer.getvalue()

    def _thaw(self, frozen: bytes) -> Any:
        return _Unpickler(io.BytesIO(frozen), self._referenced).load()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, reference: Callable[[Any], int | None]) -> None:
        self._reference = reference
        super().__init__(file, protocol=4)

    def persistent_id(self, obj: Any) -> int | None:
        return self._reference(obj)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: dict[int, Any]) -> None:
        self._shared = shared
        super().__init__(file)

    def persistent_load(self, pid: Any) -> Any:
        return self._shared[pid]


class _LayerPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends each layer with its attributes, where `EzPickle` would send its arguments alone."""

    def __init__(self, file: io.BytesIO, layers: list[Any]) -> None:
        super().__init__(file)
        self._layer_ids = set(map(id, layers))

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in self._layer_ids:
            return _blank, (type(obj),), vars(obj), None, None, _install
        return super().reducer_override(obj)


def _blank(kind: Any) -> Any:
    return kind.__new__(kind)


def _install(layer: Any, attributes: dict[str, Any]) -> None:
    layer.__dict__ = attributes


def _is_bypassed(layer: Any) -> bool:
    return stack.is_transparent(layer) and stack.kind_of(layer) in _BYPASSED


def _is_immutable(value: Any) -> bool:
    if type(value) is not tuple:
        return type(value) in _ATOMS or value is _Missing
    return _ATOMS.issuperset(map(type, value)) or all(map(_is_immutable, value))


def _is_flat(value: Any) -> bool:
    """Whether the value's own `copy` shares nothing that can change."""
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    return type(value) in _SHALLOW and all(map(_is_immutable, value))


def _layers_of(env: gym.Env[Any, Any]) -> list[Any]:
    """The wrappers, the environments in them, and their spaces, which have generators too."""
    layers: list[Any] = [env]
    for layer in layers:
        named = (getattr(layer, name, None) for name in ("observation_space", "action_space"))
        for value in (*vars(layer).values(), *named):
            for part in value if isinstance(value, list | tuple) and len(value) < 100 else [value]:
                if isinstance(part, gym.Env | gym.Space) and all(part is not x for x in layers):
                    layers.append(part)
    return layers


def _overlapping_arrays(layers: list[Any]) -> set[tuple[int, str]]:
    """Attributes that are views of one another, which a copy would part."""
    arrays = [
        ((i, name), value)
        for i, layer in enumerate(layers)
        for name, value in vars(layer).items()
        if isinstance(value, np.ndarray)
    ]
    pairs = itertools.permutations(arrays, 2)
    return {place for (place, a), (_, b) in pairs if a is not b and np.may_share_memory(a, b)}
