"""What the agents of morl-baselines share."""

import os
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium as gym

from morl_agents.studies.baselines import base
from morl_agents.studies.baselines.base import Baseline, Context, EnvMaker, keywords_of, require
from morl_agents.studies.baselines.networks import load_torch

_RESERVED = (
    *("env", "gamma", "seed", "device", "log", "ref_point"),
    *("project_name", "experiment_name", "wandb_entity", "group"),
)


class MorlBaseline(Baseline):
    """Settings go to the constructor, except `train_settings`, which go to `train`."""

    path: ClassVar[str]
    train_settings: ClassVar[tuple[str, ...]] = ()
    fixed: ClassVar[tuple[str, ...]] = ()
    """Arguments that would make this another algorithm."""

    def __init__(self) -> None:
        os.environ["WANDB_MODE"] = "disabled"
        module, _, name = self.path.rpartition(".")
        self._class = getattr(require(f"morl_baselines.multi_policy.{module}", "baselines"), name)
        self._torch = load_torch("baselines")
        # Its first call spends a second on imports.
        require("morl_baselines.common.weights", "baselines").equally_spaced_weights(2, n=2)

    def check(self, settings: Mapping[str, Any]) -> None:
        # GPILS passes its arguments on to its parent, unnamed.
        offered = keywords_of(self._class) or keywords_of(self._class.__base__)
        base.check_settings(settings, [*offered, *self.train_settings], (*_RESERVED, *self.fixed))

    def build(self, make_env: EnvMaker, context: Context, settings: Mapping[str, Any]) -> None:
        chosen = {**self._defaults(context), **settings}
        self._training = {name: chosen.pop(name) for name in self.train_settings if name in chosen}
        self._context, self._make_env = context, make_env
        env = _Opaque(make_env())
        self.agent = self._construct(
            env, gamma=context.gamma, seed=context.seed, log=False, **chosen
        )

    @abstractmethod
    def _defaults(self, context: Context) -> dict[str, Any]:
        """The settings that the spec's are laid over."""

    def _construct(self, env: Any, **settings: Any) -> Any:
        return self._class(env, **settings)


class _Opaque(gym.Wrapper[Any, Any, Any, Any]):
    """The library counts objectives on `unwrapped`, beneath any wrapper that changes them."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.reward_space = env.get_wrapper_attr("reward_space")

    @property
    def unwrapped(self) -> gym.Env[Any, Any]:
        return self
