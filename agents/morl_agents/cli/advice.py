"""A log's advice as lines for people and as facts for JSON, for `fit`, `query` and `apply`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import morl_agents as ma
from morl_agents.cli.output import Answer, named, table_lines, text_of, with_flags

if TYPE_CHECKING:
    from morl_agents.runs.run import Run

_MOST_CHANGES = 12


def lead(run: "Run") -> tuple[dict[str, Any], list[str]]:
    """What `fit` begins with: the advice for the run's preference, or else for weights of 1."""
    answer = advise(run, run.notes.preference or [1.0] * run.model.n_objectives)
    if answer is None:
        return {}, []
    if answer.table and run.notes.preference is None and run.model.n_objectives > 1:
        answer.lines.insert(1, "  Every weight is 1 by default; --preference gives your own.")
    return answer.facts, answer.lines


def advise(run: "Run", w: Sequence[float]) -> Answer | None:
    """The advice for these weights, or why there is none; None if the run is not of a log."""
    if not isinstance(run.agent, ma.LogAgent):
        return None
    try:
        advice = run.agent.recommend(w, delta=run.notes.delta)
    except ValueError as reason:
        return Answer({"advice": None}, [f"No advice: {reason}."], [])
    lines = headline(run, advice)
    if changes := advice.changes:
        shown = [
            [d.state, d.action, d.count, f"{d.margin:.4g}", d.reason.partition(": ")[2]]
            for d in changes[:_MOST_CHANGES]
        ]
        header = ["state", "change to", "rows", "margin", "logged mix"]
        lines += ["", *table_lines([header, *shown], left=True)]
        if len(shown) < len(changes):
            lines.append(f"  (the {len(shown)} largest of {len(changes):,}; --json gives all)")
        lines.append("")
    lines += [f"  {text_of(with_flags(note))}" for note in advice.notes[: None if changes else -1]]
    table = [[d.state, d.action, d.count, d.margin, d.reason] for d in advice.decisions]
    header = ["state", "action", "rows", "margin", "reason"]
    return Answer({"advice": advice.to_dict()}, lines, [header, *table])


def headline(run: "Run", advice: "ma.Advice") -> list[str]:
    """The preference, the verdict and the gain."""
    lines = [f"Advice, for weights of {named(run, advice.preference)}:", f"  {advice.verdict}"]
    if advice.changes:
        (lower, upper), level = advice.interval, f"{100 * (1 - advice.delta):g}%"
        lines.append(
            f"  Gain over the logged behaviour: {_rounded(advice.gain)} an episode ({level} "
            f"interval {_rounded(lower)} to {_rounded(upper)}), on held-out rows."
        )
        if len(advice.effects) > 1:
            parts = zip(run.model.objectives, advice.effects.tolist(), strict=True)
            changes = (f"{text_of(name)} {'+' * (x > 0)}{_rounded(x)}" for name, x in parts)
            lines.append(f"  By objective: {', '.join(changes)}.")
    return lines


def _rounded(value: float) -> str:
    return text_of(float(f"{value:.4g}"))
