"""What scoring on a model and scoring by episodes share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from morl_agents.studies.baselines.base import BatchPolicy
from morl_agents.studies.budget import seed_global_generators
from morl_agents.studies.problem import SCORING_SEED, Problem
from morl_envs._support.arrays import Floats, Ints
from morl_envs.model.preferences import sample_preferences

EPISODES = 20

Actions = Callable[[list[Any], Ints, Floats], Ints]
"""An agent's actions (n, m) for m observations, their steps, and n preferences."""


@dataclass(frozen=True)
class Scorer(ABC):
    """Finds what an agent's policies earn on one problem.

    Returns are shaped (policies, episodes, d), where an exact return counts as one episode.
    """

    problem: Problem
    preferences: Floats
    """(n, d). Means are over the first `n_uniform`, and the worst loss is over all."""
    n_uniform: int
    signs: Floats
    show_step: bool
    episodes: int
    """How many episodes estimate a return that cannot be computed."""
    reference: Floats | None
    """Of the hypervolume; None where it has to wait for the runs."""
    n_corners: int
    """How many of the last preferences only serve the worst loss, and stay out of the report."""

    @abstractmethod
    def returns_of(self, ask: Actions, by_step: bool, known: dict[bytes, Floats]) -> Floats:
        """The returns of the policy that `ask` gives for each preference.

        `by_step` says whether it reads the step, and `known` is a cache that one run may keep.
        """

    @abstractmethod
    def play(self, policies: Sequence[BatchPolicy]) -> Floats:
        """The returns of policies that have memory."""

    @abstractmethod
    def scores(self, returns: Floats, front: Floats) -> dict[str, Any]:
        """A checkpoint's scores, from the returns for the preferences and the front (k, d)."""

    def description(self) -> dict[str, Any]:
        """How the scores are made, as plain data for the study's folder."""
        return {
            "episode_limit": self.problem.episode_limit,
            "sources": self.problem.sources,
            "show_step": self.show_step,
            "episodes": self.episodes,
            "n_uniform": self.n_uniform,
            "n_preferences": len(self.preferences),
            "reference": None if self.reference is None else self.reference.tolist(),
        }


def play_episodes(
    envs: Sequence[gym.Env[Any, Any]], policy: BatchPolicy, gamma: float, steps: int
) -> Floats:
    """The returns (episodes, d) of one seeded episode in each environment.

    The episodes advance together, so that a network answers them all in one call. Those that
    have ended stay in the batch, and their actions are not played.
    """
    seed_global_generators(0)
    observations = [env.reset(seed=SCORING_SEED + i)[0] for i, env in enumerate(envs)]
    shape = len(envs), *envs[0].get_wrapper_attr("reward_space").shape
    returns, rewards, running = np.zeros(shape), np.zeros(shape), np.ones(len(envs), np.bool_)
    for step in range(steps):
        actions = checked_actions(
            envs[0].action_space, policy(observations, step, rewards), len(envs)
        )
        rewards = np.zeros(shape)
        for i in np.flatnonzero(running).tolist():
            observations[i], rewards[i], terminated, truncated, _ = envs[i].step(actions[i])
            running[i] = not (terminated or truncated)
        returns += gamma**step * rewards
        if not running.any():
            break
    return returns


def checked_actions(space: Any, actions: Ints, count: int) -> Ints:
    """An agent's `count` answers as a flat array of actions of the Discrete `space`."""
    if actions.size != count or actions.dtype.kind not in "iu":
        raise TypeError("the agent must answer with one integer action for each observation")
    if actions.min() < 0 or actions.max() >= space.n:
        raise ValueError(f"the agent chose an action outside 0 to {space.n - 1}")
    return actions.ravel()


def uniform_preferences(n_objectives: int, count: int) -> Floats:
    """Evenly spaced for two objectives, and otherwise a seeded sample."""
    if n_objectives != 2:
        return sample_preferences(n_objectives, count, seed=0)
    first = (np.arange(count) + 0.5) / count
    return np.column_stack([first, 1 - first])
