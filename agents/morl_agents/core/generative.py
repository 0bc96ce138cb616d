"""The base of an agent that samples pairs from a simulator: its budgets, and where they go."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.certificates.assumptions import (
    OBSERVED,
    AssumptionError,
    UnboundedError,
    UncheckedError,
)
from morl_agents.core.counting import CountingAgent, starting_point
from morl_agents.core.stopping import BudgetWarning, Target, allocate
from morl_envs._support import checks
from morl_envs._support.arrays import Ints
from morl_envs._support.errors import Message, Option
from morl_envs._support.progress import Report, progress_bar
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import Rewards
from morl_envs.simulation import workers
from morl_envs.simulation.clocks import steps_that_matter, with_own_limit
from morl_envs.simulation.draws import shows_its_draws
from morl_envs.simulation.generative import GenerativeModel
from morl_envs.simulation.simulator import MAX_SAMPLES, MultinomialSimulator, Simulator, samples_of
from morl_envs.wrappers.declarations import BY_TIME_LIMIT, horizon_of

# The budget of `learn_to_certify`. A multinomial draws any number at once, as long as the total
# fits an integer. Stepping gets some seconds' worth, and more where its pairs are very many.
_MULTINOMIAL_SAMPLES, _MOST_COUNTS = 10**12, 10**17
_FEWEST_STEPS, _STEPS_PER_PAIR, _MOST_STEPS = 500_000, 100, 5_000_000
_MOST_RESETS = 100_000


class Sampling:
    """One call of `learn`. It draws samples, and keeps the bar and the callback informed.

    Attributes:
        shows_samples: whether the bar counts samples, and not the gap that is left.
        stopped: whether the callback has said to stop.
    """

    def __init__(
        self,
        simulator: Simulator,
        experience: Experience,
        budget: float,
        report: Report,
        callback: Callable[[], bool | None],
    ) -> None:
        self.simulator, self.experience, self.report = simulator, experience, report
        self._budget, self._callback = budget, callback
        self._first_step = self._last_told = simulator.steps
        self.shows_samples, self.stopped = True, False

    def fill(self, level: int, targets: Any = ()) -> bool:
        """Sample each pair up to its entry in `targets`, and newly found ones up to `level`.

        Returns:
            False if the budget ran out, or the callback said to stop.
        """
        return not self.stopped and self.simulator.fill(
            self.experience, level, targets, self.after_batch
        )

    def add(self, samples: Ints) -> bool:
        """Draw so many more of each pair, and at least one of any that has none."""
        return self.fill(1, (samples_of(self.experience) + samples).clip(min=1))

    def after_batch(self, missing: int) -> bool:
        """Move the bar, given the samples still `missing`. False if the callback says to stop."""
        steps = self.simulator.steps
        if self.shows_samples:
            drawn, states = steps - self._first_step, np.count_nonzero(self.experience.live)
            total = self._budget if self._budget < math.inf else drawn + missing
            self.report(drawn, total, f"{states:,} states, {drawn:,} samples")
        if steps != self._last_told and not self.stopped:
            self._last_told, verdict = steps, self._callback()
            self.stopped = verdict is not None and not verdict
        return not self.stopped


class GenerativeAgent(CountingAgent):
    """Learns from a `GenerativeModel`. Its arguments are those of `ModelBasedEVI`."""

    transient = ("_simulator",)
    _level = 0
    """The samples that every pair should have by now, which a newly found state catches up to."""
    _own_limit: int | None = None
    """The step at which the environment was seen to end every episode by a clock of its own."""
    _clock_followed: int | None = None
    """The steps for which a hidden clock is known to end nothing; None if there is no doubt."""

    def __init__(
        self,
        env: gym.Env[Any, Any],
        gamma: float | None,
        horizon: float | None,
        rewards: Rewards | None,
        max_states: int | None,
        seed: int | None,
    ) -> None:
        source: Any = None if seed is None else checks.whole_number("seed", seed, 0)
        if seed is None and isinstance(env, GenerativeModel):
            source = env.rng.integers(2**63)
        rng = np.random.default_rng(source)
        first_steps = self._connect(env, rng, max_states)
        d = self._simulator.n_objectives
        experience, task, known = starting_point(env, d, gamma, horizon, rewards, episodic=False)
        super().__init__(experience, task, known=known)
        self.rng, self._unrecorded_steps = rng, first_steps
        self._shows_its_draws = shows_its_draws(env)

    @abstractmethod
    def _sample_every_pair(self, sampling: Sampling, n: int) -> None:
        """What `learn(samples=n)` does."""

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
        jobs: int | None = None,
        scheduler: Any = None,
        callback: Callable[[Self], bool | None] | None = None,
        progress: bool = False,
    ) -> Self:
        """Draw more samples. An error or an interrupt keeps those drawn so far.

        If the environment is seen to end its episodes by a clock of its own, and no horizon was
        given, that step becomes the horizon.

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
            jobs: step the environment in so many processes; -1 uses every core. The counts are
                the same for any number. It pays where a step takes over about 20 µs.
            scheduler: step it on a Dask cluster, given by its address or its `Client`.
            callback: called with the agent after each batch of samples; False stops.
            progress: show a bar.

        Returns:
            The agent.

        Raises:
            SimulationError: the environment cannot be restored, hides part of its state, ends its
                episodes before the horizon that was given, or cannot be rebuilt in a worker.
            TooLargeError: it has more than `max_states` states, or than memory holds.
        """
        self._require_env()
        if samples is not None and epsilon is not None:
            parts = Option("samples"), " or ", Option("epsilon"), ", not both; ", Option("steps")
            raise ValueError(Message("give ", *parts, " is the budget for either"))
        budget = math.inf if epsilon is None else self._simulator.default_budget
        if steps is not None:
            budget = checks.whole_number("steps", steps)
        if samples is not None:
            samples = checks.whole_number("samples", samples, 1, MAX_SAMPLES)
        self.assume(
            deterministic=deterministic, reward_bounds=reward_bounds, return_bounds=return_bounds
        )
        target = None if epsilon is None else Target(self, epsilon, delta)
        if not self.experience.starts.any():
            budget = max(budget - self.steps, 0)  # Connecting to the environment took a step.
        with self._sampling(budget, jobs, scheduler, callback, progress) as sampling:
            if target is not None:
                self._sample_to_target(sampling, target)
            elif samples is None and steps is not None:
                self._spend_evenly(sampling)
            else:
                self._sample_every_pair(sampling, samples or 100)
        if not sampling.stopped:
            self._warn_of_shortfall(target)
        return self

    def learn_to_certify(
        self,
        *,
        jobs: int | None = None,
        scheduler: Any = None,
        callback: Callable[[Self], bool | None] | None = None,
        progress: bool = False,
    ) -> Self:
        """Learn with a budget that usually earns a narrow certificate, as `morl train` does.

        A `TabularEnv` gets 10¹² samples of each pair, which cost no more than a few. Any other
        environment gets one of each pair, and 500,000 more for the pairs that are not exact; or 100
        for each, up to 5,000,000, if that is more. Half of them go where the gap is widest.

        For our own, Gymnasium's and MO-Gymnasium's environments, with no wrapper of the user's, it
        assumes `deterministic="observed"`.

        Args:
            jobs: as for `learn`.
            scheduler: as for `learn`.
            callback: as for `learn`.
            progress: as for `learn`.

        Returns:
            The agent.

        Raises:
            SimulationError: as for `learn`, whose other errors it has too.
        """
        if shows_its_draws(self._require_env()):
            self.assume(deterministic={*self.assumptions.deterministic, OBSERVED})
        with self._sampling(math.inf, jobs, scheduler, callback, progress) as sampling:
            if isinstance(self._simulator, MultinomialSimulator):
                most = _MOST_COUNTS // self.experience.reward_count.size
                self._sample_every_pair(sampling, min(_MULTINOMIAL_SAMPLES, most))
            elif sampling.fill(1):
                self._spend_on_what_varies(sampling)
        return self

    def attach(self, env: gym.Env[Any, Any], max_states: int | None = None) -> None:
        super().attach(env)
        self._unrecorded_steps += self._connect(env, self.rng, max_states)

    @property
    def _prefers_stationary(self) -> bool:
        return self._task.sources.get("horizon") == BY_TIME_LIMIT

    def _connect(self, env: Any, rng: np.random.Generator, max_states: int | None) -> int:
        """Take a simulator of `env`, and return the steps that making it took."""
        given = isinstance(env, GenerativeModel)
        self.env = model = env if given else GenerativeModel(env, rng, max_states=max_states)
        self._simulator: Simulator = model.simulator
        return 0 if given else model.steps

    @contextmanager
    def _sampling(
        self,
        budget: float = math.inf,
        jobs: int | None = None,
        scheduler: Any = None,
        callback: Callable[[Self], bool | None] | None = None,
        progress: bool = False,
    ) -> Iterator[Sampling]:
        """A block in which to sample. It settles the horizon first, and counts every step."""
        simulator, uncounted = self._simulator, self.steps - self._simulator.steps

        def tell() -> bool | None:
            self._unrecorded_steps += uncounted + simulator.steps - self.steps
            return None if callback is None else callback(self)

        with progress_bar(progress, "Sampling") as report, workers.started(jobs, scheduler) as pool:
            sampling = Sampling(simulator, self.experience, budget, report, tell)
            try:
                # The draws come from the agent's saved generator, so a loaded agent repeats none.
                with simulator.run(self.gamma, self.horizon, budget, self.rng, pool):
                    self._note_clock()
                    yield sampling
            finally:
                self._unrecorded_steps += uncounted + simulator.steps - self.steps
            sampling.after_batch(0)

    def _note_clock(self) -> None:
        """Take over what the simulator has found of a hidden clock."""
        followed = self._simulator.clock_followed
        self._own_limit = self._simulator.own_limit or self._own_limit
        if followed == math.inf or self._own_limit:
            self._clock_followed = None
        elif self._clock_followed is not None or not self.experience.starts.any():
            self._clock_followed = max(int(followed), self._clock_followed or 0)
        if (task := with_own_limit(self._task, self._own_limit)) is not self._task:
            self._task, self._cache = task, {}

    def _require_certifiable(self) -> None:
        super()._require_certifiable()
        self._require_clock_followed("learn on, with a larger budget of steps")

    def _require_clock_followed(self, cure: str) -> None:
        needed = steps_that_matter(self.gamma, self.horizon)
        if self._clock_followed is not None and self._clock_followed < needed:
            raise UncheckedError(
                "the environment keeps a clock that the observation does not show, or seems to, "
                f"and it has been checked over {self._clock_followed} steps only, of {needed} that "
                f"matter; {cure}"
            )

    def _change_horizon(self, horizon: int | None) -> None:
        if self.env is not None and horizon is not None:
            horizon_of(self.env, horizon, episodic=False)
        super()._change_horizon(horizon)

    def _change_task(self, name: str, value: Any) -> None:
        """If more steps now matter, follow a hidden clock that far. An error undoes the change."""
        before = self._task
        super()._change_task(name, value)
        try:
            self._task = with_own_limit(self._task, self._own_limit)
            looks_further = steps_that_matter(self.gamma, self.horizon) > steps_that_matter(
                before.gamma, before.horizon
            )
            if looks_further and self.env is None:
                self._require_clock_followed("load the agent with its env")
            elif looks_further and self.experience.starts.any():
                with self._sampling() as sampling:
                    sampling.fill(0)
        except BaseException:
            self._task, self._cache = before, {}
            raise

    def _not_exact(self) -> Ints:
        """The samples of each pair; 0 where the assumptions make one sample enough."""
        exact = self.assumptions.exact(self.experience, self.known_rewards).pairs
        samples: Ints = np.where(exact.ravel(), 0, samples_of(self.experience))
        return samples

    def _spend_evenly(self, sampling: Sampling) -> None:
        """Raise all pairs together, until the budget is spent or every pair is exact."""
        self._level, targets = max(self._level, 1), np.zeros(0, np.int64)
        while sampling.fill(self._level, targets):
            self._level += 1 + self._level // 4
            if OBSERVED in self.assumptions.deterministic:
                if not (varies := self._not_exact() > 0).any():
                    return
                targets = np.where(varies | (samples_of(self.experience) == 0), self._level, 1)

    def _spend_on_what_varies(self, sampling: Sampling) -> None:
        """The stepping budget of `learn_to_certify`, once every pair has a sample."""
        experience = self.experience
        n_pairs = int(np.count_nonzero(self._not_exact()))
        steps = min(max(_FEWEST_STEPS, _STEPS_PER_PAIR * n_pairs), _MOST_STEPS)
        # Rounds let the pairs of a state that turns up late catch up.
        for share in (0.05, 0.45):
            sampling.add(allocate(share * steps / experience.reward_steps, self._not_exact(), None))
        if not (sampling.stopped or self.assumptions.exact(experience).start):
            self._simulator.draw_starts(experience, _MOST_RESETS)
            sampling.fill(1)  # A rare start may be a new state.
        if n_pairs and not sampling.stopped:
            shares = None
            with suppress(UnboundedError, AssumptionError):  # Then there is no gap to narrow.
                _, shares = self.certificate().outlook()
            shares = None if shares is None else shares[:-1]
            sampling.add(allocate(0.5 * steps / experience.reward_steps, self._not_exact(), shares))

    def _sample_to_target(self, sampling: Sampling, target: Target) -> None:
        """Rounds that each put the samples where they narrow the gap most."""
        sampling.shows_samples = False
        goes_on = sampling.fill(1)
        while not target.check(sampling.report) and goes_on:
            samples, resets = target.next_round(samples_of(self.experience))
            if resets:
                self._simulator.draw_starts(self.experience, resets)
            goes_on = sampling.add(samples)

    def _warn_of_shortfall(self, target: Target | None) -> None:
        experience = self.experience
        untried = experience.allowed[experience.live] & (experience.visits[experience.live] == 0)
        if target is not None:
            target.warn_if_short()
        elif untried.any():
            warnings.warn(
                f"the budget ran out with {untried.sum():,} of the {untried.size:,} pairs found "
                "so far never tried, so the answers leave them out; learn on with more steps",
                BudgetWarning,
                stacklevel=3,
            )
