"""The public surface as plain data. Run it on a release to print that release's record."""

import importlib
import inspect
import json
import re

import gymnasium as gym
import typer

import morl_agents
import morl_envs
from morl_agents.cli import app


def parameters(function):
    """The names that can be given by position, in order; then "*" and the keywords."""
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    named = [p for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    spelled = {p: p.name + "=" * (p.default is not p.empty) for p in named}
    positional = [spelled[p] for p in named if p.kind is not p.KEYWORD_ONLY]
    return [*positional, "*", *(spelled[p] for p in named if p.kind is p.KEYWORD_ONLY)]


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("morl_")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    names |= {name for base in ours for name in re.findall(r"self\.(\w+)", inspect.getsource(base))}
    return sorted(name for name in names if not name.startswith("_"))


def surface():
    found = {}
    for package in (morl_envs, morl_agents):
        for name in package.__all__:
            item = getattr(package, name)
            # Only `solve` can make a Solution, whose arguments are not public.
            found[f"{package.__name__}.{name}"] = [] if name == "Solution" else parameters(item)
            for member in members(item) if isinstance(item, type) else ():
                method = getattr(item, member, None)
                found[f"{package.__name__}.{name}.{member}"] = (
                    parameters(method) if inspect.isroutine(method) else []
                )
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for p in command.params for flag in p.opts if flag.startswith("-")]
        found[f"morl {name}"] = ["*", *(f"{flag}=" for flag in flags)]
    for name, spec in gym.registry.items():
        if name.startswith("morl_envs/"):
            module, _, maker = spec.entry_point.partition(":")
            found[f"{name} {spec.entry_point}"] = parameters(
                getattr(importlib.import_module(module), maker)
            )
    return found


if __name__ == "__main__":
    lines = [f"{json.dumps(k)}: {json.dumps(' '.join(v))}" for k, v in surface().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
