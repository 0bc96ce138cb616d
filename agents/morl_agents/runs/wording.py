"""The sentences of a result, each written once, for the terminal and the page alike."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from morl_agents.runs.result import Bound, Kind, Loss, Measuring, Quality, Result, TradeOffs
from morl_envs._support.text import counted

RETURNS_ARE: dict[Kind, str] = {
    "model": "expected",
    "counts": "estimated",
    "log": "optimistic",
    "measured": "measured",
}
BASIS: dict[Kind, str] = {
    "model": "",
    "counts": ", as estimated",
    "log": ", planned on the logged frequencies and so optimistic",
    "measured": ", as measured in play",
}


def text_of(cell: Any) -> str:
    """A number to seven digits, or a label with its control characters escaped."""
    if isinstance(cell, float):
        return f"{cell:.0f}" if 1e7 <= abs(cell) < 1e13 else f"{cell + 0.0:.7g}"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))


def named(objectives: Sequence[str], values: Iterable[float]) -> str:
    """A number for each objective, after its name."""
    pairs = zip(objectives, values, strict=True)
    return ", ".join(f"{text_of(name)} {text_of(float(value))}" for name, value in pairs)


def plus_minus(mean: float, interval: Sequence[float]) -> str:
    """A measured return, such as "12.35 ± 0.41". The margin reaches the farther end."""
    margin = max(mean - interval[0], interval[1] - mean)
    if margin <= 1e-9 * abs(mean):  # Equal returns differ by rounding.
        return f"{text_of(float(mean))} ± 0"
    # Both end at the margin's second digit, so that rounding hardly moves the interval.
    decimals = max(0, 1 - math.floor(math.log10(margin)))
    return f"{mean:z.{decimals}f} ± {margin:.{decimals}f}"


def size(result: Result) -> str:
    """Such as "72 states (10 terminal), 4 actions, 2,480 samples"."""
    found, parts = result.size, []
    if found.states is not None:
        ends = f" ({found.terminal_states:,} terminal)" if found.terminal_states else ""
        parts.append(counted(found.states, "state") + ends)
    if found.actions is not None:
        parts.append(counted(found.actions, "action"))
    if found.steps is not None:
        noun = {"log": "logged row", "measured": "training step"}.get(result.kind, "sample")
        parts.append(counted(found.steps, noun))
    return ", ".join(parts)


def front_heading(result: Result) -> str:
    """Such as "10 optimal trade-offs for weighted sums, as estimated"."""
    front = result.front
    assert front is not None
    heading = counted(len(front), "trade-off" if front.measuring else "optimal trade-off")
    if len(result.terms.objectives) > 1:
        heading += " on the Pareto front" if front.kind == "pareto" else " for weighted sums"
    return heading + BASIS[result.kind]


def list_gap(front: TradeOffs) -> str:
    """What the list leaves out; empty if it leaves out nothing."""
    if not front.gap:
        return ""
    gap = text_of(float(f"{front.gap:.4g}"))
    if not front.complete:
        return (
            f"The search stopped at its limit, with a proven gap of {gap} on the model. "
            "morl query still answers any one preference exactly."
        )
    if front.kind == "pareto":
        return f"The list's gap: each policy is matched by a row to within {gap}, on the model."
    return (
        f"The list's gap: no preference loses more than {gap} on the model. For a row's weights "
        "morl query may find a better policy than the row's own, which --trade-off gives."
    )


def no_advice(reason: str) -> str:
    return f"No advice: {reason}."


def no_certificate(reason: str) -> str:
    return f"No certificate: {reason}."


def no_front(result: Result) -> str:
    return f"No front: {result.no_front}."


def measuring(how: Measuring) -> str:
    return (
        f"Each return is the mean of {counted(how.episodes, 'fresh episode')}, with its 95% "
        f"interval. Measuring took {counted(how.steps, 'further step')}, which taught the agent "
        "nothing. It is a heuristic: nothing bounds what better policies would earn."
    )


def certified_gap(quality: Quality) -> str:
    """The gap; or, where there is none that says anything, one line with the cure."""
    bound = quality.certificate
    if bound is None:
        return no_certificate(quality.remedy)
    if not bound.informative:
        return f"The certified gap says nothing yet: {quality.remedy}."
    chance = with_probability(bound.delta)
    claim = f"Certified gap: {bound.gap:.4g} for every weighted sum, {chance}."
    if bound.list_gap is not None and bound.list_gap <= bound.gap:
        return claim
    rows = "have no bound" if bound.list_gap is None else f"lose at most {bound.list_gap:.4g}"
    return f"{claim} That is for morl query --preference; the listed rows alone {rows}."


def certified_loss(bound: Loss) -> str:
    if bound.loss == 0:
        return f"Certified loss: 0, so this policy is optimal, {with_probability(bound.delta)}."
    chance = with_probability(bound.delta)
    claim = f"Certified loss: at most {bound.loss:.4g} for this preference, {chance}."
    if bound.informative:
        return claim
    return f"{claim} That says nothing yet: the best and the worst policy seem to differ by less."


def certified_interval(bound: Loss) -> str:
    lower, upper = map(text_of, bound.interval)
    return (
        f"Certified interval: {lower} to {upper} holds the true value of this policy and of the "
        "best one."
    )


def estimated_loss(loss: float | None, of: str = "the worst preference") -> str:
    """Empty if there is no estimate."""
    if loss is None:
        return ""
    return f"Estimated loss: {loss:.3g} for {of} (an estimate, not a bound)."


def assumption_lines(bound: Bound | Loss) -> list[str]:
    return [f"  assumes {text_of(text)}" for text in bound.assumptions]


def with_probability(delta: float) -> str:
    return f"with probability {1 - delta:.15g}"
