"""A bare `step` of each environment of the suite, against that of deep-sea-treasure-v0."""

from typing import Any

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np

from benchmarks.measuring import best_time, compare
from morl_envs.envs.registry import SUITE

STEPS = 20_000


def seconds_a_step(env: gym.Env[Any, Any]) -> float:
    """Replays one random walk on the unwrapped environment, with the resets that it needs."""
    env, rng, actions = env.unwrapped, np.random.default_rng(0), []
    _, info = env.reset(seed=0)
    for _ in range(STEPS):
        legal = np.flatnonzero(info.get("action_mask", np.ones(env.action_space.n)))
        actions.append(int(rng.choice(legal)))
        _, _, terminated, truncated, info = env.step(actions[-1])
        if terminated or truncated:
            _, info = env.reset()

    def walk() -> None:
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return best_time(walk)[0] / STEPS


def run() -> None:
    theirs = seconds_a_step(mo_gym.make("deep-sea-treasure-v0"))
    for name in SUITE:
        compare(name, seconds_a_step(gym.make(name)), theirs, "deep-sea-treasure-v0", 1)
