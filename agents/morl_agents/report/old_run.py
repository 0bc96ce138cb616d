"""What the page reads of a run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

import morl_agents as ma
import morl_envs as me
from morl_agents.runs import files, run
from morl_agents.runs.result import Term
from morl_agents.runs.run import Notes
from morl_agents.runs.terms import terms_of
from morl_envs._support.arrays import Floats


@dataclass
class Run:
    """An agent or a model, with the settings under which it is shown.

    Each answer is computed, and its code imported, only when it is first asked for.
    """

    source: "ma.Agent | me.MOMDP"
    notes: Notes

    @property
    def title(self) -> str:
        return self.notes.title

    @property
    def agent(self) -> "ma.Agent | None":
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
    def terms(self) -> dict[str, Term]:
        return terms_of(run.Run(self.source, self.notes)).described

    @cached_property
    def coverage(self) -> "me.Front":
        """The best policies for weighted sums."""
        from morl_envs.planning.fronts.coverage import search_front

        if self.heuristic:  # By default it chooses a tolerance that suits its model.
            return cast("me.Front", self.heuristic.front(self.notes.epsilon or None))
        return search_front(self.model, self.notes.epsilon or 0.0, None)

    @cached_property
    def front(self) -> "me.Front":
        """The trade-offs that the run lists: `coverage`, or with `--pareto` the Pareto front."""
        if not self.notes.pareto:
            return self.coverage
        from morl_envs.planning.pareto.search import search_pareto

        return search_pareto(self.model, self.notes.epsilon or 0.0)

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


def open_run(folder: str | Path) -> Run:
    opened = files.open_run(folder)
    return Run(opened.source, opened.notes)
