"""An environment as a command names it: making it, and telling it from another."""

import ast
import os
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import msgspec

from morl_envs.envs.registry import SUITE, id_of


class Environment(msgspec.Struct):
    """How a command made its environment, so that a later one can make the same."""

    name: str
    """A registered id, or module:id."""
    arguments: dict[str, str] = {}
    """The values of `--env-arg`, as they were typed."""
    horizon: int | None = None
    """A finite `--horizon`, which is also the time limit unless the arguments give one."""
    max_states: int | None = None

    @property
    def imports_code(self) -> bool:
        """Whether making it imports a module. Only a name that the user has just typed may."""
        return ":" in self.name

    def make(self) -> Any:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        if self.name not in SUITE:
            import mo_gymnasium  # noqa: F401

        arguments = {key: _literal(value) for key, value in self.arguments.items()}
        if self.imports_code and str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))  # A user's module is most often beside them.
        if self.horizon is not None:
            arguments.setdefault("max_episode_steps", self.horizon)
            if self.name.startswith("morl_envs/"):
                arguments.setdefault("horizon", self.horizon)
        try:
            return gym.make(self.name, **{"disable_env_checker": True} | arguments)
        except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv) as error:
            ours = id_of(self.name.partition("-")[0])
            cure = f"Did you mean {ours}?" if ours in SUITE else "See morl list, or use module:id"
            raise ValueError(f"unknown environment {self.name!r}: {error} {cure}") from None
        except TypeError as error:  # Gymnasium appends every keyword argument to the message.
            raise TypeError(str(error).partition(" was raised from the environment")[0]) from error

    def difference(self, asked: "Environment") -> str | None:
        """How `asked` differs from this saved one. Arguments that it leaves out do not."""
        if asked.name != self.name:
            return f"the saved agent learned on {self.name}, not on {asked.name}"
        for key, value in asked.arguments.items():
            if key not in self.arguments or _literal(self.arguments[key]) != _literal(value):
                had = f"{key}={self.arguments[key]}" if key in self.arguments else f"no {key}"
                return f"the saved agent learned with {had}, not with --env-arg {key}={value}"
        return None


def _literal(text: str) -> Any:
    """A number, truth value, None or list if `text` spells one, and otherwise the text."""
    try:
        return ast.literal_eval(
            text.capitalize() if text.lower() in ("true", "false", "none") else text
        )
    except (ValueError, SyntaxError):
        return text
