"""The terminal: tables, notes and JSON; and long waits, which a signal ends at once."""

import json
import logging
import math
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import numpy as np

from morl_agents.runs.result import Terms
from morl_agents.runs.wording import text_of
from morl_envs._support.errors import worded
from morl_envs._support.progress import Report, progress_bar

MOST_ROWS = 64
_Value = TypeVar("_Value")
_WORKER = "morl-worker"


def table_lines(rows: Sequence[Sequence[Any]], *, left: bool = False) -> list[str]:
    """Aligned columns that are never wrapped or cut, whatever the terminal's width."""
    cells = [[text_of(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pad = str.ljust if left else str.rjust
    return ["  " + "  ".join(map(pad, row, widths)).rstrip() for row in cells]


def term_lines(terms: Terms) -> list[str]:
    """What every result ends with: what it takes for granted, and why."""
    rows = [[term.label, f"{term.text}  [{term.source}]"] for term in terms.described.values()]
    return ["This is for:", *table_lines(rows, left=True)]


def term_facts(terms: Terms) -> dict[str, Any]:
    """The same for JSON."""
    keys = ("objectives", "minimize", "gamma", "horizon", "start")
    sources = {key: term.source for key, term in terms.described.items()}
    return {key: getattr(terms, key) for key in keys} | {"sources": sources}


def note(message: object) -> None:
    """Tell the user something on standard error: text, a `Message` or a warning."""
    text = worded(message)
    print(f"morl: note: {text_of(' '.join(text.split()))}", file=sys.stderr)


def print_json(data: dict[str, Any]) -> None:
    print(json.dumps(_plain(data)))


def _plain(value: Any) -> Any:
    """JSON has no arrays, and no infinity or NaN, which become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Terminated(KeyboardInterrupt):
    """A scheduler's SIGTERM, or a closed terminal's SIGHUP. Either is handled as Ctrl-C is."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.status = 128 + number


@contextmanager
def handling_signals() -> Iterator[None]:
    """Turn the signals that end a job into exceptions, so that its samples can be saved."""

    def interrupt(number: int, _: object) -> None:
        # Schedulers often send a signal twice. The second must not stop the saving.
        if not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt if number == signal.SIGINT else Terminated(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, interrupt)
        for number in signal.Signals
        if in_main_thread
        and number.name in ("SIGINT", "SIGTERM", "SIGHUP")
        and signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def wait_for(title: str, work: Callable[[], _Value]) -> _Value:
    """Return `work()`, and show how far it is if it is slow.

    Compiled code cannot be interrupted, so the work runs in a thread that a signal abandons. It
    must therefore write no files.
    """
    outcome: Future[_Value] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    with shown(title):
        threading.Thread(target=run, name=_WORKER, daemon=True).start()
        while not wait([outcome], 0.2).done:  # On Windows an endless wait ignores Ctrl-C.
            pass
    return outcome.result()


def shown(title: str) -> AbstractContextManager[Report]:
    """Show that a block is at work."""
    return progress_bar(wants_progress(), title)


def wants_progress() -> bool:
    """False where another program calls `main`, and has not asked for it through logging."""
    return logging.getLogger("morl_agents").isEnabledFor(logging.INFO)


def work_was_abandoned() -> bool:
    return any(thread.name == _WORKER for thread in threading.enumerate())
