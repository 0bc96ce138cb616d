"""The saved-file format: a versioned `.npz` of plain arrays and one JSON header, with no pickle."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from morl_envs._support.errors import TooLargeError
from morl_envs._support.files import write_atomically
from morl_envs._support.memory import require_memory

FORMAT_VERSION = 2
Arrays = dict[str, NDArray[Any]]
PathLike = str | os.PathLike[str]


class _RefusedError(ValueError):
    """A sound file that is not what was asked for."""


def write_archive(path: PathLike, kind: str, header: dict[str, Any], arrays: Arrays) -> None:
    text = json.dumps({"format": "morl-envs", "version": FORMAT_VERSION, "kind": kind} | header)
    encoded = np.frombuffer(text.encode(), np.uint8)
    with write_atomically(path) as file:
        np.savez_compressed(file, allow_pickle=False, header=encoded, **arrays)


@contextmanager
def read_archive(path: PathLike, kind: str) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """Yield the header and arrays. Whatever goes wrong in the block is put down to the file."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            with zipfile.ZipFile(file) as listing:
                size = sum(entry.file_size for entry in listing.infolist())
            require_memory(2.0 * size, f"loading {path}", "load it on a larger machine")
            file.seek(0)
            with np.load(file, allow_pickle=False) as stored:
                header = json.loads(stored["header"].tobytes())
                if header["version"] > FORMAT_VERSION:
                    raise _RefusedError(
                        f"{path} has format version {header['version']}, newer than the "
                        f"{FORMAT_VERSION} that this release reads; upgrade morl-envs"
                    )
                if header["kind"] != kind:
                    raise _RefusedError(
                        f"{path} holds a saved {header['kind']}, not a saved {kind}"
                    )
                arrays = {name: stored[name] for name in stored.files if name != "header"}
            yield header, arrays
        except (_RefusedError, TooLargeError):
            raise
        except Exception as error:
            raise ValueError(
                f"{path} is damaged, or is not a saved {kind} ({type(error).__name__}: {error}); "
                "restore it from a copy, or make it again"
            ) from error
