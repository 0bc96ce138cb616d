"""Printing tables, numbers, notes and JSON."""

import json
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from morl_agents.runs.result import Terms
from morl_agents.runs.wording import text_of
from morl_envs._support.errors import worded

MOST_ROWS = 64


def table_lines(rows: Sequence[Sequence[Any]], *, left: bool = False) -> list[str]:
    """Aligned columns that are never wrapped or cut, whatever the terminal's width."""
    cells = [[text_of(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pad = str.ljust if left else str.rjust
    return ["  " + "  ".join(map(pad, row, widths)).rstrip() for row in cells]


def print_table(rows: Sequence[Sequence[Any]], *, left: bool = False) -> None:
    print(*table_lines(rows, left=left), sep="\n")


def term_lines(terms: Terms) -> list[str]:
    """What every result ends with: what it takes for granted, and why."""
    rows = [[term.label, f"{term.text}  [{term.source}]"] for term in terms.described.values()]
    return ["This is for:", *table_lines(rows, left=True)]


def term_facts(terms: Terms) -> dict[str, Any]:
    """The same for JSON."""
    keys = ("objectives", "minimize", "gamma", "horizon", "start")
    sources = {key: term.source for key, term in terms.described.items()}
    return {key: getattr(terms, key) for key in keys} | {"sources": sources}


def note(message: object) -> None:
    """Tell the user something on standard error: text, a `Message` or a warning."""
    text = worded(message)
    print(f"morl: note: {text_of(' '.join(text.split()))}", file=sys.stderr)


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
