"""What an agent remembers of how its logs were read, so that a later one is read alike."""

import zlib
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from morl_envs._support.text import quoted
from morl_envs.tables.roles import checked_mapping
from morl_envs.tables.table import Table


class ReadingNotes(msgspec.Struct, frozen=True):
    """Plain data, saved with the agent.

    Attributes:
        columns: the headers that were given for roles.
        period: the option that was given, if any.
        spacing: the period that the panels had, in words.
        checksums: of each log's rows.
    """

    columns: dict[str, str | None] = {}
    period: str | float | None = None
    spacing: str | None = None
    checksums: tuple[int, ...] = ()

    def check(self, table: Table, period: Any) -> None:
        """Compare a later log, which was read with this `period` option, with the earlier ones."""
        if period is None and self.spacing and table.period not in (None, self.spacing):
            raise ValueError(
                f"{table.name} has a period of {table.period}, and the earlier logs had "
                f"{self.spacing}; give the period option to say which rows are one step apart"
            )
        if (flag := self.columns.get("terminal")) and "terminal" not in table.headers:
            table.notices.append(
                f"{table.name} has no column {quoted(flag)}, which ended episodes in the earlier "
                "logs; if it has another such column, name it with the columns option"
            )

    def after(
        self, table: Table, columns: Mapping[str, str | None] | None, period: Any
    ) -> "ReadingNotes":
        """The notes once this log has been added."""
        # The state's columns belong to the agent's scheme.
        given = {role: name for role, name in checked_mapping(columns).items() if role != "state"}
        return ReadingNotes(
            self.columns | given,
            period if period is None or isinstance(period, str) else float(period),
            self.spacing or table.period,
            (*self.checksums, _checksum(table)),
        )

    @property
    def last_log_repeats(self) -> bool:
        return self.checksums[-1] in self.checksums[:-1]


def _checksum(table: Table) -> int:
    checksum = zlib.crc32(repr((table.states, table.actions)).encode(errors="replace"))
    for column in (table.state, table.action, table.next_state, table.reward, table.count):
        if column is not None:
            checksum = zlib.crc32(np.ascontiguousarray(column).data, checksum)
    return checksum
