"""What both kinds of simulator do: top up an experience, pair by pair."""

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
    """Where rewards depend on the step, one sample of a pair means one at each step."""

    n_objectives: int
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
        targets: Ints,
        newcomers: int,
        step_limit: float = np.inf,
        progress: Callable[[int], None] | None = None,
    ) -> bool:
        """Sample each pair up to its target, and pairs past `targets` up to `newcomers`.

        `progress` hears the samples still missing. False if `steps` reached `step_limit`.
        """
        while True:
            reach = self._within_reach(experience)
            have = samples_of(experience)
            wanted = np.append(targets, np.full(len(have) - len(targets), newcomers))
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
