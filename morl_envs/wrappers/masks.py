"""Finding the actions that an environment allows, by either of the usual conventions."""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from morl_envs.wrappers import stack
from morl_envs.wrappers.tabular_env import TabularEnv

MaskReader = Callable[[dict[str, Any]], Any]
_FROM_INFO = operator.methodcaller("get", "action_mask")


def mask_reader(env: stack.Env) -> MaskReader:
    """A function from the `info` of a reset or a step to the action mask, or None.

    It takes `info["action_mask"]`, or else asks `action_masks()`, as Stable-Baselines3 does. So
    call it straight after the reset or the step, and not once the episode has terminated.
    """
    layers = stack.layers(env)
    owner = next((x for x in layers if callable(getattr(x, "action_masks", None))), None)
    read: MaskReader = _FROM_INFO
    # A `TabularEnv` puts its mask in `info` wherever it rules something out.
    if owner is not None and getattr(type(owner), "action_masks", 0) is not TabularEnv.action_masks:
        read = functools.partial(_from_either, owner)
    else:
        owner = next((x for x in layers if stack.has_own_step(x)), layers[-1])
    for layer in reversed(layers[: layers.index(owner)]):
        if stack.kind_of(layer) == "TransformAction":
            read = functools.partial(_through, layer, read)
        elif stack.kind_of(layer) == "ActionWrapper":
            read = functools.partial(_past, layer, read)
    return read


def _from_either(owner: Any, info: dict[str, Any]) -> Any:
    if (mask := info.get("action_mask")) is not None:
        return mask
    mask, space = owner.action_masks(), owner.action_space
    if isinstance(space, gym.spaces.MultiDiscrete) and np.size(mask) == space.nvec.sum():
        # Stable-Baselines3 joins a mask for each part of the action, end to end.
        parts = np.split(np.ravel(mask), np.cumsum(space.nvec)[:-1])
        return np.ravel(functools.reduce(np.logical_and.outer, parts))
    return mask


def _through(wrapper: Any, read: MaskReader, info: dict[str, Any]) -> Any:
    """The mask of a wrapper's actions, from that of the actions that it turns them into."""
    mask, outer, inner = read(info), wrapper.action_space, wrapper.env.action_space
    if mask is None or not all(isinstance(x, gym.spaces.Discrete) for x in (outer, inner)):
        return mask
    return [mask[wrapper.action(outer.start + i) - inner.start] for i in range(outer.n)]


def _past(wrapper: Any, read: MaskReader, info: dict[str, Any]) -> Any:
    """The inner mask as it is. A user's own `action` may be random, so it is not asked."""
    if (mask := read(info)) is not None:
        warnings.warn(
            f"the action masks come from inside {type(wrapper).__name__}, and are taken to fit its "
            "actions too; if it renumbers them, use gymnasium.wrappers.TransformAction instead",
            stacklevel=1,
        )
    return mask
