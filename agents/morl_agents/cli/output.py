"""Printing tables, numbers and JSON."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from morl_agents.runs.run import Run

MOST_ROWS = 64


class Answer(NamedTuple):
    """What `query` prints: facts for JSON, lines for people, and a table with its header first."""

    facts: dict[str, Any]
    lines: list[str]
    table: list[list[Any]]


def print_table(rows: Sequence[Sequence[Any]], *, left: bool = False) -> None:
    """Aligned columns that are never wrapped or cut, whatever the terminal's width."""
    cells = [[text_of(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pad = str.ljust if left else str.rjust
    for row in cells:
        print("  " + "  ".join(map(pad, row, widths)).rstrip())


def text_of(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell + 0.0:.7g}"
    # Control characters in a label are escaped, so that the terminal does not act on them.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))


def named(run: "Run", values: Any) -> str:
    pairs = zip(run.model.objectives, values, strict=True)
    return ", ".join(f"{text_of(name)} {text_of(float(value))}" for name, value in pairs)


def print_json(data: dict[str, Any]) -> None:
    print(json.dumps(data, default=lambda value: value.tolist()))
