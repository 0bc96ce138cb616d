"""The folder that `morl train`, `solve` and `fit` write, and `query` and `report` read."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

import morl_agents as ma
import morl_envs as me
from morl_agents.runs.notes import (
    AGENT_FILE,
    MODEL_FILE,
    NOTES_FILE,
    UNFINISHED_FILE,
    UNFINISHED_NOTES,
    Notes,
    read_notes,
)
from morl_agents.runs.terms import Term, start_of, terms_of
from morl_agents.runs.transaction import committed
from morl_envs._support.archive import FORMAT_VERSION
from morl_envs._support.arrays import Floats
from morl_envs._support.files import write_atomically
from morl_envs.tables.write import write_csv

__all__ = ["Notes", "Run", "open_run"]


@dataclass
class Run:
    """An agent or a model, with the settings under which it is shown.

    Each answer is computed, and its code imported, only when it is first asked for.
    """

    source: "ma.CountingAgent | me.MOMDP"
    notes: Notes

    @property
    def title(self) -> str:
        return self.notes.title

    @property
    def agent(self) -> "ma.CountingAgent | None":
        return None if isinstance(self.source, me.MOMDP) else self.source

    @property
    def log(self) -> "ma.LogAgent | None":
        """The agent, if it was fitted to a log."""
        return self.agent if self.agent and isinstance(self.agent, ma.LogAgent) else None

    @property
    def heuristic(self) -> Any:
        """The agent, if its model is an approximation that has no certificate; otherwise None."""
        return self.agent if getattr(self.agent, "is_heuristic", False) else None

    @cached_property
    def model(self) -> me.MOMDP:
        if isinstance(self.source, me.MOMDP):
            return self.source
        model = self.source.model()
        return model.replace(**self.notes.labels) if self.notes.labels else model

    @cached_property
    def start(self) -> dict[str, float]:
        return start_of(self.model)

    @cached_property
    def terms(self) -> dict[str, Term]:
        """The discount, horizon, start and objectives, each with where it came from."""
        agent = self.agent
        known = dict(self.model.sources if agent is None else agent.task.sources)
        if (
            agent is not None
            and not (self.log or self.heuristic)
            and not agent.experience.start_is_declared
        ):
            known["start"] = "the environment's resets"
        return terms_of(self.model, known | self.notes.sources)

    @cached_property
    def coverage(self) -> "me.Front":
        """The best policies for weighted sums."""
        from morl_envs.planning.fronts.coverage import search_front

        if self.heuristic:  # By default it chooses a tolerance that suits its model.
            return cast("me.Front", self.heuristic.front(self.notes.epsilon or None))
        return search_front(self.model, self.notes.epsilon, None)

    @cached_property
    def front(self) -> "me.Front":
        """The trade-offs that the run lists: `coverage`, or with `--pareto` the Pareto front."""
        if not self.notes.pareto:
            return self.coverage
        from morl_envs.planning.pareto.search import search_pareto

        return search_pareto(self.model, self.notes.epsilon)

    @cached_property
    def why_no_front(self) -> "me.InfiniteReturnError | None":
        """With no discount, luck in a log can make its front infinite. Its advice still holds."""
        if self.log is None:
            return None
        try:
            _ = self.front
        except me.InfiniteReturnError as reason:
            return reason
        return None

    @cached_property
    def certificate(self) -> "ma.Certificate | ValueError | None":
        """An agent's certificate, or the reason that it has none."""
        agent, notes = self.agent, self.notes
        if agent is None or self.heuristic:
            return None
        try:
            if isinstance(agent, ma.LogAgent):
                return agent.certificate(notes.delta, logged_actions_only=notes.logged_actions_only)
            return agent.certificate(notes.delta)
        except (ma.UnboundedError, ma.AssumptionError) as reason:
            return reason

    @cached_property
    def assuming_observed(self) -> "ma.Certificate | None":
        """The certificate that takes steps with no random draw as exact, if it differs."""
        if self.agent is None or self.log:
            return None
        parts = {*self.agent.assumptions.deterministic, "observed"}
        try:
            certificate = self.agent.certificate(self.notes.delta, deterministic=parts)
        except ValueError:  # `certificate` has the reason.
            return None
        return certificate if certificate.observed else None

    @cached_property
    def observed_certificate(self) -> "ma.Certificate | None":
        """`assuming_observed`, where its gap is the tighter one."""
        plain, observed = self.certificate, self.assuming_observed
        to_beat = np.inf if plain is None or isinstance(plain, ValueError) else plain.gap
        return observed if observed is not None and observed.gap < to_beat else None

    @cached_property
    def estimated_loss(self) -> float | None:
        """An estimate, and no bound, of what the worst preference loses."""
        if self.agent is None or self.heuristic:
            return None
        certificate = self.observed_certificate or self.certificate
        if isinstance(certificate, ma.Certificate) and certificate.gap == 0:
            return 0.0  # What is proven to be 0 needs no drawing of models.
        return float(self.agent.estimated_loss())

    @cached_property
    def logged_returns(self) -> Floats | None:
        try:
            return self.log.logged_returns() if self.log else None
        except me.InfiniteReturnError:
            return None

    def write(self, folder: Path) -> list[str]:
        """Write every file to an empty folder, and return their names."""
        name = MODEL_FILE if self.agent is None else AGENT_FILE
        if isinstance(self.source, me.MOMDP):
            me.save_model(self.source, folder / name)
        else:
            self.source.save(folder / name)
        notes = replace(self.notes, version=FORMAT_VERSION, file=name, extends_result=False)
        with write_atomically(folder / NOTES_FILE) as file:
            file.write(notes.encoded())
        if self.why_no_front:
            return [name, NOTES_FILE]
        front = self.front
        header = [*front.objectives, *(f"weight {objective}" for objective in front.objectives)]
        write_csv(folder / "front.csv", header, np.hstack([front.returns, front.weights]).tolist())
        with write_atomically(folder / "front.png") as file:
            file.write(self.picture)
        return ["front.csv", "front.png", name, NOTES_FILE]

    @cached_property
    def picture(self) -> bytes:
        """The front as a PNG file."""
        certificate = self.observed_certificate or self.certificate
        logged, interval = self.logged_returns, None
        if (
            isinstance(certificate, ma.Certificate)
            and certificate.informative
            and certificate.gap > 0
        ):
            interval = certificate.interval
        marks = None if logged is None else {"logged behaviour": logged}
        title = self.title + " (estimated)" * bool(self.heuristic)
        figure = me.plot_front(self.front, title=title, marks=marks, interval=interval)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110, pil_kwargs={"compress_level": 1})
        return buffer.getvalue()


def _load(file: Path) -> "ma.CountingAgent | me.MOMDP":
    return me.load_model(file) if file.name == MODEL_FILE else ma.load(file)


def open_run(folder: str | Path) -> Run:
    """The run in a folder; or an agent that `save` wrote, as a file or as `agent.npz` in one."""
    folder = Path(folder)
    if folder.is_file():
        return Run(_load(folder), Notes(title=folder.stem))
    files = committed(folder)
    if (files / NOTES_FILE).is_file():
        notes = read_notes(files / NOTES_FILE)
        return Run(_load(files / notes.file), notes)
    for name in (AGENT_FILE, MODEL_FILE):
        if (files / name).is_file():
            return open_run(files / name)
    if (files / UNFINISHED_NOTES).is_file():
        return Run(ma.load(files / UNFINISHED_FILE), read_notes(files / UNFINISHED_NOTES))
    raise ValueError(
        f"{folder} holds no run; make one with morl train, solve or fit, and --out {folder}"
    )
