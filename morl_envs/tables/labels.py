"""Columns of labels as numbers, without a Python object for each row."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from morl_envs._support.arrays import Ints
from morl_envs._support.text import label_text
from morl_envs.tables.cells import text_of
from morl_envs.tables.sheet import Column, is_numeric
from morl_envs.tables.writing import unescaped


class LabelReader:
    """Numbers labels in order of first appearance, over any number of batches."""

    def __init__(self) -> None:
        self._codes: list[Ints] = []
        self._distinct: list[Column] = []
        self._numeric = True

    def add(self, *columns: Column) -> None:
        """Take a batch. Several columns are read row by row, from left to right."""
        self._numeric &= all(map(is_numeric, columns))
        text = pa.concat_arrays([text_of(column) for column in columns])
        if len(columns) > 1:
            text = text.take(np.arange(len(text)).reshape(len(columns), -1).T.ravel())
        encoded = text.dictionary_encode()
        self._codes.append(encoded.indices.to_numpy())
        self._distinct.append(pc.cast(_cleaned(encoded.dictionary), pa.large_string()))

    def codes(self) -> Ints:
        """The number of every label taken. Call it once, after the last batch."""
        merged = pa.concat_arrays(self._distinct).dictionary_encode()
        renumbered = merged.indices.to_numpy()
        codes = np.empty(sum(map(len, self._codes)), np.int32)
        done = first = 0
        for batch, distinct in zip(self._codes, self._distinct, strict=True):
            codes[done : done + len(batch)] = renumbered[first:][batch]
            done, first = done + len(batch), first + len(distinct)
        self._codes, self._distinct = [], [merged.dictionary]
        return codes

    def labels(self, *, keep_numbers: bool) -> tuple[Any, ...]:
        """The labels by number, after `codes`: text, or the numbers that a data frame held."""
        texts = self._distinct[0].to_pylist()
        if keep_numbers and self._numeric:
            return tuple(int(t) if t.lstrip("-").isdigit() else float(t) for t in texts)
        return tuple(texts)


def lookalikes(labels: Sequence[Any]) -> tuple[str, str] | None:
    """Two labels that differ only as a slip of the hand would make them, if there are any."""
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str):
            key = unicodedata.normalize("NFKC", label).casefold().rstrip(".\0")
            if seen.setdefault(key, label) != label:
                return seen[key], label
    return None


def _cleaned(distinct: Column) -> Column:
    if pc.any(pc.match_substring_regex(distinct, r"^'|[^\x00-\x7f]")).as_py():
        return pa.array([label_text(unescaped(cell)) for cell in distinct.to_pylist()], pa.string())
    return pc.utf8_trim_whitespace(distinct)
