"""Refusing work that cannot fit in memory, before it starts."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

from morl_envs._support.errors import Message, TooLargeError

_NOT_WORTH_ASKING = 1 << 26
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    """What the machine has free, or less under a container's limit or `ulimit -v` or `-d`."""
    process = psutil.Process()
    held, free = process.memory_info(), [int(psutil.virtual_memory().available)]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            free.append(int(Path(path).read_text()) - held.rss)
    if sys.platform == "linux":
        for kind, used in ((psutil.RLIMIT_AS, held.vms), (psutil.RLIMIT_DATA, held.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(limit - used)
    return max(0, min(free))


def require_memory(size: float, work: str, cure: str) -> None:
    """Raise `TooLargeError` unless `size` bytes are available for `work`."""
    if size > _NOT_WORTH_ASKING and size > (available := available_bytes()):
        needed, free = f"{size / 1e9:,.1f} GB", f"{available / 1e9:,.1f} GB"
        raise TooLargeError(
            Message(f"{work} needs about {needed} of memory and {free} is available; ", cure)
        )
