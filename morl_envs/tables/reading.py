"""The one reader of tables, for models and logs alike."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from morl_envs._support import checks
from morl_envs._support.arrays import Ints
from morl_envs._support.errors import TooLargeError
from morl_envs._support.text import canonical, listing, quoted
from morl_envs.tables import cells
from morl_envs.tables import columns as naming
from morl_envs.tables.labels import LabelReader, lookalikes
from morl_envs.tables.sheet import MAX_COLUMNS, Column, Sheet, is_numeric
from morl_envs.tables.sources import open_sheet
from morl_envs.tables.table import Table
from morl_envs.tables.writing import unescaped

MAX_PAIRS = 50_000_000

# A saved data frame's index, and Gymnasium's flag, hold numbers but are no objectives.
_NO_OBJECTIVE = re.compile(r"(unnamed\d+|truncated)?")


def read_table(
    source: Any,
    *,
    objectives: Iterable[str] | None = None,
    minimize: Iterable[int | str] = (),
    columns: Mapping[str, str | None] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read and check every cell. The arguments are those of `read_model`."""
    mapping = naming.checked_mapping(columns)
    opened = open_sheet(source, mapping, encoding, sheet)
    if len(opened.header) > MAX_COLUMNS:
        raise TooLargeError(
            f"{opened.header_place}: there are {len(opened.header):,} columns and the limit is "
            f"{MAX_COLUMNS:,}; give one row for each transition"
        )
    reader = _Reader(opened, cells.NumberReader(decimal, opened.delimiter))
    reader.find_roles(mapping, None if objectives is None else _listed(objectives))
    first = next(opened.batches, None)
    if first is not None and len(first[0]):
        reader.find_objectives(first, _listed(minimize))
        for batch in chain([first], opened.batches):
            reader.add(batch)
    return reader.table()


def _listed(names: Any) -> list[Any]:
    return [names] if isinstance(names, str | int) else list(names)


class _Reader:
    """Turns a sheet's batches into compact arrays, so that its text is never held whole."""

    def __init__(self, sheet: Sheet, numbers: cells.NumberReader) -> None:
        self.sheet, self.numbers = sheet, numbers
        self.header = [unescaped(name) for name in sheet.header]
        self.notices = list(sheet.notices)
        self.roles: dict[str, int] = {}
        self.unwanted: list[int | None] = []
        self.objectives: list[int] = []
        self.minimize: list[int] = []
        self.labels = {kind: LabelReader() for kind in ("state", "action", "episode")}
        self.parts: dict[str, list[Any]] = {}
        self.rows = 0
        self.blank_rows: list[Ints] = []
        """For each blank row, the number of rows that were kept before it."""

    def find_roles(self, mapping: Mapping[str, str | None], objectives: list[str] | None) -> None:
        place = self.sheet.header_place
        self.objectives = [self._column("objectives", str(name)) for name in objectives or ()]
        if objectives is not None and len(set(self.objectives)) < max(len(objectives), 1):
            raise ValueError(f"objectives must name distinct columns, not {objectives}")
        self.roles = naming.assign_roles(self.header, mapping, self.objectives, place)
        dropped = [role for role, name in mapping.items() if name is None]
        self.unwanted = [i for i, name in enumerate(self.header) if naming.role_of(name) in dropped]

    def find_objectives(self, batch: Sequence[Column], minimize: list[int | str]) -> None:
        """Unless they were named, the objectives are the other columns that hold numbers."""
        named = {name: self._column("minimize", name) for name in minimize if isinstance(name, str)}
        if not self.objectives:
            ignored = []
            for i, (name, column) in enumerate(zip(self.header, batch, strict=True)):
                if i in (*self.roles.values(), *self.unwanted):
                    continue
                eligible = not _NO_OBJECTIVE.fullmatch(canonical(name))
                if i in named.values() or (eligible and cells.holds_numbers(column)):
                    self.objectives.append(self._column("objectives", name))
                elif name or not cells.is_blank(column).all():
                    ignored.append(name or i + 1)
            if not self.objectives:
                raise ValueError(
                    f"{self.sheet.header_place}: no column among {listing(self.header)} holds an "
                    "objective; add a column of numbers for each"
                )
            if ignored:
                self.notices.append(
                    f"{self.sheet.name}: left out column {listing(ignored)}; the objectives are "
                    f"{listing([self.header[i] for i in self.objectives])}"
                )
        names = [self.header[i] for i in self.objectives]
        given = [self.header[named[name]] if isinstance(name, str) else name for name in minimize]
        self.minimize = sorted({checks.objective_index("minimize", name, names) for name in given})

    def add(self, batch: Sequence[Column]) -> None:
        batch = self._without_blank_rows(batch)
        roles, count = self.roles, len(batch[0])
        if not count:
            return
        numeric = {r: i for r, i in roles.items() if r in ("probability", "initial", "step")}
        self.numbers.settle(batch[i] for i in (*numeric.values(), *self.objectives))
        terminal = np.zeros(count, np.bool_)
        if "terminal" in roles:
            with self._blaming(roles["terminal"]):
                terminal = self.numbers.flags(batch[roles["terminal"]])
        self._add_labels(batch, terminal)
        found: dict[str, Any] = {"terminal": terminal}
        for role, i in numeric.items():
            with self._blaming(i):
                found[role] = self.numbers.numbers(batch[i], optional=role == "initial")
        found["reward"] = np.empty((count, len(self.objectives)))
        for position, i in enumerate(self.objectives):
            with self._blaming(i, ", or leave the column out with the objectives option"):
                found["reward"][:, position] = self.numbers.numbers(batch[i])
        for role, values in found.items():
            self.parts.setdefault(role, []).append(values)
        self.rows += count

    def table(self) -> Table:
        name = self.sheet.name
        if not self.rows:
            raise ValueError(f"{name} has no rows below its header; add one for each transition")
        ends, action = self.labels["state"].codes(), self.labels["action"].codes()
        labels = {
            kind: self.labels[kind].labels(keep_numbers=not self.sheet.is_file)
            for kind in ("state", "action")
        }
        if len(labels["state"]) * len(labels["action"]) > MAX_PAIRS:
            raise TooLargeError(
                f"{name} has {len(labels['state']):,} states and {len(labels['action']):,} "
                f"actions, and the limit is {MAX_PAIRS:,} pairs; group measurements into bands"
            )
        for kind, found in labels.items():
            if twins := lookalikes(found):
                self.notices.append(
                    f"{name}: {quoted(twins[0])} and {quoted(twins[1])} count as different "
                    f"{kind}s; if they are one, spell them alike"
                )
        episode = self.labels["episode"].codes() if "episode" in self.roles else None
        pa.default_memory_pool().release_unused()
        arrays = {role: np.concatenate(self.parts.pop(role)) for role in list(self.parts)}
        objectives = tuple(self.header[i] for i in self.objectives)
        return Table(
            name=name,
            states=labels["state"],
            actions=labels["action"],
            objectives=objectives,
            minimize=tuple(objectives[i] for i in self.minimize),
            state=ends[0::2],
            action=action,
            next_state=ends[1::2],
            reward=arrays["reward"],
            terminal=arrays["terminal"],
            probability=arrays.get("probability"),
            initial=arrays.get("initial"),
            episode=episode,
            step=arrays.get("step"),
            headers={role: self.header[i] for role, i in self.roles.items()},
            place=self._place,
            notices=self.notices,
        )

    def _add_labels(self, batch: Sequence[Column], terminal: Any) -> None:
        named = {r: batch[self.roles[r]] for r in (*naming.REQUIRED, "episode") if r in self.roles}
        cure = "fill it in, or delete the row"
        if not self.sheet.is_file:
            cure += " (pandas reads the label NA as missing unless keep_default_na=False)"
        for role, column in named.items():
            blank = cells.is_blank(column)
            if role == "next_state" and (blank & terminal).any():
                # Nothing follows the end of an episode, so any state will do.
                both = [named["state"], column]
                if not all(map(is_numeric, both)):
                    both = [cells.text_of(side) for side in both]
                named[role], blank = pc.if_else(blank, *both), blank & ~terminal
            if blank.any():
                with self._blaming(self.roles[role]):
                    raise cells.CellError(int(blank.argmax()), f"the cell is empty; {cure}")
        self.labels["state"].add(named.pop("state"), named.pop("next_state"))
        for kind, column in named.items():
            self.labels[kind].add(column)

    def _without_blank_rows(self, batch: Sequence[Column]) -> Sequence[Column]:
        blank = np.ones(len(batch[0]), np.bool_)
        for i in (*self.roles.values(), *self.objectives):
            blank &= cells.is_blank(batch[i])
            if not blank.any():
                return batch
        self.blank_rows.append(self.rows + np.cumsum(~blank)[blank])
        return [column.filter(~blank) for column in batch]

    def _column(self, option: str, name: str) -> int:
        cure = f"check the {option} option"
        return naming.require_column(name, self.header, self.sheet.header_place, cure)

    def _place(self, row: int) -> str:
        return self.sheet.place(row + sum(int((kept <= row).sum()) for kept in self.blank_rows))

    @contextmanager
    def _blaming(self, column: int, advice: str = "") -> Iterator[None]:
        try:
            yield
        except cells.CellError as error:
            place = f"{self._place(self.rows + error.row)}, column {quoted(self.header[column])}"
            raise ValueError(f"{place}: {error.cause}{advice}") from None
