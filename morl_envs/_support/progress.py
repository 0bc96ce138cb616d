"""Showing on standard error that long work is going on.

There is one display at a time: that of the outermost `progress_bar` that is shown. All work within
it reports there, from any thread. A terminal or a notebook gets a bar, and a log gets a line ever
less often. Work that ends within a moment shows nothing, and does not import rich.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_TO_BAR = 1.0
_SECONDS_TO_LINE = 6.0
_SECONDS_A_FRAME = 0.2

Report = Callable[[float, float | None, str], None]
"""Takes the work done, the total if it is known, and a remark."""


class _Display(threading.Thread):
    """Draws the latest report until `finished` is set, so that reporting costs almost nothing."""

    def __init__(self, title: str) -> None:
        super().__init__(daemon=True)
        self.title = title
        self.latest: tuple[float, float | None, str] = (0, None, "")
        self.finished = threading.Event()
        self._began = time.monotonic()

    def run(self) -> None:
        if self.finished.wait(_SECONDS_TO_BAR):
            return
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            self._draw_bar()
        else:
            self._print_lines()

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _line(self) -> str:
        remark = self.latest[2]
        text = f"{self.title}: {remark}" if remark else self.title
        return f"{text} ({self._seconds():.0f} s)"

    def _print_lines(self) -> None:
        while not self.finished.wait(max(_SECONDS_TO_LINE, self._seconds() / 4)):
            print(self._line(), file=sys.stderr, flush=True)

    def _draw_bar(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        with Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=sys.stdout.isatty(),  # Output that is piped must stay in its pipe.
        ) as bar:
            task = bar.add_task(self._line(), total=None)
            while not self.finished.wait(_SECONDS_A_FRAME):
                done, total, _ = self.latest
                bar.tasks[0].total = total  # `update` cannot return to an unknown total.
                bar.update(task, completed=done, description=self._line(), refresh=True)


_display: _Display | None = None


def report_progress(done: float, total: float | None, remark: str) -> None:
    """Tell the display how far the work is. Without a display this does nothing."""
    if (display := _display) is not None:
        display.latest = (done, total, remark)


@contextmanager
def progress_bar(shown: bool, title: str) -> Iterator[Report]:
    """Show `title` and the latest report while the block runs, and yield `report_progress`.

    Args:
        shown: Whether to open a display. One that is open already gets the reports in any case.
        title: What the work is, such as "Planning".
    """
    global _display
    if not shown or _display is not None:
        yield report_progress
        return
    display = _display = _Display(title)
    display.start()
    try:
        yield report_progress
    finally:
        _display = None
        display.finished.set()
        display.join()
