"""The entry points of `gym.make_vec`, whose own vector environments refuse vector rewards."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv

from morl_envs._support import checks
from morl_envs.envs.registry import ENTRIES, id_of


def _make_vector(env_id: str, num_envs: int, **arguments: Any) -> Any:
    num_envs = checks.whole_number("num_envs", num_envs)
    # Copies share the immutable model, so it is built and stored once.
    env = gym.make(env_id, **arguments)
    return MOSyncVectorEnv([partial(copy.deepcopy, env)] * num_envs)


def __getattr__(name: str) -> Callable[..., Any]:
    """One entry point for each environment, since Gymnasium does not pass the id to it."""
    if name not in ENTRIES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return partial(_make_vector, id_of(name))
