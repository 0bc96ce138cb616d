"""A policy as a table: for JSON, for a CSV file and for the terminal."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import morl_envs as me
from morl_agents.cli.terminal import MOST_ROWS, table_lines
from morl_agents.runs.run import Run
from morl_envs._support.text import label_text
from morl_envs.tables.write import state_columns

Table = list[list[Any]]
"""A header, and then rows."""

_NUMBER = re.compile(r"((?:(?<!\w)-)?\d+(?:\.\d+)?)")
_POLICY_COLUMN = re.compile(
    r"step|state(\..+)?|action|policy \d+( \(probability .+\))?"
    r"|node|next|.+ (aimed for|so far)|probability|weight .+"
)


def policy_table(model: "me.MOMDP", policies: Mapping[str, Any]) -> Table:
    """A column for each policy, and a row for each live state; and step, where that matters."""
    states = np.flatnonzero(~model.terminal)
    labels = [label_text(model.states[state]) for state in states.tolist()]
    actions = [label_text(action) for action in model.actions]

    def cell(choice: Any) -> str:
        if np.ndim(choice) == 0:
            return actions[int(choice)]
        return ", ".join(f"{actions[a]} {p:.4g}" for a, p in enumerate(choice) if p > 0)

    def rows_at(step: int) -> Table:
        tables = [table[step] if _has_steps(table) else table for table in policies.values()]
        columns = [map(cell, table[states]) for table in tables]
        return [list(row) for row in zip(labels, *columns, strict=True)]

    if not any(_has_steps(table) and (table != table[0]).any() for table in policies.values()):
        return [["state", *policies], *rows_at(0)]
    rows = [[step, *row] for step in range(model.horizon or 1) for row in rows_at(step)]
    return [["step", "state", *policies], *rows]


def csv_table(run: Run, table: Table, chances: Sequence[float]) -> Table:
    """Sorted, with a column for each part of a state, and a mixture's `chances` in the header."""
    if "state" not in table[0]:  # The preferences for a continuous agent to play.
        return table
    header, *rows = _with_state_columns(run.model, _sorted(table))
    if len(chances) > 1:
        for j, chance in enumerate(chances, -len(chances)):
            header[j] += f" (probability {chance:.9g})"
    return [header, *rows]


def is_policy_header(header: list[str]) -> bool:
    """Whether `csv_table` could have written it. A log or a model has columns of rewards too."""
    return len(header) > 1 and all(map(_POLICY_COLUMN.fullmatch, header))


def policy_lines(run: Run, table: Table) -> list[str]:
    """The first rows in sorted order, with what each action means."""
    if "state" not in table[0]:
        return table_lines(table)
    model = run.model
    header, *rows = _with_state_columns(model, _sorted(table)[: MOST_ROWS + 1])
    if len(meanings := run.notes.action_names) == model.n_actions:
        texts = map(label_text, model.actions)
        names = {text: f"{name} ({text})" for text, name in zip(texts, meanings, strict=True)}
        for j, title in enumerate(header):
            if title == "action" or title.startswith("policy "):
                for row in rows:
                    row[j] = names.get(row[j], row[j])
    lines = table_lines([header, *rows], left=True)
    if len(rows) < len(table) - 1:
        lines.append(f"  ({MOST_ROWS} of {len(table) - 1:,} rows; --out FILE writes all)")
    return lines


def _has_steps(table: Any) -> bool:
    """Whether it is (H, S) of actions, or (H, S, A) of their chances."""
    return bool(table.ndim == (3 if table.dtype.kind == "f" else 2))


def _sorted(table: Table) -> Table:
    """By step and state, with 2 before 10. A policy with memory keeps the order of its nodes."""
    header, *rows = table
    if header[0] not in ("step", "state"):
        return table
    at = header.index("state")
    places = {label: _place(str(label)) for label in {row[at] for row in rows}}
    return [header, *sorted(rows, key=lambda row: (row[:at], places[row[at]]))]


def _place(label: str) -> list[Any]:
    parts = _NUMBER.split(re.sub("[<>]=?", "", label).casefold())  # Bands sort by their edges.
    return [float(part) if i % 2 else part for i, part in enumerate(parts)]


def _with_state_columns(model: "me.MOMDP", table: Table) -> Table:
    """A copy of the table in which a structured state fills several columns."""
    names, parts = state_columns(model.states)
    if names == ["state"]:
        return [list(row) for row in table]
    at = table[0].index("state")
    cells = dict(zip(map(label_text, model.states), parts, strict=True)) | {"state": names}
    return [[*row[:at], *cells[row[at]], *row[at + 1 :]] for row in table]
