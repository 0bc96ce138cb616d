"""Computing a run's `Result`. All planning for it happens here, once."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from msgspec.structs import replace

import morl_agents as ma
import morl_envs as me
from morl_agents.runs.quality import (
    certificate_of,
    is_large,
    quality_of,
    require_no_objection,
    width_of,
)
from morl_agents.runs.result import AnswerBook, Increment, Measuring, Result, Size, TradeOffs
from morl_agents.runs.run import Run, terms_of
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import worded

NO_STATES = "a plan needs states, and this log was fitted without --state"
_CORNERS_BEFORE_THINNING = 2_000
# A thinned list loses at most this share of the front's width.
_THINNING = 1e-3
# A band under this share of the front's width is hidden by its line.
_THINNEST_BAND = 2e-3
_MOST_DIGITS = 16


class Findings(NamedTuple):
    """A result, and what plain data cannot hold of it."""

    result: Result
    front: "me.Front | None"
    """The rows of `result.front`, with their policies."""
    band: Callable[[Floats], tuple[float, float]] | None = None
    """The certified interval of a preference's value, where it is worth drawing."""
    answers: AnswerBook | None = None
    """For the page, where they are saved with the result."""


class BestPolicy(NamedTuple):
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


def best_policy(run: Run, w: Floats) -> BestPolicy:
    """What `morl query --preference` answers."""
    if run.agent is not None:
        # Not the agent's own `exploit`, which for Q-learning knows one preference only.
        table = ma.CountingAgent.exploit(run.agent, w)
    elif (stationary := _stationary_policy(run, w)) is not None:
        table = stationary
    else:
        best = me.solve(run.model, w, tolerance=0)
        return BestPolicy(best.policy, best.returns, best.value)
    returns = me.evaluate(run.model, table)
    return BestPolicy(table, returns, float(w @ (run.signs * returns)))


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


def measured_front(run: Run) -> Any:
    """The `MeasuredFront` that the agent holds. If it holds none yet, it plays."""
    tolerance = [run.notes.epsilon] if run.notes.epsilon else []
    try:
        return run.agent.front(*tolerance)
    except ValueError:
        if run.agent.env is not None:
            raise
    run.attach_environment()  # The agent was saved before its front was measured.
    return run.agent.front(*tolerance)


def _solved(run: Run, result: Result) -> Findings:
    """The front of the run's model, be it known or empirical."""
    if run.notes.pareto:
        from morl_envs.planning.pareto.search import search_pareto  # It is slow to import.

        front = search_pareto(run.model, run.notes.epsilon or 0.0)
    elif run.notes.epsilon is None and _has_time_limit(run):
        # Near a time limit each step can have its own switch, so rows multiply and barely differ.
        front = _coverage_set(run, 0.0, _CORNERS_BEFORE_THINNING)
        if not front.complete:
            front = _coverage_set(run, _THINNING * width_of(front))
    else:
        front = _coverage_set(run, run.notes.epsilon or 0.0)
    is_table = run.kind != "counts" and run.notes.environment is None
    return Findings(replace(result, front=_trade_offs(front, priced=is_table)), front)


def _learned(run: Run, result: Result) -> Findings:
    """The front of the empirical model, and how good it is in truth."""
    require_no_objection(run)
    findings = _solved(run, result)
    assert findings.front is not None
    certificate, refusal = certificate_of(run)
    quality = quality_of(run, findings.front, certificate, refusal)
    band = None
    # The band takes dozens of solves, so it is drawn only where it can be seen and afforded.
    bound = quality.informative_bound
    is_visible = bound and bound.gap > _THINNEST_BAND * width_of(findings.front)
    if certificate and is_visible and not is_large(run):
        band = certificate.interval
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
        logged_returns=_logged_returns(run),
        shows_front=notes.plan or advice is None,
    )
    if not run.has_states:
        return Findings(replace(result, no_front=NO_STATES), None)
    try:
        return _learned(run, result)
    except me.InfiniteReturnError as reason:
        # With no discount, luck in a log can make its plan infinite. Its advice still holds.
        if advice is None:
            raise
        return Findings(
            replace(result, no_front=f"on the logged frequencies, {worded(reason)}"), None
        )


def _measured(run: Run, result: Result) -> Findings:
    """The returns of fresh episodes, for an agent that has no exact model."""
    from morl_envs.planning.fronts.corners import supporting_weights

    front = measured_front(run)
    # Weights select a row by the pilot episodes, and not by those that score it.
    piloted = me.Front(
        returns=front.expected,
        policies=(),
        weights=supporting_weights(front.expected),
        gap=math.nan,
        complete=True,
        objectives=run.objectives,
        signs=run.signs,
    )
    rows = replace(
        _trade_offs(piloted, priced=False),
        returns=front.returns.tolist(),
        weights=front.weights.tolist(),
        increments=[],  # A ratio of two noisy differences has no use.
        measuring=Measuring(front.intervals.tolist(), front.episodes, front.steps),
    )
    return Findings(replace(result, front=rows), front)


def _coverage_set(run: Run, epsilon: float, max_corners: int | None = None) -> "me.Front":
    """The best policies for weighted sums; stationary ones if the time limit changes nothing."""
    from morl_envs.planning.time_limit import stationary_front

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", me.FrontLimitWarning)  # The list states its own gap.
        if run.agent is not None:
            return cast("me.Front", run.agent.front(epsilon, max_corners=max_corners))
        front = stationary_front(run.model, epsilon, max_corners) if _has_time_limit(run) else None
        return front or me.coverage_set(run.model, epsilon, max_corners=max_corners)


def _stationary_policy(run: Run, w: Floats) -> Ints | None:
    """A best policy that ignores the step in spite of a time limit, if there is one."""
    from morl_envs.planning.time_limit import stationary_policy

    return stationary_policy(run.model, w) if _has_time_limit(run) else None


def _has_time_limit(run: Run) -> bool:
    """Whether the horizon is an environment's time limit, which nobody asked for by name."""
    from morl_envs.wrappers.declarations import BY_TIME_LIMIT

    return run.sources.get("horizon") == BY_TIME_LIMIT


def _logged_returns(run: Run) -> list[float] | None:
    """What a log's own behaviour earns, if that is finite."""
    try:
        returns: list[float] = run.agent.logged_returns().tolist()
    except me.InfiniteReturnError:
        return None
    return returns


def _size_of(run: Run) -> Size:
    steps = None if run.agent is None else run.agent.steps
    if not run.has_states:
        return Size(steps=steps)
    model = run.model
    return Size(model.n_states, int(model.terminal.sum()), model.n_actions, steps)


def _trade_offs(front: "me.Front", *, priced: bool) -> TradeOffs:
    """The rows of a front as plain data.

    Args:
        priced: whether to show ICERs, which suit an analyst's table and not an environment.
    """
    supported, has_two = front.supported.tolist(), len(front.objectives) == 2
    ranges: list[tuple[float, float] | None] = []
    increments = []
    if has_two:
        firsts = [region[:, 0] for region in front.regions()]
        ranges = [(float(w.min()), float(w.max())) if len(w) else None for w in firsts]
        increments = [Increment(*step) for step in front.incremental_ratios(cost_of(front.signs))]
    return TradeOffs(
        kind=front.kind,
        returns=front.returns.tolist(),
        weights=[
            w if ok else None for w, ok in zip(front.weights.tolist(), supported, strict=True)
        ],
        typed=[_short_preference(front, j) if ok else None for j, ok in enumerate(supported)],
        gap=float(front.gap) if math.isfinite(front.gap) else None,
        complete=bool(front.complete),
        ranges=ranges,
        increments=increments,
        ratio_name=_ratio_name(front) if priced and increments else None,
    )


def _short_preference(front: "me.Front", j: int) -> str:
    """Weights such as "40000,1", with the fewest digits that clearly select policy `j`."""
    centre = front.weights[j]
    advantages = (front.returns[j] - np.delete(front.returns, j, axis=0)) * front.signs
    # Of two weights the smaller becomes 1, so that the other reads as a price.
    unit = centre[centre > 0].min() if len(centre) == 2 else centre.max()
    for digits in range(1, _MOST_DIGITS):
        rounded = np.array([float(f"{weight:.{digits}g}") for weight in centre / unit])
        # Rounding must leave a tenth of its lead over every other row.
        if (advantages @ rounded >= 0.1 * (advantages @ centre) / unit).all():
            break
    return ",".join(f"{weight:.15g}" for weight in rounded)


def cost_of(signs: Floats | Sequence[float]) -> int:
    """Which of two objectives pays for the other: the minimised one, or else the second."""
    return 0 if signs[0] < signs[1] else 1


def _ratio_name(front: "me.Front") -> str:
    """What an ICER measures, such as "extra cost per qaly"."""
    cost = cost_of(front.signs)
    paid, gained = front.objectives[cost], front.objectives[1 - cost]
    if front.signs[cost] > 0:
        return f"{paid} given up per {gained}"
    return f"extra {paid} per {gained}" + (" saved" if front.signs[1 - cost] < 0 else "")
