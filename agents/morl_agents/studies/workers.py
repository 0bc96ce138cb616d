"""Running jobs in other processes: local ones, or the workers of a Dask scheduler.

A job carries all that it needs and returns its result, so workers share no disk with the caller.
"""

import os
import pickle
import queue
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Generator, Hashable, Sequence
from concurrent import futures
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple

from joblib.externals.loky.backend import get_context
from joblib.externals.loky.backend.reduction import dumps

from morl_agents.studies.learner import require

Results = Generator[tuple[int, Any], None, None]
"""Each job's index with its result, or with the exception that lost it, as they finish."""

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)


class Job(NamedTuple):
    work: Callable[[], Any]
    group: Hashable
    """A process serves one group only, so that all it has imported belongs to that group."""


class Processes:
    """Up to `count` processes, each with one job at a time. One that dies loses only that job."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._idle: list[_Process] = []

    def run(self, jobs: Sequence[Job]) -> Results:
        waiting = list(enumerate(jobs))[::-1]
        busy: dict[Any, tuple[int, _Process]] = {}
        try:
            while waiting or busy:
                while waiting and len(busy) < self._count:
                    index, job = waiting.pop()
                    process = self._process_for(job.group, len(busy))
                    busy[process.pipe] = index, process
                    process.pipe.send_bytes(dumps(job.work))
                for pipe in wait(list(busy)):
                    index, process = busy.pop(pipe)
                    try:
                        result = pickle.loads(process.pipe.recv_bytes())
                        self._idle.append(process)
                    except (EOFError, ConnectionError):
                        result = ChildProcessError(f"its process died, with status {process.end()}")
                    yield index, result
        finally:
            for _, process in busy.values():
                process.end()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()

    def _process_for(self, group: Hashable, n_busy: int) -> "_Process":
        for process in self._idle:
            if process.group == group:
                self._idle.remove(process)
                return process
        # One more than `count` may wait, so that a user's module and ours need not take turns.
        if n_busy + len(self._idle) > self._count:
            self._idle.pop(0).end()
        return _Process(group)


class _Process:
    def __init__(self, group: Hashable) -> None:
        # Unlike multiprocessing's own contexts, loky's does not run the caller's script again.
        context = get_context("loky")
        self.group = group
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), env=_ONE_THREAD)
        self._process.start()
        theirs.close()

    def end(self) -> int:
        self.pipe.close()
        self._process.join(1)
        self._process.terminate()
        self._process.join()
        return int(self._process.exitcode)


def _serve(pipe: Any) -> None:
    # Ctrl-C reaches the whole process group, and it is the parent's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        """The pipe closes when the parent is done or killed, and this process ends with it."""
        try:
            while True:
                jobs.put(pipe.recv_bytes())
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            answer = dumps(pickle.loads(jobs.get())())
        except Exception as error:
            answer = dumps(error)
        pipe.send_bytes(answer)


def on_dask(jobs: Sequence[Job], client: Any, modules: Sequence[Path]) -> Results:
    """`modules` are the user's own files and packages, which the workers are sent first."""
    with tempfile.TemporaryDirectory() as folder:
        for module in modules:
            file = str(module)
            if module.is_dir():
                file = shutil.make_archive(
                    f"{folder}/{module.name}", "zip", module.parent, module.name
                )
            client.upload_file(file)
    indices = {client.submit(job.work, pure=False): index for index, job in enumerate(jobs)}
    for future in require("distributed", "dask").as_completed(indices, loop=client.loop):
        try:
            result = future.result()
        except futures.CancelledError as error:
            raise OSError(
                f"scheduler: the runs were cancelled ({error}); repeat the command to resume"
            ) from None
        except Exception as error:
            result = error
        yield indices.pop(future), result
        future.release()
