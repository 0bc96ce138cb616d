"""Model-based envelope value iteration: Algorithm 1 and Theorem 1 of Zhou, Chen and Gu."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.core.generative import GenerativeAgent
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs.counts.known_rewards import Rewards
from morl_envs.model.preferences import check_preferences
from morl_envs.planning.envelope import envelope_value_iteration


def evi_iterations(gamma: float, epsilon: float) -> int:
    """The sweeps T after which Theorem 1 promises an error of `epsilon`.

    Args:
        gamma: the discount, between 0 and 1.
        epsilon: the error in Q, with rewards in [0, 1].

    Returns:
        T.
    """
    gamma = checks.number("gamma", gamma, 0, 1, strict=True)
    epsilon = checks.number("epsilon", epsilon, 0, strict=True)
    return max(0, math.ceil(math.log(5 / ((1 - gamma) * epsilon)) / (1 - gamma)))


def evi_samples(
    n_states: int, n_actions: int, n_objectives: int, gamma: float, epsilon: float, delta: float
) -> int:
    """The samples N of each pair that Theorem 1 asks for, with the constants of Lemma A.2.

    Args:
        n_states: S.
        n_actions: A.
        n_objectives: d, the paper's m.
        gamma: the discount, between 0 and 1.
        epsilon: the error in Q, with rewards in [0, 1]. Each of five terms gets an equal share.
        delta: the chance of a larger error.

    Returns:
        N.
    """
    pairs = checks.whole_number("n_states", n_states) * checks.whole_number("n_actions", n_actions)
    d = checks.whole_number("n_objectives", n_objectives)
    span = 1 / (1 - checks.number("gamma", gamma, 0, 1, strict=True))
    share = checks.number("epsilon", epsilon, 0, span, strict=True) / 5
    events = pairs * 10 * d * span / (epsilon * checks.number("delta", delta, 0, 1, strict=True))
    return math.ceil(
        max(
            4 * d * math.log(8 * events) * span**3 / share**2,
            5 * d * math.log(12 * events) * (gamma * span**2 / share) ** (4 / 3),
            3 * d * math.log(24 * events) * span**3 / share,
        )
    )


class ModelBasedEVI(GenerativeAgent):
    """Samples every pair from a simulator, then plans on the frequencies for every preference.

    `learn(samples=N)` is line 2 of Algorithm 1, and `Q` is the rest. `act` and `front` give its
    limit as T grows, by solving the empirical model exactly, and need no list of preferences.

    Args:
        env: any finite environment, or a `GenerativeModel` of one.
        gamma: by default the environment's own; failing that 0.99, or 1 with a horizon.
        horizon: by default the environment's own, if it has one.
        rewards: known rewards, as a table or a function; without them they are learned.
        preferences: a finite set (n, d) on which to run Algorithm 1, giving `Q`.
        iterations: its T; by default the theorem's for an error of 1e-6.
        max_states: passed on to `GenerativeModel`.
        seed: repeats a run exactly.

    Raises:
        ValueError: the environment is not finite, or `preferences` is given with a horizon.
    """

    preferences: Floats | None = None
    iterations: int | None = None

    def __init__(
        self,
        env: gym.Env[Any, Any],
        gamma: float | None = None,
        horizon: int | None = None,
        *,
        rewards: Rewards | None = None,
        preferences: ArrayLike | None = None,
        iterations: int | None = None,
        max_states: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, gamma, horizon, rewards, max_states, seed)
        if preferences is not None:
            self.preferences = np.atleast_2d(check_preferences(preferences, len(self.objectives)))
            if self.horizon is not None or self.gamma == 1:
                raise ValueError("Algorithm 1 on preferences= needs gamma below 1 and no horizon")
        if iterations is not None:
            self.iterations = checks.whole_number("iterations", iterations, 0)
            if preferences is None:
                raise ValueError("iterations is the T of Algorithm 1; give preferences= as well")

    @property
    def Q(self) -> Floats:
        """Algorithm 1's vector Q_T (S, A, n, d) on the samples so far."""
        W, T = self.preferences, self.iterations
        if W is None:
            raise AttributeError("Q belongs to a finite set of preferences; give preferences=")
        if T is None:
            T = evi_iterations(max(self.gamma, 0.1), 1e-6)
        model = self.model()  # Line 3: P̂(s'|s, a) = N(s, a, s') / N(s, a), equation 4.1.
        # Lines 1 and 4 to 8: from Q = 1 / (1 - γ), apply the operator of equation 4.2 T times.
        return self.cached(("Q", T), lambda: envelope_value_iteration(model, W, T))

    def exploit(self, w: Floats) -> Ints:
        """Greedy in Q_T for a listed preference where the user chose T, and otherwise exact."""
        W = self.preferences
        if W is None or self.iterations is None or not (listed := (w == W).all(axis=1)).any():
            return super().exploit(w)
        Q = self.Q[:, :, listed.argmax()]
        values = np.where(self.model().allowed, Q @ w, -np.inf)
        best = values >= values.max(axis=1, keepdims=True) - 1e-12
        # Ties go to the larger sum of the objectives, so that the action is not dominated.
        actions: Ints = np.where(best, Q.sum(axis=2), -np.inf).argmax(axis=1)
        return actions
