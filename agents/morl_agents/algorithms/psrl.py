"""Posterior sampling: play each episode optimally for one model drawn from a belief."""

import numpy as np

from morl_agents.algorithms import backup as kernels
from morl_agents.core.online import OnlineAgent
from morl_envs._support.arrays import Floats, Ints, row_sums


class PosteriorSampling(OnlineAgent):
    """A baseline with an approximate posterior that stays sparse.

    A row is Dirichlet over the successors seen, plus one count of prior mass that each draw puts on
    one random state, or on an ideal one while states are still being discovered. A learned mean
    reward is normal. The arguments are those of every online agent.
    """

    def _episode_table(self, w: Floats | None) -> Ints:
        assert w is not None
        experience, rng, rewards = self.experience, self._rng, self._scalar_rewards(w)
        (offsets, outcome, count), n_pairs = experience.counts, experience.n_pairs
        weight, prior = rng.standard_gamma(count), rng.standard_exponential(n_pairs)
        doubt = prior / (prior + row_sums(offsets[: n_pairs + 1], weight))
        jump = rng.integers(0 if experience.states.fixed else -1, experience.n_states, n_pairs)
        paid = rewards.mean
        if rewards.samples is not None and rewards.variance is not None:
            n, middle, half = (
                rewards.samples,
                (rewards.low + rewards.high) / 2,
                (rewards.high - rewards.low) / 2,
            )
            deviation = np.sqrt(n * rewards.variance + half**2) / (n + 1)
            paid = np.clip(
                rng.normal((n * paid + middle) / (n + 1), deviation), rewards.low, rewards.high
            )
        allowed = experience.allowed[: experience.n_states]
        ceiling = kernels.ceilings(paid, allowed, max(rewards.high, 0.0), self.horizon, self.gamma)
        return kernels.induct(
            offsets, outcome, weight, experience.visits, allowed, paid, np.zeros(n_pairs),
            doubt, jump, ceiling, np.inf, self.gamma, np.zeros(0), kernels.NO_Q,
        )  # fmt: skip
