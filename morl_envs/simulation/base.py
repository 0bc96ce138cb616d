"""What both kinds of simulator do: add samples to an experience until each pair has enough."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.counts.experience import Experience


def samples_of(experience: Experience) -> Ints:
    """Each pair's samples, where one sample is a visit at each of the `reward_steps`."""
    return experience.visits.ravel() // experience.reward_steps


class Simulator(ABC):
    """Draws transitions of the pairs that it is asked for."""

    n_objectives: int
    default_budget: int
    """The most transitions to spend on reaching a certified gap, unless the user says."""
    steps = 0
    """Every transition drawn, for checks and discovery too."""
    checked_horizon = np.inf
    """The longest episodes for which the samples were found faithful; infinite until checked."""
    _limit = np.inf

    @abstractmethod
    def sample(self, observation: Any, action: int, step: int) -> tuple[Any, Floats, bool]: ...

    @abstractmethod
    def draw_starts(self, experience: Experience, at_least: int = 0) -> None:
        """Add resets: `at_least` so many, and enough to find the start distribution."""

    @abstractmethod
    def _draw(self, experience: Experience, pairs: Ints, counts: Ints) -> None:
        """Add some or all of these samples, within `_steps_left`."""

    @abstractmethod
    def _within_reach(self, experience: Experience) -> Bools:
        """The states that can be sampled now."""

    def _next_round(self, have: Ints, missing: Ints) -> Ints:
        """The samples to draw next, of those that are missing."""
        return missing

    def _steps_left(self) -> float:
        return self._limit - self.steps

    def _check_if_due(self) -> bool:
        """Test that the samples are faithful. Returns whether any test was made."""
        return False

    @contextmanager
    def run(self, horizon: int | None, budget: float = np.inf) -> Iterator[None]:
        """Within this block the samples serve `horizon`, and `steps` grows by at most `budget`."""
        self._limit = self.steps + budget
        try:
            yield
        finally:
            self._limit = np.inf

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
        drawn = False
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
            if drawn and after_batch and not after_batch(missing.sum() * experience.reward_steps):
                return False
            if allowance < 1 or not missing.any():
                return not missing.any()
            counts = self._next_round(have, missing)
            if counts.sum() > allowance:
                # Share what is left in proportion, rounding so that the shares add up to it.
                counts = np.diff(np.cumsum(counts) / counts.sum() * allowance // 1, prepend=0)
            pairs, drawn = np.flatnonzero(counts), True
            self._draw(experience, pairs, counts[pairs].astype(np.int64))
