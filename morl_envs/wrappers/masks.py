"""Action masks: where an environment keeps them, and what each of their usual forms means."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from morl_envs._support.arrays import Bools, Ints
from morl_envs.model.index import Index
from morl_envs.wrappers import stack
from morl_envs.wrappers.tabular_env import TabularEnv

KEY = "action_mask"
_MASKS_REMEMBERED = 10_000


class Allowed(np.ndarray[Any, Any]):
    """A mask that has been read: (A,), true for each allowed action, in the order of `Index`."""


class MaskReader:
    """Reads the actions that an environment allows, through all of its wrappers.

    A mask is looked for in a wrapper's `action_masks()`, as Stable-Baselines3 asks for it; then in
    `info["action_mask"]`, as in Gymnasium; then in the environment's own `action_masks()`; and last
    in the observation's "action_mask", as in PettingZoo and RLlib.

    Args:
        env: the environment; for a vector environment, one of its copies.
        ask: calls `action_masks()` in one copy of a vector environment, given its number.
    """

    def __init__(self, env: stack.Env, ask: Callable[[int], Any] | None = None) -> None:
        self._layers = layers = stack.layers(env)
        asked = next((x for x in layers if callable(getattr(x, "action_masks", None))), None)
        # A `TabularEnv` puts its mask in `info` wherever it rules something out.
        if asked is None or getattr(type(asked), "action_masks", None) is TabularEnv.action_masks:
            self._ask = None
        else:
            self._ask = ask or (lambda _: asked.action_masks())
        self._asked = asked
        self._asks_first = self._ask is not None and asked is not layers[-1]
        # A wrapper with a `step` of its own answers for the `info` that it returns.
        self._informant = next((x for x in layers if stack.has_own_step(x)), layers[-1])
        self._shower = next((x for x in reversed(layers) if _shows_a_mask(x)), None)
        self._remembered: dict[Any, Bools] = {}

    def __call__(self, observation: Any, info: Mapping[str, Any], copy: int = 0) -> Bools | None:
        """The allowed actions, or None if there is no mask.

        Call it straight after a reset or a step, and not once the episode has terminated.

        Raises:
            ValueError: the mask is in no known form, or a wrapper makes it unreadable.
        """
        if not self._asks_first and (mask := info.get(KEY)) is not None:
            return self._read(mask, self._informant, False)
        if self._ask is not None and (mask := self._ask(copy)) is not None:
            return self._read(mask, self._asked, True)
        if self._shower is not None:
            return self._read(self._shown_in(observation), self._shower, False)
        return None

    def _shown_in(self, observation: Any) -> Any:
        if isinstance(observation, Mapping) and KEY in observation:
            return observation[KEY]
        raise ValueError(
            "a wrapper has taken the action mask out of the observation, so forbidden actions "
            'would be played; let the environment give it in info["action_mask"] as well'
        )

    def _read(self, mask: Any, owner: Any, from_method: bool) -> Bools | None:
        """`_translate`, remembered, since every step passes here."""
        if type(mask) is not np.ndarray or mask.dtype.hasobject:
            return self._translate(mask, owner, from_method)
        key = mask.tobytes(), mask.dtype.num, from_method
        if (allowed := self._remembered.get(key)) is None:
            allowed = self._translate(mask, owner, from_method)
            if allowed is not None and len(self._remembered) < _MASKS_REMEMBERED:
                self._remembered[key] = allowed
        return allowed

    def _translate(self, mask: Any, owner: Any, from_method: bool) -> Bools | None:
        """From the actions of the layer that gave the mask to those of the outermost."""
        depth = self._layers.index(owner)
        if self._actions[0] is None or (inner := self._actions[depth]) is None:
            return None
        allowed = allowed_actions(mask, inner, joined=from_method)
        for wrapper, outer in zip(
            reversed(self._layers[:depth]), reversed(self._actions[:depth]), strict=True
        ):
            if not isinstance(wrapper, gym.ActionWrapper) or outer is None:
                continue
            if allowed.all():
                allowed = np.ones(len(outer), np.bool_)
            elif stack.kind_of(wrapper) == "TransformAction":
                allowed = allowed[[inner.find(wrapper.action(action)) for action in outer]]
            else:  # Its `action` may be random or have a memory, so it cannot be asked.
                raise ValueError(
                    f"the action masks come from inside {type(wrapper).__name__}, which may "
                    "renumber the actions; use gymnasium.wrappers.TransformAction, or give your "
                    "wrapper an action_masks() method for its own actions"
                )
            inner = outer
        return _marked(allowed, mask)

    @cached_property
    def _actions(self) -> list[Index | None]:
        """Each layer's actions; None where they are continuous, so that no mask can list them."""
        return [
            None if _is_continuous(x.action_space) else Index.of_actions(x.action_space)
            for x in self._layers
        ]


def _shows_a_mask(layer: stack.Env) -> bool:
    space = layer.observation_space
    return isinstance(space, gym.spaces.Dict) and KEY in space.spaces


def _is_continuous(space: gym.Space[Any]) -> bool:
    return isinstance(space, gym.spaces.Box) and space.dtype.kind == "f"


def allowed_actions(mask: Any, actions: Index, *, joined: bool = False) -> Bools:
    """A live state's mask in any of the usual forms, as (A,) true for each allowed action.

    For actions of several parts, a mask is one of these:

    - Gymnasium's, as `action_space.sample(mask=)` takes it;
    - Stable-Baselines3's, with the masks of the parts joined end to end;
    - an entry for each combination of the parts.

    Args:
        mask: as the environment or the user gave it.
        actions: numbers the actions.
        joined: the mask is Stable-Baselines3's, if its length fits that and the last form too.

    Raises:
        ValueError: it is in none of these forms, could be in two, or allows no action.
    """
    if type(mask) is Allowed and len(mask) == len(actions):
        return mask.view(np.bool_)
    try:
        if actions.form["kind"] in ("discrete", "label"):
            allowed = _flags(mask, len(actions))
        else:
            allowed = _of_parts(mask, actions, joined)
    except (_Misfit, KeyError, TypeError) as error:
        raise ValueError(
            f"the action mask {mask!r} cannot be read ({error}); give 1 or True for each allowed "
            "action and 0 or False for the others, and not logits, probabilities or indices"
        ) from None
    return _marked(allowed, mask)


class _Misfit(Exception):
    """A mask does not fit the form that it was tried for."""


def _marked(allowed: Bools, given: Any) -> Bools:
    if not allowed.any():
        raise ValueError(f"the action mask {given!r} allows no action; allow at least one")
    marked = allowed.view(Allowed)
    marked.setflags(write=False)
    return marked


def _numbers(mask: Any) -> NDArray[Any]:
    try:
        return np.asarray(mask, np.float64)
    except ValueError:
        raise _Misfit("it is not a row of numbers") from None


def _flags(mask: Any, length: int) -> Bools:
    values = _numbers(mask)
    if values.shape != (length,):
        raise _Misfit(f"it needs {length} entries")
    flags: Bools = values == 1
    if not (flags | (values == 0)).all():
        raise _Misfit("it has entries other than 0 and 1")
    return flags


def _of_parts(mask: Any, actions: Index, joined: bool) -> Bools:
    choices = np.array(actions.keys)
    choices -= choices.min(axis=0)  # (A, parts): the value that each action gives each part.
    sizes = choices.max(axis=0) + 1
    is_nested = isinstance(mask, Mapping) or any(np.ndim(part) for part in mask)
    if is_nested or (_is_binary(actions.form, sizes) and len(mask) == len(sizes)):
        return _combined(list(_gymnasium_parts(mask, actions.form, iter(sizes))), choices)
    if len(mask) != sizes.sum():
        return _flags(mask, len(actions))
    flags = _flags(mask, len(mask))
    by_parts = _combined(np.split(flags, sizes.cumsum()[:-1]), choices)
    if len(mask) == len(actions) and not joined and (by_parts != flags).any():
        raise ValueError(
            f"the action mask {mask!r} could list each part's values or each combination of "
            "them; give it as action_space.sample(mask=) takes it, or by an action_masks() method"
        )
    return by_parts


def _is_binary(form: dict[str, Any], sizes: Ints) -> bool:
    """Whether the actions are a MultiBinary space's, and not a MultiDiscrete's."""
    return form.get("dtype") == "int8" and bool((sizes == 2).all())


def _gymnasium_parts(mask: Any, form: dict[str, Any], sizes: Iterator[int]) -> Iterator[Bools]:
    """The mask of each part in turn, from one that is nested as the action space is."""
    if form["kind"] == "discrete":
        yield _flags(mask, next(sizes))
    elif "parts" in form:
        for name, part in zip(form.get("names", range(len(mask))), form["parts"], strict=False):
            yield from _gymnasium_parts(mask[name], part, sizes)
    elif isinstance(mask, np.ndarray) and mask.shape == tuple(form["shape"]) and mask.dtype != "O":
        if mask.dtype != np.int8 or not np.isin(mask, (0, 1, 2)).all():
            raise _Misfit("each switch needs an int8 that is 0 for off, 1 for on or 2 for either")
        for value in mask.ravel():
            next(sizes)
            yield np.array([value != 1, value != 0])
    else:
        rows = list(mask)
        for _ in form["shape"][1:]:
            rows = [row for group in rows for row in group]
        if len(rows) != math.prod(form["shape"]):
            raise _Misfit(f"it needs {math.prod(form['shape'])} parts")
        for row in rows:
            yield _flags(row, next(sizes))


def _combined(parts: list[Bools], choices: Ints) -> Bools:
    """An action is allowed if the value of each of its parts is."""
    if len(parts) != choices.shape[1]:
        raise _Misfit(f"it needs {choices.shape[1]} parts")
    allowed: Bools = np.all([part[v] for part, v in zip(parts, choices.T, strict=True)], axis=0)
    return allowed
