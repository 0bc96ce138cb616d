"""Showing that long work is going on."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_A_LINE, _SECONDS_TO_SPIN = 6, 2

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


class _LatestRecord(logging.Handler):
    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text = f": {record.getMessage()}"


@contextmanager
def waiting(title: str) -> Iterator[None]:
    """Show on standard error that the block is at work, if it takes more than a moment.

    Code within says how far it is by `logging.getLogger(__name__).info(...)`, as compiling and the
    front search do. A terminal shows a spinner, and a log gets a line ever less often.
    """
    latest, finished, began = _LatestRecord(), threading.Event(), time.monotonic()

    def line() -> str:
        return f"{title}{latest.text} ({time.monotonic() - began:.0f} s)"

    def show() -> None:
        if not sys.stderr.isatty():
            while not finished.wait(max(_SECONDS_A_LINE, (time.monotonic() - began) / 4)):
                print(line(), file=sys.stderr, flush=True)
            return
        if finished.wait(_SECONDS_TO_SPIN):
            return
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(line())) as spinner:
            while not finished.wait(0.2):
                spinner.update(Text(line()))

    loggers = [logging.getLogger(package) for package in ("morl_envs", "morl_agents")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.addHandler(latest)
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    display = threading.Thread(target=show, daemon=True)
    display.start()
    try:
        yield
    finally:
        finished.set()
        display.join()
        for logger, level in zip(loggers, levels, strict=True):
            logger.removeHandler(latest)
            logger.setLevel(level)
