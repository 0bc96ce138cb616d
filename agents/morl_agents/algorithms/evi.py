"""Model-based envelope value iteration (Zhou, Chen and Gu), on a generative model."""

import math
from collections.abc import Callable, Collection
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.core.agent import Agent
from morl_agents.core.preparing import prepare
from morl_agents.core.stopping import Target
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.progress import Report, progress_bar
from morl_envs.counts.known_rewards import Rewards
from morl_envs.model.preferences import check_preferences
from morl_envs.planning.envelope import envelope_value_iteration
from morl_envs.simulation.base import samples_of
from morl_envs.simulation.generative import MAX_SAMPLES, GenerativeModel
from morl_envs.simulation.multinomial import MultinomialSimulator

_DEFAULT_SAMPLES = 100
# What `learn(epsilon=)` may draw when no budget is given: by stepping, and by multinomial.
_DEFAULT_BUDGETS = 5 * 10**6, 10**14


def evi_iterations(gamma: float, epsilon: float) -> int:
    """The sweeps T after which the paper's theorem promises an error of `epsilon`."""
    gamma = checks.number("gamma", gamma, 0, 1, strict=True)
    epsilon = checks.number("epsilon", epsilon, 0, strict=True)
    return max(0, math.ceil(math.log(5 / ((1 - gamma) * epsilon)) / (1 - gamma)))


def evi_samples(
    n_states: int, n_actions: int, n_objectives: int, gamma: float, epsilon: float, delta: float
) -> int:
    """The samples N of each pair that the paper's theorem asks for, with rewards in [0, 1]."""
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


class ModelBasedEVI(Agent):
    """Samples every pair from a simulator, then plans on the frequencies for every preference.

    Args:
        env: any finite environment, or a `GenerativeModel` of one.
        gamma, horizon: by default the environment's own; failing that 0.99, or 1 with a horizon.
        rewards: known rewards, as a table or a function; without them they are learned.
        preferences: a finite set (n, d) on which to run the paper's Algorithm 1, giving `Q`.
        iterations: its T; by default the theorem's for an error of 1e-6.
        max_states: passed on to `GenerativeModel`.
        seed: repeats a run exactly.
    """

    transient = ("_simulator",)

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
        if seed is not None:
            seed = checks.whole_number("seed", seed, 0)
        rng = np.random.default_rng(seed)
        self._connect(env, rng, max_states)
        d = self._simulator.n_objectives
        experience, terms, known = prepare(env, d, gamma, horizon, rewards, episodic=False)
        super().__init__(experience, terms, known=known)
        # One generator, which is saved, so that a loaded agent never repeats its old draws.
        self.rng, self._level = rng, 0
        self._unrecorded_steps = 0 if self.env is env else self._simulator.steps
        self.preferences = (
            None if preferences is None else np.atleast_2d(check_preferences(preferences, d))
        )
        self.iterations = (
            None if iterations is None else checks.whole_number("iterations", iterations, 0)
        )
        if preferences is not None and (self.horizon is not None or self.gamma == 1):
            raise ValueError(
                "preferences= runs Algorithm 1, which needs gamma below 1 and no horizon"
            )
        if preferences is None and iterations is not None:
            raise ValueError("iterations is the T of Algorithm 1; give preferences= as well")

    @property
    def Q(self) -> Floats:
        """Algorithm 1's vector Q (S, A, n, d) on the samples so far."""
        if (preferences := self.preferences) is None:
            raise AttributeError("Q belongs to a finite set of preferences; give preferences=")
        sweeps = (
            evi_iterations(max(self.gamma, 0.1), 1e-6)
            if self.iterations is None
            else self.iterations
        )
        return self.cached(
            ("Q", sweeps), lambda: envelope_value_iteration(self.model(), preferences, sweeps)
        )

    def learn(
        self,
        samples: int | None = None,
        *,
        epsilon: float | None = None,
        delta: float = 0.05,
        steps: int | None = None,
        deterministic: bool | Collection[str] | None = None,
        reward_bounds: ArrayLike | None = None,
        return_bounds: ArrayLike | None = None,
        callback: Callable[[Self], bool | None] | None = None,
        progress: bool = False,
    ) -> Self:
        """Draw more samples. An interrupt keeps those drawn so far.

        Args:
            samples: draws of each pair (100 if nothing else is given).
            epsilon, delta: instead, sample until `certificate(delta).gap` is at most `epsilon`.
            steps: a budget of transitions. Alone, it is spread evenly over the pairs. Checking
                the simulator can overshoot a small one.
            deterministic, reward_bounds, return_bounds: as for `assume`.
            callback: called with the agent after each round of `epsilon`, or once; False stops.
            progress: show a bar.
        """
        self._require_env()
        if samples is not None and epsilon is not None:
            raise ValueError("give samples or epsilon, not both; steps= is the budget for either")
        budget = math.inf if steps is None else checks.whole_number("steps", steps)
        if samples is not None or steps is None:
            samples = (
                _DEFAULT_SAMPLES
                if samples is None
                else checks.whole_number("samples", samples, 1, MAX_SAMPLES)
            )
        self.assume(
            deterministic=deterministic, reward_bounds=reward_bounds, return_bounds=return_bounds
        )
        target = None if epsilon is None else Target(self, epsilon, delta)
        before, recorded = self._simulator.steps, int(self.experience.visits.sum())
        try:
            with progress_bar(progress, "Sampling") as report:
                if target is not None:
                    default = _DEFAULT_BUDGETS[isinstance(self._simulator, MultinomialSimulator)]
                    self._reach(
                        target, before + (default if steps is None else budget), report, callback
                    )
                    return self
                self._sample_evenly(samples, before + budget, report)
        finally:
            recorded = int(self.experience.visits.sum()) - recorded
            self._unrecorded_steps += self._simulator.steps - before - recorded
        if callback is not None:
            callback(self)
        return self

    def _sample_evenly(self, samples: int | None, limit: float, report: Report) -> None:
        before = self._simulator.steps

        def show(missing: int) -> None:
            drawn = self._simulator.steps - before
            states = np.count_nonzero(self.experience.live)
            report(drawn, drawn + missing, f"{states:,} states, {drawn:,} samples")

        if samples is not None:
            targets, self._level = samples_of(self.experience) + samples, self._level + samples
            self._simulator.fill(self.experience, targets, self._level, limit, show)
            return
        while self._simulator.fill(
            self.experience, np.zeros(0, np.int64), self._level, limit, show
        ):
            self._level += 1 + self._level // 4

    def _reach(
        self,
        target: Target,
        limit: float,
        report: Report,
        callback: Callable[[Self], bool | None] | None,
    ) -> None:
        """Rounds that each put the samples where they narrow the gap most."""
        experience, simulator = self.experience, self._simulator
        within_budget = simulator.fill(experience, samples_of(experience).clip(min=1), 1, limit)
        while not target.check(report) and within_budget:
            if callback is not None and callback(self) is False:
                return
            targets, starts = target.allocation(
                samples_of(experience), int(experience.starts.sum())
            )
            if starts:
                simulator.draw_starts(experience, starts)
            within_budget = simulator.fill(experience, targets.clip(min=1), 1, limit)
        target.warn_if_short()

    def exploit(self, w: Floats) -> Ints:
        listed: Any = (
            [] if self.preferences is None else np.flatnonzero((self.preferences == w).all(axis=1))
        )
        if self.iterations is None or not len(listed):
            return super().exploit(w)
        # With a T of the user's choosing, the answer is Algorithm 1's and not the exact one.
        values = np.where(self.model().allowed, self.Q[:, :, listed[0]] @ w, -np.inf)
        best = values >= values.max(axis=1, keepdims=True) - 1e-12
        table: Ints = np.where(best, self.Q[:, :, listed[0]].sum(axis=2), -np.inf).argmax(axis=1)
        return table

    def _connect(
        self, env: gym.Env[Any, Any], rng: np.random.Generator, max_states: int | None
    ) -> None:
        if not isinstance(env, GenerativeModel):
            env = GenerativeModel(env, rng, max_states=max_states)
        self.env, self._simulator = env, env._simulator

    def attach(self, env: gym.Env[Any, Any], max_states: int | None = None) -> None:
        super().attach(env)
        self._connect(env, self.rng, max_states)
        self._unrecorded_steps += 0 if self.env is env else self._simulator.steps
