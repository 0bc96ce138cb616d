"""The base of an agent that samples pairs from a simulator, within a budget."""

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
from morl_envs._support.progress import Report, progress_bar
from morl_envs.counts.known_rewards import Rewards
from morl_envs.simulation.base import samples_of
from morl_envs.simulation.generative import MAX_SAMPLES, GenerativeModel


class GenerativeAgent(Agent):
    """Learns from a `GenerativeModel`. Its arguments are those of `ModelBasedEVI`."""

    transient = ("_simulator",)
    _level = 0
    """The samples that every pair should have by now, which a newly found state catches up to."""

    def __init__(
        self,
        env: gym.Env[Any, Any],
        gamma: float | None,
        horizon: int | None,
        rewards: Rewards | None,
        max_states: int | None,
        seed: int | None,
    ) -> None:
        # The simulator draws from the agent's saved generator, so a loaded agent repeats no draw.
        rng = np.random.default_rng(None if seed is None else checks.whole_number("seed", seed, 0))
        checking_steps = self._connect(env, rng, max_states)
        d = self._simulator.n_objectives
        experience, task, known = prepare(env, d, gamma, horizon, rewards, episodic=False)
        super().__init__(experience, task, known=known)
        self.rng, self._unrecorded_steps = rng, checking_steps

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
            epsilon: instead, sample until `certificate(delta).gap` is at most this.
            delta: as for `certificate`.
            steps: a budget of transitions. Alone, it is spread evenly over the pairs. Checking
                the simulator can overshoot a small one.
            deterministic: as for `assume`.
            reward_bounds: as for `assume`.
            return_bounds: as for `assume`.
            callback: called with the agent after each round of `epsilon`, or once; False stops.
            progress: show a bar.

        Returns:
            The agent.

        Raises:
            SimulationError: the environment cannot be restored, or hides part of its state.
            TooLargeError: it has more than `max_states` states.
        """
        self._require_env()
        if samples is not None and epsilon is not None:
            raise ValueError("give samples or epsilon, not both; steps= is the budget for either")
        budget = math.inf if epsilon is None else self._simulator.default_budget
        if steps is not None:
            budget = checks.whole_number("steps", steps)
        if samples is not None:
            samples = checks.whole_number("samples", samples, 1, MAX_SAMPLES)
        elif steps is None:
            samples = 100
        self.assume(
            deterministic=deterministic, reward_bounds=reward_bounds, return_bounds=return_bounds
        )
        target = None if epsilon is None else Target(self, epsilon, delta)
        limit, offset = self._simulator.steps + budget, self.steps - self._simulator.steps
        try:
            with progress_bar(progress, "Sampling") as report:
                if target is not None:
                    self._sample_to_target(target, limit, report, callback)
                    return self
                self._sample_evenly(samples, limit, report)
        finally:
            self._unrecorded_steps += offset + self._simulator.steps - self.steps
        if callback is not None:
            callback(self)
        return self

    def attach(self, env: gym.Env[Any, Any], max_states: int | None = None) -> None:
        super().attach(env)
        self._unrecorded_steps += self._connect(env, self.rng, max_states)

    def _connect(self, env: Any, rng: np.random.Generator, max_states: int | None) -> int:
        """Take a simulator of `env`, and return the steps that making it took."""
        given = isinstance(env, GenerativeModel)
        self.env = model = env if given else GenerativeModel(env, rng, max_states=max_states)
        self._simulator = model.simulator
        return 0 if given else model.steps

    def _sample_evenly(self, samples: int | None, limit: float, report: Report) -> None:
        experience, simulator, before = self.experience, self._simulator, self._simulator.steps

        def show(missing: int) -> None:
            drawn, states = simulator.steps - before, np.count_nonzero(experience.live)
            report(drawn, drawn + missing, f"{states:,} states, {drawn:,} samples")

        if samples is not None:
            self._level += samples
            simulator.fill(experience, self._level, samples_of(experience) + samples, limit, show)
            return
        while simulator.fill(experience, self._level, (), limit, show):
            self._level += 1 + self._level // 4

    def _sample_to_target(
        self, target: Target, limit: float, report: Report, callback: Callable[[Self], Any] | None
    ) -> None:
        """Rounds that each put the samples where they narrow the gap most."""
        experience, simulator = self.experience, self._simulator
        within_budget = simulator.fill(experience, 1, (), limit)
        while not target.check(report) and within_budget:
            if callback is not None and callback(self) is False:
                return
            targets, starts = target.allocation(samples_of(experience), experience.starts.sum())
            if starts:
                simulator.draw_starts(experience, starts)
            within_budget = simulator.fill(experience, 1, targets.clip(min=1), limit)
        target.warn_if_short()
