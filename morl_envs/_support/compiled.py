"""How kernels are compiled, cached and spread over cores."""

import os
import sys
import warnings
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from morl_envs._support.progress import report_progress

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Task = TypeVar("_Task")
# No kernel is passed as a C callback, and each wrapper adds to the time of the first run.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _CompilingNotice(event.Listener):  # type: ignore[misc]
    """Explains the wait on the progress display, when a kernel has to be compiled."""

    def on_start(self, happening: Any) -> None:
        if happening.data["dispatcher"].py_func.__module__.startswith("morl_"):
            report_progress(0, None, "compiling, once after installing")

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _CompilingNotice())


def compiled(function: _Function, **options: bool) -> _Function:
    """Compile on first use and cache on disk; the result releases the GIL.

    numba notices edits to the kernel's own file only, although it builds in the functions and
    constants of others. So the cache's name gets a hash of the kernel's package and this one.
    """
    name = function.__qualname__
    for module in (function.__module__, __name__):
        function.__qualname__ += f"_{_hash_of(module.partition('.')[0]):08x}"
    try:
        kernel = numba.njit(function, cache=True, **_OPTIONS, **options)
    except RuntimeError:
        warnings.warn(
            "there is no folder in which to keep compiled code, so every run compiles it again; "
            "set NUMBA_CACHE_DIR to a folder that you can write to",
            RuntimeWarning,
            stacklevel=1,
        )
        kernel = numba.njit(function, **_OPTIONS, **options)
    function.__qualname__ = name
    return cast(_Function, kernel)


def lean(function: _Function) -> _Function:
    """`compiled` for a kernel that allocates nothing, which then takes a third less to compile."""
    return compiled(function, _nrt=False)


@cache
def _hash_of(package: str) -> int:
    files = sorted(Path(sys.modules[package].__path__[0]).rglob("*.py"))
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


def internal(function: _Function) -> _Function:
    """A function that only kernels may call. It compiles sooner, and is cached within them."""
    return cast(_Function, numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


def thread_count() -> int:
    """The cores to use. joblib and Dask set these variables in their workers, and so can users."""
    limits = [os.environ.get(name, "") for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")]
    cores = int(numba.config.NUMBA_DEFAULT_NUM_THREADS)
    return max(1, min([cores, *(int(limit) for limit in limits if limit.isdigit())]))


def run_on_threads(work: Callable[[_Task], None], tasks: Sequence[_Task]) -> None:
    """Do independent tasks on all cores. Plain threads, unlike OpenMP's, survive a fork."""
    threads = min(len(tasks), thread_count()) if len(tasks) > 1 else 1
    if threads == 1:
        for task in tasks:
            work(task)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        list(pool.map(work, tasks))
    finally:
        pool.shutdown(cancel_futures=True)
