"""One run's inputs, its learning curve, and the interface that trains any kind of agent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from morl_agents.evaluation.indicators import non_dominated
from morl_agents.studies.budget import Clock
from morl_agents.studies.scoring import Scorer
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
    pareto: bool = False
    """Whether one of this package's agents is scored on its model's Pareto front."""


class LearningCurve:
    """A run's scores, with one row for each checkpoint so far."""

    def __init__(self, scorer: Scorer, trial: Trial) -> None:
        self._scorer = scorer
        self.clock = Clock(trial.cpu_limit)
        self.rows: list[dict[str, Any]] = []
        self.evaluated: dict[bytes, Floats] = {}

    def add(
        self, checkpoint: int, steps: int, returns: Floats, pareto: Floats | None, **more: float
    ) -> None:
        """Score a checkpoint. Call it while the clock is paused.

        `returns` are those of the policies played for the preferences, and `pareto` those of a
        Pareto method's own policies, both as a scorer gives them.
        """
        self.returns, signs = returns.mean(axis=1), self._scorer.signs
        played = self.returns if pareto is None else np.vstack([self.returns, pareto.mean(axis=1)])
        front = non_dominated(played * signs) * signs
        row = {"checkpoint": checkpoint, "steps": steps, "cpu_seconds": self.clock.seconds()}
        self.rows.append(
            row | self._scorer.scores(returns, front) | more | {"front": front.tolist()}
        )


class Runner(ABC):
    """Trains one kind of agent, and has it scored."""

    alternatives: tuple[dict[str, Any], ...] = ()
    """The changes to its settings that a search tries."""

    @abstractmethod
    def check(self, trial: Trial) -> None:
        """Refuse settings that the agent does not have."""

    @abstractmethod
    def dry_run(self, scorer: Scorer, trial: Trial) -> None:
        """Make the agent without training it, which refuses bad values among its settings."""

    @abstractmethod
    def run(self, scorer: Scorer, trial: Trial, curve: LearningCurve) -> None:
        """Train, and add a row to the curve at each checkpoint and where training ends."""

    @abstractmethod
    def remarks(self, scorer: Scorer, trial: Trial) -> dict[str, Any]:
        """`given`, a list of the agent's advantages, and `caveat`, a text or None."""
