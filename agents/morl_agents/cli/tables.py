"""The options that say how to read a table."""

import csv
from typing import Annotated, Any

from morl_agents.cli import options
from morl_agents.cli.options import Many, option, repeated

Minimize = Annotated[Many, repeated("NAME", "An objective of which less is better.")]
Objectives = Annotated[Many, repeated("NAME,NAME", "The columns to use as objectives.")]
Columns = Annotated[
    Many, repeated("ROLE=HEADER", "The table's own name for a column, as state=from.")
]
Start = Annotated[
    str | None, option("STATE", "Where episodes start, or a mix such as a=0.3,b=0.7.")
]
TerminalStates = Annotated[Many, repeated("NAME,NAME", "States that end an episode, such as Dead.")]
Decimal = Annotated[str | None, option(".|,", "The decimal mark, if in doubt.")]
Encoding = Annotated[str | None, option("NAME", "The text encoding, if in doubt.")]
Sheet = Annotated[str | None, option("NAME", "The sheet of a workbook.")]


def names(given: Many) -> list[str]:
    """Names with commas between them; one that holds a comma goes in double quotes."""
    return [name.strip() for row in csv.reader(given or [], skipinitialspace=True) for name in row]


def reading(
    objectives: Many,
    columns: Many,
    start: str | None,
    decimal: str | None,
    encoding: str | None,
    sheet: str | None,
) -> dict[str, Any]:
    """The options as keyword arguments of the readers."""
    headers = options.mapping("--columns", names(columns))
    mapped = {role: header or None for role, header in headers.items()}
    return {
        "objectives": names(objectives) or None, "columns": mapped or None, "start": start,
        "decimal": decimal, "encoding": encoding, "sheet": sheet,
    }  # fmt: skip
