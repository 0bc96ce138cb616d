"""Naming environments on the command line, and the command `morl list`."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version

from morl_agents.cli import options
from morl_agents.cli.output import print_table
from morl_envs._support import checks
from morl_envs.envs.registry import SUITE, id_of

_MO_GYMNASIUM = {
    "deep-sea-treasure-v0": "treasure against time",
    "deep-sea-treasure-concave-v0": "the same with a concave front, for --pareto",
    "fruit-tree-v0": "six nutrients",
    "resource-gathering-v0": "gold and gems against enemies",
    "fishwood-v0": "fish against wood",
    "four-room-v0": "three kinds of item (needs --max-states 600000)",
    "mo-mountaincar-v0": "time against effort (continuous observations)",
}
# Their versions differ between releases of Gymnasium.
_GYMNASIUM = {
    "FrozenLake": "cross slippery ice",
    "CliffWalking": "walk along a cliff",
    "Taxi": "fetch and deliver a passenger",
}
# These environments explain their actions only in their documentation.
_ACTION_NAMES = {
    "DeepSeaTreasure": "up down left right",
    "ResourceGathering": "up down left right",
    "FruitTreeEnv": "left right",
    "FishWood": "fish wood",
    "FourRoom": "left up right down",
    "MOMountainCar": "left coast right",
    "FrozenLakeEnv": "left down right up",
    "CliffWalkingEnv": "up right down left",
    "TaxiEnv": "south north east west pickup dropoff",
}


def list_environments() -> None:
    """List the suite, and other environments that are installed with it."""
    print("The suite, for morl train and morl solve:")
    print_table(list(SUITE.items()), left=True)
    others = [(name, f"MO-Gymnasium: {text}") for name, text in _MO_GYMNASIUM.items()]
    for name, text in _GYMNASIUM.items():
        if (version := find_highest_version(None, name)) is not None:
            others.append((f"{name}-v{version}", f"Gymnasium, one objective: {text}"))
    print("\nFor morl train, like any other registered id or module:id:")
    print_table(others, left=True)


def make_env(name: str, env_args: Mapping[str, str], horizon: int | None) -> Any:
    """The environment with this id, with the keyword arguments of `--env-arg`."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if name not in SUITE:
        import mo_gymnasium  # noqa: F401

    arguments = {key: options.literal(value) for key, value in env_args.items()}
    if ":" in name and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # A user's module is most often beside them.
    if horizon is not None:
        arguments.setdefault("max_episode_steps", checks.whole_number("--horizon", horizon))
        if name.startswith("morl_envs/"):
            arguments.setdefault("horizon", horizon)
    try:
        return gym.make(name, **{"disable_env_checker": True} | arguments)
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv) as error:
        ours = id_of(name.partition("-")[0])
        cure = f"Did you mean {ours}?" if ours in SUITE else "See morl list, or use module:id"
        raise ValueError(f"unknown environment {name!r}: {error} {cure}") from None
    except TypeError as error:
        raise TypeError(str(error).partition(" was raised from the environment")[0]) from error


def action_names(env: gym.Env[Any, Any]) -> list[str]:
    """What each action means, if the environment is well known or says so as Atari's do."""
    kind = type(env.unwrapped)
    if env.action_space is not env.unwrapped.action_space:
        return []
    if kind.__module__.startswith(("gymnasium.", "mo_gymnasium.")):
        return _ACTION_NAMES.get(kind.__name__, "").split()
    return [str(name) for name in getattr(env.unwrapped, "get_action_meanings", list)()]
