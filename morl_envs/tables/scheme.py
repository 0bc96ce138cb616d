"""How a row's cells make its state, as plain data that can be saved with an agent."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import msgspec

from morl_envs._support.text import label_text

SEPARATOR = "/"
# Three zeros are left alone, since 1.000 may be a thousand.
_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)[.,](00?|0{4,})")


class StateScheme(msgspec.Struct, frozen=True):
    """The way that states were made from a table, to make them again from another.

    Attributes:
        columns: the headers whose cells, joined by "/", are the state's label.
        edges: for each column that is cut into bands, the least number of every band but the first.
        terminal: the states that end an episode.
    """

    columns: tuple[str, ...] = ("state",)
    edges: dict[str, tuple[float, ...]] = {}
    terminal: tuple[str, ...] = ()


def band_labels(edges: Sequence[float]) -> list[str]:
    """The edges 10 and 50 give "<10", "10 to <50" and ">=50"."""
    shown = [str(edge).removesuffix(".0") for edge in edges]
    if not shown:
        return ["any"]
    between = [f"{low} to <{high}" for low, high in pairwise(shown)]
    return [f"<{shown[0]}", *between, f">={shown[-1]}"]


def plain_label(label: Any) -> str:
    """A label without what the program that saved it chose: 2.0 is 2, and TRUE is true."""
    text = label_text(label)
    if whole := _WHOLE_FLOAT.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def find_labels(
    labels: Iterable[Any], known: Sequence[Any], *, any_case: bool = False
) -> list[int]:
    """Each label's position among the `known` ones, or -1. 2.0 finds 2 if it is not known."""

    def key(label: Any) -> str:
        return plain_label(label).casefold() if any_case else plain_label(label)

    exact = {label_text(label): i for i, label in enumerate(known)}
    loose = {key(text): i for text, i in exact.items()}
    return [exact.get(label_text(label), loose.get(key(label), -1)) for label in labels]
