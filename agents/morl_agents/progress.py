"""The progress bar of `learn`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[float, float | None, str], None]
"""Takes the work done, the total if it is known, and a remark."""


@contextmanager
def progress_bar(shown: bool, title: str) -> Iterator[Report]:
    """A bar on standard error. Off a terminal it leaves one line, with its last state."""
    if not shown:
        yield lambda done, total, remark: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn(title), BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, remark: bar.update(
            task, completed=done, total=total, description=remark
        )
