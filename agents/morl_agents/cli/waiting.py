"""Long waits: showing that work goes on, and ending it at once on a signal."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from morl_envs._support.progress import Report, progress_bar

_Result = TypeVar("_Result")
_WORKER = "morl-worker"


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


def wait_for(title: str, work: Callable[[], _Result]) -> _Result:
    """Return `work()`, and show how far it is if it is slow.

    Compiled code cannot be interrupted, so the work runs in a thread that a signal abandons. It
    must therefore write no files.
    """
    outcome: Future[_Result] = Future()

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
    """Show that a block is at work, unless another program calls `main` and wants no progress."""
    wanted = logging.getLogger("morl_agents").isEnabledFor(logging.INFO)
    return progress_bar(wanted, title)


def work_was_abandoned() -> bool:
    return any(thread.name == _WORKER for thread in threading.enumerate())
