"""A bare `step` of each environment of the suite, against that of deep-sea-treasure-v0."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np

from benchmarks.measuring import best_in_turns, compare
from morl_envs.envs.registry import SUITE

STEPS = 10_000


def bare_walk(env: gym.Env[Any, Any]) -> Callable[[], tuple[float, None]]:
    """A timed replay of one random walk on the unwrapped environment, without its resets."""
    env, rng, actions = env.unwrapped, np.random.default_rng(0), []
    _, info = env.reset(seed=0)
    for _ in range(STEPS):
        legal = np.flatnonzero(info.get("action_mask", np.ones(env.action_space.n)))
        actions.append(int(rng.choice(legal)))
        _, _, terminated, truncated, info = env.step(actions[-1])
        if terminated or truncated:
            _, info = env.reset()

    def walk() -> tuple[float, None]:
        env.reset(seed=0)
        seconds, started = 0.0, time.perf_counter()
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                seconds += time.perf_counter() - started
                env.reset()
                started = time.perf_counter()
        return seconds + time.perf_counter() - started, None

    return walk


def run() -> None:
    treasure = bare_walk(mo_gym.make("deep-sea-treasure-v0"))
    for name in SUITE:
        (ours, _), (theirs, _) = best_in_turns(bare_walk(gym.make(name)), treasure)
        compare(name, ours / STEPS, theirs / STEPS, "deep-sea-treasure-v0")
