"""Posterior sampling: play each episode optimally for one model drawn from a belief."""

import numpy as np

from morl_agents.algorithms.backup import (
    NO_RESTART,
    backward_induction,
    ceilings,
    greedy_policy,
    only_allowed,
)
from morl_agents.core.online import OnlineAgent
from morl_envs._support.arrays import Floats, Ints, row_sums
from morl_envs.counts.transitions import Counts


class PosteriorSampling(OnlineAgent):
    """A baseline with an approximate posterior that stays sparse.

    A row is Dirichlet over the successors seen, plus one count of prior mass that each draw puts on
    one random state, or on an ideal one while states are still being discovered. A learned mean
    reward is normal.

    Args:
        env: any finite environment, or a vector of them.
        horizon: the most steps in an episode; by default the environment's horizon or time limit.
        gamma: the discount within it; by default the environment's own, or 1.
        rewards: known rewards, as a table or a function; without them they are learned.
        scalarize: `function(reward, w) -> float` to value each step, instead of `w @ reward`.
        n_objectives: for vector rewards where the environment has no `reward_space`.
        seed: repeats a run exactly; it seeds the environment's first reset too.

    Raises:
        ValueError: the environment is not finite, or there is no horizon.
    """

    def plan_episode(self, w: Floats) -> Ints:
        """Draw a model, and solve it."""
        weights, to_ideal = self._draw_transitions()
        rewards, high = self._draw_rewards(w)
        rewards = only_allowed(rewards, self.experience.allowed)
        if to_ideal.any():  # The ideal state pays at once all that the remaining steps could.
            most = ceilings(rewards, max(high, 0.0), self.episode_length, self.gamma, True)
            rewards = rewards + self.gamma * to_ideal[..., None] * most[1:]
        q = backward_induction(weights, rewards, self.episode_length, self.gamma, NO_RESTART)
        return greedy_policy(q, self.experience.tries)

    def _draw_transitions(self) -> tuple[Counts, Floats]:
        """Rows of unnormalised probabilities, and each pair's chance of the ideal state."""
        experience, rng = self.experience, self.rng
        offsets, next_state, terminated, count = experience.counts
        n_pairs, ends = len(offsets) - 1, offsets[1:]
        seen, prior = rng.standard_gamma(count), rng.standard_exponential(n_pairs)
        jump = rng.integers(0 if experience.states.fixed else -1, experience.n_states, n_pairs)
        weights = Counts(
            offsets + np.arange(n_pairs + 1),
            np.insert(next_state, ends, jump.clip(min=0)),
            np.insert(terminated, ends, jump < 0),
            np.insert(seen, ends, prior),
        )
        to_ideal = (jump < 0) * prior / (prior + row_sums(offsets, seen))
        return weights, to_ideal.reshape(experience.visits.shape)

    def _draw_rewards(self, w: Floats) -> tuple[Floats, float]:
        mean, n, variance, low, high = self.scalar_rewards(w)
        if n is None or variance is None:
            return mean, high
        # The prior is one sample from the middle of the range, with half the range as deviation.
        centre = (n * mean + (low + high) / 2) / (n + 1)
        deviation = np.sqrt(n * variance + (high - low) ** 2 / 4) / (n + 1)
        return np.clip(self.rng.normal(centre, deviation), low, high), high
