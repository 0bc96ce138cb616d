"""Counting every step that an agent takes, and interrupting it at checkpoints."""

import contextlib
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np


class BudgetSpent(BaseException):
    """Ends training from inside `step`. An agent's `except Exception` does not catch it."""


class Clock:
    """CPU seconds of this process, less those spent on scoring."""

    def __init__(self, limit: float | None) -> None:
        self._limit = limit
        self._origin = time.process_time()
        self._paused_at: float | None = None

    def seconds(self) -> float:
        return (self._paused_at or time.process_time()) - self._origin

    def is_up(self) -> bool:
        return self._limit is not None and self.seconds() >= self._limit

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._paused_at = start = time.process_time()
        try:
            yield
        finally:
            self._origin += time.process_time() - start
            self._paused_at = None


class StepCounter:
    """One count for all of a run's environments. Through `score` it holds the agent itself."""

    def __init__(self, checkpoints: Sequence[int], clock: Clock, score: Callable[[], None]) -> None:
        self.steps = 0
        self.evaluation_steps = 0
        self._budget, self._checkpoints = checkpoints[-1], set(checkpoints[:-1])
        self._clock, self._score = clock, score

    def count(self, evaluation: bool) -> None:
        """Call it before each step, when the agent has learned from the previous one."""
        if self.steps >= self._budget or (self.steps and self._clock.is_up()):
            raise BudgetSpent
        if self.steps in self._checkpoints:
            self._checkpoints.remove(self.steps)
            with global_generators_kept():
                self._score()
        self.steps += 1
        self.evaluation_steps += evaluation


class CountedEnv(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(
        self, env: gym.Env[Any, Any], counter: StepCounter, *, evaluation: bool = False
    ) -> None:
        super().__init__(env)
        self._counter, self._evaluation = counter, evaluation

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._counter.count(self._evaluation)
        return self.env.step(action)


def seed_global_generators(seed: int) -> None:
    """Baselines draw from the global generators, whatever `seed=` they are given."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    """Undo the block's draws, so that asking an agent for actions does not change its training."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]) if torch else contextlib.nullcontext():
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])  # noqa: NPY002
