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
    def __init__(self, sampler: ModelSampler, rng: np.random.Generator) -> None:
        self._sampler, self._model, self._rng = sampler, sampler.model, rng
        self.n_objectives = sampler.model.n_objectives

    def sample(self, observation: Any, action: int, step: int) -> tuple[Any, Floats, bool]:
        self.steps += 1
        return self._sampler.outcome(observation, action, step, self._rng.random())

    def draw_starts(self, experience: Experience, at_least: int = 0) -> None:
        starts = np.flatnonzero(self._model.initial)
        counts = self._rng.multinomial(max(at_least, _STARTS), self._model.initial[starts])
        experience.add_starts(starts, counts)

    def _within_reach(self, experience: Experience) -> Bools:
        live = np.flatnonzero(~self._model.terminal)
        experience.set_allowed(live, self._model.allowed[live])
        if not experience.starts.any():
            self.draw_starts(experience)
        return ~self._model.terminal | (experience.starts > 0)

    def _draw(self, experience: Experience, pairs: Ints, counts: Ints, allowance: float) -> None:
        outcomes, rewards = self._model.outcomes, self._sampler.rewards
        lengths = np.diff(outcomes.offsets)[pairs]
        # The multinomial takes rows of one length at a time.
        for length in np.unique(lengths):
            rows, samples = pairs[lengths == length], counts[lengths == length]
            entries = outcomes.offsets[rows, None] + np.arange(length)
            for step in range(experience.reward_steps):
                if length:
                    drawn = self._rng.multinomial(samples, outcomes.probability[entries])
                    entry, pair, drawn = (
                        entries[drawn > 0],
                        rows[drawn.nonzero()[0]],
                        drawn[drawn > 0],
                    )
                    reached, ends = outcomes.next_state[entry], outcomes.terminated[entry]
                    paid = rewards[
                        min(step, len(rewards) - 1), pair if outcomes.reward is None else entry
                    ]
                else:  # A start in a terminal state ends at once.
                    pair, drawn, reached, ends = rows, samples, rows // experience.n_actions, True
                    paid = np.zeros((len(rows), self.n_objectives))
                state, action = np.divmod(pair, experience.n_actions)
                experience.add(Transitions.of(step, state, action, reached, ends, paid), drawn)
                self.steps += int(samples.sum())
