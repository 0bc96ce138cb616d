"""What the suite's environments share: each plays the model that its builder returns."""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support.arrays import Floats
from morl_envs.envs.drawing import Board, Picture
from morl_envs.envs.registry import ENTRIES
from morl_envs.model.momdp import MOMDP
from morl_envs.wrappers import stack
from morl_envs.wrappers.tabular_env import PreferenceSource, TabularEnv, with_horizon

# `pareto_front` refuses where the registered time limit takes away this share of a return.
_MOST_CUT = 0.01


def model_of(env: gym.Env[Any, Any]) -> MOMDP:
    """The true model of the episodes that an environment plays, with its time limit as the horizon.

    `env.unwrapped.model` knows nothing of the wrappers, and so of no time limit.

    Args:
        env: one of the suite, or a `TabularEnv`, as `gym.make` returned it.

    Returns:
        The model. Its exact returns are what `rollout` gives on average.

    Raises:
        ValueError: `env` carries no model, or a wrapper changes what it plays.
    """
    model = getattr(getattr(env, "unwrapped", None), "model", None)
    if not isinstance(model, MOMDP):
        raise ValueError(f"{env} does not carry its model; estimate one with GenerativeModel")
    for wrapper in stack.layers(env)[:-1]:
        if not stack.is_transparent(wrapper):
            raise ValueError(
                f"{type(wrapper).__name__} may change what the environment plays; give the "
                "environment inside it, or estimate a model with GenerativeModel"
            )
    return with_horizon(model, stack.time_limit(env))


class SuiteEnv(TabularEnv):
    """Takes the keyword arguments of `build`, and those of `TabularEnv`."""

    metadata: dict[str, Any] = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012
    build: ClassVar[Callable[..., MOMDP]]
    draw_preference: PreferenceSource | None = None
    """Set where episodes bring preferences of their own."""

    def __init__(
        self,
        *,
        preference: ArrayLike | PreferenceSource | None = None,
        render_mode: str | None = None,
        **arguments: Any,
    ) -> None:
        kind = type(self)
        defaults = {n: p.default for n, p in inspect.signature(kind.build).parameters.items()}
        if unknown := sorted(arguments.keys() - defaults.keys()):
            raise TypeError(
                f"{kind.__name__} has no argument {unknown[0]!r}; "
                f"choose from {', '.join(defaults)}, preference, render_mode"
            )
        self._arguments = defaults | arguments
        super().__init__(
            kind.build(**arguments),
            preference=kind.draw_preference if preference is None else preference,
            render_mode=render_mode,
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        # Gymnasium applies the registered time limit even if `horizon` is longer. An environment
        # cannot see its wrappers, so that shows only once an episode has been cut short.
        if self.horizon and self.running and self.spec:
            entry = ENTRIES.get(self.spec.name)
            if entry and self.elapsed == entry.time_limit:
                warnings.warn(
                    f"the time limit of {self.spec.id} ended an episode after {self.elapsed} of "
                    f"horizon={self.horizon} steps; pass max_episode_steps={self.horizon} too",
                    stacklevel=2,
                )
        return super().reset(seed=seed, options=options)

    def pareto_front(self, gamma: float | None = None) -> list[Floats]:
        """As `TabularEnv.pareto_front`: the front of `model`, which has no time limit.

        Args:
            gamma: by default the model's.

        Returns:
            The return (d,) of each policy in the convex coverage set.

        Raises:
            ValueError: at this discount, episodes under the registered time limit earn
                noticeably less.
            TooLargeError: there are too many points to list.
        """
        entry = ENTRIES.get(type(self).__name__)
        if gamma is not None and gamma != self.gamma and entry and entry.time_limit:
            _require_small_cut(self.model.replace(gamma=gamma), entry.time_limit)
        return super().pareto_front(gamma)

    def _picture(self, state: int) -> Picture:
        """A tile for each state, row by row, with the current one lit."""
        columns = math.isqrt(self.model.n_states - 1) + 1
        tiles = np.full((columns * math.ceil(self.model.n_states / columns), 3), 255)
        tiles[: self.model.n_states] = 200, 210, 225
        tiles[state] = 255, 150, 40
        return Board(tiles.reshape(-1, columns, 3)).picture


def _require_small_cut(model: MOMDP, time_limit: int) -> None:
    """Refuse a model in which the time limit takes much from the best policy for some objective."""
    from morl_envs.planning.evaluation import evaluate  # Playing must not load the compiler.
    from morl_envs.planning.solving import solve

    if model.horizon:
        return
    best, limited = solve(model, np.eye(model.n_objectives)), model.replace(horizon=time_limit)
    played = np.array([evaluate(limited, policy) for policy in best.policy])
    if (np.abs(played - best.returns) > _MOST_CUT * np.abs(best.returns).max(axis=0)).any():
        raise ValueError(
            f"at gamma={model.gamma} the time limit of {time_limit} steps cuts the returns short; "
            f"use coverage_set(model.replace(gamma={model.gamma}), epsilon=0.01), where model is "
            "model_of(env) for the episodes as played, or env.unwrapped.model if they go on"
        )
