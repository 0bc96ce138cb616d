"""How good an answer from counts is: its certified gap, and its loss for one preference."""

import math
from typing import TYPE_CHECKING, NamedTuple

import morl_agents as ma
from morl_agents.runs.result import Bound, Loss, Quality
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import worded

if TYPE_CHECKING:
    from morl_agents.runs.run import Run


class Certificates(NamedTuple):
    """A run's certificates. They cost little until a gap is asked for."""

    declared: "ma.Certificate | None"
    """Under what the user declared."""
    observed: "ma.Certificate | None"
    """With steps that drew no random number taken as exact, where that changes anything."""
    refusal: str
    """Why `declared` is None, with the cure."""


def certificates_of(run: "Run") -> Certificates:
    agent, notes = run.agent, run.notes
    only_logged = {"logged_actions_only": True} if notes.logged_actions_only else {}
    try:
        declared, refusal = agent.certificate(notes.delta, **only_logged), ""
    except (ma.UnboundedError, ma.AssumptionError) as reason:
        declared, refusal = None, worded(reason)
    return Certificates(declared, _assuming_observed(run), refusal)


def _assuming_observed(run: "Run") -> "ma.Certificate | None":
    parts = run.agent.assumptions.deterministic
    if run.kind == "log" or "observed" in parts:
        return None
    try:
        certificate = run.agent.certificate(run.notes.delta, deterministic={*parts, "observed"})
    except (ma.UnboundedError, ma.AssumptionError):
        return None
    return certificate if certificate.observed else None


def quality_of(run: "Run", certificates: Certificates) -> Quality:
    """The gap and the estimated loss, for every preference at once."""
    declared, observed = _bound(certificates.declared), _bound(certificates.observed)
    if declared and observed and declared.gap <= observed.gap:
        observed = None
    best, remedy = observed or declared, ""
    if best is None or not best.informative:
        remedy = certificates.refusal if best is None else ""
        remedy = remedy or _remedy(run)
    # What is proven to be 0 needs no drawing of models.
    estimate = 0.0 if best and best.gap == 0 else float(run.agent.estimated_loss())
    return Quality(declared, observed, remedy, estimate if math.isfinite(estimate) else None)


def loss_of(certificate: "ma.Certificate", w: Floats, policy: Ints) -> Loss:
    """What one policy may lose for one preference. This never needs the costly gap."""
    lower, upper = certificate.interval(w, policy=policy)
    loss, interval = float(certificate.loss(w, policy=policy)), (float(lower), float(upper))
    return Loss(loss, interval, certificate.delta, _assumptions(certificate))


def _bound(certificate: "ma.Certificate | None") -> Bound | None:
    if certificate is None or math.isinf(certificate.gap):
        return None
    gap, informative = float(certificate.gap), certificate.informative
    return Bound(gap, certificate.delta, informative, _assumptions(certificate))


def _assumptions(certificate: "ma.Certificate") -> list[str]:
    """The one that a command may have made for the user goes first."""
    return sorted(certificate.assumptions, key=lambda text: text != certificate.observed_note)


def _remedy(run: "Run") -> str:
    """What is most likely to narrow a gap that says nothing."""
    if run.kind == "log" and not run.notes.logged_actions_only:
        return "give --logged-actions-only if no other action is allowed"
    if run.agent.assumptions.return_bounds is None:
        return "give --return-bounds LOW,HIGH, what any policy can earn"
    return "add more rows" if run.kind == "log" else "--resume with --epsilon E draws enough"
