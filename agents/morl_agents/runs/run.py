"""`Run`: an agent or a model with its settings, and the problem that it is for."""

import ast
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Final, Literal

import gymnasium as gym
import msgspec
import numpy as np

import morl_agents as ma
import morl_envs as me
from morl_agents.runs.result import Kind, Term, Terms
from morl_envs._support.archive import FORMAT_VERSION
from morl_envs._support.arrays import Floats
from morl_envs._support.text import counted, label_text
from morl_envs.envs.registry import SUITE, id_of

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
STUDY_FILE = "study.json"
"""Marks the folder of `morl compare`, which holds no run."""
_MOST_STARTS = 4
_RESETS = "the environment's resets"
_GIVEN = ("given", "the start option")  # The second is how the readers of tables say it.


class Environment(msgspec.Struct):
    """How a command made its environment, so that a later one can make the same."""

    name: str
    """A registered id, or module:id."""
    arguments: dict[str, str] = {}
    """The values of `--env-arg`, as they were typed."""
    horizon: int | None = None
    """A finite `--horizon`, which is also the time limit unless the arguments give one."""
    max_states: int | None = None

    @property
    def imports_code(self) -> bool:
        """Whether making it imports a module. Only a name that the user has just typed may."""
        return ":" in self.name

    def make(self) -> Any:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        if self.name not in SUITE:
            import mo_gymnasium  # noqa: F401

        arguments = {key: _literal(value) for key, value in self.arguments.items()}
        if self.imports_code and str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))  # A user's module is most often beside them.
        if self.horizon is not None:
            arguments.setdefault("max_episode_steps", self.horizon)
            if self.name.startswith("morl_envs/"):
                arguments.setdefault("horizon", self.horizon)
        try:
            return gym.make(self.name, **{"disable_env_checker": True} | arguments)
        except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv) as error:
            ours = id_of(self.name.partition("-")[0])
            cure = f"Did you mean {ours}?" if ours in SUITE else "See morl list, or use module:id"
            raise ValueError(f"unknown environment {self.name!r}: {error} {cure}") from None
        except ModuleNotFoundError as error:
            if error.name is None:  # Gymnasium has said that the module of module:id is at fault.
                raise
            raise ValueError(
                f"{self.name} needs the module {error.name}; install the package that provides it"
            ) from error
        except TypeError as error:  # Gymnasium appends every keyword argument to the message.
            raise TypeError(str(error).partition(" was raised from the environment")[0]) from error

    def difference(self, asked: "Environment") -> str | None:
        """How `asked` differs from this saved one. Arguments that it leaves out do not."""
        if asked.name != self.name:
            return f"the saved agent learned on {self.name}, not on {asked.name}"
        for key, value in asked.arguments.items():
            if key not in self.arguments or _literal(self.arguments[key]) != _literal(value):
                had = f"{key}={self.arguments[key]}" if key in self.arguments else f"no {key}"
                return f"the saved agent learned with {had}, not with --env-arg {key}={value}"
        return None


def _literal(text: str) -> Any:
    """A number, truth value, None or list if `text` spells one, and otherwise the text."""
    try:
        return ast.literal_eval(
            text.capitalize() if text.lower() in ("true", "false", "none") else text
        )
    except (ValueError, SyntaxError):
        return text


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
    def has_states(self) -> bool:
        """False for a continuous problem, and for a log that was fitted with no state."""
        if self.kind == "log":
            return bool(self.agent.scheme.columns)
        return self.kind != "measured"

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


def terms_of(run: Run) -> Terms:
    """The problem that a run is for."""
    source, sources = run.source, run.sources
    start: dict[str, float] = {}
    if run.kind == "measured":
        start_words, sources["start"] = "any that a reset draws", _RESETS
    elif not run.has_states:
        start_words, sources["start"] = "as logged", "the log"
    else:
        start = _start_of(run.model)
        start_words = _start_text(start)
        if run.kind == "counts" and not run.agent.experience.start_is_declared:
            sources["start"] = _RESETS
    objectives = list(zip(source.objectives, source.signs, strict=True))
    described = written_terms(source.gamma, source.horizon, start_words, objectives, sources)
    minimize = [name for name, sign in objectives if sign < 0]
    return Terms(list(source.objectives), minimize, source.gamma, source.horizon, start, described)


def written_terms(
    gamma: float,
    horizon: int | None,
    start: str,
    objectives: Iterable[tuple[str, float]],
    sources: Mapping[str, str],
) -> dict[str, Term]:
    """The terms in words, by their keys in `sources`. Each objective is its name and its sign.

    What the user gave is shown as the option for it.
    """
    names = (f"{name} (minimised)" if sign < 0 else name for name, sign in objectives)
    texts = {
        "gamma": ("discount", f"gamma {gamma:.10g}"),
        "horizon": ("horizon", counted(horizon, "step") if horizon else "none"),
        "start": ("start", start),
        "objectives": ("objectives", ", ".join(names)),
    }
    found = {key: sources.get(key, "not recorded") for key in texts}
    return {
        key: Term(label, text, f"--{key}" if found[key] in _GIVEN else found[key])
        for key, (label, text) in texts.items()
    }


def _start_text(chances: dict[str, float]) -> str:
    if len(chances) > _MOST_STARTS:
        return f"any of {len(chances):,} states"
    if len(chances) == 1:
        return next(iter(chances))
    return ", ".join(f"{state} {100 * chance:.3g}%" for state, chance in chances.items())


def _start_of(model: "me.MOMDP") -> dict[str, float]:
    starts = np.flatnonzero(model.initial).tolist()
    return {label_text(model.states[state]): float(model.initial[state]) for state in starts}
