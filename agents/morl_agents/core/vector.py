"""Playing episodes side by side in a Gymnasium vector environment, in any autoreset mode."""

from collections.abc import Callable, Generator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from morl_agents.core.seeding import next_seed
from morl_envs.wrappers.declarations import declared

AnyEnv = gym.Env[Any, Any] | VectorEnv[Any, Any, Any]
Begin = Callable[[Any, Any, Any], Any]
"""Starts an episode from its observation, the preference that it brings or None, and its mask."""


def one_of(env: AnyEnv, new: bool = False) -> Any:
    """The environment itself, or one of a vector's; a `new` one is safe to step."""
    if not isinstance(env, VectorEnv):
        return env
    inner: Any = env
    while isinstance(inner, gym.vector.VectorWrapper):
        if not type(inner).__name__.endswith("RecordEpisodeStatistics"):
            raise TypeError(
                f"env is wrapped in the vector wrapper {type(inner).__name__}, whose effect cannot "
                "be checked; wrap each of its environments instead"
            )
        inner = inner.env
    if not hasattr(inner, "env_fns"):
        raise TypeError(
            f"env must be a synchronous or asynchronous vector environment, not {inner}"
        )
    return inner.envs[0] if hasattr(inner, "envs") and not new else inner.env_fns[0]()


def vector_episodes(
    env: Any, rng: np.random.Generator, n_objectives: int, steps: float, begin: Begin
) -> Generator[Any, None, None]:
    """Yield each episode as it ends, until so many steps have been counted in all.

    Those that are open when the caller stops are learned from, and not counted as episodes.
    """
    mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", AutoresetMode.NEXT_STEP))
    if n_objectives > 1:
        _require_vector_rewards(env.unwrapped, mode)
    has_masks = declared(one_of(env), "action_masks") is not None
    playing: dict[int, Any] = {}

    def unpack(observations: Any, infos: dict[str, Any]) -> tuple[list[Any], list[Any]]:
        masks = [_entry(infos, "action_mask", i) for i in range(env.num_envs)]
        if has_masks and "action_mask" not in infos:
            masks = list(env.unwrapped.call("action_masks"))
        return list(iterate(env.observation_space, observations)), masks

    def begin_in(fresh: Any, observations: Any, infos: dict[str, Any]) -> None:
        seen, masks = unpack(observations, infos)
        for i in np.flatnonzero(fresh).tolist():
            playing[i] = begin(seen[i], _entry(infos, "preference", i), masks[i])

    try:
        # Someone else may have seeded the copies since, which other processes would not show.
        begin_in(np.ones(env.num_envs), *env.reset(seed=next_seed(env, rng, None)))
        idle = playing[0].act()  # For an environment that this step only resets.
        while True:
            actions = [playing[i].act() if i in playing else idle for i in range(env.num_envs)]
            batch: Any = create_empty_array(env.single_action_space, env.num_envs)
            observations, rewards, terminated, truncated, infos = env.step(
                concatenate(env.single_action_space, actions, batch)
            )
            done, (seen, masks) = terminated | truncated, unpack(observations, infos)
            fresh = np.array([i not in playing for i in range(env.num_envs)])
            to_reset = np.zeros(env.num_envs, np.bool_)
            for i, episode in list(playing.items()):
                if done[i] and mode is AutoresetMode.SAME_STEP:
                    seen[i], fresh[i] = infos["final_obs"][i], True
                    masks[i] = _entry(infos["final_info"], "action_mask", i)
                ending = terminated[i], truncated[i]
                episode.report(actions[i], seen[i], rewards[i], *ending, masks[i])
                if (steps := steps - 1) <= 0:
                    episode.end()
                if episode.over:
                    to_reset[i] = mode is AutoresetMode.DISABLED or not done[i]
                    yield playing.pop(i)
                if steps <= 0:
                    return
            if fresh.any():
                begin_in(fresh, observations, infos)
            if to_reset.any():
                begin_in(to_reset, *env.reset(options={"reset_mask": to_reset.copy()}))
    finally:
        for episode in playing.values():
            episode.hand_over()


def _require_vector_rewards(env: Any, mode: AutoresetMode) -> None:
    """Gymnasium's own classes keep one number for each reward, or pay a plain 0 on a reset."""
    if type(env) is SyncVectorEnv or (
        type(env) is AsyncVectorEnv and mode is AutoresetMode.NEXT_STEP
    ):
        raise TypeError(
            f"Gymnasium's {type(env).__name__} cannot carry vector rewards; use "
            f"mo_gymnasium.wrappers.vector.MO{type(env).__name__}"
        )


def _entry(infos: dict[str, Any], key: str, i: int) -> Any:
    """What one environment's info holds under `key`, or None."""
    return infos[key][i] if key in infos and infos[f"_{key}"][i] else None
