"""Matching a log's labels to an agent's states and actions."""

import re
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from morl_envs._support.text import listing, quoted
from morl_envs.model import spaces
from morl_envs.model.index import Index
from morl_envs.wrappers import declarations

if TYPE_CHECKING:
    from morl_envs.tables.table import Table

_COORDINATE = re.compile(r"(?<![\w.])-?[0-9]+(?:\.[0-9]*)?|True|False")


def keys_of(table: "Table", kind: str, index: Index, env: gym.Env[Any, Any] | None) -> list[Any]:
    """The key in `index` of each of the table's "states" or "actions". Nothing is added yet."""
    texts = [str(label) for label in getattr(table, kind)]
    if index.form["kind"] == "label":
        return texts
    named = _names(env, kind, index)
    numbered = [_key(text, index, closed=kind == "actions") for text in texts]
    if all(text in named for text in texts):
        return [named[text] for text in texts]
    if None not in numbered:
        return numbered
    # Blame a label that is neither a name nor a point, if the log does not merely mix the two.
    unread = [i for i, key in enumerate(numbered) if key is None]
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


def _names(env: gym.Env[Any, Any] | None, kind: str, index: Index) -> dict[str, int]:
    """What the environment calls the points of a Discrete space. Its dynamics are not read."""
    from morl_envs._support.text import label_text

    names = getattr(None if env is None else declarations.declared(env, "model"), kind, ())
    if not index.fixed or isinstance(names, range) or len(names) != len(index):
        return {}
    return dict(zip(map(label_text, names), index.keys, strict=True))


def _key(text: str, index: Index, *, closed: bool) -> Any:
    """The key of the point that `text` spells, such as 3, (0, 2) or [0 2], if there is one."""
    if index.fixed and not re.fullmatch(r"-?[0-9]+(\.0*)?", text):
        return None
    words = [{"True": "1", "False": "0"}.get(word, word) for word in _COORDINATE.findall(text)]
    if any(word.partition(".")[2].strip("0") for word in words):
        return None
    point = tuple(int(word.partition(".")[0]) for word in words)
    if index.fixed:
        return point[0] if point[0] in index.keys else None
    if len(point) != spaces.width_of(index.form) or (closed and index.find_key(point) < 0):
        return None
    return point
