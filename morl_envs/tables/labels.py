"""Columns of labels as numbers, without a Python object for each row."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from morl_envs._support.arrays import Ints
from morl_envs._support.text import label_text, quoted
from morl_envs.tables.scheme import SEPARATOR, plain_label
from morl_envs.tables.sheet import MISSING, Cells, Sheet, is_numeric, text_of
from morl_envs.tables.write import unescaped

_STRAY_END = re.compile(rf"[.\0]+(?={SEPARATOR}|$)")


def encode(sheet: Sheet, *columns: int) -> tuple[Cells, list[Ints]]:
    """The distinct texts in these columns, and for each column every row's index into them.

    An empty cell has the index -1.
    """
    chunks = [chunk for column in columns for chunk in sheet.columns[column]]
    cleaned = pa.chunked_array([_cleaned(text_of(chunk.dictionary)) for chunk in chunks])
    encoded = cleaned.dictionary_encode().chunks
    indices = [
        np.asarray(distinct.indices.fill_null(-1))[chunk.indices.to_numpy()]
        for distinct, chunk in zip(encoded, chunks, strict=True)
    ]
    return encoded[-1].dictionary, np.split(np.concatenate(indices), len(columns))


def read_labels(sheet: Sheet, *columns: int) -> tuple[tuple[Any, ...], list[Ints]]:
    """Like `encode`, as labels: text, or the numbers that a data frame held."""
    texts, indices = encode(sheet, *columns)
    labels = texts.to_pylist()
    if not sheet.is_file and all(is_numeric(sheet.columns[i][0].dictionary) for i in columns):
        labels = [int(text) if text.lstrip("-").isdigit() else float(text) for text in labels]
    elif _has_whole_floats(labels, indices):
        position: dict[str, int] = {}
        merged = [position.setdefault(plain_label(label), len(position)) for label in labels]
        labels, indices = list(position), [np.array([*merged, -1])[index] for index in indices]
    return in_order_of_appearance(labels, indices)


def read_episodes(sheet: Sheet, column: int, *, by_name: bool) -> tuple[Cells, Ints]:
    """Like `encode`, with 7.0 as 7. The labels are as they appear or, `by_name`, alphabetical."""
    texts, (index,) = encode(sheet, column)
    texts = pc.replace_substring_regex(texts, r"^([0-9]+)\.0$", r"\1")
    labels = texts.unique().sort() if by_name else texts.unique()
    return labels, np.append(pc.index_in(texts, labels), np.int32(-1))[index]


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


def lookalikes(labels: Sequence[Any], kind: str) -> str | None:
    """A notice of two labels that differ only as a slip of the hand would make them, if any do."""
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str):
            key = _STRAY_END.sub("", plain_label(unicodedata.normalize("NFKC", label)).casefold())
            if seen.setdefault(key, label) != label:
                return (
                    f"{quoted(seen[key])} and {quoted(label)} count as different {kind}; if they "
                    "are one, spell them alike"
                )
    return None


def is_numeral(label: str) -> bool:
    return re.fullmatch(r"-?[0-9]+([.,][0-9]+)?", label) is not None


def _has_whole_floats(labels: list[str], columns: list[Ints]) -> bool:
    """Whether labels such as 2 and 2.0 are one, saved once as an integer and once as a float.

    They stay apart only among words, where one column has both and so they were typed that way.
    """
    position = {label: i for i, label in enumerate(labels)}
    twins = [
        (i, position[whole])
        for i, label in enumerate(labels)
        if is_numeral(label) and (whole := plain_label(label)) != label and whole in position
    ]
    if not twins or all(is_numeral(label) or label in MISSING for label in labels):
        return bool(twins)
    present = [np.bincount(index + 1, minlength=len(labels) + 1)[1:] > 0 for index in columns]
    return not any(has[np.array(twins)].all(axis=1).any() for has in present)


def _cleaned(text: Cells) -> Cells:
    """Labels without padding or a spreadsheet's apostrophe, and null where empty."""
    if pc.any(pc.match_substring_regex(text, r"^'|[^\x00-\x7f]")).as_py():
        text = pa.array([label_text(unescaped(cell)) for cell in text.to_pylist()], pa.string())
    else:
        text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)
