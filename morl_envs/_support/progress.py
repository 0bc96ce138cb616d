"""The progress bar of `learn`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_A_LINE = 5

Report = Callable[[float, float | None, str], None]
"""Takes the work done, the total if it is known, and a remark."""


@contextmanager
def progress_bar(shown: bool, title: str) -> Iterator[Report]:
    """A bar on a terminal. In a log it is a printed line now and then, and one at the end."""
    if not shown:
        yield lambda done, total, remark: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        columns = TextColumn(title), BarColumn(), TextColumn("{task.description}")
        with Progress(*columns, TimeElapsedColumn(), console=console, transient=True) as bar:
            task = bar.add_task("", total=None)
            yield lambda done, total, remark: bar.update(
                task, completed=done, total=total, description=remark
            )
        return
    due, unprinted = time.monotonic() + _SECONDS_A_LINE, ""

    def report(done: float, total: float | None, remark: str) -> None:
        nonlocal due, unprinted
        unprinted = f"{title}: {remark}"
        if time.monotonic() > due:
            print(unprinted, flush=True)
            due, unprinted = time.monotonic() + _SECONDS_A_LINE, ""

    yield report
    if unprinted:
        print(unprinted, flush=True)
