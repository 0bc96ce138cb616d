"""Trying a policy: the returns of whole episodes, or its actions in a loop of the user's own."""

import math
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support.arrays import Floats
from morl_envs._support.errors import Message, Option
from morl_envs.model.index import Index
from morl_envs.simulation.play import Step, play
from morl_envs.simulation.policy import as_policy, reward_signs
from morl_envs.wrappers.declarations import check_env, checked_horizon, declared, discount_of
from morl_envs.wrappers.masks import allowed_actions
from morl_envs.wrappers.stack import time_limit

_NEGLIGIBLE_DISCOUNT = 1e-10
_MOST_STEPS = 100_000


def rollout(
    env: gym.Env[Any, Any],
    policy: Any,
    episodes: int = 1,
    seed: int | None = None,
    *,
    preference: ArrayLike | None = None,
    gamma: float | None = None,
    horizon: float | None = None,
) -> Floats:
    """Play a policy, and give each episode's discounted return.

    An episode stops when the environment ends it, at the horizon, or once the discount is below
    1e-10. If `env` has a `RecordVideo` wrapper, the video is complete when this returns.

    Args:
        env: any Gymnasium environment.
        policy: anything that `as_policy` takes.
        episodes: how many to play.
        seed: fixes the environment's draws and the policy's.
        preference: the weights that an agent is to act for.
        gamma: by default that of the policy's model or agent, then the environment's, then 1.
        horizon: by default that of the policy's model or agent.

    Returns:
        The returns (episodes, d), in the signs of the policy's model, or else the environment's
        model: a cost that `TabularEnv` pays negated is a cost again.

    Raises:
        TypeError: `policy` is no policy.
        ValueError: it does not fit `env`, or is an agent and has no `preference`; or an episode
            with no discount, horizon or time limit has not ended after 100,000 steps.
    """
    check_env(env)
    played = as_policy(env, policy, preference=preference, seed=seed)
    gamma, _ = discount_of(env, played.gamma if gamma is None else gamma, 1.0)
    longest = (played.horizon if horizon is None else checked_horizon(horizon)) or time_limit(env)
    if longest is None and gamma < 1:
        longest = math.ceil(math.log(_NEGLIGIBLE_DISCOUNT, gamma)) if gamma else 1
    steps: Iterable[Step] = play(env, played, episodes, seed, horizon=longest or math.inf)
    returns = episode_returns(steps if longest else map(_within_reason, steps), gamma)
    if declared(env, "recording") is True:
        env.get_wrapper_attr("stop_recording")()
    signs = reward_signs(env, played.objectives)
    return returns * signs if len(signs) == returns.shape[1] else returns


def episode_returns(steps: Iterable[Step], gamma: float) -> Floats:
    """The discounted return (episodes, d) of each episode that `play` yields, by its number."""
    totals: dict[int, Any] = {}
    for step in steps:
        paid = gamma**step.step * np.asarray(step.reward, np.float64).ravel()
        totals[step.episode] = totals.get(step.episode, 0.0) + paid
    return np.array([totals[episode] for episode in sorted(totals)])


def _within_reason(step: Step) -> Step:
    if step.step == _MOST_STEPS:
        raise ValueError(
            Message(
                f"an episode has not ended after {_MOST_STEPS:,} steps, so its return is not "
                "known; give a ",
                Option("horizon"),
            )
        )
    return step


class Player:
    """Plays a policy in a loop of your own, on an environment's own observations and actions.

    Args:
        env: the environment. The player reads its spaces and names, and never steps it.
        policy: anything that `as_policy` takes.
        preference: the weights that an agent is to act for.
        seed: fixes the draws of a mixture, or of a table of probabilities.

    Attributes:
        gamma: that of the policy's model or agent, or None.
        horizon: likewise.

    Raises:
        TypeError: `policy` is no policy.
        ValueError: it does not fit `env`, or is an agent and has no `preference`.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        policy: Any,
        *,
        preference: ArrayLike | None = None,
        seed: int | None = None,
    ) -> None:
        check_env(env)
        self._policy = as_policy(env, policy, preference=preference, seed=seed)
        self.gamma, self.horizon = self._policy.gamma, self._policy.horizon
        self._space, self._actions = env.action_space, Index()
        self.reset()

    def reset(self) -> None:
        """Start a new episode: forget the last one, and draw from a mixture again."""
        self._actor = self._policy.begin()

    def act(self, observation: Any, reward: Any = None, action_mask: Any = None) -> Any:
        """The next action.

        Args:
            observation: what `reset` or the last `step` showed.
            reward: what the last `step` gave. Policies that remember it need it.
            action_mask: that of the observation, if there is one.

        Returns:
            An action of the environment's own space.
        """
        if action_mask is not None:
            self._actions = self._actions or Index.of_actions(self._space)
            action_mask = allowed_actions(action_mask, self._actions)
        return self._actor(observation, reward, action_mask)
