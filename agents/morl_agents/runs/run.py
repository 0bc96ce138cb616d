"""`Run`: an agent or a model with its settings, and the names of the files in its folder."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal

import msgspec

import morl_agents as ma
import morl_envs as me
from morl_agents.runs.environment import Environment
from morl_agents.runs.result import Kind
from morl_envs._support.archive import FORMAT_VERSION
from morl_envs._support.arrays import Floats

AGENT_FILE: Final = "agent.npz"
MODEL_FILE: Final = "model.npz"
NOTES_FILE, RESULT_FILE, FRONT_FILE = "run.json", "result.json", "front.npz"
REPORT_FILES = ("report.html", "figures/front.png", "figures/front.pdf")
RESULT_FILES = (
    *(AGENT_FILE, MODEL_FILE, NOTES_FILE, RESULT_FILE, FRONT_FILE, "front.csv", "front.png"),
    *REPORT_FILES,
)
UNFINISHED_FILE, UNFINISHED_NOTES = "unfinished.npz", "unfinished.json"
UNFINISHED_FILES = (UNFINISHED_FILE, UNFINISHED_NOTES)


class Notes(msgspec.Struct, kw_only=True):
    """`run.json`: a run's title, and the settings under which its result is computed."""

    version: int = FORMAT_VERSION
    file: Literal["agent.npz", "model.npz"] = AGENT_FILE
    title: str
    epsilon: float | None = None
    """The front's tolerance, if the user gave one."""
    pareto: bool = False
    """Whether to list the Pareto front, and not the coverage set."""
    delta: float = 0.05
    logged_actions_only: bool = False
    preference: list[float] | None = None
    """The preference for which a log's advice is given first."""
    plan: bool = False
    """Whether to show a log's plan on its frequencies, after the advice."""
    labels: dict[str, list[str]] = {}
    """Names for `states` and `actions` that the agent knows only by number."""
    action_names: list[str] = []
    """What each action means, where a policy must keep the number that `step` takes."""
    sources: dict[str, str] = {}
    """Where "gamma", "horizon", "start" or "objectives" came from, if only the command knows."""
    environment: Environment | None = None
    extends_result: bool = False
    """Of unfinished samples: whether they include those of the result beside them."""


@dataclass
class Run:
    """What a result is computed from, and what further questions are put to. It plans nothing."""

    source: "ma.Agent | me.MOMDP"
    notes: Notes

    @property
    def kind(self) -> Kind:
        if isinstance(self.source, me.MOMDP):
            return "model"
        if not isinstance(self.source, ma.CountingAgent):
            return "measured"
        return "log" if isinstance(self.source, ma.LogAgent) else "counts"

    @property
    def agent(self) -> Any:
        """The agent, of the class that `kind` tells; None for a known model."""
        return None if isinstance(self.source, me.MOMDP) else self.source

    @property
    def objectives(self) -> tuple[str, ...]:
        return self.source.objectives

    @property
    def signs(self) -> Floats:
        return self.source.signs

    @property
    def sources(self) -> dict[str, str]:
        """Where "gamma", "horizon", "start" and "objectives" came from, as far as that is known."""
        source = self.source
        own = source.sources if isinstance(source, me.MOMDP) else source.task.sources
        return {**own, **self.notes.sources}

    def attach_environment(self, typed: str | None = None) -> None:
        """Give the agent the environment that it learned on, in which it can then play.

        Args:
            typed: its name, if the user has just typed it. A saved file never names code to import.
        """
        saved = self.notes.environment
        if typed is not None:
            asked = Environment(typed)
            if saved is not None and (difference := saved.difference(asked)):
                raise ValueError(f"--env: {difference}")
            saved = saved or asked
        elif saved is None or saved.imports_code:
            name = "ENV" if saved is None else saved.name
            raise ValueError(
                "this answer is measured by play, and opening a run never imports code; give "
                f"morl query --env {name}"
            )
        self.agent.attach(saved.make())

    @cached_property
    def model(self) -> "me.MOMDP":
        """The known model or the empirical one, with its labels. A measured run has none."""
        if isinstance(self.source, me.MOMDP):
            return self.source
        model: me.MOMDP = self.agent.model()
        return model.replace(**self.notes.labels) if self.notes.labels else model
