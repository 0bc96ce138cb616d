"""Timing, checking and printing, alike in every section."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import morl_envs as me
from morl_envs.envs.random_momdp import random_momdp

REPEATS = 3


def random_model(states: int, actions: int, successors: int, d: int, gamma: float = 0.95) -> Any:
    return random_momdp(states, actions, d, successors=successors, horizon=None, gamma=gamma)


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The CPU seconds of one call, and its result."""
    began = time.process_time()
    result = work(*arguments)
    return time.process_time() - began, result


def best_in_turns(*rivals: Callable[[], tuple[float, Any]], warm_up: bool = True) -> list[Any]:
    """Each rival's quickest (seconds, result). Turns let a busy machine hinder them all alike."""
    rounds = [[rival() for rival in rivals] for _ in range(warm_up + REPEATS)][warm_up:]
    return [min(runs, key=lambda run: run[0]) for runs in zip(*rounds, strict=True)]


def best_time(
    work: Callable[..., Any], set_up: Callable[[], Any] | None = None
) -> tuple[float, Any]:
    """The least CPU seconds of three calls after one that compiles, and a result.

    `work` gets what `set_up` returns, which is made afresh for each call and is not timed.
    """
    return best_in_turns(lambda: timed(work, *([set_up()] if set_up else [])))[0]


def best_time_on(model: me.MOMDP, work: Callable[[me.MOMDP], Any]) -> tuple[float, Any]:
    """`best_time` on new copies of the model, so that every call pays for its planner."""
    return best_time(work, model.replace)


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def peak_gigabytes() -> float:
    """The most memory that this process has held."""
    if sys.platform == "linux":  # There, getrusage remembers the parent's peak too.
        with open("/proc/self/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def require_agreement(what: str, ours: Any, theirs: Any, tolerance: float) -> None:
    distance = float(np.abs(np.subtract(ours, theirs)).max())
    if not distance <= tolerance:
        sys.exit(f"{what} differ by {distance:.3g}, more than {tolerance:.3g}")


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def show(work: str, result: str) -> None:
    print(f"  {work:<44} {result}", flush=True)


def compare(work: str, ours: float, theirs: float, peer: str) -> None:
    show(work, f"{duration(ours):>8} against {duration(theirs):>8}: {theirs / ours:7.2f}×  {peer}")
