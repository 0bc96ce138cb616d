"""The actor: one small network that acts for every goal.

A goal is a preference with one more weight, that of novelty, so the same actor also explores.
Weights are NumPy arrays. So an agent is plain data, and it acts without PyTorch.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from morl_agents.continuous.neural.steps import Controls, Singles
from morl_agents.continuous.spaces import point_of
from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.model.preferences import preference_lattice
from morl_envs.simulation.policy import MarkovPolicy

Layers = list[tuple[Singles, Singles]]
"""A multilayer perceptron: each layer's matrix and bias."""

FORBIDDEN = np.float32(-1e4)
"""What an action mask adds to a logit."""
_HIDDEN_LAYERS, _WIDTH = 3, 64
# An axis is seen a second time, magnified within this many standard deviations of zero.
_NEAR_ZERO = 0.1
# Up to so many axes are also seen as waves, of this many radians to a standard deviation.
_MOST_WAVED_AXES, _FREQUENCY, _AMPLITUDE = 32, 3.0, 0.6
# A time limit is left out of the plan if the discount has fallen this low by then.
_NEGLIGIBLE_DISCOUNT = 0.01
_LEAST_REACH, _MOST_REACH = 40, 200
# Where typical returns differ by more than this factor, most of a plain lattice is one policy.
_UNLIKE_SCALES = 5.0
# In typical returns, for each unit of distance between two preferences.
_DOUBT = 0.05


def new_layers(inputs: int, width: int, outputs: int, rng: np.random.Generator) -> Layers:
    """Random weights, whose outputs start near zero."""
    sizes = [inputs, *[width] * _HIDDEN_LAYERS, outputs]
    matrices = [rng.normal(0, np.sqrt(1.5 / m), (m, n)) for m, n in pairwise(sizes)]
    matrices[-1] *= 0.03
    return [(w.astype(np.float32), np.zeros(w.shape[1], np.float32)) for w in matrices]


def predict(layers: Layers, x: Singles) -> Singles:
    """The outputs for the rows of x, where no gradient is wanted."""
    for i, (matrix, bias) in enumerate(layers):
        x = (np.maximum(x, 0, out=x) if i else x) @ matrix
        x += bias
    return x


class Encoder(NamedTuple):
    """Turns observations (b, n) into inputs (b, `width(n)`) that have no units."""

    mean: Singles
    spread: Singles

    @staticmethod
    def width(n_axes: int) -> int:
        return n_axes * (4 if n_axes <= _MOST_WAVED_AXES else 2)

    @classmethod
    def fitted(cls, points: Singles) -> Self:
        # An axis that seldom moves would have a tiny deviation, and huge inputs when it does.
        spread = np.maximum(points.std(axis=0, dtype=float), np.ptp(points, axis=0) / 12)
        spread[np.ptp(points, axis=0) == 0] = 1
        return cls(points.mean(axis=0, dtype=float).astype(np.float32), spread.astype(np.float32))

    def __call__(self, points: Singles) -> Singles:
        standard = (points - self.mean) / self.spread
        # Whether a speed or a load is zero often decides what happens next.
        views = [standard, 2 * points / (np.abs(points) + _NEAR_ZERO * self.spread)]
        if len(self.mean) <= _MOST_WAVED_AXES:
            # Without Fourier features a network is slow to learn what holds in one small region.
            views += [_AMPLITUDE * wave(_FREQUENCY * standard) for wave in (np.sin, np.cos)]
        return np.concatenate(views, axis=1)


class Clock:
    """How far ahead a plan must look.

    Args:
        gamma: the discount.
        limit: the most steps in an episode, or None.
        is_shown: whether the actor may depend on the step. The critic always may.

    Attributes:
        limit: infinite where it is too far off to matter.
        span: about how many steps count.
        reach: the same, within the range that the planner is tuned for.
    """

    def __init__(self, gamma: float, limit: int | None, is_shown: bool) -> None:
        self.gamma, self.is_shown = gamma, is_shown
        self.limit = limit if limit and gamma**limit >= _NEGLIGIBLE_DISCOUNT else math.inf
        self.span = 1 / max(1 - gamma, 1 / self.limit)
        self.reach = min(max(self.span, _LEAST_REACH), _MOST_REACH)

    def urgency(self, steps: Ints) -> Singles:
        """Near 0 while the limit is far off, and 2 at the limit."""
        left = np.maximum(self.limit - steps, 0)
        urgency: Singles = 2 * np.exp(-2 * left / self.span, dtype=np.float32)
        return urgency


class Situations(NamedTuple):
    """Where b episodes stand, and what each is after."""

    point: Singles
    allowed: Bools
    step: Ints
    goal: Singles


class Actor(NamedTuple):
    """The policy for every goal.

    Attributes:
        scales: (d,), each objective's typical return, which is the unit of its values.
    """

    layers: Layers
    controls: Controls
    encoder: Encoder
    scales: Singles
    clock: Clock

    def goals(self, w: Floats, curiosity: Floats) -> Singles:
        """Preferences (b, d) on the simplex, and novelty's shares (b,), as goals (b, 2d + 1).

        The first d + 1 columns weigh the scaled objectives and novelty. The preference follows as
        it was given, since where scales differ much, those weights crowd into a corner.
        """
        shares = w * self.scales
        shares *= (1 - curiosity[:, None]) / shares.sum(axis=1, keepdims=True)
        return np.column_stack([shares, curiosity, w]).astype(np.float32)

    def lattice(self, divisions: int) -> Floats:
        """Preferences that are evenly spread, in the rewards' own units and in typical returns."""
        d = len(self.scales)
        parts = [preference_lattice(d, divisions), np.ones((1, d)), np.ones((1, d)) / self.scales]
        if self.scales.max() > _UNLIKE_SCALES * self.scales.min():
            parts.append(preference_lattice(d, math.ceil(divisions / 2)) / self.scales)
        weights: Floats = np.vstack(parts)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights[np.sort(np.unique(weights.round(6), axis=0, return_index=True)[1])]

    def best_for(self, w: Floats, weights: Floats, returns: Floats) -> Floats:
        """Of rehearsed preferences (k, d) and their returns, the one whose policy serves w best.

        Between two ways of behaving, the actor's own answer for w may be the worse one, or waver.
        A far preference has to promise more, since the best of many estimates is partly luck.
        """
        shares = self.goals(np.vstack([w, weights]), np.zeros(len(weights) + 1))[:, : len(w)]
        distance = np.abs(shares[1:] - shares[0]).sum(axis=1)
        return np.asarray(weights[(returns / self.scales @ shares[0] - _DOUBT * distance).argmax()])

    def inputs(self, now: Situations) -> Singles:
        """The networks' inputs. The last is the time, or 0 where the actor is not to see it."""
        time = np.zeros((len(now.step), 1), np.float32)
        if self.clock.is_shown and self.clock.limit < math.inf:
            time[:, 0] = self.clock.urgency(now.step)
        goal = 2 * now.goal - 2 / len(self.scales)
        return np.concatenate([self.encoder(now.point), goal, time], axis=1)

    def logits(self, inputs: Singles, allowed: Bools) -> Singles:
        """(k, m, b), for each level of each control. Sums over the first axis are the fastest."""
        logits = predict(self.layers, inputs).T.reshape(-1, self.controls.count, len(inputs))
        return np.add(logits, FORBIDDEN * ~allowed.T[:, None], order="C")


def new_actor_and_critic(
    n_axes: int, controls: Controls, d: int, rng: np.random.Generator
) -> tuple[Layers, Layers]:
    """The critic has an output for each objective and for novelty, which a goal weighs."""
    inputs = Encoder.width(n_axes) + 2 * d + 2
    actor = new_layers(inputs, _WIDTH, controls.levels * controls.count, rng)
    return actor, new_layers(inputs, _WIDTH, d + 1, rng)


class ActorPolicy(MarkovPolicy):
    """The actor's likeliest action for one preference. Call it with an observation and a step."""

    def __init__(self, actor: Actor, w: Floats, task: Any) -> None:
        self._actor, self._goal = actor, actor.goals(w[None], np.zeros(1))
        self._take_terms(task)

    def __call__(self, observation: Any, step: int | None = None, action_mask: Any = None) -> Any:
        """The action.

        Args:
            observation: as the environment gives it.
            step: the steps taken in this episode so far. It matters where there is a horizon.
            action_mask: that of the observation, if the environment has masks.

        Returns:
            An action, as the environment takes it.

        Raises:
            ValueError: the observation is not of its space, or the step is past the horizon.
        """
        actor = self._actor
        step = checks.whole_number("step", step or 0, 0, self.horizon and self.horizon - 1)
        point = point_of(observation, actor.encoder.mean.shape).astype(np.float32)
        allowed = actor.controls.allowed(action_mask)
        now = Situations(point[None], allowed[None], np.array([step]), self._goal)
        return actor.controls.likeliest(actor.logits(actor.inputs(now), now.allowed)[..., 0])
