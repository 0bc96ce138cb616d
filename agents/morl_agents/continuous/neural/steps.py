"""Real steps in the form that the networks take: actions as choices, and the replay of all."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from morl_agents.continuous.spaces import allowed_by
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.model.index import Index

Singles = NDArray[np.float32]

# The more controls there are, the fewer levels of each can be tried. Odd, to include the middle.
_LEVELS = {1: 9, 2: 5}
_FEWEST_LEVELS = 3


class Controls:
    """An action as a choice among k levels, for each of m controls.

    Finite actions are one control. A Box has one for each number, with evenly spaced levels.

    Args:
        actions: the finite ones, or the bounds (2, ...) of a Box.

    Attributes:
        count: m.
        levels: k.
        inputs: the width of `encode`.
    """

    def __init__(self, actions: Index | Floats) -> None:
        self.actions = actions
        if isinstance(actions, Index):
            self.count, self.levels = 1, len(actions)
            self._codes = 2 * np.eye(self.levels, dtype=np.float32)
        else:
            self.count = actions[0].size
            self.levels = _LEVELS.get(self.count, _FEWEST_LEVELS)
            self._codes = np.linspace(-1, 1, self.levels, dtype=np.float32)[:, None]
        self.inputs = self.count * self._codes.shape[1]

    def encode(self, choices: Ints) -> Singles:
        """Choices (b, m) as a network's inputs."""
        return self._codes[choices].reshape(len(choices), -1)

    def allowed(self, action_mask: Any) -> Bools:
        """(k,), true for each level that a mask allows. Only finite actions have masks."""
        if isinstance(self.actions, Index):
            return allowed_by(action_mask, self.actions)
        return np.ones(self.levels, np.bool_)

    def action(self, choice: Any) -> Any:
        """A choice (m,) as the environment takes it. For a Box it may lie between levels."""
        if isinstance(self.actions, Index):
            return self.actions[int(choice[0])]
        low, high = self.actions
        share = choice.reshape(low.shape) / (self.levels - 1)
        action = ((1 - share) * low + share * high).astype(low.dtype)
        return np.minimum(np.maximum(action, low), high)

    def likeliest(self, logits: Singles) -> Any:
        """The action that an actor's logits (k, m) favour."""
        best = logits.argmax(axis=0)
        if isinstance(self.actions, Index):
            return self.action(best)
        # The mean of the best level and its neighbours reaches the values between levels. The
        # mean of all would turn "hard left or hard right" into "straight on".
        levels = np.arange(self.levels)
        chances = (np.abs(levels[:, None] - best) <= 1) * np.exp(logits - logits.max(axis=0))
        return self.action(levels @ chances / chances.sum(axis=0))


class Replay(NamedTuple):
    """N real steps among observations of n numbers, with d objectives.

    Attributes:
        episode: (N,), the row of the first step of the same episode.
        step: (N,), the position in that episode.
        point: (N, n), the observation before the step.
        allowed: (N, k), the action mask there.
        choice: (N, m).
        reward: (N, d).
        next_point: (N, n).
        next_allowed: (N, k).
        terminated: (N,). A step that was only truncated is like any other.
    """

    episode: Ints
    step: Ints
    point: Singles
    allowed: Bools
    choice: Ints
    reward: Singles
    next_point: Singles
    next_allowed: Bools
    terminated: Bools

    @classmethod
    def empty(cls, n_axes: int, controls: Controls, n_objectives: int) -> "Replay":
        numbers, choices = np.zeros(0, np.int64), np.zeros((0, controls.count), np.int64)
        points, rewards = np.zeros((0, n_axes), np.float32), np.zeros((0, n_objectives), np.float32)
        masks, flags = np.zeros((0, controls.levels), np.bool_), np.zeros(0, np.bool_)
        return cls(numbers, numbers, points, masks, choices, rewards, points, masks, flags)

    def take(self, rows: Ints) -> "Replay":
        columns: Any = self
        return Replay(*(column[rows] for column in columns))

    def typical_returns(self, gamma: float) -> Singles:
        """(d,): the mean size of an episode's return, among those in which it was not zero."""
        paid = gamma ** self.step[:, None] * self.reward
        sizes = np.abs([np.bincount(self.episode, column) for column in paid.T])
        typical = sizes.sum(axis=1) / np.maximum((sizes > 0).sum(axis=1), 1)
        known = typical > 1e-30
        least = typical[known].min() if known.any() else 1.0
        return np.where(known, typical, least).astype(np.float32)

    def earlier(self, rows: Ints, steps: Ints) -> Ints:
        """The rows that lie so many steps before these in their episodes, or at their starts."""
        by_episode = self.episode.argsort(stable=True)
        return by_episode[by_episode.argsort()[rows] - np.minimum(steps, self.step[rows])]
