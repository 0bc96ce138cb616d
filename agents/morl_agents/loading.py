"""Loading an agent of any class."""

from typing import Any

import morl_agents.evaluation.best_fixed
import morl_agents.offline.agent  # noqa: F401
from morl_agents.algorithms.registry import AGENTS, agent_class
from morl_agents.core.agent import Agent
from morl_envs._support.archive import PathLike

# A class can be loaded once it has been defined, here or by the imports above.
for _name in AGENTS:
    agent_class(_name)


def load(
    path: PathLike,
    env: Any = None,
    **given: Any,
) -> Any:
    """The agent that `save` wrote. It acts at once, and with its `env` it can learn on.

    Args:
        path: the file.
        env: the environment that it learned on; for `ModelBasedEVI`, also a `GenerativeModel`.
        **given: the functions that could not be saved, such as `scalarize`, `bonus`, or `rewards`
            if new states may turn up; and `max_states` for `ModelBasedEVI`.

    Returns:
        An agent of the class that was saved.

    Raises:
        ValueError: the file is damaged or newer than this release; its class is your own and has
            not been imported; or `env` has other spaces.
    """
    return Agent.load(path, env, **given)
