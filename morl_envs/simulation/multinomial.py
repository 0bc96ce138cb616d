"""Sampling a `TabularEnv`, at a cost that does not depend on the number of samples."""

from typing import Any

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import Transitions
from morl_envs.model.sampling import ModelSampler
from morl_envs.simulation.base import Simulator

_STARTS = 1_000_000


class MultinomialSimulator(Simulator):
    default_budget = 10**14

    def __init__(self, sampler: ModelSampler, rng: np.random.Generator) -> None:
        self._sampler, self._model, self._rng = sampler, sampler.model, rng
        self.n_objectives = sampler.model.n_objectives

    def sample(self, observation: Any, action: int, step: int) -> tuple[Any, Floats, bool]:
        self.steps += 1
        return self._sampler.outcome(observation, action, step, self._rng.random())

    def draw_starts(self, experience: Experience, at_least: int = 0) -> None:
        starts = np.flatnonzero(self._model.initial)
        counts = self._rng.multinomial(max(at_least, _STARTS), self._model.initial[starts])
        experience.start_drew_nothing |= len(starts) == 1
        experience.add_starts(starts, counts)

    def _within_reach(self, experience: Experience) -> Bools:
        live = np.flatnonzero(~self._model.terminal)
        experience.set_allowed(live, self._model.allowed[live])
        if not experience.starts.any():
            self.draw_starts(experience)
        return ~self._model.terminal | (experience.starts > 0)

    def _draw(self, experience: Experience, pairs: Ints, counts: Ints) -> None:
        lengths = np.diff(self._model.outcomes.offsets)[pairs]
        # The multinomial takes rows of one length at a time.
        for length in np.unique(lengths):
            rows, samples = pairs[lengths == length], counts[lengths == length]
            for step in range(experience.reward_steps):
                experience.add(*self._draw_rows(rows, samples, length, step))
                self.steps += int(samples.sum())
        experience.add_drew_nothing(*np.divmod(pairs[lengths <= 1], experience.n_actions))

    def _draw_rows(self, rows: Ints, n: Ints, length: int, step: int) -> tuple[Transitions, Ints]:
        outcomes, rewards = self._model.outcomes, self._sampler.rewards
        state, action = np.divmod(rows, self._model.n_actions)
        if not length:  # A start in a terminal state ends at once.
            nothing = np.zeros((len(rows), self.n_objectives))
            return Transitions.of(step, state, action, state, True, nothing), n
        entries = outcomes.offsets[rows, None] + np.arange(length)
        drawn = self._rng.multinomial(n, outcomes.probability[entries])
        row, entry = drawn.nonzero()[0], entries[drawn > 0]
        reward = rewards[step % len(rewards), rows[row] if outcomes.reward is None else entry]
        outcome = outcomes.next_state[entry], outcomes.terminated[entry], reward
        return Transitions.of(step, state[row], action[row], *outcome), drawn[drawn > 0]
