"""Watching whether a step of an environment draws a random number.

Up to its first draw, a step is a fixed function of the state and the action. So a pair that once
finished without a draw always gives the same result, unless its randomness cannot be seen.
"""

import gc
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from morl_envs.model.momdp import MOMDP
from morl_envs.model.sampling import ModelSampler
from morl_envs.wrappers import stack
from morl_envs.wrappers.tabular_env import TabularEnv


class Unwatched:
    """A base for what a wrapper holds that has no part in its steps, and is costly to search."""


_GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
_NOT_SEARCHED = (
    *(int, float, str, bytes, type(None), np.ndarray, np.generic),
    *(MOMDP, ModelSampler, Unwatched),
)
# The code of these keeps no generator of its own, apart from the two global ones.
_LIBRARIES = {
    *sys.stdlib_module_names,
    *("numpy", "scipy", "numba", "pandas", "matplotlib", "pygame", "gymnasium", "morl_envs"),
} - {"__main__"}
_LARGE_ATTRIBUTE, _TOO_LARGE_TO_WATCH = 100, 10_000
_SMALL_BATCH = 100


class DrawWatcher:
    """Steps or resets an environment for real, and says whether that drew a random number.

    It watches the global generators of `random` and NumPy, and those that it finds in the
    attributes of the wrappers, the environment and their spaces, at any depth, or in the closures
    and global variables of their code. It cannot see one in compiled code, or one that is made
    and dropped within a step. A call takes some tenths of a millisecond, so make one for each pair.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._env, self._layers = env, stack.layers(env)
        self._searched: dict[int, tuple[Any, list[Any]]] = {}
        """Large attributes, such as a table of transitions, and the generators to watch in each."""
        self._in_code = self._search(map(type, self._layers))[0]

    def step(self, action: Any) -> tuple[Any, bool]:
        """What `env.step` returns, and whether it drew."""
        return self._watch(lambda: self._env.step(action))

    def reset(self, **options: Any) -> tuple[Any, bool]:
        """What `env.reset` returns, and whether it drew. Seeding counts as a draw."""
        return self._watch(lambda: self._env.reset(**options))

    def generators(self) -> list[Any]:
        """All that can be seen now. The modules `random` and `np.random` stand for their own."""
        found = [random, np.random, *self._in_code]
        for layer in self._layers:
            for value in vars(layer).values():
                if not issubclass(type(value), _NOT_SEARCHED):
                    found += self._generators_in(value)
        return found

    def _generators_in(self, attribute: Any) -> list[Any]:
        if id(attribute) in self._searched:
            return self._searched[id(attribute)][1]
        generators, size = self._search([attribute])
        if generators and size > _TOO_LARGE_TO_WATCH:
            # Only a search at every step would show that one of them was replaced, and that is
            # too slow. So this stands for them, and every step counts as having drawn.
            generators = [random.SystemRandom()]
            self._searched[id(attribute)] = attribute, generators
        elif not generators and size > _LARGE_ATTRIBUTE and not isinstance(attribute, gym.Space):
            self._searched[id(attribute)] = attribute, []
        return generators

    def _watch(self, call: Callable[[], Any]) -> tuple[Any, bool]:
        before, inner = self._states(), self._layers[-1]
        spared = isinstance(inner, TabularEnv) and not inner.spares_draws
        if spared:
            inner.spares_draws = True
        try:
            result = call()
        finally:
            if spared:
                del inner.spares_draws
        return result, self._states() != before

    def _states(self) -> dict[int, Any]:
        return {id(generator): state_of(generator) for generator in self.generators()}

    def _search(self, roots: Iterable[Any]) -> tuple[list[Any], int]:
        """The generators that can be reached from `roots`, and the count of objects on the way."""
        waiting, seen, found = list(roots), {id(layer): layer for layer in self._layers}, []
        while waiting:
            item = waiting.pop()
            kind = type(item)  # `isinstance` would ask the item, and a dead proxy raises.
            if issubclass(kind, _NOT_SEARCHED) or id(item) in seen:
                continue
            seen[id(item)] = item
            if issubclass(kind, _GENERATORS):
                found.append(item)
            elif kind is types.FunctionType:
                waiting += _used_by(item)
            elif issubclass(kind, type):
                if not _in_a_library(item.__module__):
                    waiting += [*vars(item).values(), *item.__bases__]
            elif not issubclass(kind, types.ModuleType):
                waiting += gc.get_referents(item)
        return found, len(seen)


class PairWatcher:
    """Finds the pairs that draw nothing, among those that a simulator samples batch by batch.

    Reading a generator's state can cost more than a step. So in a large batch only those that
    have been seen in use are compared around each pair, and the others around the whole batch.
    """

    def __init__(self, generators: Iterable[Any]) -> None:
        self._generators = list({id(generator): generator for generator in generators}.values())
        self._in_use: list[Any] = []
        self.drew: set[Any] = set()
        """The pairs that are known to draw."""

    def states(self) -> list[Any]:
        return list(map(state_of, self._generators))

    def drew_nothing(self, batch: Iterable[Any], size: int) -> list[Any]:
        """Those of `batch`, which yields each pair once it is sampled, that drew no number."""
        watched = self._generators if size <= _SMALL_BATCH else self._in_use
        before, last, certain = self.states(), list(map(state_of, watched)), []
        for pair in batch:
            if (now := list(map(state_of, watched))) == last:
                certain.append(pair)
            else:
                self.drew.add(pair)
            last = now
        compared = zip(self._generators, before, self.states(), strict=True)
        self._in_use = [g for g, old, new in compared if old != new or g in self._in_use]
        # If one that was not watched has moved, any of these pairs may have drawn from it.
        return certain if len(self._in_use) <= len(watched) else []


def state_of(generator: Any) -> Any:
    """A value that compares equal for as long as nothing is drawn from a generator."""
    if isinstance(generator, random.SystemRandom):
        return object()  # It has no state to show, so it always counts as drawn from.
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    source = getattr(generator, "bit_generator", generator)
    return pickle.dumps(source.state), getattr(source.seed_seq, "n_children_spawned", 0)


def _in_a_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _used_by(function: types.FunctionType) -> list[Any]:
    """A function's closure and defaults, and the global variables that its code names."""
    used: list[Any] = [function.__closure__, function.__defaults__, function.__kwdefaults__]
    if _in_a_library(function.__module__):
        return used
    codes, names = [function.__code__], set[str]()
    for code in codes:
        names.update(code.co_names)
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    used += map(function.__globals__.get, names)
    modules = [x for x in used if issubclass(type(x), types.ModuleType)]
    modules = [module for module in modules if not _in_a_library(module.__name__)]
    return used + [vars(module).get(name) for module in modules for name in names]
