"""A policy as a table: for JSON, for a CSV file and for the terminal."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

import morl_envs as me
from morl_agents.cli.output import MOST_ROWS, Answer, named, table_lines
from morl_envs._support.text import label_text
from morl_envs.tables.write import state_columns

if TYPE_CHECKING:
    from morl_agents.runs.run import Run

Table = list[list[Any]]
_NUMBER = re.compile(r"((?:(?<!\w)-)?\d+(?:\.\d+)?)")


def policy_answer(run: "Run", policy: Any, facts: dict[str, Any], lines: list[str]) -> Answer:
    """An answer that ends in this policy: a table of actions, a mixture or one with memory."""
    if isinstance(policy, np.ndarray):
        return Answer(facts, lines, _table(run.model, [policy], ["action"]))
    if not isinstance(policy, me.Mixture):
        how = "This policy has memory: start at the first node for your state, and follow next."
        return Answer(facts, [*lines, how], policy.table())
    facts = facts | {"weights": policy.weights, "policy_returns": policy.policy_returns}
    if len(policy.weights) == 1:
        return Answer(facts, lines, _table(run.model, policy.policies, ["action"]))
    names = [f"policy {j}" for j in range(len(policy.weights))]
    lines = [*lines, "Draw one policy at the start of each episode, and follow it to the end:"]
    for name, chance, returns in zip(names, policy.weights, policy.policy_returns, strict=True):
        lines.append(f"  {name}, with probability {chance:.6g}: {named(run, returns)}")
    return Answer(facts, lines, _table(run.model, policy.policies, names))


def csv_table(run: "Run", answer: Answer) -> Table:
    """Sorted, with a column for each part of a state, and a mixture's probabilities on top."""
    header, *rows = _with_state_columns(run, _sorted(answer.table))
    if len(chances := answer.facts.get("weights", ())) > 1:
        for j, chance in enumerate(chances, -len(chances)):
            header[j] += f" (probability {chance:.9g})"
    return [header, *rows]


def policy_lines(run: "Run", table: Table) -> list[str]:
    """The first rows in sorted order, with what each action means."""
    header, *rows = _with_state_columns(run, _sorted(table)[: MOST_ROWS + 1])
    if len(meanings := run.notes.action_names) == run.model.n_actions:
        texts = map(label_text, run.model.actions)
        names = {text: f"{name} ({text})" for text, name in zip(texts, meanings, strict=True)}
        for j, title in enumerate(header):
            for row in rows if title == "action" or title.startswith("policy ") else ():
                row[j] = names.get(row[j], row[j])
    lines = table_lines([header, *rows], left=True)
    if len(rows) < len(table) - 1:
        lines.append(f"  ({MOST_ROWS} of {len(table) - 1:,} rows; --out FILE writes all)")
    return lines


def _table(model: "me.MOMDP", policies: Any, names: list[str]) -> Table:
    """A row for each live state, and for each step where the step matters."""
    states = np.flatnonzero(~model.terminal)
    actions = [label_text(action) for action in model.actions]

    def cell(choice: Any) -> str:
        if np.ndim(choice) == 0:
            return actions[int(choice)]
        return ", ".join(f"{actions[a]} {p:.4g}" for a, p in enumerate(choice) if p > 0)

    by_step = model.horizon is not None and any((policy != policy[0]).any() for policy in policies)
    labels = [label_text(model.states[state]) for state in states.tolist()]
    table: Table = [[*["step"] * by_step, "state", *names]]
    for step in range(model.horizon if by_step and model.horizon else 1):
        rows = [(policy[step] if model.horizon else policy)[states] for policy in policies]
        table += [
            [*[step] * by_step, label, *map(cell, row)]
            for label, *row in zip(labels, *rows, strict=True)
        ]
    return table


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


def _with_state_columns(run: "Run", table: Table) -> Table:
    """A copy of the table in which a structured state fills several columns."""
    names, parts = state_columns(run.model.states)
    if len(names) == 1 and names[0] == "state":
        return [list(row) for row in table]
    at = table[0].index("state")
    cells = dict(zip(map(label_text, run.model.states), parts, strict=True)) | {"state": names}
    return [[*row[:at], *cells[row[at]], *row[at + 1 :]] for row in table]
