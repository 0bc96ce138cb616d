"""The base of an agent that samples pairs from a simulator, within a budget."""

import math
import warnings
from collections.abc import Callable, Collection
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.certificates.assumptions import OBSERVED
from morl_agents.core.counting import CountingAgent, prepare
from morl_agents.core.stopping import BudgetWarning, Target
from morl_envs._support import checks
from morl_envs._support.progress import Report, progress_bar
from morl_envs.counts.known_rewards import Rewards
from morl_envs.simulation.base import samples_of
from morl_envs.simulation.generative import MAX_SAMPLES, GenerativeModel
from morl_envs.wrappers.declarations import horizon_of

AfterBatch = Callable[[int], bool]


class GenerativeAgent(CountingAgent):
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
        """Draw more samples. An error or an interrupt keeps those drawn so far.

        Args:
            samples: draws of each pair (100 if nothing else is given).
            epsilon: instead, sample until `certificate(delta).gap` is at most this.
            delta: as for `certificate`.
            steps: a budget of transitions. Alone, it is spread evenly over the pairs, or with
                `deterministic="observed"` over those that draw random numbers. It is never
                exceeded: checks of the simulator are cut to three eighths of it.
            deterministic: as for `assume`.
            reward_bounds: as for `assume`.
            return_bounds: as for `assume`.
            callback: called with the agent after each batch of samples; False stops.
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
        if not self.experience.starts.any():
            budget = max(budget - self.steps, 0)  # Connecting to the environment took a step.
        simulator, before = self._simulator, self._simulator.steps
        offset, told, stopped = self.steps - before, -1, False

        def count_steps() -> None:
            self._unrecorded_steps += offset + simulator.steps - self.steps

        def after_batch(missing: int) -> bool:
            nonlocal told, stopped
            count_steps()
            if target is None:
                drawn, states = simulator.steps - before, np.count_nonzero(self.experience.live)
                total = budget if samples is None else min(drawn + missing, budget)
                report(drawn, total, f"{states:,} states, {drawn:,} samples")
            if callback is not None and told != simulator.steps:
                told, verdict = simulator.steps, callback(self)
                stopped = verdict is not None and not verdict
            return not stopped

        with progress_bar(progress, "Sampling") as report, simulator.run(self.horizon, budget):
            try:
                if target is not None:
                    self._sample_to_target(target, report, after_batch)
                elif samples is not None:
                    self._level += samples
                    targets = samples_of(self.experience) + samples
                    simulator.fill(self.experience, self._level, targets, after_batch)
                else:
                    self._spend_evenly(after_batch)
            finally:
                count_steps()
            if not stopped:
                after_batch(0)
                self._warn_of_shortfall(target, budget < math.inf)
        return self

    def attach(self, env: gym.Env[Any, Any], max_states: int | None = None) -> None:
        super().attach(env)
        self._unrecorded_steps += self._connect(env, self.rng, max_states)

    def _change_horizon(self, horizon: int | None) -> None:
        if self.env is not None:
            if horizon is not None:
                horizon = horizon_of(self.env, horizon, episodic=False)[0]
            if (horizon or math.inf) > (checked := self._simulator.checked_horizon):
                warnings.warn(
                    f"the environment was checked for a hidden clock over {checked:g} steps only; "
                    "call learn again, which checks the longer horizon",
                    stacklevel=3,
                )
        super()._change_horizon(horizon)

    def _connect(self, env: Any, rng: np.random.Generator, max_states: int | None) -> int:
        """Take a simulator of `env`, and return the steps that making it took."""
        given = isinstance(env, GenerativeModel)
        self.env = model = env if given else GenerativeModel(env, rng, max_states=max_states)
        self._simulator = model.simulator
        return 0 if given else model.steps

    def _spend_evenly(self, after_batch: AfterBatch) -> None:
        """Raise all pairs together, until the budget is spent or every pair is exact."""
        experience, observed = self.experience, OBSERVED in self.assumptions.deterministic
        self._level, targets = max(self._level, 1), np.zeros(0, np.int64)
        while self._simulator.fill(experience, self._level, targets, after_batch):
            self._level += 1 + self._level // 4
            if observed:
                exact = self.assumptions.exact(experience, self.known_rewards).pairs
                if exact[experience.visits > 0].all():
                    return
                targets = np.where(exact.ravel(), 1, self._level)

    def _sample_to_target(self, target: Target, report: Report, after_batch: AfterBatch) -> None:
        """Rounds that each put the samples where they narrow the gap most."""
        experience, simulator = self.experience, self._simulator
        going = simulator.fill(experience, 1, (), after_batch)
        while not target.check(report) and going:
            drawn = samples_of(experience)
            targets, starts = target.allocation(drawn, int(experience.starts.sum()))
            if starts:
                simulator.draw_starts(experience, starts)
            going = simulator.fill(experience, 1, targets.clip(min=1), after_batch)

    def _warn_of_shortfall(self, target: Target | None, budgeted: bool) -> None:
        experience = self.experience
        untried = experience.allowed[experience.live] & (experience.visits[experience.live] == 0)
        if target is not None:
            target.warn_if_short()
        elif budgeted and untried.any():
            warnings.warn(
                f"the budget ran out with {untried.sum():,} of the {untried.size:,} pairs found "
                "so far never tried, so the answers leave them out; learn on with more steps",
                BudgetWarning,
                stacklevel=3,
            )
