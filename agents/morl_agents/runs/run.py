"""The folder that `morl train`, `solve` and `fit` write, and `query` and `report` read."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

import morl_agents as ma
import morl_envs as me
from morl_envs._support.archive import FORMAT_VERSION
from morl_envs._support.arrays import Floats
from morl_envs._support.files import write_atomically
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.tables.writing import write_csv

AGENT_FILE, MODEL_FILE, NOTES_FILE = "agent.npz", "model.npz", "run.json"


class Notes(msgspec.Struct, kw_only=True):
    """The contents of `run.json`: what a run remembers beside its agent or model."""

    version: int = FORMAT_VERSION
    file: Literal["agent.npz", "model.npz"] = "agent.npz"
    title: str
    epsilon: float = 0.0
    """The front's tolerance."""
    delta: float = 0.05
    logged_actions_only: bool = False
    labels: dict[str, list[str]] = {}
    """Names for `states` and `actions` that the agent knows only by number."""


@dataclass
class Run:
    """An agent or a model, with the settings under which it is shown."""

    source: ma.Agent | me.MOMDP
    notes: Notes

    @property
    def title(self) -> str:
        return self.notes.title

    @property
    def agent(self) -> ma.Agent | None:
        return self.source if isinstance(self.source, ma.Agent) else None

    @cached_property
    def model(self) -> me.MOMDP:
        if isinstance(self.source, me.MOMDP):
            return self.source
        model = self.source.model()
        return model.replace(**self.notes.labels) if self.notes.labels else model

    @cached_property
    def front(self) -> me.Front:
        return search_front(self.model, self.notes.epsilon, None)

    @cached_property
    def certificate(self) -> ma.Certificate | ValueError | None:
        """An agent's certificate, or the reason that it has none."""
        agent, notes = self.agent, self.notes
        try:
            if isinstance(agent, ma.LogAgent):
                return agent.certificate(notes.delta, logged_actions_only=notes.logged_actions_only)
            return None if agent is None else agent.certificate(notes.delta)
        except (ma.UnboundedError, ma.AssumptionError) as reason:
            return reason

    @cached_property
    def logged_returns(self) -> Floats | None:
        try:
            return self.source.logged_returns() if isinstance(self.source, ma.LogAgent) else None
        except me.InfiniteReturnError:
            return None

    def write(self, folder: Path) -> list[str]:
        """Write every file and return their names. All that can fail comes before the first."""
        picture, front = self._picture(), self.front
        name = MODEL_FILE if self.agent is None else AGENT_FILE
        if isinstance(self.source, me.MOMDP):
            me.save_model(self.source, folder / name)
        else:
            self.source.save(folder / name)
        notes = msgspec.structs.replace(self.notes, version=FORMAT_VERSION, file=name)
        with write_atomically(folder / NOTES_FILE) as file:
            file.write(msgspec.json.format(msgspec.json.encode(notes)))
        header = [*front.objectives, *(f"weight {objective}" for objective in front.objectives)]
        write_csv(folder / "front.csv", header, np.hstack([front.returns, front.weights]).tolist())
        with write_atomically(folder / "front.png") as file:
            file.write(picture)
        return ["front.csv", "front.png", name, NOTES_FILE]

    def _picture(self) -> bytes:
        certificate, logged, interval = self.certificate, self.logged_returns, None
        if (
            isinstance(certificate, ma.Certificate)
            and certificate.informative
            and certificate.gap > 0
        ):
            interval = certificate.interval
        marks = None if logged is None else {"logged behaviour": logged}
        figure = me.plot_front(self.front, title=self.title, marks=marks, interval=interval)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


def open_run(folder: str | Path) -> Run:
    """The run in a folder; or an agent that `save` wrote, as a file or as `agent.npz` in one."""
    folder = Path(folder)
    if folder.is_file():
        load = me.load_model if folder.name == MODEL_FILE else ma.load
        return Run(load(folder), Notes(title=folder.stem))
    if not (folder / NOTES_FILE).is_file():
        for name in (AGENT_FILE, MODEL_FILE):
            if (folder / name).is_file():
                return open_run(folder / name)
        raise ValueError(
            f"{folder} holds no run; make one with morl train, solve or fit, and --out {folder}"
        )
    try:
        notes = msgspec.json.decode((folder / NOTES_FILE).read_bytes(), type=Notes)
    except msgspec.DecodeError as error:
        raise ValueError(f"{folder / NOTES_FILE} is damaged ({error}); delete it") from None
    if notes.version > FORMAT_VERSION:
        raise ValueError(f"{folder} was written by a newer release; upgrade morl-envs")
    return Run(open_run(folder / notes.file).source, notes)
