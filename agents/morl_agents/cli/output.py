"""Printing tables, numbers, notes and JSON."""

import json
import math
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from morl_agents.runs.run import Run

MOST_ROWS = 64
# The library's messages give their cures in Python.
_CURES = {
    "use model.replace(horizon=...)": "make the run with --horizon",
    "criterion='ser'": "--criterion ser",
    "terminal_states: ": "--terminal-states: ",
    "raise max_states": "raise --max-states",
}


class Answer(NamedTuple):
    """What `query` prints: facts for JSON, lines for people, and a policy's table, header first."""

    facts: dict[str, Any]
    lines: list[str]
    table: list[list[Any]]
    shown: list[list[Any]] | None = None
    """The table for people, where it differs."""


def table_lines(rows: Sequence[Sequence[Any]], *, left: bool = False) -> list[str]:
    """Aligned columns that are never wrapped or cut, whatever the terminal's width."""
    cells = [[text_of(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pad = str.ljust if left else str.rjust
    return ["  " + "  ".join(map(pad, row, widths)).rstrip() for row in cells]


def print_table(rows: Sequence[Sequence[Any]], *, left: bool = False) -> None:
    print(*table_lines(rows, left=left), sep="\n")


def text_of(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.0f}" if 1e7 <= abs(cell) < 1e13 else f"{cell + 0.0:.7g}"
    # Control characters in a label are escaped, so that the terminal does not act on them.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))


def named(run: "Run", values: Any) -> str:
    """A number for each objective, after its name."""
    pairs = zip(run.model.objectives, values, strict=True)
    return ", ".join(f"{text_of(name)} {text_of(float(value))}" for name, value in pairs)


def return_line(run: "Run", returns: Any) -> str:
    kind = "Expected" if run.agent is None else "Optimistic" if run.log else "Estimated"
    return f"{kind} return: {named(run, returns)}"


def term_lines(run: "Run") -> list[str]:
    """What every result ends with: what it takes for granted, and why."""
    rows = [
        [term.label, f"{term.text}  [{with_flags(term.source)}]"] for term in run.terms.values()
    ]
    return ["This is for:", *table_lines(rows, left=True)]


def term_facts(run: "Run") -> dict[str, Any]:
    """The same for JSON."""
    facts = {key: getattr(run.model, key) for key in ("objectives", "minimize", "gamma", "horizon")}
    sources = {key: with_flags(term.source) for key, term in run.terms.items()}
    return facts | {"start": run.start, "sources": sources}


def with_flags(text: str) -> str:
    """The library's "the columns option" is `--columns` here."""
    for python, flag in _CURES.items():
        text = text.replace(python, flag)
    text = re.sub(r"bands\['([^']*)'\]", r"--bands \1", text)
    names = "bands|columns|decimal|encoding|objectives|period|rewards|sheet|start|state"
    pattern = rf"the ({names}|terminal_states) option"
    return re.sub(pattern, lambda match: "--" + match[1].replace("_", "-"), text)


def note(text: str) -> None:
    print(f"morl: note: {text_of(with_flags(' '.join(text.split())))}", file=sys.stderr)


def print_json(data: dict[str, Any]) -> None:
    print(json.dumps(_plain(data)))


def _plain(value: Any) -> Any:
    """JSON has no arrays, and no infinity or NaN, which become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
