"""A log's advice as lines for people and as facts for JSON, for `fit`, `query` and `apply`."""

from collections.abc import Sequence
from typing import Any

from morl_agents.cli.terminal import table_lines
from morl_agents.runs.wording import text_of

_MOST_CHANGES, _MOST_ACTIONS = 12, 4


def _rounded(value: float) -> str:
    return text_of(float(f"{value:.4g}"))


def advice_lines(advice: dict[str, Any], objectives: Sequence[str]) -> list[str]:
    """`Advice.to_dict()` for people: the question, the verdict, the gain, the rule and notes."""
    lines = headline_lines(advice, objectives)
    if (advice["rule"]["trees"] or advice["goal"]) and advice["status"] != "keep":
        lines += ["", *(f"  {text_of(sentence)}" for sentence in advice["rule"]["sentences"]), ""]
    elif changes := [row for row in advice["decisions"] if row["changed"]]:
        lines += ["", *_changes_lines(changes, advice["status"]), ""]
    return lines + [f"  {text_of(note)}" for note in advice["notes"]]


def advice_table(advice: dict[str, Any]) -> list[list[Any]]:
    """A header, and a row for each state or leaf. Only a confirmed change has an action."""
    table: list[list[Any]] = [["state", "action", "rows", "margin", "reason"]]
    for row in advice["decisions"]:
        action = row["action"] if row["changed"] and advice["status"] == "change" else None
        table.append([row["state"], action, row["count"], row["margin"], row["reason"]])
    return table


def headline_lines(advice: dict[str, Any], objectives: Sequence[str]) -> list[str]:
    """The question, the verdict and, where there is a change to judge, its gain."""
    names = [text_of(name) for name in objectives]
    lines = [f"Advice, for {_question(advice, names)}:", f"  {text_of(advice['verdict'])}"]
    if advice["status"] in ("keep", "cannot tell"):
        return lines
    level = f"{100 * (1 - advice['delta']):g}%"
    lines.append(
        f"  Gain over the logged behaviour: {_rounded(advice['gain'])} ({level} interval "
        f"{_span(advice['interval'])}), on held-out rows."
    )
    lines.append(f"  That is for {text_of(advice['gain_is_for'])}.")
    if len(names) > 1:
        effects = zip(names, advice["effects"], strict=True)
        lines.append(f"  By objective: {', '.join(f'{n} {_signed(x)}' for n, x in effects)}.")
    if advice["goal"]:
        returns = zip(names, advice["returns"], advice["return_intervals"], strict=True)
        earned = ", ".join(f"{name} {_rounded(x)} ({_span(ends)})" for name, x, ends in returns)
        lines.append(f"  Under the rule: {earned}.")
    return lines


def _question(advice: dict[str, Any], names: list[str]) -> str:
    if not (goal := advice["goal"]):
        weights = zip(names, advice["preference"], strict=True)
        return "weights of " + ", ".join(f"{name} {text_of(weight)}" for name, weight in weights)
    aim = f"the most {goal['maximize']}" if "maximize" in goal else f"the least {goal['minimize']}"
    limits = [
        f"{name} {kind.replace('_', ' ')} {text_of(limit)}"
        for kind in ("at_least", "at_most")
        for name, limit in goal[kind].items()
    ]
    return text_of(f"{aim} with {' and '.join(limits)}" if limits else aim)


def _changes_lines(changes: list[dict[str, Any]], status: str) -> list[str]:
    action = "change to" if status == "change" else "to try"
    table = [["state", action, "its rows", "margin", "logged mix"]]
    for row in changes[:_MOST_CHANGES]:
        mix = ", ".join(f"{action} {share:.0%}" for action, share in row["mix"][:_MOST_ACTIONS])
        margin = "" if row["margin"] is None else f"{row['margin']:.4g}"
        table.append([row["label"], row["action"], row["count"], margin, mix])
    lines = table_lines(table, left=True)
    if len(changes) > _MOST_CHANGES:
        lines.append(f"  (the {_MOST_CHANGES} largest of {len(changes):,}; --json gives all)")
    return lines


def _span(interval: Sequence[float]) -> str:
    return f"{_rounded(interval[0])} to {_rounded(interval[1])}"


def _signed(value: float) -> str:
    return f"+{_rounded(value)}" if value > 0 else _rounded(value)
