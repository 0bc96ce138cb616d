"""One run's terms, its log of scores, and what the comparison asks of every kind of agent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from morl_agents.experiments.meter import Clock
from morl_agents.experiments.scoring import Exam
from morl_envs._support.arrays import Floats


@dataclass(frozen=True)
class Trial:
    """All that decides a run's result, apart from the environment."""

    agent: str
    settings: dict[str, Any]
    known_rewards: bool
    seed: int
    checkpoints: list[int]
    cpu_limit: float | None


class Log:
    """Scores a run's policies at its checkpoints."""

    def __init__(self, exam: Exam, trial: Trial) -> None:
        self._exam = exam
        self.clock = Clock(trial.cpu_limit)
        self.rows: list[dict[str, Any]] = []
        self.returns: Floats | None = None
        self.evaluated: dict[bytes, Floats] = {}

    def add(self, checkpoint: int, steps: int, returns: Floats, **more: float) -> None:
        """Call it while the clock is paused."""
        self.returns = returns
        row = {"checkpoint": checkpoint, "steps": steps, "cpu_seconds": self.clock.seconds()}
        self.rows.append(row | self._exam.scores(returns) | more)


class Contestant(ABC):
    @abstractmethod
    def check(self, trial: Trial) -> None:
        """Refuse settings that the agent does not have."""

    @abstractmethod
    def rehearse(self, exam: Exam, trial: Trial) -> None:
        """Make the agent without training it, which refuses bad values among its settings."""

    @abstractmethod
    def run(self, exam: Exam, trial: Trial, log: Log) -> None:
        """Train, and add a row to the log at each checkpoint and where training ends."""

    @abstractmethod
    def remarks(self, exam: Exam, trial: Trial) -> dict[str, Any]:
        """`given`, a list of its advantages, and `caveat`, a text or None."""
