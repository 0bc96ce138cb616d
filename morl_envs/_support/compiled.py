"""How kernels are compiled, cached and spread over cores."""

import ast
import os
import sys
import warnings
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import resolve_name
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
    constants of others. So the cache's name gets a digest of every file that they can come from.
    """
    name = function.__qualname__
    sources = [f"{module}\n{_source(module)}" for module in _dependencies(function.__module__)]
    function.__qualname__ += f"_{zlib.crc32(''.join(sources).encode()):08x}"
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
def _dependencies(module: str) -> tuple[str, ...]:
    """A module and all that it imports, at any depth, from its own package or from this one."""
    packages = {module.partition(".")[0], __name__.partition(".")[0]}
    found = [module]
    for importer in found:
        for name in _imports(importer):
            if name.partition(".")[0] in packages and name in sys.modules and name not in found:
                found.append(name)
    return tuple(found)


@cache
def _imports(module: str) -> list[str]:
    """The names that a module imports at its top, of which some are modules."""
    names = []
    for statement in ast.parse(_source(module)).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            relative = "." * statement.level + (statement.module or "")
            origin = resolve_name(relative, sys.modules[module].__package__)
            names += [origin, *(f"{origin}.{alias.name}" for alias in statement.names)]
    return names


@cache
def _source(module: str) -> str:
    loader: Any = sys.modules[module].__loader__
    return loader.get_source(module) or ""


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
