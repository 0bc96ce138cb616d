"""Naming environments on the command line, and the command `morl list`."""

import os
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym

from morl_agents.cli import options
from morl_agents.cli.output import print_table
from morl_envs._support import checks
from morl_envs.envs.registry import SUITE, id_of

_OTHERS = {
    "deep-sea-treasure-v0": "MO-Gymnasium: treasure against time",
    "deep-sea-treasure-concave-v0": "MO-Gymnasium: the same with a concave front",
    "fruit-tree-v0": "MO-Gymnasium: six nutrients",
    "resource-gathering-v0": "MO-Gymnasium: gold and gems against enemies",
    "fishwood-v0": "MO-Gymnasium: fish against wood",
    "four-room-v0": "MO-Gymnasium: three kinds of item (needs --max-states 600000)",
    "FrozenLake-v1": "Gymnasium, one objective; so are CliffWalking-v1 and Taxi-v4",
}


def list_environments() -> None:
    """List the suite, and other finite environments that are installed with it."""
    print("The suite, for morl train and morl solve:")
    print_table(list(SUITE.items()), left=True)
    print("\nFor morl train, like any other registered id or module:id:")
    print_table(list(_OTHERS.items()), left=True)


def make_env(name: str, env_args: options.Many, horizon: int | None) -> Any:
    """The environment with this id, with the keyword arguments of `--env-arg`."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import mo_gymnasium  # noqa: F401

    from morl_envs.wrappers.declarations import name_objectives

    arguments = {
        key: options.literal(value) for key, value in options.assignments("--env-arg", env_args)
    }
    if ":" in name and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # A user's module is most often beside them.
    if horizon is not None:
        arguments.setdefault("max_episode_steps", checks.whole_number("--horizon", horizon))
        if name.startswith("morl_envs/"):
            arguments.setdefault("horizon", horizon)
    try:
        env: Any = gym.make(name, **{"disable_env_checker": True} | arguments)
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv) as error:
        ours = id_of(name.partition("-")[0])
        cure = f"Did you mean {ours}?" if ours in SUITE else "See morl list, or use module:id"
        raise ValueError(f"unknown environment {name!r}: {error} {cure}") from None
    except TypeError as error:
        raise TypeError(str(error).partition(" was raised from the environment")[0]) from error
    name_objectives(env)
    return env
