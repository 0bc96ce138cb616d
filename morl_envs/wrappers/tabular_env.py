"""A model as a Gymnasium environment with vector rewards."""

import copy
import operator
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from morl_envs._support.arrays import FLOAT64, Floats
from morl_envs._support.errors import TooLargeError
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preference, draw_preference
from morl_envs.model.sampling import ModelSampler

PreferenceSource = Callable[[np.random.Generator], ArrayLike]


class TabularEnv(gym.Env[int, int]):
    """Plays a `MOMDP` by MO-Gymnasium's conventions. Observations are state indices.

    Every episode has a preference, shown in the `info` of `reset`. It is the first there is of:
    the one passed as `reset(options={"preference": w})`; `preference`; the last one passed, so
    that it outlives autoresets; and a uniform draw from the simplex.

    The model's horizon truncates an episode. Every reward is to be maximised, so the objectives
    that the model minimises come out negated.

    Args:
        model: what to play.
        preference: a vector, or a function that draws one from a NumPy generator.
        render_mode: "ansi", or "rgb_array" for the environments that draw pictures.

    Raises:
        ValueError: the preference or the render mode is not valid.
    """

    metadata: dict[str, Any] = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012
    declares_task = True
    """Its `gamma` is a discount and its `horizon` ends episodes, which others' need not."""
    spares_draws = False
    """Set while draws are watched: what is certain then takes nothing from `np_random`."""

    def __init__(
        self,
        model: MOMDP,
        *,
        preference: ArrayLike | PreferenceSource | None = None,
        render_mode: str | None = None,
    ) -> None:
        if not isinstance(model, MOMDP):
            raise TypeError(f"model must be a MOMDP, not {type(model).__name__}")
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(
                f"render_mode must be one of {self.metadata['render_modes']}, not {render_mode!r}"
            )
        self.model = model
        self.render_mode = render_mode
        self.sampler = ModelSampler(model)
        self.observation_space = gym.spaces.Discrete(model.n_states)  # type: ignore[assignment]
        self.action_space = gym.spaces.Discrete(model.n_actions)  # type: ignore[assignment]
        self.reward_space = gym.spaces.Box(*self.sampler.reward_range(), dtype=np.float64)
        self.reward_dim = model.n_objectives

        # The terms of the task, which a learner may read where it may not read `model`.
        self.gamma = model.gamma
        self.horizon = model.horizon
        self.objectives = tuple(
            f"-{name}" if name in model.minimize else name for name in model.objectives
        )
        self.rewards_depend_on_step = model.rewards.ndim == 4
        self.brings_preferences = preference is not None

        if preference is not None and not callable(preference):
            preference = check_preference(preference, self.reward_dim)
        self._default_preference = preference
        self._n_actions = model.n_actions
        self._restricted = not model.allowed[~model.terminal].all()
        self.running = False
        self.preference: Floats | None = None
        self.state: int | None = None
        self.elapsed = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        passed = options.get("preference") if options else None
        if passed is not None:
            passed = check_preference(passed, self.reward_dim)
            if not self.brings_preferences:
                self._default_preference = passed
        super().reset(seed=seed)
        self.preference = self._next_preference() if passed is None else passed
        certain = self.spares_draws and np.count_nonzero(self.model.initial) == 1
        self.state = self.sampler.start(0.0 if certain else self.np_random.random(None, FLOAT64))
        self.elapsed = 0
        self.running = True
        info: dict[str, Any] = {"preference": self.preference.copy()}
        if self._restricted:
            info["action_mask"] = self.action_masks()
        return self.state, info

    def step(self, action: int) -> tuple[int, Any, bool, bool, dict[str, Any]]:
        if not self.running or self.state is None:
            cause = "before the first reset" if self.state is None else "after the episode ended"
            raise gym.error.ResetNeeded(f"step was called {cause}; call reset first")
        try:
            index = operator.index(action)
        except TypeError:
            raise TypeError(f"action must be an integer, not {action!r}") from None
        if not 0 <= index < self._n_actions:
            raise ValueError(f"action {index} is out of range; use 0 to {self._n_actions - 1}")
        if self.spares_draws and self._is_certain(self.state * self._n_actions + index):
            uniform = 0.0
        else:
            uniform = self._np_random.random(None, FLOAT64)  # type: ignore[union-attr]
        self.state, reward, terminated = self.sampler.outcome(
            self.state, index, self.elapsed, uniform
        )
        self.elapsed += 1
        truncated = self.elapsed == self.horizon and not terminated
        self.running = not (terminated or truncated)
        info = {"action_mask": self.action_masks()} if self._restricted else {}
        return self.state, reward, terminated, truncated, info

    def action_masks(self) -> NDArray[np.int8]:
        """The actions that the current state allows.

        Returns:
            (A,): 1 for each allowed action, as `Space.sample` takes it.
        """
        if self.state is None or self.model.terminal[self.state]:
            return np.ones(self._n_actions, dtype=np.int8)
        mask: NDArray[np.int8] = self.model.allowed[self.state].astype(np.int8)
        return mask

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        if self.state is None:
            raise gym.error.ResetNeeded("render was called before the first reset; reset first")
        if self.render_mode == "rgb_array":
            return self._picture(self.state)
        lines = [f"step {self.elapsed}: state {self.model.states[self.state]}"]
        if self.preference is not None:
            weights = zip(self.objectives, self.preference, strict=True)
            lines.append("preference: " + ", ".join(f"{name} {w:.3g}" for name, w in weights))
        return "\n".join([*lines, *self._sketch(self.state), ""])

    def pareto_front(self, gamma: float | None = None) -> list[Floats]:
        """The exact convex coverage set, as MO-Gymnasium lists a front, in the signs of `step`.

        It leaves out the returns that no linear preference picks.

        Args:
            gamma: by default the model's.

        Returns:
            The return (d,) of each policy in the set.

        Raises:
            TooLargeError: there are too many points to list.
        """
        # Imported here, so that playing an environment does not load the compiler.
        from morl_envs.planning.fronts.coverage import search_front

        model = self.model if gamma is None else self.model.replace(gamma=gamma)
        front = search_front(model, epsilon=0.0, max_corners=None)
        if not front.complete:
            raise TooLargeError(
                f"the exact front has too many points to list ({len(front.returns):,} so far); use "
                "coverage_set(env.unwrapped.model, epsilon=...), or solve for one preference"
            )
        return list(front.returns * model.signs)

    def _sketch(self, state: int) -> list[str]:
        """Lines that a subclass adds to the text rendering."""
        return []

    def _picture(self, state: int) -> NDArray[np.uint8]:
        """For subclasses whose `metadata` lists "rgb_array"."""
        raise NotImplementedError

    def _is_certain(self, pair: int) -> bool:
        offsets = self.model.outcomes.offsets
        return bool(offsets[pair + 1] - offsets[pair] <= 1)

    def _next_preference(self) -> Floats:
        source = self._default_preference
        # The preference has no bearing on the start, so its draw must not show in the generator.
        rng = copy.deepcopy(self.np_random).spawn(1)[0] if self.spares_draws else self.np_random
        if source is None:
            return draw_preference(self.reward_dim, rng)
        given = source(rng) if callable(source) else source
        return check_preference(given, self.reward_dim)


def with_horizon(model: MOMDP, horizon: int | None) -> MOMDP:
    """The model of episodes that stop at `horizon`, without the rewards of any later steps."""
    if horizon == model.horizon:
        return model
    changes: dict[str, Any] = {"horizon": horizon}
    if model.rewards.ndim == 4:
        changes["rewards"] = model.rewards[:horizon]
        if (by_outcome := model.outcomes.reward) is not None:
            changes["transitions"] = model.outcomes._replace(reward=by_outcome[:horizon])
        changes["rewards_are_means"] = model.rewards_are_means
    return model.replace(**changes)
