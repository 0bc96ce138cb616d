"""Columns of labels as numbers, without a Python object for each row."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from morl_envs._support.arrays import Ints
from morl_envs._support.text import label_text
from morl_envs.tables.sheet import Cells, Sheet, is_numeric, text_of
from morl_envs.tables.writing import unescaped


def read_labels(sheet: Sheet, *columns: int) -> tuple[tuple[Any, ...], list[Ints]]:
    """The labels in these columns, and for each column every row's index into them.

    Labels are text, or the numbers that a data frame held. They are in order of first appearance,
    row by row. An empty cell has the index -1.
    """
    chunks = [chunk for column in columns for chunk in sheet.columns[column]]
    cleaned = pa.chunked_array([_cleaned(text_of(chunk.dictionary)) for chunk in chunks])
    encoded = cleaned.dictionary_encode().chunks
    codes = np.concatenate(
        [
            np.asarray(pc.fill_null(distinct.indices, -1))[chunk.indices.to_numpy()]
            for distinct, chunk in zip(encoded, chunks, strict=True)
        ]
    )
    labels = encoded[-1].dictionary.to_pylist()
    if not sheet.is_file and all(is_numeric(chunk.dictionary) for chunk in chunks):
        labels = [int(text) if text.lstrip("-").isdigit() else float(text) for text in labels]
    return in_order_of_appearance(labels, np.split(codes, len(columns)))


def in_order_of_appearance(
    labels: Sequence[Any], columns: Sequence[Ints]
) -> tuple[tuple[Any, ...], list[Ints]]:
    """The labels that `columns` use, in order of first appearance, and the columns renumbered."""
    n_cells = sum(map(len, columns))
    first = np.full(len(labels) + 1, n_cells)  # The index -1 falls on the spare last entry.
    for offset, column in enumerate(columns):
        np.minimum.at(first, column, np.arange(offset, n_cells, len(columns)))
    order = np.argsort(first[:-1])[: np.count_nonzero(first[:-1] < n_cells)]
    renumbered = np.full(len(first), -1, np.int32)
    renumbered[order] = np.arange(len(order))
    return tuple(labels[i] for i in order.tolist()), [renumbered[column] for column in columns]


def lookalikes(labels: Sequence[Any]) -> tuple[str, str] | None:
    """Two labels that differ only as a slip of the hand would make them, if there are any."""
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str):
            key = unicodedata.normalize("NFKC", label).casefold().rstrip(".\0")
            if seen.setdefault(key, label) != label:
                return seen[key], label
    return None


def _cleaned(text: Cells) -> Cells:
    """Labels without padding or a spreadsheet's apostrophe, and null where empty."""
    if pc.any(pc.match_substring_regex(text, r"^'|[^\x00-\x7f]")).as_py():
        text = pa.array([label_text(unescaped(cell)) for cell in text.to_pylist()], pa.string())
    else:
        text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)
