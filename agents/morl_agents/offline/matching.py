"""Matching a log's objectives and labels to those of an agent that exists already."""

import re
from typing import Any

from morl_agents.core.counting import CountingAgent
from morl_envs._support import checks
from morl_envs._support.text import label_text, listing, quoted
from morl_envs.counts.experience import Experience
from morl_envs.model import spaces
from morl_envs.model.index import Index
from morl_envs.tables.roles import find_column
from morl_envs.tables.table import Table, find_labels, refuse_lookalikes
from morl_envs.wrappers.declarations import declared

_COORDINATE = re.compile(r"(?<![\w.])-?[0-9]+(?:\.[0-9]*)?|True|False")


def match_objectives(agent: CountingAgent, table: Table, *, in_order: bool) -> None:
    """Put the table's rewards in the order and signs of an agent on an environment."""
    names = agent.objectives
    found = [find_column(name, table.objectives, table.name) for name in names]
    order = [index for index in found if index is not None]
    by_name = len(set(order)) == len(names)
    if in_order and not by_name and any(at not in (None, i) for i, at in enumerate(found)):
        raise ValueError(
            f"objectives: {listing(table.objectives)} would stand for {listing(names)}, in order; "
            "put each of the agent's own names in its place"
        )
    if not by_name or (in_order and len(table.objectives) != len(names)):
        if len(table.objectives) != len(names):
            raise ValueError(
                f"{table.name} has the objectives {listing(table.objectives)}, but the agent has "
                f"{listing(names)}; give one column for each with the objectives option"
            )
        order = list(range(len(names)))
        if not in_order and names != checks.objective_names(None, len(names)):
            table.notices.append(
                f"{table.name}: {listing(table.objectives)} stand for {listing(names)}, in order"
            )
    table.objectives = tuple(table.objectives[index] for index in order)
    table.reward = table.reward[:, order]
    for i, (ours, theirs) in enumerate(zip(names, table.objectives, strict=True)):
        # An environment gives a cost as the reward "-cost".
        as_cost = ours.startswith("-") and not theirs.startswith("-") and found[i] == order[i]
        if as_cost or theirs in table.minimize:
            table.reward[:, i] *= -1


def match_labels(
    agent: CountingAgent, experience: Experience, table: Table, kind: str
) -> list[Any]:
    """The key in `experience` for each of the table's "states" or "actions". None is added yet."""
    index, texts = getattr(experience, kind), list(map(str, getattr(table, kind)))
    if index.form["kind"] == "label":
        found = find_labels(texts, index.keys)  # One log's 2.0 is another's 2.
        keys = [text if i < 0 else index.keys[i] for text, i in zip(texts, found, strict=True)]
        if index.keys:
            refuse_lookalikes(table.name, kind.removesuffix("s"), [*index.keys, *keys])
        return keys
    # Of the environment's model, only the names of the points of a Discrete space are read.
    names = getattr(None if agent.env is None else declared(agent.env, "model"), kind, ())
    has_names = index.fixed and not isinstance(names, range) and len(names) == len(index)
    named = dict(zip(map(label_text, names), index.keys, strict=True)) if has_names else {}
    if all(text in named for text in texts):
        return [named[text] for text in texts]
    keys = [_spelt_key(text, index, must_exist=kind == "actions") for text in texts]
    unread = [i for i, key in enumerate(keys) if key is None]
    if not unread:
        return keys
    # Report a label that is neither a name nor a point, if the log does not merely mix the two.
    wrong = next((i for i in unread if texts[i] not in named), unread[0])
    if index.fixed:
        cure = f"use the numbers {index.keys[0]} to {index.keys[-1]}"
    else:
        cure = f"write each as its {spaces.width_of(index.form)} whole number(s)"
    cure += f" throughout, or the names {listing(list(named))}" if named else ""
    row, column = min(
        (int(rows.argmax()), column)
        for column in (("state", "next_state") if kind == "states" else ("action",))
        if (rows := getattr(table, column) == wrong).any()
    )
    cause = f"{quoted(texts[wrong])} is not among the environment's {kind}; {cure}"
    raise table.error(row, column, cause)


def _spelt_key(text: str, index: Index, *, must_exist: bool) -> Any:
    """The key of the point that `text` spells, such as 3, (0, 2) or [0 2], if there is one."""
    if index.fixed and not re.fullmatch(r"-?[0-9]+(\.0*)?", text):
        return None
    words = [{"True": "1", "False": "0"}.get(word, word) for word in _COORDINATE.findall(text)]
    if any(word.partition(".")[2].strip("0") for word in words):
        return None
    point = tuple(int(word.partition(".")[0]) for word in words)
    if index.fixed:
        return point[0] if point[0] in index.keys else None
    if len(point) != spaces.width_of(index.form) or (must_exist and index.find_key(point) < 0):
        return None
    return point
