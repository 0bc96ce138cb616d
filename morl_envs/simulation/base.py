"""What both kinds of simulator do: add samples to an experience until each pair has enough."""

from abc import ABC, abstractmethod
from collections.abc import Callable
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

    @abstractmethod
    def sample(self, observation: Any, action: int, step: int) -> tuple[Any, Floats, bool]: ...

    @abstractmethod
    def draw_starts(self, experience: Experience, at_least: int = 0) -> None:
        """Add resets: `at_least` so many, and enough to find the start distribution."""

    @abstractmethod
    def _draw(self, experience: Experience, pairs: Ints, counts: Ints, allowance: float) -> None:
        """Add some or all of these samples, and no more than `allowance` transitions."""

    @abstractmethod
    def _within_reach(self, experience: Experience) -> Bools:
        """The states that can be sampled now."""

    def _next_round(self, have: Ints, missing: Ints) -> Ints:
        """The samples to draw next, of those that are missing."""
        return missing

    def fill(
        self,
        experience: Experience,
        level: int,
        targets: Any = (),
        step_limit: float = np.inf,
        progress: Callable[[int], None] | None = None,
    ) -> bool:
        """Sample each pair up to its entry in `targets`, and the other pairs up to `level`.

        `progress` is told how many samples are missing. Returns False if `steps` reached
        `step_limit` first.
        """
        while True:
            reach = self._within_reach(experience)
            have = samples_of(experience)
            wanted = np.full(len(have), level)
            wanted[: len(targets)] = targets
            open_pairs = (experience.allowed & reach[:, None]).ravel()
            missing = np.maximum(wanted - have, 0) * open_pairs
            if progress is not None:
                progress(int(missing.sum()) * experience.reward_steps)
            if not missing.any():
                return True
            counts = self._next_round(have, missing)
            allowance = (step_limit - self.steps) / experience.reward_steps
            if allowance < 1:
                return False
            if counts.sum() > allowance:
                # Share what is left in proportion, rounding so that the shares add up to it.
                counts = np.diff(np.cumsum(counts) / counts.sum() * allowance // 1, prepend=0)
            pairs = np.flatnonzero(counts)
            self._draw(experience, pairs, counts[pairs].astype(np.int64), step_limit - self.steps)
