"""Saving and loading agents. docs/agents.md describes the file."""

from typing import Any

import gymnasium as gym
import numpy as np

from morl_agents.algorithms.q_learning import BestFixedPolicy
from morl_agents.algorithms.registry import AGENTS
from morl_agents.certificates.assumptions import Assumptions
from morl_agents.core.agent import Agent
from morl_envs._support import checks
from morl_envs._support.archive import Arrays, PathLike, read_archive, write_archive
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards, Rewards
from morl_envs.model.index import Index
from morl_envs.wrappers.declarations import Task


def _classes() -> dict[str, type[Agent]]:
    from morl_agents.offline.logs import LogAgent

    return {**AGENTS, "best-fixed": BestFixedPolicy, "log": LogAgent}


def save(agent: Agent, path: PathLike) -> None:
    experience, assumed, known = agent.experience, agent.assumptions, agent.known_rewards
    names = {cls: name for name, cls in _classes().items()}
    header: dict[str, Any] = {
        "agent": next(names[cls] for cls in type(agent).__mro__ if cls in names),
        "gamma": agent.gamma,
        "horizon": agent.horizon,
        "objectives": agent.objectives,
        "minimize": np.flatnonzero(agent.signs < 0).tolist(),
        "reward_steps": experience.reward_steps,
        "unrecorded_steps": agent.steps - int(experience.visits.sum()),
        "generator": agent._rng.bit_generator.state,
        "deterministic": sorted(assumed.deterministic),
        "settings": agent._settings(),
    }
    arrays = experience.arrays() | {
        f"agent.{name}": array for name, array in agent._arrays().items()
    }
    arrays["reward_bounds"] = assumed.reward_bounds
    if assumed.return_bounds is not None:
        arrays["return_bounds"] = assumed.return_bounds
    header["states"], arrays["states"] = experience.states.to_data()
    header["actions"], arrays["actions"] = experience.actions.to_data()
    if known is not None:
        header["rewards_complete"], arrays["known_rewards"] = (
            known.complete,
            known.table_for(experience),
        )
    write_archive(path, "agent", header, arrays)


def load(
    path: PathLike,
    env: gym.Env[Any, Any] | None = None,
    *,
    rewards: Rewards | None = None,
    **options: Any,
) -> Any:
    """The agent that `save` wrote. It acts at once, and with its `env` it can learn on.

    Functions are not saved, so give these again: `rewards`, if that was a function and new states
    may turn up, and `scalarize`. For `ModelBasedEVI`, `env` may be a `GenerativeModel`.
    """
    with read_archive(path, "agent") as (header, arrays):
        agent = _rebuild(header, arrays)
    if rewards is not None:
        if agent.known_rewards is None or not callable(rewards):
            raise ValueError("rewards is only for an agent whose known rewards were a function")
        agent.known_rewards.function = rewards
    if (scalarize := options.pop("scalarize", None)) is not None:
        if getattr(agent, "scalarization", None) is None:
            raise ValueError("scalarize is only for an agent that learned with one")
        agent.scalarization.function = scalarize  # type: ignore[attr-defined]
    if env is not None:
        agent._attach(env, **options)
    elif options:
        raise TypeError(f"{next(iter(options))} needs env as well")
    return agent


def _rebuild(header: dict[str, Any], arrays: Arrays) -> Agent:
    states, actions = (
        Index.from_data(header[name], arrays[name]) for name in ("states", "actions")
    )
    objectives, steps = tuple(header["objectives"]), header["reward_steps"]
    horizon = header["horizon"] and checks.whole_number("horizon", header["horizon"])
    experience = Experience(states, actions, len(objectives), steps)
    experience.restore(arrays)
    known = None
    if "known_rewards" in arrays:
        table = arrays["known_rewards"].astype(np.float64, order="C")
        if len(table) != experience.n_pairs or (len(table) and table.shape[2] != len(objectives)):
            raise ValueError("known_rewards has the wrong shape")
        known = KnownRewards(table, None, header["rewards_complete"])
    for name in ("reward_bounds", "return_bounds"):
        bounds = arrays.get(name)
        if bounds is not None and (bounds.shape != (2, len(objectives)) or bounds.dtype != float):
            raise ValueError(f"{name} has the wrong shape or type")
    agent = object.__new__(_classes()[header["agent"]])
    terms = Task(header["gamma"], horizon, objectives, steps, arrays["reward_bounds"])
    Agent.__init__(agent, experience, terms, minimize=header["minimize"], known=known)
    agent._rng.bit_generator.state = header["generator"]
    agent._unrecorded_steps = header["unrecorded_steps"]
    agent.assumptions = Assumptions(
        arrays["reward_bounds"], arrays.get("return_bounds"), frozenset(header["deterministic"])
    )
    own = {
        name.removeprefix("agent."): a for name, a in arrays.items() if name.startswith("agent.")
    }
    agent._restore(header["settings"], own)
    return agent
