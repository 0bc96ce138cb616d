"""Running jobs in other processes: joblib's, or those of a Dask scheduler.

A job carries all that it needs and returns its result, so workers share no disk with the caller.
"""

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from joblib.externals import loky

from morl_agents.studies.baselines.base import require

Job = Callable[[], Any]
Results = Generator[tuple[int, Any], None, None]
"""Each job's index with its result, or with the exception that lost it, as they finish."""

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)


def on_processes(jobs: Sequence[Job], count: int) -> Results:
    """Each process has a pool to itself, so one that dies takes only its own job along."""
    waiting = iter(enumerate(jobs))
    running: dict[futures.Future[Any], tuple[int, Any]] = {}

    def hand_next_to(pool: Any) -> None:
        for index, job in waiting:
            running[pool.submit(job)] = index, pool
            return
        pool.shutdown()

    try:
        for _ in range(min(count, len(jobs))):
            hand_next_to(_pool())
        while running:
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                error = future.exception()
                yield running[future][0], error or future.result()
                _, pool = running.pop(future)
                if error:
                    pool.shutdown(kill_workers=True)
                hand_next_to(_pool() if error else pool)
    finally:
        for _, pool in running.values():
            pool.shutdown(kill_workers=True)


def _pool() -> Any:
    return loky.ProcessPoolExecutor(
        max_workers=1, env=_ONE_THREAD, initializer=_start_worker, initargs=(os.getpid(),)
    )


def _start_worker(parent_id: int) -> None:
    # loky takes the import of PyTorch for a leak, and would renew the process after each one.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    # Ctrl-C reaches the whole process group, and it is the parent's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _follow(parent_id)


def _follow(parent_id: int) -> None:
    """End this worker when its parent is killed, which would otherwise leave it running."""
    parent = psutil.Process(parent_id)

    def watch() -> None:
        try:
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`."""
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(
            f"scheduler: no Dask scheduler answers at {address} ({error}); "
            "start one with `dask scheduler`, and give the address that it prints"
        ) from None
    with client:
        yield client


def on_dask(jobs: Sequence[Job], client: Any, modules: Sequence[Path]) -> Results:
    """`modules` are the user's own files, which the workers are sent first."""
    for module in modules:
        client.upload_file(str(module))
    indices = {client.submit(job, pure=False): index for index, job in enumerate(jobs)}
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
