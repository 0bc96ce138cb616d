"""Stable-Baselines3's DQN, PPO and SAC, conditioned on each episode's preference."""

import contextlib
import importlib
import io
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from morl_agents.studies.baselines.base import SCALES, Baseline
from morl_agents.studies.learner import Context, check_settings, keywords_of, load_torch, require
from morl_agents.studies.spec import Settings
from morl_envs._support.arrays import Floats
from morl_envs.wrappers.scalarize import Scalarize

_RESERVED = ("policy", "env", "gamma", "seed", "device", "tensorboard_log", "_init_setup_model")


class _Conditioned(Baseline):
    """Sees the preference beside the observation, and is paid the weighted sum."""

    view = "one-hot"
    algorithm: ClassVar[str]

    def __init__(self) -> None:
        # SB3 imports the old gym if it is there, which prints a notice of its own end.
        with contextlib.suppress(ImportError), contextlib.redirect_stderr(io.StringIO()):
            importlib.import_module("gym")
        self._class = getattr(require("stable_baselines3", "sb3"), self.algorithm)
        load_torch("sb3")

    def build(self, context: Context, settings: Settings) -> None:
        check_settings(settings, [*keywords_of(self._class), *SCALES], _RESERVED)
        scales = {name: settings[name] for name in SCALES if name in settings}
        env = self._first_env(context, scales)
        chosen = self._defaults(context.budget.total) | settings
        self.agent = self._class(
            "MlpPolicy",
            Scalarize(env, context.draw_preference, show_preference=True),
            gamma=context.gamma,
            seed=context.seed,
            device="cpu",
            **{name: value for name, value in chosen.items() if name not in scales},
        )
        # Without a logger of its own, SB3 leaves an empty folder behind for every run.
        self.agent.set_logger(require("stable_baselines3.common.logger", "sb3").Logger(None, []))

    def train(self) -> None:
        self.agent.learn(self.context.budget.total)

    def choose(self, seen: Any, w: Floats) -> Any:
        return self.agent.predict(np.hstack([seen, w], dtype=np.float32), deterministic=True)[0]

    def save(self, folder: Path) -> None:
        self.agent.save(folder / "agent.zip")

    def _defaults(self, steps: int) -> Settings:
        """The settings that the spec's are laid over, for a budget."""
        return {}


class DQN(_Conditioned):
    algorithm = "DQN"
    scheduled = True
    alternatives = (
        {"learning_rate": 1e-3},
        {"exploration_fraction": 0.5},
        {"learning_rate": 1e-3, "gradient_steps": 4, "policy_kwargs": {"net_arch": [64, 64]}},
    )

    def _defaults(self, steps: int) -> Settings:
        # RL Baselines3 Zoo's for mountain car, with the two waits shortened for a small budget.
        return {
            "learning_rate": 4e-3,
            "batch_size": 128,
            "buffer_size": 10_000,
            "learning_starts": min(1000, steps // 10),
            "target_update_interval": int(np.clip(steps // 20, 16, 600)),
            "train_freq": 16,
            "gradient_steps": 8,
            "exploration_fraction": 0.2,
            "exploration_final_eps": 0.07,
            "policy_kwargs": {"net_arch": [256, 256]},
        }


class PPO(_Conditioned):
    algorithm = "PPO"
    scheduled = True
    action_spaces = (gym.spaces.Discrete, gym.spaces.Box)
    alternatives = (
        {"ent_coef": 0.05},
        {"learning_rate": 5e-3, "n_steps": 256, "batch_size": 128},
        {"learning_rate": 5e-3, "n_steps": 256, "batch_size": 128, "ent_coef": 0.05},
    )

    def _defaults(self, steps: int) -> Settings:
        # SB3's own, but with shorter rollouts where the budget holds fewer than 20 of them.
        return {"n_steps": 64 * int(np.clip(steps // (20 * 64), 1, 32))}


class SAC(_Conditioned):
    algorithm = "SAC"
    action_spaces = (gym.spaces.Box,)
    alternatives = (
        {"learning_rate": 1e-3},
        {"use_sde": True},
        {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [64, 64]}},
    )

    def _defaults(self, steps: int) -> Settings:
        return {"buffer_size": min(steps + 1, 1_000_000)}
