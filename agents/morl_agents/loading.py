"""Loading an agent of any class."""

from typing import Any

import morl_agents.evaluation.best_fixed
import morl_agents.offline.agent  # noqa: F401
from morl_agents.algorithms.registry import AGENTS, agent_class
from morl_agents.core.agent import Agent
from morl_envs._support.archive import PathLike
from morl_envs.counts.known_rewards import Rewards

# A class can be loaded once it has been defined, here or by the imports above.
for _name in AGENTS:
    agent_class(_name)


def load(
    path: PathLike,
    env: Any = None,
    *,
    rewards: Rewards | None = None,
    **given: Any,
) -> Any:
    """The agent that `save` wrote. It acts at once, and with its `env` it can learn on.

    Args:
        path: the file.
        env: the environment that it learned on; for `ModelBasedEVI`, also a `GenerativeModel`.
        rewards: the function of known rewards again, if new states may turn up.
        **given: the functions that could not be saved, such as `scalarize` or `bonus`; and
            `max_states` for `ModelBasedEVI`.

    Returns:
        An agent of the class that was saved.

    Raises:
        ValueError: the file is damaged or newer than this release; its class is your own and has
            not been imported; or `env` has other spaces.
    """
    return Agent.load(path, env, rewards=rewards, **given)
