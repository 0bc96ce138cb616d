"""What the command line knows of environments: `morl list`, their agents and their actions."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version

from morl_agents.cli.terminal import table_lines
from morl_envs.envs.registry import SUITE

_MO_GYMNASIUM = {
    "deep-sea-treasure-v0": "treasure against time",
    "deep-sea-treasure-concave-v0": "the same with a concave front, for --pareto",
    "fruit-tree-v0": "six nutrients",
    "resource-gathering-v0": "gold and gems against enemies",
    "fishwood-v0": "fish against wood",
    "four-room-v0": "three kinds of item",
    "mo-mountaincar-v0": "time against effort (continuous observations)",
    "minecart-v0": "two ores against fuel (continuous; needs the extra [neural])",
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
    print(*table_lines(list(SUITE.items()), left=True), sep="\n")
    others = [(name, f"MO-Gymnasium: {text}") for name, text in _MO_GYMNASIUM.items()]
    for name, text in _GYMNASIUM.items():
        if (version := find_highest_version(None, name)) is not None:
            others.append((f"{name}-v{version}", f"Gymnasium, one objective: {text}"))
    print("\nFor morl train, like any other registered id or module:id:")
    print(*table_lines(others, left=True), sep="\n")


def default_agent(env: gym.Env[Any, Any]) -> str:
    """The name of the agent that suits the spaces.

    Raises:
        ValueError: no agent takes them, or the one that does needs an extra that is missing.
    """
    from morl_agents.continuous.spaces import agent_for, has_images
    from morl_envs.model.index import Index
    from morl_envs.simulation.probing import require_finite

    try:
        Index.of_actions(env.action_space)
        require_finite(env)
        is_finite = not has_images(env.observation_space)
    except ValueError:
        is_finite = False
    return "evi" if is_finite else agent_for(env).name


def action_names(env: gym.Env[Any, Any]) -> list[str]:
    """What each action means, if the environment is well known or says so as Atari's do."""
    kind = type(env.unwrapped)
    if env.action_space is not env.unwrapped.action_space:
        return []
    if kind.__module__.startswith(("gymnasium.", "mo_gymnasium.")):
        return _ACTION_NAMES.get(kind.__name__, "").split()
    return [str(name) for name in getattr(env.unwrapped, "get_action_meanings", list)()]
