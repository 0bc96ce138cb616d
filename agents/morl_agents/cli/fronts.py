"""A front as a table of trade-offs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import morl_envs as me
from morl_agents.cli.output import MOST_ROWS, table_lines, text_of
from morl_agents.runs.weights import cost_of, ratio_name, short_preference, weight_ranges
from morl_envs._support.text import counted


def front_heading(front: "me.Front") -> str:
    count = counted(len(front), "optimal trade-off")
    if len(front.objectives) == 1:
        return count
    return (
        f"{count} on the Pareto front" if front.kind == "pareto" else f"{count} for weighted sums"
    )


def front_lines(
    front: "me.Front",
    *,
    only: Sequence[int] | None = None,
    beside: Mapping[str, Any] | None = None,
    played: Mapping[int, list[float]] | None = None,
) -> list[str]:
    """The table, and what its search left out.

    Args:
        only: the rows to show. By default all, or evenly spaced ones if they are many.
        beside: further rows of returns, by name.
        played: returns measured by play, for each row that is shown.
    """
    shown = list(only or spaced_rows(len(front), MOST_ROWS if len(front) <= MOST_ROWS else 20))
    columns: list[list[Any]] = [["#", *shown]]
    for name, sign, returns in zip(front.objectives, front.signs, front.returns.T, strict=True):
        columns.append([name + " (min)" * bool(sign < 0), *returns[shown].tolist()])
    if played:
        for i, name in enumerate(front.objectives):
            columns.append([f"played {name}", *(played[j][i] for j in shown)])
    if len(front.objectives) == 2 and len(front) > 1 and only is None:
        if len(shown) == len(front) and (steps := increments(front)):
            ratios = {
                step["end"]: f"{step['ratio']:,.{_decimals(step['ratio'])}f}" for step in steps
            }
            columns.append([ratio_name(front), *(ratios.get(j, "") for j in shown)])
        columns.append([f"weight on {front.objectives[0]}", *weight_ranges(front, shown)])
    if len(front.objectives) > 1:
        typed = [short_preference(front, j) if front.supported[j] else "none" for j in shown]
        columns.append(["--preference", *typed])
    rows = [list(row) for row in zip(*columns, strict=True)]
    for name, returns in (beside or {}).items():
        rows.append([name, *returns.tolist(), *[""] * (len(columns) - len(returns) - 1)])
    lines = table_lines(rows)
    if only is None and len(shown) < len(front):
        lines.append(f"  ({len(shown)} of {len(front):,} shown; --out and --json give all)")
    if not front.supported[shown].all():
        lines.append("  (no weights select a row marked none; morl query --trade-off N does)")
    return lines + (_gap_lines(front) if only is None else [])


def spaced_rows(count: int, most: int) -> list[int]:
    """At most so many of `count` rows, evenly spaced from the first to the last."""
    return [round(row) for row in np.linspace(0, count - 1, min(count, most)).tolist()]


def increments(front: "me.Front") -> list[dict[str, Any]]:
    """For two objectives, what each step along the front costs for a unit gained (its ICER)."""
    if len(front.objectives) != 2:
        return []
    cost = cost_of(front.signs)
    return [step._asdict() for step in front.incremental_ratios(cost)]


def _decimals(ratio: float) -> int:
    """Enough for four significant digits."""
    return int(np.clip(3 - np.floor(np.log10(max(ratio, 1e-300))), 0, 15))


def _gap_lines(front: "me.Front") -> list[str]:
    gap = text_of(float(f"{front.gap:.4g}"))
    if not front.complete:
        stopped = f"The search stopped at its limit, with a proven gap of {gap} on the model."
        return ["", f"{stopped} morl query still answers any one preference exactly."]
    if front.gap and front.kind == "pareto":
        return [
            "",
            f"The list's gap: each policy is matched by a row to within {gap}, on the model.",
        ]
    if front.gap:
        return ["", f"The list's gap: no preference loses more than {gap} on the model."]
    return []
