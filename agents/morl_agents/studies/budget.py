"""A run's steps and CPU time, and the global generators that its result depends on."""

import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np


class BudgetSpent(BaseException):
    """Ends training from inside `step`. An agent's `except Exception` does not catch it."""


class Budget:
    """Counts the steps of all of a run's environments, and interrupts it at each checkpoint.

    Other libraries' agents cannot be paused, so they are scored from inside `step`. That also
    leaves an episode open across a checkpoint, so scoring does not change what is learned.

    Args:
        checkpoints: the steps at which to call `score`. The last ends training instead.
        cpu_limit: seconds that end it sooner.
        score: is given the checkpoint.
    """

    def __init__(
        self, checkpoints: Sequence[int], cpu_limit: float | None, score: Callable[[int], None]
    ) -> None:
        self.total, self.ahead = checkpoints[-1], list(checkpoints)
        self.steps = self.evaluation_steps = 0
        self._cpu_limit, self._score = cpu_limit, score
        self._origin = time.process_time()
        self._paused_at: float | None = None

    def spend(self, evaluation: bool = False) -> None:
        """Call it before each step, when the agent has learned from the previous one."""
        self.check()
        self.steps += 1
        self.evaluation_steps += evaluation

    def check(self) -> None:
        """Score the checkpoints that `steps` has reached, and end training if nothing is left."""
        while len(self.ahead) > 1 and self.steps >= self.ahead[0]:
            with self.paused():
                self._score(self.ahead.pop(0))
        if self.steps >= self.total or (self.steps and self.is_out_of_time()):
            raise BudgetSpent

    def seconds(self) -> float:
        """CPU seconds since the start, less the pauses."""
        return (self._paused_at or time.process_time()) - self._origin

    def is_out_of_time(self) -> bool:
        return self._cpu_limit is not None and self.seconds() >= self._cpu_limit

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Work that is no part of training: its time and its random draws are undone."""
        with self.untimed(), global_generators_kept():
            yield

    @contextmanager
    def untimed(self) -> Iterator[None]:
        self._paused_at = start = time.process_time()
        try:
            yield
        finally:
            self._origin += time.process_time() - start
            self._paused_at = None


def seed_global_generators(seed: int) -> None:
    """Baselines draw from the global generators, whatever `seed=` they are given."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


@contextmanager
def global_generators_kept() -> Iterator[None]:
    """Undo the block's draws, so that asking an agent for actions does not change its training."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]) if torch else nullcontext():
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])  # noqa: NPY002
