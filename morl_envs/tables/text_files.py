"""Delimited text: its encoding, its separator, its header and its rows."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from morl_envs.tables.columns import header_score
from morl_envs.tables.sheet import BATCH_ROWS, HEADER_SEARCH_ROWS, Column, Sheet

Opener = Callable[[], BinaryIO]

_BLOCK_BYTES = 1 << 22
_HEAD_BYTES = 1 << 18
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def text_sheet(
    name: str, opener: Opener, size: int, mapping: Mapping[str, str | None], encoding: str | None
) -> Sheet:
    """The table in a delimited text file."""
    notices = []
    if encoding is None:
        encoding, guessed = _detect_encoding(opener)
        if guessed:
            notices.append(f"{name} is not UTF-8 and was read as {encoding}; check its labels")
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"encoding: {encoding!r} is unknown; try utf-8 or cp1252") from None
    with opener() as file:
        head = file.read(_HEAD_BYTES).decode(encoding, errors="replace").lstrip("\ufeff")
    if not head.strip():
        raise ValueError(f"{name} is empty; it needs a header and at least one row")
    delimiter, line, header = _find_header(head, mapping)
    if not header_score(header, mapping) and re.search(r"[\x00-\x08]", head):
        raise ValueError(f"{name} is neither text nor a workbook; save it as CSV or .xlsx")
    rows = _Rows(name, opener, encoding, delimiter, line, len(header))
    # Arrow would take a quote that follows a space for part of the text.
    fast = size > _BLOCK_BYTES and f'{delimiter} "' not in head
    batches = rows.fast_batches() if fast else rows.careful_batches()
    return Sheet(
        name, header, f"{name}, line {line}", batches, rows.place, delimiter, True, notices
    )


def _detect_encoding(opener: Opener) -> tuple[str, bool]:
    """The encoding, and whether it is a guess that the user should check."""
    with opener() as file:
        block = file.read(_BLOCK_BYTES)
        for encoding, marks in _BYTE_ORDER_MARKS.items():
            if block.startswith(marks):
                return encoding, False
        if block.count(0) < len(block) / 4:
            decoder = codecs.getincrementaldecoder("utf-8")()
            try:
                while block:
                    decoder.decode(block)
                    block = file.read(_BLOCK_BYTES)
                return "utf-8", False
            except UnicodeDecodeError as error:
                if re.search(rb"[\xc2-\xdf][\x80-\xbf]|\xef\xbb\xbf", block[: error.start]):
                    return "utf-8", False  # Damaged or mixed; reading it names the line.
            # Detectors misjudge a few Western accents. Other alphabets' letters come in runs.
            if not re.search(rb"[\x80-\xff]{4}|([\x80-\xff]{2}.?){3}", block):
                return "cp1252", False
    guess = charset_normalizer.from_bytes(block).best()
    return (guess.encoding if guess else "cp1252"), True


def _find_header(head: str, mapping: Mapping[str, str | None]) -> tuple[str, int, list[str]]:
    """The separator, the header's last line and its cells."""
    best: tuple[str, int, list[str]] = (",", 1, [])
    best_rank = (-1, 0)
    for delimiter in ",;\t|":
        lines = io.StringIO(head, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in islice(reader, HEADER_SEARCH_ROWS):
                if (rank := (header_score(cells, mapping), len(cells))) > best_rank:
                    best, best_rank = (delimiter, reader.line_num, cells), rank
        except csv.Error:
            continue
    return best


@dataclass(frozen=True)
class _Rows:
    """The rows below the header, counted from 0 without the empty lines."""

    name: str
    opener: Opener
    encoding: str
    delimiter: str
    header_line: int
    width: int

    def place(self, row: int) -> str:
        line, _ = next(islice(self._records(), row, None))
        return f"{self.name}, line {line}"

    def careful_batches(self, skip: int = 0) -> Iterator[Sequence[Column]]:
        """Python's reader, which takes ragged rows and knows its line."""
        records = islice(self._records(), skip, None)
        while rows := [self._fitted(*record) for record in islice(records, BATCH_ROWS)]:
            yield [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]

    def fast_batches(self) -> Iterator[Sequence[Column]]:
        """Arrow's reader, which hands over to the careful one at the first irregular row."""
        names = [str(i) for i in range(self.width)]
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=_BLOCK_BYTES,
            skip_rows=self.header_line,
            column_names=names,
            encoding=self.encoding,
        )
        parsing = pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True)
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        done = 0
        try:
            with (
                self.opener() as file,
                pyarrow.csv.open_csv(file, reading, parsing, as_text) as rows,
            ):
                for batch in rows:
                    # An unclosed quote in the last column swallows the rows below it unnoticed.
                    if pc.any(pc.match_substring(batch.columns[-1], "\n")).as_py():
                        break
                    yield batch.columns
                    done += batch.num_rows
                else:
                    return
        except (pa.ArrowInvalid, UnicodeError):
            pass
        yield from self.careful_batches(done)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        line = self.header_line + 1
        with io.TextIOWrapper(self.opener(), self.encoding, newline="") as text:
            lines = islice(text, self.header_line, None)
            reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            try:
                for cells in reader:
                    if cells:
                        yield line, cells
                    line = self.header_line + reader.line_num + 1
            except csv.Error as error:
                raise ValueError(
                    f"{self.name}, line {line}: a quote is not closed, or a cell is too long "
                    f'({error}); write a quote inside a quoted cell as ""'
                ) from None
            except UnicodeError:
                raise ValueError(
                    f"{self.name}, line {self._undecodable_line()}: the text is not "
                    f"{self.encoding}; save the file as UTF-8, or give the encoding option"
                ) from None

    def _undecodable_line(self) -> int:
        with io.TextIOWrapper(self.opener(), self.encoding, errors="replace") as text:
            return next((number for number, line in enumerate(text, 1) if "\ufffd" in line), 1)

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        if len(cells) == self.width:
            return cells
        if "".join(cells[self.width :]).strip():
            raise ValueError(
                f"{self.name}, line {line}, column {self.width + 1}: the row has {len(cells)} "
                f"cells and the header {self.width}; put quotes around a cell that holds "
                f"{self.delimiter!r}"
            )
        return cells[: self.width] + [""] * (self.width - len(cells))
