"""Refusing work that cannot fit in memory, before it starts."""

from pathlib import Path

import psutil

from morl_envs._support.errors import TooLargeError

_NOT_WORTH_ASKING = 1 << 26
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    """What the machine has free, or the container's limit where that is lower."""
    available = int(psutil.virtual_memory().available)
    for limit in _CONTAINER_LIMITS:
        try:
            available = min(available, int(Path(limit).read_text()))
        except (OSError, ValueError):
            continue
    return available


def require_memory(size: float, work: str, cure: str) -> None:
    """Raise `TooLargeError` unless `size` bytes are available for `work`."""
    if size > _NOT_WORTH_ASKING and size > (available := available_bytes()):
        raise TooLargeError(
            f"{work} needs about {size / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB "
            f"is available; {cure}"
        )
