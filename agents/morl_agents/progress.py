"""The progress bar of `learn`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_A_LINE = 20

Report = Callable[[float, float | None, str], None]
"""Takes the work done, the total if it is known, and a remark."""


@contextmanager
def progress_bar(shown: bool, title: str) -> Iterator[Report]:
    """A bar on standard error. Off a terminal it is a line every few seconds instead."""
    if not shown:
        yield lambda done, total, remark: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console, last_line = Console(stderr=True), time.monotonic()
    columns = TextColumn(title), BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()

    def report(done: float, total: float | None, remark: str) -> None:
        nonlocal last_line
        bar.update(task, completed=done, total=total, description=remark)
        if not console.is_terminal and time.monotonic() > last_line + _SECONDS_A_LINE:
            last_line = time.monotonic()
            console.print(f"{title}: {remark}", highlight=False)

    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        yield report
