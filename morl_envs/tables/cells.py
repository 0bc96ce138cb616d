"""A table's cells under their header, and how they become labels, numbers and yes-or-no answers.

Every function works on whole columns, with no Python object for each row.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.errors import Message, Option
from morl_envs._support.text import label_text, quoted
from morl_envs.tables.table import first, option_error, plain_label
from morl_envs.tables.write import unescaped

Cells = Any
"""A pyarrow array, chunked or not, of text, numbers or booleans."""

MISSING = ("", "NA", "NaN", "nan", "NULL", "null", "None", "<NA>", "N/A", "n/a")
"""What R, pandas and databases write for a missing value."""
SPREADSHEET_ERRORS = (
    "#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!",
)  # fmt: skip

# What kind of cell a column holds is judged from this many rows at its top.
_TOP_ROWS = 5000
_YES = ("true", "yes", "y", "t", "x", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "vero")
_NO = ("false", "no", "n", "f", "falsch", "nein", "faux", "non", "falso")
_MARK_NAMES = {".": "point", ",": "comma"}
_OTHER_MARK = {".": ",", ",": "."}
_CURRENCY = r"((us|ca?|au?|nz|hk|r)?\p{Sc}|usd|eur|gbp|chf|jpy|cad|aud|sek|nok|dkk|pln|kr\.?|zł)"
_SAME_CURRENCY = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "kr.": "kr"}
_DURATION = r"(\d+ days?,? )?\d+:\d\d(:[\d.]+)?|[-+.e\d]+ hours"


@dataclass
class Sheet:
    """A `pyarrow.Table` of cells that are not yet interpreted, and the way back to their file.

    Columns are known by their position, since two may have one header.
    """

    name: str
    table: pa.Table
    header_place: str
    place: Callable[[int], str]
    """Where the user finds a row, such as "pump.csv, line 7"."""
    delimiter: str | None = None
    is_file: bool = True
    """False for a data frame or a Parquet file, whose cells have types."""
    decimal: str | None = None
    """The decimal mark, once `settle_decimal` has found it."""
    notices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.header: list[str] = self.table.column_names

    @property
    def n_rows(self) -> int:
        return int(self.table.num_rows)

    def cell(self, row: int | np.integer[Any], column: int) -> Any:
        return self.table[column][int(row)].as_py()

    def blank(self, column: int) -> Bools:
        return _is_blank(self.table[column])

    def holds(self, column: int, *words: str) -> Bools:
        """The rows whose cell is one of these words."""
        text = pc.utf8_trim_whitespace(text_of(self.table[column]))
        return mask_of(pc.is_in(text, pa.array(words, pa.string())))

    @property
    def empty_cell(self) -> str:
        """The cause and the cure, for a label that is missing."""
        cause = "the cell is empty; fill it in, or delete the row"
        if self.is_file:
            return cause
        return f"{cause} (pandas reads the label NA as missing unless keep_default_na=False)"

    def error(self, row: int | np.integer[Any], column: int, *cause: object) -> ValueError:
        where = f"{self.place(int(row))}, column {quoted(self.header[column])}: "
        return ValueError(Message(where, *cause))

    def filter(self, rows: Bools) -> "Sheet":
        """A sheet of these rows alone, each of which still knows its line."""
        if rows.all():
            return self
        place, kept = self.place, np.flatnonzero(rows)
        return replace(self, table=self.table.filter(rows), place=lambda row: place(int(kept[row])))

    def without_blank_rows(self, columns: Iterable[int] | None = None) -> "Sheet":
        """The rows that hold something, in any column or in one of these. There must be some."""
        blank = np.ones(self.n_rows, np.bool_)
        for column in range(len(self.header)) if columns is None else columns:
            if blank.any():
                cells = self.table[column]
                blank[blank] = _is_blank(cells if blank.all() else cells.filter(blank))
        if blank.all():
            raise ValueError(f"{self.name} has no rows below its header; add some")
        return self.filter(~blank)


def text_of(cells: Cells) -> Cells:
    """Any cells as text, with missing values empty."""
    text = cells.cast(pa.string())
    if pa.types.is_floating(cells.type):  # A long id keeps its digits, and gets no exponent.
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**53))
        text = pc.if_else(whole, cells.cast(pa.int64(), safe=False).cast(pa.string()), text)
    return pc.fill_null(text, "") if text.null_count else text


def is_numeric(cells: Cells) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def mask_of(booleans: Cells) -> Bools:
    return np.array(booleans, np.bool_)


def _is_blank(cells: Cells) -> Bools:
    if pa.types.is_string(cells.type):
        return mask_of(pc.equal(pc.utf8_trim_whitespace(text_of(cells)), ""))
    return mask_of(cells.is_null())


def _distinct(cells: Cells) -> tuple[Cells, Ints]:
    """A chunked column's distinct cells, and every row's index into them."""
    chunks = cells.dictionary_encode(null_encoding="encode").chunks
    return chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks])


# Labels


def encode(sheet: Sheet, *columns: int) -> tuple[Cells, list[Ints]]:
    """The distinct texts in these columns, and for each column every row's index into them.

    An empty cell has the index -1.
    """
    found = [_distinct(sheet.table[column]) for column in columns]
    cleaned = [_cleaned(text_of(cells)) for cells, _ in found]
    texts = pa.concat_arrays(cleaned).drop_null().unique()
    positions = [pc.index_in(own, texts).fill_null(-1).to_numpy() for own in cleaned]
    return texts, [own[index] for own, (_, index) in zip(positions, found, strict=True)]


def read_labels(sheet: Sheet, *columns: int) -> tuple[tuple[Any, ...], list[Ints]]:
    """Like `encode`, as labels: text, or the numbers that a data frame held."""
    texts, indices = encode(sheet, *columns)
    labels = texts.to_pylist()
    if not sheet.is_file and all(is_numeric(sheet.table[i]) for i in columns):
        labels = [int(text) if text.lstrip("-").isdigit() else float(text) for text in labels]
    elif _has_whole_floats(labels, indices):
        position: dict[str, int] = {}
        merged = [position.setdefault(plain_label(label), len(position)) for label in labels]
        renumbered = np.array([*merged, -1], np.int32)
        labels, indices = list(position), [renumbered[index] for index in indices]
    return tuple(labels), indices


def is_numeral(label: str) -> bool:
    return re.fullmatch(r"-?[0-9]+([.,][0-9]+)?", label) is not None


def _cleaned(text: Cells) -> Cells:
    """Labels without padding or a spreadsheet's apostrophe, and null where empty."""
    if pc.any(pc.match_substring_regex(text, r"^'|[^\x00-\x7f]")).as_py():
        text = pa.array([label_text(unescaped(cell)) for cell in text.to_pylist()], pa.string())
    else:
        text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)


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


# What a column holds


def holds_numbers(sheet: Sheet, column: int) -> bool:
    """Whether any cell near the top is a number, even with a unit, or a failed formula."""
    cells = _top(sheet, column)
    if not pa.types.is_string(cells.type):
        return is_numeric(cells) and len(cells) > 0
    number = r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?( ?%| [\pL/]+)?"
    return bool(_matches(_tidied(cells), f"{number}|{_DURATION}|#div/0!|#num!").any())


def holds_mostly_numbers(sheet: Sheet, column: int) -> bool:
    """Whether most of the distinct cells near the top, other than empty ones, are numbers."""
    cells = _top(sheet, column)
    if not pa.types.is_string(cells.type):
        return is_numeric(cells)
    cells = cells.filter(pc.invert(pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(MISSING))))
    text = _tidied(cells)
    return 2 * int((_is_number(text, ".") | _is_number(text, ",")).sum()) > len(text)


def holds_flags(sheet: Sheet, column: int) -> bool:
    """Whether every cell near the top is yes, no or empty."""
    words = "|".join((*_YES, *_NO))
    return bool(_matches(_tidied(_top(sheet, column)), f"{words}|[01]([.,]0*)?|").all())


def _top(sheet: Sheet, column: int) -> Cells:
    return sheet.table[column].slice(0, _TOP_ROWS).drop_null().unique()


# Numbers


def settle_decimal(sheet: Sheet, columns: Sequence[int], given: str | None) -> None:
    """Set the sheet's decimal mark: the given one, or that of the first number that shows it."""
    if given not in (None, ".", ","):
        raise option_error("decimal", f"give '.' or ',', not {given!r}")
    shown = (_mark_shown(chunk) for column in columns for chunk in sheet.table[column].chunks)
    sheet.decimal = given or next(filter(None, shown), None)


def number_values(sheet: Sheet, column: int, *, words: bool = False) -> Floats:
    """Every row's number, or NaN. With `words`, yes is 1 and no is 0."""
    values = _plain_numbers(sheet.table[column], _mark(sheet))
    if values is not None:
        return values
    cells, index = _distinct(sheet.table[column])
    _refuse_two_currencies(sheet, column, cells, index)
    return parse_numbers(sheet, cells, words=words)[index]


def shown_values(sheet: Sheet, column: int) -> Floats:
    """As `number_values`, to compare with an edge: the float32 6.1 is 6.1, and not 6.0999999."""
    cells = sheet.table[column]
    if pa.types.is_float32(cells.type):
        return np.array(cells.cast(pa.string()).cast(pa.float64()))
    return number_values(sheet, column)


def read_numbers(sheet: Sheet, column: int, *, optional: bool = False) -> Floats:
    """Finite numbers. An `optional` cell may also be empty, as NaN, or yes or no."""
    values = number_values(sheet, column, words=optional)
    wrong = ~np.isfinite(values)
    if optional:
        wrong &= ~sheet.blank(column)
    if (row := first(wrong)) is not None:
        raise sheet.error(row, column, number_fault(sheet, sheet.cell(row, column)))
    return values


def read_flags(sheet: Sheet, column: int) -> Bools:
    """Yes or no; an empty cell is no."""
    values = number_values(sheet, column, words=True)
    wrong = (values != 0) & (values != 1)
    if wrong.any() and (row := first(wrong & ~sheet.blank(column))) is not None:
        cause = f"{quoted(sheet.cell(row, column))} is neither yes nor no; write TRUE or FALSE"
        raise sheet.error(row, column, cause)
    flags: Bools = values == 1
    return flags


def unreadable(sheet: Sheet, column: int, values: Floats) -> Bools:
    """The rows that have no finite number among `values`, and yet are not simply missing."""
    wrong = ~np.isfinite(values)
    if wrong.any():
        wrong[wrong] = ~sheet.filter(wrong).holds(column, *MISSING)
    return wrong


def parse_numbers(sheet: Sheet, cells: Cells, *, words: bool = False) -> Floats:
    """The value of each cell as people and spreadsheets write numbers, or NaN."""
    mark = _mark(sheet)
    text, thousands = _tidied(cells), _OTHER_MARK[mark]
    valid = _is_number(text, mark)
    if sheet.decimal is None:
        valid &= ~mask_of(pc.match_substring(text, thousands))
    plain = pc.replace_substring(pc.replace_substring(text, thousands, ""), mark, ".")
    # An exponent, unlike a division, gives 70% the very same float as 0.7.
    plain = pc.replace_substring_regex(plain, " ?%$", "e-2")
    values: Floats = np.array(pc.if_else(valid, plain, "nan").cast(pa.float64()))
    # Among an objective's numbers, an x or a no is a gap and not a 1 or a 0.
    if words or not valid.any():
        values[mask_of(pc.is_in(text, pa.array(_YES)))] = 1.0
        values[mask_of(pc.is_in(text, pa.array(_NO)))] = 0.0
    return values


def number_fault(sheet: Sheet, cell: object) -> str:
    """Why a cell has no value, and the cure."""
    mark = _mark(sheet)
    text, other = _tidied(pa.array([cell])), _OTHER_MARK[mark]
    if not str(cell or "").strip():
        return "the cell is empty; write a plain number"
    if cell in SPREADSHEET_ERRORS:
        return f"{quoted(cell)} is a spreadsheet's error; correct the cell's formula"
    if _matches(text, _DURATION)[0]:
        return f"{quoted(cell)} is a duration; write a plain number, such as of hours"
    if not _is_number(text, other)[0] or other not in str(cell):
        return f"{quoted(cell)} is not a finite number; write a plain number"
    if _is_number(text, mark)[0]:
        return Message(
            f"{quoted(cell)} is ambiguous: its {_MARK_NAMES[other]} may mark decimals or "
            "thousands; give ", Option("decimal", other), " for decimals, or ",
            Option("decimal", mark), " for thousands",
        )  # fmt: skip
    return (
        f"{quoted(cell)} has a decimal {_MARK_NAMES[other]}, but the table is read with a "
        f"decimal {_MARK_NAMES[mark]}; use one mark throughout"
    )


def _mark(sheet: Sheet) -> str:
    return sheet.decimal or ("," if sheet.delimiter == ";" else ".")


def _plain_numbers(cells: Cells, mark: str) -> Floats | None:
    """The quick way, for a column in which a program wrote every number. Otherwise None."""
    if pa.types.is_string(cells.type):
        if mark == ",":
            if pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            cells = pc.replace_substring(cells, ",", ".")
        if pc.min(pc.binary_length(cells)).as_py() == 0:
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
    try:
        return np.array(cells.cast(pa.float64(), safe=False))
    except pa.ArrowInvalid:
        return None


def _refuse_two_currencies(sheet: Sheet, column: int, cells: Cells, index: Ints) -> None:
    amounts = rf"^[-+(\s\d.,]*(?P<sign>{_CURRENCY.replace('(', '(?:')})[-+()\s\d.,]*$"
    signs = pc.struct_field(pc.extract_regex(pc.utf8_lower(cells), amounts), "sign")
    found = {_SAME_CURRENCY.get(sign, sign): sign for sign in signs.drop_null().unique().tolist()}
    if len(found) > 1:
        one, other, *_ = found.values()
        row = mask_of(pc.equal(signs, other).fill_null(False))[index].argmax()
        cause = f"{quoted(sheet.cell(row, column))} is among amounts in {one.upper()}"
        raise sheet.error(row, column, f"{cause}; convert the column to one currency")


def _mark_shown(cells: Cells) -> str | None:
    """The decimal mark of the first cell, such as 0,7, that only one mark explains."""
    if not pa.types.is_string(cells.type):
        return None
    has_mark = pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ","))
    text = _tidied(cells.filter(has_mark).unique())
    point, comma = _is_number(text, "."), _is_number(text, ",")
    if (i := first(point != comma)) is None:
        return None
    return "." if point[i] else ","


def _is_number(text: Cells, mark: str) -> Bools:
    grouped = rf"[1-9]\d{{0,2}}(\{_OTHER_MARK[mark]}\d{{3}})+"
    return _matches(text, rf"[-+]?((\d+|{grouped})(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+| ?%)?")


def _tidied(cells: Cells) -> Cells:
    """Text without what a spreadsheet's number formats add."""
    text = pc.utf8_lower(text_of(cells))
    if not mask_of(pc.match_substring_regex(text, r"[^-+.,%e0-9]|-$")).any():
        return text
    text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[−–—]", "-")
    # Accounting formats show zero as a dash, with a currency sign or padded by two or more spaces.
    zero = rf"^\s*({_CURRENCY}\s*-|-\s*{_CURRENCY}|-\s\s)\s*$"
    text = pc.replace_substring_regex(text, zero, "0")
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, rf"\s*{_CURRENCY}\s*", ""))
    text = pc.replace_substring_regex(text, r"^\(([\d.,][^()]*)\)$", r"-\1")
    text = pc.replace_substring_regex(text, r"^(\d[\d.,]*\d|\d)-$", r"-\1")
    for _ in range(2):  # Neighbouring groups share a digit, so one pass finds every other one.
        text = pc.replace_substring_regex(text, r"(\d)[ '\x{2019}](\d{3})\b", r"\1\2")
    return text


def _matches(text: Cells, pattern: str) -> Bools:
    return mask_of(pc.match_substring_regex(text, f"^(?:{pattern})$"))
