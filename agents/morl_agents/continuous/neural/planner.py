"""The planner: one actor for every preference, trained by PPO on steps that the model imagines."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import mse_loss

from morl_agents.continuous.neural.actor import FORBIDDEN, Actor, Clock, Layers, Situations, predict
from morl_agents.continuous.neural.exploration import draw_goals
from morl_agents.continuous.neural.model import Model
from morl_agents.continuous.neural.optimiser import Network, Optimiser
from morl_agents.continuous.neural.steps import Replay, Singles
from morl_envs._support.arrays import Bools, Floats, Ints

ROLLOUTS = 512
_MINIBATCH = 512
_CLIP, _MOST_RATIO = 0.3, 3.0
# Beside the entropy, a pull toward the uniform policy lets an action that was given up come back.
_UNIFORM_PULL = 0.1
# This share of the rollouts goes on in the next batch, so that some get far from any real step.
_CARRIED_ON = 0.4
# So many rollouts begin by repeating a real step, which is drawn from at most so many.
_REPEATED, _MOST_REVIEWED = 40, 20_000
# A rollout's length and the span of GAE's λ, as shares of the clock's reach.
_ROLLOUT_SHARE, _LAMBDA_SHARE = 0.16, 0.2
# What an episode of nothing but new steps is worth, in typical returns.
_NOVELTY_WORTH = 3.0
# So many episodes are rehearsed for each point of a lattice with these divisions, by objectives.
_REHEARSALS, _REHEARSED_DIVISIONS = 32, {2: 30, 3: 12, 4: 6}


def rollout_length(clock: Clock) -> int:
    return round(_ROLLOUT_SHARE * clock.reach)


def log_chance_of(choice: Ints, logits: Singles) -> Singles:
    """(b,), for choices (b, m) and logits (k, m, b)."""
    logits = logits - logits.max(axis=0)
    taken = np.take_along_axis(logits, choice.T[None], axis=0)[0]
    log_chance: Singles = (taken - np.log(np.exp(logits).sum(axis=0))).sum(axis=0)
    return log_chance


class _Rollouts(NamedTuple):
    """T imagined steps of b episodes. Each array is (T, b, ...)."""

    inputs: Singles
    point: Singles
    allowed: Bools
    step: Ints
    choice: Ints
    log_chance: Singles
    reward: Singles
    goes_on: Singles
    """The chance that the episode goes on after the step."""
    is_live: Bools
    """False once an episode has ended. Its later steps only serve the values of earlier ones."""


class Planner:
    """Trains the layers of `new_actor_and_critic` in place. Call `review`, and then `improve`."""

    _reviewed: tuple[Situations, Ints, Floats]
    """Real steps, their choices, and the running sum of their weights."""

    def __init__(self, actor: Layers, critic: Layers, rng: np.random.Generator) -> None:
        self._critic_layers, self._rng = critic, rng
        self._actor, self._critic = Network(actor), Network(critic)
        self._optimiser = Optimiser(self._actor, self._critic)
        self._carried: tuple[Situations, Bools] | None = None

    def review(self, actor: Actor, replay: Replay) -> None:
        """Find the real steps that did better than the actor would, for rollouts to repeat.

        An action that is bad in most places is seldom tried in the few where it is good. As in
        self-imitation learning (Oh et al., 2018), the actor learns from those steps that beat its
        own; but the model judges them, so that it does not imitate luck.
        """
        rng, d = self._rng, len(actor.scales)
        steps = replay.take(rng.permutation(len(replay.step))[:_MOST_REVIEWED])
        goals = actor.goals(*draw_goals(len(steps.step), d, 0.0, rng))
        before = Situations(steps.point, steps.allowed, steps.step, goals)
        after = Situations(steps.next_point, steps.next_allowed, steps.step + 1, goals)
        value, next_value = (
            self._value(_timed(actor.inputs(x), x.step, actor.clock), goals[:, : d + 1])
            for x in (before, after)
        )
        goes_on = ~steps.terminated & (after.step < actor.clock.limit)
        utility = (steps.reward / actor.scales * goals[:, :d]).sum(axis=1)
        gain = utility + actor.clock.gamma * goes_on * next_value - value
        logits = actor.logits(actor.inputs(before), steps.allowed)
        missed = -np.expm1(log_chance_of(steps.choice, logits))
        weights = np.square(gain.clip(0), dtype=float) * missed.clip(0) + 1e-30
        self._reviewed = before, steps.choice, np.cumsum(weights)

    def improve(
        self,
        actor: Actor,
        model: Model,
        starts: Situations,
        novelty: Callable[[Singles, Ints], Singles],
        temperature: float,
        pace: float,
    ) -> None:
        """Imagine a rollout from each start, and take one epoch of PPO (Schulman et al., 2017).

        Args:
            actor: over this planner's layers.
            model: gives the steps.
            starts: `ROLLOUTS` of them. Some are replaced by the ends of the last rollouts, and the
                first by steps that `review` has found.
            novelty: of points and choices, from 0 to 1.
            temperature: the weight of the entropy, summed over the clock's reach.
            pace: the share of the full learning rate.
        """
        clock, d = actor.clock, len(actor.scales)
        steps, last = self._imagine(actor, model, starts)
        shares = last.goal[:, : d + 1]
        utility = np.einsum("tbd,bd->tb", steps.reward, shares[:, :d] / actor.scales)
        if (curious := shares[:, d] > 0).any():
            points = np.concatenate(steps.point[:, curious])
            bonus = novelty(points, np.concatenate(steps.choice[:, curious]))
            worth = _NOVELTY_WORTH / clock.reach * shares[curious, d]
            utility[:, curious] += worth * bonus.reshape(len(utility), -1)

        inputs = np.concatenate([steps.inputs, actor.inputs(last)[None]])
        timed = _timed(inputs, np.vstack([steps.step, last.step]), clock)
        values = np.stack([self._value(x, shares) for x in timed])
        advantages = _advantages(utility, values, steps.goes_on, clock)
        targets = values + advantages
        # A repeated step is not the actor's own: it says nothing of its value, or against it.
        targets[0, :_REPEATED] = values[0, :_REPEATED]
        advantages[0, :_REPEATED] = advantages[0, :_REPEATED].clip(0)

        t, b = self._rng.permutation(np.argwhere(steps.is_live)).T
        columns = (
            steps.inputs[t, b],
            steps.allowed[t, b],
            steps.choice[t, b],
            steps.log_chance[t, b],
            advantages[t, b] / (advantages[t, b].std() + 1e-8),
            timed[t, b],
            shares[b],
            targets[t, b],
        )
        pieces = max(1, round(len(t) / _MINIBATCH))
        for batch in zip(*(torch.from_numpy(x).tensor_split(pieces) for x in columns), strict=True):
            loss = self._actor_loss(temperature / clock.reach, *batch[:5])
            self._optimiser.descend((loss + self._critic_loss(*batch[5:])) / len(batch[0]), pace)

    def _imagine(self, actor: Actor, model: Model, now: Situations) -> tuple[_Rollouts, Situations]:
        """The rollouts, and where they stand at their ends."""
        if self._carried is not None:
            ends, kept = self._carried
            for new, old in zip(now, ends, strict=True):
                new[kept] = old[kept]
        rng, is_live, rows = self._rng, np.ones(ROLLOUTS, np.bool_), []
        reviewed, real_choice, cumulative = self._reviewed
        repeated = cumulative.searchsorted(cumulative[-1] * rng.random(_REPEATED))
        for new, old in zip(now, reviewed, strict=True):
            new[:_REPEATED] = old[repeated]
        for t in range(rollout_length(actor.clock)):
            inputs = actor.inputs(now)
            logits = actor.logits(inputs, now.allowed)
            choice = (logits + rng.gumbel(size=logits.shape)).argmax(axis=0).T
            if t == 0:
                choice[:_REPEATED] = real_choice[repeated]
            log_chance = log_chance_of(choice, logits)
            outcome = model.step(now.point, choice, rng)
            goes_on = (1 - outcome.ends) * (now.step + 1 < actor.clock.limit)
            rows.append((inputs, *now[:3], choice, log_chance, outcome.reward, goes_on, is_live))
            is_live = is_live & (rng.random(ROLLOUTS) < goes_on)
            now = Situations(outcome.next_point, outcome.next_allowed, now.step + 1, now.goal)
        self._carried = now, is_live & (rng.random(ROLLOUTS) < _CARRIED_ON)
        return _Rollouts(*map(np.stack, zip(*rows, strict=True))), now

    def _value(self, timed: Singles, shares: Singles) -> Singles:
        value: Singles = (predict(self._critic_layers, timed) * shares).sum(axis=1)
        return value

    def _actor_loss(
        self,
        entropy_weight: float,
        inputs: torch.Tensor,
        allowed: torch.Tensor,
        choice: torch.Tensor,
        old_log_chance: torch.Tensor,
        advantage: torch.Tensor,
    ) -> torch.Tensor:
        levels, mask = allowed.shape[1], allowed.T[:, None].float().contiguous()
        logits = self._actor(inputs).T.contiguous().view(levels, -1, len(inputs))
        log_chances = (logits + float(FORBIDDEN) * (1 - mask)).log_softmax(0)
        ratio = (log_chances.gather(0, choice.T[None]).sum((0, 1)) - old_log_chance).exp()
        # PPO's clipped objective. The ratio is also capped where the advantage is negative.
        is_good = advantage > 0
        least, most = (1 - _CLIP) * ~is_good, torch.where(is_good, 1 + _CLIP, _MOST_RATIO)
        spread = ((_UNIFORM_PULL / levels * mask - log_chances.exp()) * log_chances).sum()
        return -(ratio.clamp(least, most) @ advantage + entropy_weight * spread)

    def _critic_loss(
        self, inputs: torch.Tensor, shares: torch.Tensor, target: torch.Tensor
    ) -> torch.Tensor:
        return mse_loss((self._critic(inputs) * shares).sum(1), target, reduction="sum")


def rehearse(
    actor: Actor, model: Model, replay: Replay, rng: np.random.Generator
) -> tuple[Floats, Floats] | None:
    """Preferences (k, d), and what the actor's likeliest actions for each earn in the model (k, d).

    None where that says little: a lattice of many objectives is coarse, and long episodes drift.
    """
    clock, d = actor.clock, len(actor.scales)
    if d not in _REHEARSED_DIVISIONS or clock.span > clock.reach:
        return None
    weights = actor.lattice(_REHEARSED_DIVISIONS[d])
    rows = np.tile(rng.choice(np.flatnonzero(replay.step == 0), _REHEARSALS), len(weights))
    goals = actor.goals(weights, np.zeros(len(weights))).repeat(_REHEARSALS, axis=0)
    now = Situations(replay.point[rows], replay.allowed[rows], replay.step[rows], goals)
    returns, discount = np.zeros((len(rows), d)), np.ones(len(rows))
    for _ in range(round(min(clock.limit, 3 * clock.span))):
        choice = actor.logits(actor.inputs(now), now.allowed).argmax(axis=0).T
        outcome = model.step(now.point, choice, rng)
        returns += discount[:, None] * outcome.reward
        discount *= clock.gamma * (1 - outcome.ends)
        now = Situations(outcome.next_point, outcome.next_allowed, now.step + 1, goals)
    return weights, returns.reshape(-1, _REHEARSALS, d).mean(axis=1)


def _timed(inputs: Singles, step: Ints, clock: Clock) -> Singles:
    """The actor's inputs with the time put in, which the critic always sees."""
    inputs[..., -1] = clock.urgency(step)
    return inputs


def _advantages(utility: Singles, values: Singles, goes_on: Singles, clock: Clock) -> Singles:
    """Generalised advantage estimates (T + 1, b), of which the last row is 0."""
    advantages, decay = np.zeros_like(values), 1 - 1 / (_LAMBDA_SHARE * clock.reach)
    for t in reversed(range(len(utility))):
        later = clock.gamma * goes_on[t] * (values[t + 1] + decay * advantages[t + 1])
        advantages[t] = utility[t] + later - values[t]
    return advantages
