"""The folder that `morl train`, `solve` and `fit` write, and `query` and `report` read."""

import io
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from morl_agents.certificates.assumptions import AssumptionError, UnboundedError
from morl_agents.certificates.certificate import Certificate
from morl_agents.core.agent import Agent
from morl_agents.core.saving import load
from morl_agents.offline.logs import LogAgent
from morl_envs._support.archive import FORMAT_VERSION
from morl_envs._support.arrays import Floats
from morl_envs._support.errors import InfiniteReturnError
from morl_envs._support.files import write_atomically
from morl_envs.model.momdp import MOMDP
from morl_envs.model.saving import load_model, save_model
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.fronts.front import Front
from morl_envs.tables.writing import write_csv

AGENT_FILE, MODEL_FILE, NOTES_FILE = "agent.npz", "model.npz", "run.json"


@dataclass
class Run:
    """An agent or a model, with the settings under which it is shown."""

    source: Agent | MOMDP
    title: str
    epsilon: float = 0.0
    """The front's tolerance."""
    delta: float = 0.05
    logged_actions_only: bool = False
    labels: dict[str, list[str]] = field(default_factory=dict)
    """Names for `states` and `actions` that the agent knows only by number."""

    @property
    def agent(self) -> Agent | None:
        return self.source if isinstance(self.source, Agent) else None

    @cached_property
    def model(self) -> MOMDP:
        if isinstance(self.source, MOMDP):
            return self.source
        return self.source.model().replace(**self.labels) if self.labels else self.source.model()

    @cached_property
    def front(self) -> Front:
        return search_front(self.model, self.epsilon, None)

    @cached_property
    def certificate(self) -> Certificate | ValueError | None:
        """An agent's certificate, or the reason that it has none."""
        try:
            if isinstance(self.source, LogAgent):
                return self.source.certificate(
                    self.delta, logged_actions_only=self.logged_actions_only
                )
            return None if self.agent is None else self.agent.certificate(self.delta)
        except (UnboundedError, AssumptionError) as reason:
            return reason

    @cached_property
    def logged_returns(self) -> Floats | None:
        try:
            return self.source.logged_returns() if isinstance(self.source, LogAgent) else None
        except InfiniteReturnError:
            return None

    def write(self, folder: Path) -> list[str]:
        """Write every file and return their names. All that can fail comes before the first."""
        picture, front = self._picture(), self.front
        name = MODEL_FILE if self.agent is None else AGENT_FILE
        if isinstance(self.source, MOMDP):
            save_model(self.source, folder / name)
        else:
            self.source.save(folder / name)
        notes = {"version": FORMAT_VERSION, "file": name}
        notes |= {key: getattr(self, key) for key in _SETTINGS}
        with write_atomically(folder / NOTES_FILE) as file:
            file.write(json.dumps(notes, indent=1).encode())
        header = [*front.objectives, *(f"weight {objective}" for objective in front.objectives)]
        write_csv(folder / "front.csv", header, np.hstack([front.returns, front.weights]).tolist())
        with write_atomically(folder / "front.png") as file:
            file.write(picture)
        return ["front.csv", "front.png", name, NOTES_FILE]

    def _picture(self) -> bytes:
        from morl_envs.plots.front import plot_front

        certificate, logged = self.certificate, self.logged_returns
        banded = (
            isinstance(certificate, Certificate) and certificate.informative and certificate.gap > 0
        )
        figure = plot_front(
            self.front,
            title=self.title,
            marks=None if logged is None else {"logged behaviour": logged},
            interval=certificate.interval
            if isinstance(certificate, Certificate) and banded
            else None,
        )
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


_SETTINGS = ("title", "epsilon", "delta", "logged_actions_only", "labels")


def open_run(folder: str | Path) -> Run:
    """The run in a folder; or an agent that `save` wrote, as a file or as `agent.npz` in one."""
    folder = Path(folder)
    if folder.is_file():
        return Run(load_model(folder) if folder.name == MODEL_FILE else load(folder), folder.stem)
    if not (folder / NOTES_FILE).is_file():
        for name in (AGENT_FILE, MODEL_FILE):
            if (folder / name).is_file():
                return open_run(folder / name)
        raise ValueError(
            f"{folder} holds no run; make one with morl train, solve or fit, and --out {folder}"
        )
    try:
        notes: dict[str, Any] = json.loads((folder / NOTES_FILE).read_bytes())
        newer, is_model = notes["version"] > FORMAT_VERSION, notes["file"] == MODEL_FILE
        settings = {} if newer else {key: notes[key] for key in _SETTINGS}
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{folder / NOTES_FILE} is damaged ({error}); delete it, or run again"
        ) from None
    if newer:
        raise ValueError(f"{folder} was written by a newer release; upgrade morl-envs")
    return Run(
        load_model(folder / MODEL_FILE) if is_model else load(folder / AGENT_FILE), **settings
    )
