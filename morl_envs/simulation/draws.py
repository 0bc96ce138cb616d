"""An environment's random numbers: private ones for sampling, and whether a step draws any.

Up to its first draw, a step is a fixed function of the state and the action. So a pair that once
finished without a draw always gives the same result, unless its chance comes from a source that is
not watched. That is why `deterministic="observed"` is an assumption.
"""

import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from morl_envs.wrappers import stack
from morl_envs.wrappers.tabular_env import TabularEnv

_GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
_KNOWN_PACKAGES = ("morl_envs.", "gymnasium.", "mo_gymnasium.")
# These standard classes run a function of the user's, or draw from JAX's keys.
_OPAQUE = {"TransformAction", "TransformObservation", "TransformReward", "FunctionalJaxEnv"}
# In a batch of up to this many pairs, every generator is compared around each pair.
_SMALL_BATCH = 100


class RandomStreams:
    """The generators that an environment draws from while it is sampled.

    Seeding them all again repeats a step exactly, in this process or in another.

    Attributes:
        by_type: a private generator of each kind, to stand in for the environment's own.
        seeds: the source of every seed, and of the random actions of the checks.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        kinds = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
        self._numpy, self._legacy, self._python = kinds
        self.by_type: dict[type, Any] = {type(generator): generator for generator in kinds}
        self._state: dict[str, Any] = dict(self._numpy.bit_generator.state)
        self.draw_seeds_from(rng)

    def draw_seeds_from(self, rng: np.random.Generator) -> None:
        self.seeds = random.Random(rng.bytes(16))

    def new_seed(self) -> int:
        return self.seeds.getrandbits(256)

    def seed(self, seed: int) -> None:
        """Seed every generator, each with its own bits. The streams must be `installed`."""
        self._state["state"]["state"] = seed >> 128
        self._numpy.bit_generator.state = self._state
        self._legacy.seed(seed & 0xFFFFFFFF)
        self._python.seed(seed >> 32 & 0xFFFFFFFF)
        np.random.seed(seed >> 64 & 0xFFFFFFFF)  # noqa: NPY002
        random.seed(seed >> 96 & 0xFFFFFFFF)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Seed the streams anew, and give the user's two global generators back afterwards."""
        pythons, numpys = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            self.seed(self.new_seed())
            yield
        finally:
            random.setstate(pythons)
            np.random.set_state(numpys)  # noqa: NPY002


def shows_its_draws(env: gym.Env[Any, Any]) -> bool:
    """Whether `deterministic="observed"` may be assumed of `env` without asking the user.

    That holds for our own, Gymnasium's and MO-Gymnasium's environments, which are known to draw
    from watched generators alone, as long as no wrapper runs code of the user's.
    """
    for layer in stack.layers(env):
        kind = type(layer)
        if not kind.__module__.startswith(_KNOWN_PACKAGES) or {"step", "reset"} & set(vars(layer)):
            return False
        if kind.__name__ in _OPAQUE or kind.__mro__[1].__name__ == "FunctionalJaxEnv":
            return False
    return True


def generators_of(env: gym.Env[Any, Any]) -> list[Any]:
    """The two global generators, and those that the wrappers, the environment and their spaces
    hold directly as attributes. The modules `random` and `np.random` stand for their own.
    """
    layers = stack.layers(env)
    spaces = [x for layer in layers for x in vars(layer).values() if issubclass(type(x), gym.Space)]
    held = [value for holder in layers + spaces for value in vars(holder).values()]
    return [random, np.random, *(x for x in held if issubclass(type(x), _GENERATORS))]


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


class DrawWatcher:
    """Steps or resets an environment for real, and says whether that drew a random number.

    A call takes about a tenth of a millisecond, so make one for each pair and not for each step.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._env = env

    def step(self, action: Any) -> tuple[Any, bool]:
        """What `env.step` returns, and whether it drew."""
        return self._watch(lambda: self._env.step(action))

    def reset(self, **options: Any) -> tuple[Any, bool]:
        """What `env.reset` returns, and whether it drew. Seeding counts as a draw."""
        return self._watch(lambda: self._env.reset(**options))

    def _watch(self, call: Callable[[], Any]) -> tuple[Any, bool]:
        before, inner = self._states(), self._env.unwrapped
        if isinstance(inner, TabularEnv) and not inner.spares_draws:
            inner.spares_draws = True
            try:
                result = call()
            finally:
                del inner.spares_draws
        else:
            result = call()
        return result, self._states() != before

    def _states(self) -> dict[int, Any]:
        return {id(generator): state_of(generator) for generator in generators_of(self._env)}


class PairWatcher:
    """Finds the pairs that draw nothing, among those that a simulator samples batch by batch.

    Reading a generator's state can cost more than a step. So in a large batch only those that
    have been seen in use are compared around each pair, and the others around the whole batch.

    Attributes:
        drew: the pairs that are known to draw.
        uses_globals: whether one of them draws from `random` or `np.random`.
    """

    def __init__(self, generators: Iterable[Any]) -> None:
        self._generators = list({id(generator): generator for generator in generators}.values())
        self._in_use: list[Any] = []
        self.drew: set[Any] = set()
        self.uses_globals = False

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
        self.uses_globals = random in self._in_use or np.random in self._in_use
        # If one that was not watched has moved, any of these pairs may have drawn from it.
        return certain if len(self._in_use) <= len(watched) else []
