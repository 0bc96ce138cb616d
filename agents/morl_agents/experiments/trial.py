"""One run's inputs, its learning curve, and the interface that trains any kind of agent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from morl_agents.experiments.budget import Clock
from morl_agents.experiments.scoring import ModelScorer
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


class LearningCurve:
    """A run's scores, with one row for each checkpoint so far."""

    def __init__(self, scorer: ModelScorer, trial: Trial) -> None:
        self._scorer = scorer
        self.clock = Clock(trial.cpu_limit)
        self.rows: list[dict[str, Any]] = []
        self.evaluated: dict[bytes, Floats] = {}

    def add(self, checkpoint: int, steps: int, returns: Floats, **more: float) -> None:
        """Score the return played for each preference. Call it while the clock is paused."""
        self.returns = returns
        row = {"checkpoint": checkpoint, "steps": steps, "cpu_seconds": self.clock.seconds()}
        self.rows.append(row | self._scorer.scores(returns) | more)


class Runner(ABC):
    """Trains one kind of agent, and has it scored."""

    @abstractmethod
    def check(self, trial: Trial) -> None:
        """Refuse settings that the agent does not have."""

    @abstractmethod
    def dry_run(self, scorer: ModelScorer, trial: Trial) -> None:
        """Make the agent without training it, which refuses bad values among its settings."""

    @abstractmethod
    def run(self, scorer: ModelScorer, trial: Trial, curve: LearningCurve) -> None:
        """Train, and add a row to the curve at each checkpoint and where training ends."""

    @abstractmethod
    def remarks(self, scorer: ModelScorer, trial: Trial) -> dict[str, Any]:
        """`given`, a list of the agent's advantages, and `caveat`, a text or None."""
