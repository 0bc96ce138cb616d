"""A user's own agent, named in a spec as `module:Class`."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from morl_agents.studies.baselines import base
from morl_agents.studies.baselines.base import Baseline, Context, EnvMaker, View, keywords_of
from morl_envs._support.arrays import Floats, Ints

_OFFERED = ("gamma", "horizon", "seed")


class Custom(Baseline):
    """Drives a class with `learn(steps)`, and `act(obs, w, step)` or `eval(obs, w)`.

    Its constructor gets the environment, its settings, and whichever of `gamma`, `horizon` and
    `seed` it names. A class attribute `view` may ask for "integers" or "one-hot" observations.
    """

    def __init__(self, agent_class: Any) -> None:
        self._class = agent_class
        self._method = "act" if hasattr(agent_class, "act") else "eval"
        if not (hasattr(agent_class, "learn") and hasattr(agent_class, self._method)):
            raise TypeError(
                "an agent must be a class with learn(steps), and act(obs, w, step) or eval(obs, w)"
            )
        self.takes_step = "step" in keywords_of(getattr(agent_class, self._method))
        self._wanted = [name for name in _OFFERED if name in keywords_of(agent_class)]
        self.view = getattr(agent_class, "view", "plain")
        base.check_names("view", [self.view], get_args(View))

    def check(self, settings: Mapping[str, Any]) -> None:
        offered = settings if base.takes_any_keyword(self._class) else keywords_of(self._class)[1:]
        base.check_settings(settings, offered, _OFFERED)
        try:
            inspect.signature(self._class).bind(None, **dict.fromkeys(self._wanted), **settings)
        except TypeError as error:
            raise TypeError(
                f"{self._class.__name__}(env, ...) cannot be called: {error}; "
                "take the environment first, and give the rest under settings"
            ) from None

    def build(self, make_env: EnvMaker, context: Context, settings: Mapping[str, Any]) -> None:
        self._steps = context.steps
        wanted = {name: getattr(context, name) for name in self._wanted}
        self.agent = self._class(make_env(), **wanted, **settings)

    def train(self) -> None:
        if "steps" in keywords_of(self.agent.learn):
            self.agent.learn(steps=self._steps)
        else:
            self.agent.learn(self._steps)

    def actions(self, observations: Sequence[Any], steps: Ints, preferences: Floats) -> Ints:
        return base.ask_each(getattr(self.agent, self._method), observations, steps, preferences)
