"""How kernels are compiled, cached and spread over cores."""

import inspect
import os
import re
import sys
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Task = TypeVar("_Task")
# No kernel is passed as a C callback, and each wrapper adds to the time of the first run.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: _Function) -> _Function:
    """Compile on first use and cache on disk; the result releases the GIL.

    numba names its cache after the function, overlooks edits to other files, and fails on a stale
    entry whose types have moved. So the name gets a digest of all that the kernel is made of.
    """
    name = function.__qualname__
    function.__qualname__ += f"_{_digest(function.__module__):08x}"
    try:
        kernel = numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # There is nowhere to write.
        kernel = numba.njit(function, **_OPTIONS)
    function.__qualname__ = name
    return cast(_Function, kernel)


@cache
def _digest(module_name: str) -> int:
    """Of a module's source and, in turn, of the modules with kernels that it imports from."""
    source = Path(inspect.getfile(sys.modules[module_name])).read_text("utf-8")
    imported = [sys.modules.get(name) for name in re.findall(r"^from (\S+) import", source, re.M)]
    parts = [_digest(module.__name__) for module in imported if module and _has_kernels(module)]
    return zlib.crc32(f"{module_name}{source}{parts}".encode())


def _has_kernels(module: ModuleType) -> bool:
    return any(vars(module).get(f.__name__) is f for f in (compiled, internal, inlined))


def internal(function: _Function) -> _Function:
    """A function that only kernels may call, which compiles sooner. They cache it with them."""
    return cast(_Function, numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


def inlined(function: _Function) -> _Function:
    """A piece of a kernel, pasted into its callers."""
    return cast(_Function, numba.njit(function, inline="always", error_model="numpy"))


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
