"""The model: one network that predicts what a step does, whatever the preference.

It predicts the change of each axis, the reward if the episode goes on, and the reward if it ends.
Each of these numbers is either exactly zero or Gaussian, since walls, rest and sparse rewards make
exact zeros, which a Gaussian alone would smear. It also predicts whether the episode ends, and
which actions are allowed next.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from morl_agents.continuous.neural.actor import Encoder, Layers, new_layers, predict
from morl_agents.continuous.neural.optimiser import Network, Optimiser
from morl_agents.continuous.neural.steps import Controls, Replay, Singles
from morl_envs._support.arrays import Bools, Ints

_WIDTH = 128
_BATCH = 256
# The weight decay. It is the most up to so many steps, whose noise a network could learn by heart.
_LEAST_DECAY, _MOST_DECAY, _FEW_STEPS = 0.05, 1.0, 5000
# So many rows of a batch come from the latest steps, and so many from the rare events.
_LATEST_ROWS, _RARE_ROWS = 32, 32
_LATEST_STEPS = 1000
# What counts as zero, and the range of a spread, in units of a number's typical size.
_ZERO = 0.003
_LEAST_LOG_SPREAD, _MOST_LOG_SPREAD = -5.0, 2.0
# Errors past so many standard deviations count linearly, so that a collision does not spoil the fit
# of ordinary motion. Rewards get more room: a rare loss must still move their mean.
_OUTLYING_CHANGE, _OUTLYING_REWARD = 5.0, 30.0
# In the loss, beside the means and the gates.
_ENDING_WEIGHT, _SPREAD_WEIGHT = 3.0, 0.2


class Outcome(NamedTuple):
    """What b imagined steps did."""

    next_point: Singles
    next_allowed: Bools
    reward: Singles
    """(b, d), the mean over ending and going on."""
    ends: Singles
    """(b,), the chance that the step terminates."""


def new_model(n_axes: int, controls: Controls, d: int, rng: np.random.Generator) -> Layers:
    """Layers that give a mean, a spread and a gate for each number, the ending, and the mask."""
    outputs = 3 * (n_axes + 2 * d) + 1 + controls.levels
    return new_layers(Encoder.width(n_axes) + controls.inputs, _WIDTH, outputs, rng)


class Model:
    """Fits the layers of `new_model` to real steps, and imagines others.

    Args:
        layers: trained in place.
        sizes: (n + 2d,), the typical size of each number, or 0 if it is not known. Set in place.
        controls: of the actions.
        d: the number of objectives.
        budget: the real steps that there will be in the end.

    Attributes:
        events: (N, n + 2d + 1), after `study`: which numbers of each step were not zero, and
            whether it ended its episode.
    """

    def __init__(
        self, layers: Layers, sizes: Singles, controls: Controls, d: int, budget: int
    ) -> None:
        self._layers, self._sizes, self._controls = layers, sizes, controls
        self._numbers, self._n, self._d = len(sizes), len(sizes) - 2 * d, d
        self._network = Network(layers)
        decay = max(_LEAST_DECAY, _MOST_DECAY * min(1.0, _FEW_STEPS / budget) ** 2)
        self._optimiser = Optimiser(self._network, weight_decay=decay)
        self._outlying = torch.tensor([_OUTLYING_CHANGE] * self._n + [_OUTLYING_REWARD] * 2 * d)

    def study(self, replay: Replay, encoder: Encoder, rescale: bool) -> None:
        """Take these steps as the data to fit.

        Args:
            replay: all steps so far.
            encoder: of observations.
            rescale: measure each number's typical size anew, which unsettles what was learned.
        """
        ended = replay.terminated[:, None]
        numbers = np.hstack([replay.next_point - replay.point, replay.reward, replay.reward])
        observed = np.where(np.arange(self._numbers) < self._n + self._d, ~ended, ended)
        numbers *= observed
        sizes = np.sqrt(
            np.square(numbers, dtype=float).sum(axis=0) / np.maximum((numbers != 0).sum(axis=0), 1)
        )
        self._sizes[:] = np.where(rescale | (self._sizes == 0), sizes, self._sizes)
        targets = numbers / np.where(self._sizes > 0, self._sizes, np.float32(1))
        nonzero = np.abs(targets) > _ZERO
        self.events = np.hstack([nonzero, ended])

        self._encoder = encoder
        self._masked = not replay.next_allowed.all()
        self._ever_ends = bool(ended.any())
        points = np.vstack([replay.point, replay.next_point])
        self._point_range = points.min(axis=0), points.max(axis=0)
        self._reward_range = replay.reward.min(axis=0), replay.reward.max(axis=0)
        flags = np.hstack([nonzero, ended, replay.next_allowed])
        ending = np.full(ended.shape, _ENDING_WEIGHT)
        masks = np.broadcast_to(~ended & self._masked, replay.next_allowed.shape)
        columns = self._inputs(replay.point, replay.choice), targets, flags
        self._data = [
            column.astype(np.float32) for column in (*columns, np.hstack([observed, ending, masks]))
        ]

    def fit(self, updates: int, pace: float, rare: Ints | None, rng: np.random.Generator) -> None:
        """Improve the fit, with extra weight on the latest steps and on the rows in `rare`."""
        count = len(self.events)
        rows = rng.integers(count, size=(updates, _BATCH))
        latest = max(0, count - _LATEST_STEPS)
        rows[:, :_LATEST_ROWS] = rng.integers(latest, count, (updates, _LATEST_ROWS))
        if rare is not None:
            rows[:, -_RARE_ROWS:] = rng.choice(rare, (updates, _RARE_ROWS))
        for batch in rows:
            loss = self._loss(*(torch.from_numpy(column[batch]) for column in self._data))
            self._optimiser.descend(loss, pace)

    def _loss(
        self, inputs: torch.Tensor, targets: torch.Tensor, flags: torch.Tensor, known: torch.Tensor
    ) -> torch.Tensor:
        """Cross-entropy for the flags, and for nonzero numbers a Gaussian's log-likelihood.

        As in β-NLL (Seitzer et al., 2022) with β = 1/2, a mean's error is divided by the spread
        and not by its square, or the mean would never improve where it is poor.
        """
        k = self._numbers
        mean, log_spread, logits = self._network(inputs).tensor_split([k, 2 * k], dim=1)
        log_spread = _LEAST_LOG_SPREAD + softplus(log_spread - _LEAST_LOG_SPREAD)
        error = mean - targets
        with torch.no_grad():
            spread = log_spread.exp()
            cap = self._outlying * spread
            capped = error.clamp(-cap, cap)
            relief = capped.abs() / error.abs().clamp(min=1e-12)
        of_mean = error.square() * (relief / (2 * spread))
        of_spread = log_spread + capped.square() / 2 * torch.exp(-2 * log_spread)
        gaussian = (flags[:, :k] * (of_mean + _SPREAD_WEIGHT * of_spread)).sum()
        entropy = binary_cross_entropy_with_logits(logits, flags, known, reduction="sum")
        return (gaussian + entropy) / len(inputs)

    def step(self, points: Singles, choices: Ints, rng: np.random.Generator) -> Outcome:
        """Imagine one step from each of the points (b, n)."""
        n, d, k = self._n, self._d, self._numbers
        outputs = predict(self._layers, self._inputs(points, choices))
        mean, log_spread, logits = outputs[:, :k], outputs[:, k : k + n], outputs[:, 2 * k :]
        chances = torch.from_numpy(logits).sigmoid().numpy()

        # One draw serves all axes, since they tend to stop together.
        moves = chances[:, :n] > rng.uniform(0.02, 0.98, (len(points), 1)).astype(np.float32)
        spread = np.exp(np.minimum(log_spread, _MOST_LOG_SPREAD)) + np.float32(
            np.exp(_LEAST_LOG_SPREAD)
        )
        change = mean[:, :n] + spread * rng.standard_normal(points.shape, np.float32)
        # The network is not to be trusted outside of what was seen.
        next_points = np.clip(points + moves * change * self._sizes[:n], *self._point_range)

        ends = chances[:, k] * self._ever_ends
        rewards = chances[:, n:k] * mean[:, n:] * self._sizes[n:]
        reward = rewards[:, :d] + ends[:, None] * (rewards[:, d:] - rewards[:, :d])

        allowed = np.ones((len(points), self._controls.levels), np.bool_)
        if self._masked:
            odds = logits[:, k + 1 :]
            allowed = odds >= np.minimum(0, odds.max(axis=1, keepdims=True))
        return Outcome(
            next_points.astype(np.float32), allowed, np.clip(reward, *self._reward_range), ends
        )

    def _inputs(self, points: Singles, choices: Ints) -> Singles:
        return np.concatenate([self._encoder(points), self._controls.encode(choices)], axis=1)
