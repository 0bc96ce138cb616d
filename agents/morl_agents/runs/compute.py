"""Computing a run's `Result`. All planning for it happens here, once."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from msgspec.structs import replace

import morl_agents as ma
import morl_envs as me
from morl_agents.runs.answer_book import AnswerBook
from morl_agents.runs.quality import certificate_of, quality_of, require_no_objection
from morl_agents.runs.result import Measuring, Result, Size
from morl_agents.runs.run import Run
from morl_agents.runs.terms import terms_of
from morl_agents.runs.weights import trade_offs_of
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import worded

_CORNERS_BEFORE_THINNING = 2_000
# A thinned list loses at most this share of the front's width.
_THINNING = 1e-3


class Findings(NamedTuple):
    """A result, and what plain data cannot hold of it."""

    result: Result
    front: "me.Front | None"
    """The rows of `result.front`, with their policies."""
    band: Callable[[Floats], tuple[float, float]] | None = None
    """The certified interval of a preference's value, where it is worth drawing."""
    answers: AnswerBook | None = None
    """For the page, where they are saved with the result."""


class Plan(NamedTuple):
    """The best known policy for one preference."""

    table: Ints
    """Actions (S,), or (H, S) where the step matters. They are best from every state."""
    returns: Floats
    value: float


def compute(run: Run) -> Findings:
    """Everything that a run reports."""
    by_kind = {"model": _solved, "counts": _learned, "log": _fitted, "measured": _measured}
    described = Result(
        title=run.notes.title, kind=run.kind, size=_size_of(run), terms=terms_of(run)
    )
    return by_kind[run.kind](run, described)


def best_policy(run: Run, w: Floats) -> Plan:
    """What `morl query --preference` answers."""
    if run.agent is not None:
        # Not the agent's own `exploit`, which for Q-learning knows one preference only.
        table = ma.CountingAgent.exploit(run.agent, w)
    elif (stationary := _stationary_policy(run, w)) is not None:
        table = stationary
    else:
        best = me.solve(run.model, w, tolerance=0)
        return Plan(best.policy, best.returns, best.value)
    returns = me.evaluate(run.model, table)
    return Plan(table, returns, float(w @ (run.signs * returns)))


def advice_for(
    run: Run, w: Sequence[float] | None = None, **limits: Any
) -> tuple[dict[str, Any] | None, str]:
    """A log's advice for weights or within limits; or None, and why there is none."""
    try:
        return run.agent.recommend(w, delta=run.notes.delta, **limits).to_dict(), ""
    except me.InfeasibleError:
        raise
    except ValueError as reason:
        return None, worded(reason)


def _solved(run: Run, result: Result) -> Findings:
    """The front of the run's model, be it known or empirical."""
    if run.notes.pareto:
        from morl_envs.planning.pareto.search import search_pareto  # It is slow to import.

        front = search_pareto(run.model, run.notes.epsilon or 0.0)
    elif run.notes.epsilon is None and _has_time_limit(run):
        # Near a time limit each step can have its own switch, so rows multiply and barely differ.
        front = _coverage_set(run, 0.0, _CORNERS_BEFORE_THINNING)
        if not front.complete:
            front = _coverage_set(run, _THINNING * np.ptp(front.returns, axis=0).max())
    else:
        front = _coverage_set(run, run.notes.epsilon or 0.0)
    is_table = run.kind != "counts" and run.notes.environment is None
    return Findings(replace(result, front=trade_offs_of(front, priced=is_table)), front)


def _learned(run: Run, result: Result) -> Findings:
    """The front of the empirical model, and how good it is in truth."""
    require_no_objection(run)
    findings = _solved(run, result)
    assert findings.front is not None
    certificate, refusal = certificate_of(run)
    quality = quality_of(run, findings.front, certificate, refusal)
    band = certificate.interval if certificate and quality.best and quality.best.gap else None
    return findings._replace(result=replace(findings.result, quality=quality), band=band)


def _fitted(run: Run, result: Result) -> Findings:
    """A log's advice and, behind it, the plan on the logged frequencies."""
    notes = run.notes
    advice, no_advice = advice_for(run, notes.preference or [1.0] * len(run.objectives))
    result = replace(
        result,
        preference=notes.preference,
        advice=advice,
        no_advice=no_advice,
        logged_returns=logged_returns(run),
        shows_front=notes.plan or advice is None,
    )
    try:
        return _learned(run, result)
    except me.InfiniteReturnError as reason:
        # With no discount, luck in a log can make its plan infinite. Its advice still holds.
        if advice is None:
            raise
        return Findings(replace(result, no_front=worded(reason)), None)


def _measured(run: Run, result: Result) -> Findings:
    """The returns of fresh episodes, for an agent that has no exact model."""
    try:
        front = run.agent.front()
    except ValueError:
        if run.agent.env is not None:
            raise
        run.attach_environment()  # The agent was saved before its front was measured.
        front = run.agent.front()
    measuring = Measuring(front.intervals.tolist(), front.episodes, front.steps)
    rows = trade_offs_of(front, priced=False, measuring=measuring)
    return Findings(replace(result, front=rows), front)


def _coverage_set(run: Run, epsilon: float, max_corners: int | None = None) -> "me.Front":
    """With policies that need no step, where a time limit changes no answer."""
    from morl_envs.planning.time_limit import stationary_front

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", me.FrontLimitWarning)  # The list states its own gap.
        if run.agent is not None:
            return cast("me.Front", run.agent.front(epsilon, max_corners=max_corners))
        front = stationary_front(run.model, epsilon, max_corners) if _has_time_limit(run) else None
        return front or me.coverage_set(run.model, epsilon, max_corners=max_corners)


def _stationary_policy(run: Run, w: Floats) -> Ints | None:
    from morl_envs.planning.time_limit import stationary_policy

    return stationary_policy(run.model, w) if _has_time_limit(run) else None


def _has_time_limit(run: Run) -> bool:
    """Whether the horizon is an environment's time limit, which nobody asked for by name."""
    from morl_envs.wrappers.declarations import BY_TIME_LIMIT

    return run.sources.get("horizon") == BY_TIME_LIMIT


def logged_returns(run: Run) -> list[float] | None:
    """What a log's own behaviour earns, if that is finite."""
    try:
        returns: list[float] = run.agent.logged_returns().tolist()
    except me.InfiniteReturnError:
        return None
    return returns


def _size_of(run: Run) -> Size:
    steps = None if run.kind == "model" else run.agent.steps
    if run.kind == "measured":
        return Size(steps=steps)
    model = run.model
    return Size(model.n_states, int(model.terminal.sum()), model.n_actions, steps)
