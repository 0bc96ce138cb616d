"""How good an answer from counts is: its certified gap, and its loss for one preference."""

import math
from typing import TYPE_CHECKING

import numpy as np

import morl_agents as ma
import morl_envs as me
from morl_agents.runs.result import Bound, Loss, Quality
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import worded

if TYPE_CHECKING:
    from morl_agents.runs.run import Run

_LARGE_MODEL = 20_000


def is_large(run: "Run") -> bool:
    """Whether the dozens of solves that an estimate or a drawn band takes would last minutes."""
    return run.model.n_states > _LARGE_MODEL


def width_of(front: "me.Front") -> float:
    """How far apart the listed returns are, on the widest objective."""
    return float(np.ptp(front.returns, axis=0).max())


def certificate_of(run: "Run") -> tuple["ma.Certificate | None", str]:
    """The run's certificate; or None, and why, with the cure. Only its gap is costly."""
    only_logged = {"logged_actions_only": True} if run.notes.logged_actions_only else {}
    try:
        return run.agent.certificate(run.notes.delta, **only_logged), ""
    except (ma.UnboundedError, ma.AssumptionError) as reason:
        return None, worded(reason)


def require_no_objection(run: "Run") -> None:
    """Refuse to plan on counts which show that the observation hides a clock or other state."""
    if objection := run.agent.objection():
        raise ma.AssumptionError(objection)


def quality_of(
    run: "Run", front: "me.Front", certificate: "ma.Certificate | None", refusal: str
) -> Quality:
    """The gap and the estimated loss, for every preference at once."""
    if certificate is None:
        return Quality(None, refusal, estimated_loss(run))
    bound, remedy = _bound(certificate, front), ""
    if not (bound and bound.informative):
        remedy = _remedy(run, certificate)
    # What is proven to be 0 needs no drawing of models.
    return Quality(bound, remedy, 0.0 if certificate.gap == 0 else estimated_loss(run))


def estimated_loss(run: "Run", w: Floats | None = None) -> float | None:
    """For one preference or the worst; None where it is infinite, or the model is too large."""
    if is_large(run):
        return None
    estimate = float(run.agent.estimated_loss(w))
    return estimate if math.isfinite(estimate) else None


def estimated_losses(run: "Run", preferences: Floats) -> list[float | None]:
    """What `estimated_loss` gives for each row, from one drawing of the models."""
    if is_large(run):
        return [None] * len(preferences)
    estimates = run.agent.estimated_loss(preferences).tolist()
    return [estimate if math.isfinite(estimate) else None for estimate in estimates]


def loss_of(run: "Run", certificate: "ma.Certificate", w: Floats, policy: Ints) -> Loss:
    """What one policy may lose for one preference."""
    lower, upper = certificate.interval(w, policy=policy)
    loss, interval = float(certificate.loss(w, policy=policy)), (float(lower), float(upper))
    informative = loss == 0 or loss < _range_of_values(run, certificate, w)
    return Loss(loss, interval, certificate.delta, _assumptions(certificate), informative)


def _range_of_values(run: "Run", certificate: "ma.Certificate", w: Floats) -> float:
    """The best policy's value less the worst's; on a large model, that of the widest objective."""
    if is_large(run):
        return certificate.range_of_returns * float(abs(w).sum())
    try:
        return float(me.solve(run.model, [w, -w]).value.sum())
    except me.InfiniteReturnError:
        return math.inf


def _bound(certificate: "ma.Certificate", front: "me.Front") -> Bound | None:
    """The certified gap, widened to cover the listed rows if the list is complete.

    Returns:
        None if it is infinite.
    """
    gap = float(certificate.gap)
    if math.isinf(gap):
        return None
    list_gap: float | None
    if front.kind == "pareto":  # Policies with memory are bounded only where the model is exact.
        list_gap = float(front.gap) if gap == 0 else None
    else:
        list_gap = max(gap, certificate.gap_of(front))
    if list_gap is not None and front.complete:
        gap = list_gap
    if list_gap == math.inf:
        list_gap = None
    # The range of returns takes further solves, and is no less than the front's width.
    informative = gap == 0 or gap < width_of(front) or gap < certificate.range_of_returns
    return Bound(
        gap=gap,
        list_gap=list_gap,
        delta=certificate.delta,
        informative=informative,
        assumptions=_assumptions(certificate),
        observed=certificate.observed,
    )


def _assumptions(certificate: "ma.Certificate") -> list[str]:
    """With "observed" first, since the command may have assumed it unasked."""
    return sorted(certificate.assumptions, key=lambda text: text != certificate.observed_note)


def _remedy(run: "Run", certificate: "ma.Certificate") -> str:
    """What is most likely to narrow a gap that says nothing."""
    if run.kind == "log" and not run.notes.logged_actions_only:
        return "if no other action is allowed, give --logged-actions-only"
    return worded(certificate.remedy) or "give a smaller --front-epsilon"
