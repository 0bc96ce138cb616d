"""Writing a file so that a failure leaves the earlier one whole."""

import os
import re
import secrets
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil

_MACHINE = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_DRAFT = re.compile(r"\..+\.(?:(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-)?[0-9a-f]{8}\.tmp")
_SECONDS_TO_ABANDON = 3600


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new file that replaces `path` once the block has finished without an error."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_drafts(target.parent)
    writer = f"{_MACHINE}-{os.getpid()}-{secrets.token_hex(4)}"
    # Not tempfile's, whose files only their owner can read.
    draft = target.with_name(f".{target.name[:50]}.{writer}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def remove_abandoned_drafts(folder: Path) -> None:
    """A writer that was killed leaves its draft. Of another machine's, only the age tells."""
    for draft in folder.glob(".*.tmp"):
        if name := _DRAFT.fullmatch(draft.name):
            with suppress(OSError):  # Another process may be removing it too.
                if name["machine"] == _MACHINE:
                    abandoned = not psutil.pid_exists(int(name["pid"]))
                else:
                    abandoned = time.time() - draft.stat().st_mtime > _SECONDS_TO_ABANDON
                if abandoned:
                    draft.unlink()
