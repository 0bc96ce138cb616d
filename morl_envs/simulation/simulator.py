"""What every simulator does, and the one for a `TabularEnv`, which draws by multinomial."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import Transitions
from morl_envs.model.sampling import ModelSampler
from morl_envs.simulation.workers import Workers

MAX_SAMPLES = 10**13
_FEWEST_STARTS = 1_000_000


def samples_of(experience: Experience) -> Ints:
    """Each pair's samples, where one sample is a visit at each of the `reward_steps`."""
    return experience.visits.ravel() // experience.reward_steps


class RunTerms(NamedTuple):
    """The arguments of `Simulator.run`."""

    gamma: float
    horizon: int | None
    budget: float
    rng: np.random.Generator | None
    workers: Workers | None


class Simulator(ABC):
    """Adds samples to an experience until each pair has enough."""

    n_objectives: int
    default_budget: int
    """The most transitions to spend on reaching a certified gap, unless the user says."""

    @property
    @abstractmethod
    def steps(self) -> int:
        """Every transition drawn, for checks and discovery too."""

    @property
    def own_limit(self) -> int | None:
        """The step at which a hidden clock was seen to end every episode."""
        return None

    @property
    def clock_followed(self) -> float:
        """For how many steps a hidden clock is known to end nothing; infinite if there is none."""
        return math.inf

    @abstractmethod
    def sample(self, observation: Any, action: int, step: int) -> tuple[Any, Floats, bool]: ...

    @abstractmethod
    def draw_starts(self, experience: Experience, at_least: int = 0) -> None:
        """Add resets: `at_least` so many, and enough to find the start distribution."""

    @contextmanager
    def run(
        self,
        gamma: float,
        horizon: int | None,
        budget: float = math.inf,
        rng: np.random.Generator | None = None,
        workers: Workers | None = None,
    ) -> Iterator[None]:
        """A block in which to `fill`. Once it is entered, `own_limit` is known.

        Args:
            gamma: the discount that the samples are for, which says how far a clock matters.
            horizon: likewise.
            budget: the most by which `steps` may grow.
            rng: fixes the draws from now on.
            workers: share the steps among them.
        """
        try:
            self._begin(RunTerms(gamma, horizon, budget, rng, workers))
            yield
        finally:
            self._end()

    def fill(
        self,
        experience: Experience,
        level: int,
        targets: Any = (),
        after_batch: Callable[[int], bool] | None = None,
    ) -> bool:
        """Sample each pair up to its entry in `targets`, and the other pairs up to `level`.

        `after_batch` is told how many transitions are still missing, and says whether to go on.
        Returns False if it did not, or if the budget ran out.
        """
        has_drawn = False
        while True:
            reach = self._within_reach(experience)
            have = samples_of(experience)
            wanted = np.full(len(have), level)
            wanted[: len(targets)] = targets
            missing = np.maximum(wanted - have, 0) * (experience.allowed & reach[:, None]).ravel()
            allowance = np.floor(self._steps_left() / experience.reward_steps)
            # The check waits until every pair has been tried, so that it covers every state.
            if (allowance < 1 or have[missing > 0].all()) and self._check_if_due():
                continue
            transitions = int(missing.sum()) * experience.reward_steps
            if has_drawn and after_batch and not after_batch(transitions):
                return False
            if allowance < 1 or not transitions:
                return not transitions
            counts = self._next_round(have, missing)
            if counts.sum() > allowance:
                # Share what is left in proportion, rounding so that the shares add up to it.
                counts = np.diff(np.cumsum(counts) / counts.sum() * allowance // 1, prepend=0)
            pairs, has_drawn = np.flatnonzero(counts), True
            self._draw(experience, pairs, counts[pairs].astype(np.int64))

    @abstractmethod
    def _begin(self, run: RunTerms) -> None: ...

    @abstractmethod
    def _end(self) -> None: ...

    @abstractmethod
    def _steps_left(self) -> float: ...

    @abstractmethod
    def _draw(self, experience: Experience, pairs: Ints, counts: Ints) -> None:
        """Add some or all of these samples, within `_steps_left`."""

    @abstractmethod
    def _within_reach(self, experience: Experience) -> Bools:
        """The states that can be sampled now."""

    def _next_round(self, have: Ints, missing: Ints) -> Ints:
        """The samples to draw next, of those that are missing."""
        return missing

    def _check_if_due(self) -> bool:
        """Test that the samples are faithful. Returns whether any test was made."""
        return False


class MultinomialSimulator(Simulator):
    """Samples a model's own rows, at a cost that does not depend on the number of samples."""

    default_budget = 10**14

    def __init__(self, sampler: ModelSampler, rng: np.random.Generator) -> None:
        self._sampler, self._model, self._rng = sampler, sampler.model, rng
        self.n_objectives = sampler.model.n_objectives
        self._steps, self._most_steps = 0, math.inf

    @property
    def steps(self) -> int:
        return self._steps

    def sample(self, observation: Any, action: int, step: int) -> tuple[Any, Floats, bool]:
        self._steps += 1
        return self._sampler.outcome(observation, action, step, self._rng.random())

    def draw_starts(self, experience: Experience, at_least: int = 0) -> None:
        starts = np.flatnonzero(self._model.initial)
        counts = self._rng.multinomial(max(at_least, _FEWEST_STARTS), self._model.initial[starts])
        experience.start_drew_nothing |= len(starts) == 1
        experience.add_starts(starts, counts)

    def _begin(self, run: RunTerms) -> None:
        self._most_steps, self._rng = self._steps + run.budget, run.rng or self._rng

    def _end(self) -> None:
        self._most_steps = math.inf

    def _steps_left(self) -> float:
        return self._most_steps - self._steps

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
                self._steps += int(samples.sum())
        experience.add_drew_nothing(*np.divmod(pairs[lengths <= 1], experience.n_actions))
        # Starts cost nothing either, and too few of them would put a floor under the gap.
        if (lacking := int(counts.max()) - int(experience.starts.sum())) > 0:
            self.draw_starts(experience, lacking)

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
