"""Stable-Baselines3's DQN and PPO, conditioned on each episode's preference."""

import contextlib
import importlib
import io
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from morl_agents.studies.baselines import base
from morl_agents.studies.baselines.base import Baseline, Context, EnvMaker, keywords_of, require
from morl_agents.studies.baselines.networks import for_each_pair, load_torch
from morl_envs._support.arrays import Floats, Ints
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

    def check(self, settings: Mapping[str, Any]) -> None:
        base.check_settings(settings, keywords_of(self._class), _RESERVED)

    def build(self, make_env: EnvMaker, context: Context, settings: Mapping[str, Any]) -> None:
        self._steps = context.steps
        self.agent = self._class(
            "MlpPolicy",
            Scalarize(make_env(), show_preference=True),
            gamma=context.gamma,
            seed=context.seed,
            device="cpu",
            **{**self._defaults(context), **settings},
        )
        # Without a logger of its own, SB3 leaves an empty folder behind for every run.
        self.agent.set_logger(require("stable_baselines3.common.logger", "sb3").Logger(None, []))

    def train(self) -> None:
        self.agent.learn(self._steps)

    def actions(self, observations: Sequence[Any], steps: Ints, preferences: Floats) -> Ints:
        def choose(seen: Any, weights: Any) -> Any:
            return self.agent.predict(np.hstack([seen, weights]), deterministic=True)[0]

        return for_each_pair(choose, observations, preferences)

    @abstractmethod
    def _defaults(self, context: Context) -> dict[str, Any]:
        """The settings that the spec's are laid over."""


class DQN(_Conditioned):
    algorithm = "DQN"
    alternatives = (
        {"learning_rate": 1e-3},
        {"exploration_fraction": 0.5},
        {"learning_rate": 1e-3, "gradient_steps": 4, "policy_kwargs": {"net_arch": [64, 64]}},
    )

    def _defaults(self, context: Context) -> dict[str, Any]:
        # RL Baselines3 Zoo's for mountain car, with the two waits shortened for a small budget.
        return {
            "learning_rate": 4e-3,
            "batch_size": 128,
            "buffer_size": 10_000,
            "learning_starts": min(1000, context.steps // 10),
            "target_update_interval": int(np.clip(context.steps // 20, 16, 600)),
            "train_freq": 16,
            "gradient_steps": 8,
            "exploration_fraction": 0.2,
            "exploration_final_eps": 0.07,
            "policy_kwargs": {"net_arch": [256, 256]},
        }


class PPO(_Conditioned):
    algorithm = "PPO"
    alternatives = (
        {"ent_coef": 0.05},
        {"learning_rate": 5e-3, "n_steps": 256, "batch_size": 128},
        {"learning_rate": 5e-3, "n_steps": 256, "batch_size": 128, "ent_coef": 0.05},
    )

    def _defaults(self, context: Context) -> dict[str, Any]:
        # SB3's own, but with shorter rollouts where the budget holds fewer than 20 of them.
        return {"n_steps": 64 * int(np.clip(context.steps // (20 * 64), 1, 32))}
