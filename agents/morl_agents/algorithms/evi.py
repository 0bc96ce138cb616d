"""Model-based envelope value iteration: Algorithm 1 and Theorem 1 of Zhou, Chen and Gu.

Comments give the paper's line and equation numbers. Its m objectives are d here.
"""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.core.generative import GenerativeAgent, Sampling
from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints, frozen
from morl_envs._support.memory import require_memory
from morl_envs.counts.known_rewards import Rewards
from morl_envs.model.preferences import check_preferences
from morl_envs.simulation.simulator import samples_of
from morl_envs.wrappers.declarations import BY_TIME_LIMIT


class ModelBasedEVI(GenerativeAgent):
    """Samples every pair from a simulator, then plans on the frequencies for every preference.

    `learn(samples=N)` is line 2 of Algorithm 1, and `Q` is the rest. `act` and `front` give its
    limit as T grows, by solving the empirical model exactly, and need no list of preferences.

    Args:
        env: any finite environment, or a `GenerativeModel` of one.
        gamma: by default the environment's own; failing that 0.99, or 1 with a horizon that is
            given or declared.
        horizon: by default the step at which episodes end, if there is one. `math.inf` says that
            the problem goes on, as it does in the paper.
        rewards: known rewards, as a table or a function; without them they are learned.
        preferences: the finite set Ω (n, d) on which to run Algorithm 1, giving `Q`.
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
        horizon: float | None = None,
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
            self._require_discounted()
        if iterations is not None:
            self.iterations = checks.whole_number("iterations", iterations, 0)
            if preferences is None:
                raise ValueError("iterations is the T of Algorithm 1; give preferences= as well")

    def _sample_every_pair(self, sampling: Sampling, n: int) -> None:
        """Line 2: N next states of each pair. A state that is found late catches up."""
        self._level += n
        sampling.fill(self._level, samples_of(self.experience) + n)

    @property
    def Q(self) -> Floats:
        """Algorithm 1's vector Q_T (S, A, n, d) on the samples so far.

        It is an iterate and no policy's return, and like the paper it knows no time limit. Pairs
        that were never tried have 0.
        """
        if self.preferences is None:
            raise AttributeError("Q belongs to a finite set of preferences; give preferences=")
        self._require_discounted()
        W, T = self.preferences, self.iterations
        steps = evi_iterations(max(self.gamma, 0.1), 1e-6) if T is None else T
        return self.cached(("Q", steps), lambda: frozen(self._envelope_value_iteration(W, steps)))

    def _envelope_value_iteration(self, W: Floats, T: int) -> Floats:
        model, gamma = self.model(), self.gamma
        (S, A), (n, d) = model.allowed.shape, W.shape
        require_memory(32.0 * S * A * n * d, f"Q of shape {S, A, n, d}", "give fewer preferences")
        is_tried = model.playable[:, :, None, None]

        Q: Floats = np.full((S, A, n, d), 1 / (1 - gamma)) * is_tried  # Line 1.
        # Line 3, equation 4.1: P̂(s' | s, a) = N(s' | s, a) / N. After an ending nothing follows.
        outcomes = model.outcomes
        P = outcomes._replace(probability=outcomes.probability * ~outcomes.terminated).matrix(S)
        r = model.rewards[:, :, None, :]
        for _ in range(T):  # Lines 5 to 7, with the operator of line 4 and equation 4.2.
            HQ = _optimality_filter(Q, W, model.allowed)
            Q = (r + gamma * (P @ HQ.reshape(S, n * d)).reshape(S, A, n, d)) * is_tried
        return Q  # Line 8.

    def exploit(self, w: Floats) -> Ints:
        """Greedy in Q_T for a listed preference where the user chose T, and otherwise exact."""
        W = self.preferences
        if W is None or self.iterations is None or not (listed := (w == W).all(axis=1)).any():
            return super().exploit(w)
        return _greedy(self.Q, W, self.model().allowed)[:, listed.argmax()]

    @property
    def has_own_rule(self) -> bool:
        """Whether `act` may play something other than the optimum of the empirical model."""
        return self.iterations is not None or type(self).exploit is not ModelBasedEVI.exploit

    def _require_discounted(self) -> None:
        is_time_limit = self.task.sources.get("horizon") == BY_TIME_LIMIT
        if self.gamma == 1 or (self.horizon is not None and not is_time_limit):
            raise ValueError("Algorithm 1 on preferences= needs gamma below 1 and no horizon")


def _optimality_filter(Q: Floats, W: Floats, allowed: Bools) -> Floats:
    """(HQ)(s; w), as (S, n, d): the whole vector Q(s, a; w') whose product with w is largest.

    The paper takes that maximum over a and over w' in Ω. From a constant Q_0 it is always attained
    at w' = w, so this looks there alone, and a sweep costs O(n) and not O(n²).
    """
    return np.take_along_axis(Q, _greedy(Q, W, allowed)[:, None, :, None], axis=1)[:, 0]


def _greedy(Q: Floats, W: Floats, allowed: Bools) -> Ints:
    """The best actions (S, n). Ties go to the larger sum, so that no vector is a dominated one."""
    values = np.where(allowed[:, :, None], np.einsum("sand,nd->san", Q, W), -np.inf)
    best = values.max(axis=1, keepdims=True)
    is_best = values >= best - 1e-12 * np.abs(best)
    actions: Ints = np.where(is_best, Q.sum(axis=3), -np.inf).argmax(axis=1)
    return actions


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
