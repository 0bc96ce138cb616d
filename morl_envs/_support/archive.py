"""The saved-file format: a versioned `.npz` of plain arrays and one JSON header, with no pickle."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from morl_envs._support.errors import TooLargeError
from morl_envs._support.files import write_atomically
from morl_envs._support.memory import require_memory

FORMAT_VERSION = 3
Arrays = dict[str, NDArray[Any]]
PathLike = str | os.PathLike[str]


class RefusedError(ValueError):
    """A sound file that is not what was asked for."""


class _StoredArrays(Mapping[str, NDArray[Any]]):
    """A file's arrays. Each is read when it is first asked for, if it fits in memory."""

    def __init__(self, stored: Any, path: PathLike) -> None:
        self._stored, self._path = stored, path
        self._sizes = {e.filename.removesuffix(".npy"): e.file_size for e in stored.zip.infolist()}
        self._loaded: Arrays = {}

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._loaded:
            work = f"loading {name!r} from {self._path}"
            require_memory(2.0 * self._sizes[name], work, "load it on a larger machine")
            self._loaded[name] = self._stored[name]
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._sizes

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._sizes if name != "header")

    def __len__(self) -> int:
        return len(self._sizes) - 1


def write_archive(path: PathLike, kind: str, header: dict[str, Any], arrays: Arrays) -> None:
    text = json.dumps({"format": "morl-envs", "version": FORMAT_VERSION, "kind": kind} | header)
    encoded = np.frombuffer(text.encode(), np.uint8)
    # As `np.savez_compressed`, which has no level: its own takes three times as long.
    with (
        write_atomically(path) as file,
        ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as zipped,
    ):
        for name, array in ({"header": encoded} | arrays).items():
            with zipped.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextmanager
def read_archive(
    path: PathLike, kind: str
) -> Iterator[tuple[dict[str, Any], Mapping[str, NDArray[Any]]]]:
    """Yield the header, and arrays to read within the block. Any error there is the file's."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            # `np.load` would take any other file for a pickle, and advise loading it as one.
            with NpzFile(file, allow_pickle=False) as stored:
                arrays = _StoredArrays(stored, path)
                header = json.loads(arrays["header"].tobytes())
                if header["version"] > FORMAT_VERSION:
                    raise RefusedError(
                        f"{path} has format version {header['version']}, newer than the "
                        f"{FORMAT_VERSION} that this release reads; upgrade morl-envs"
                    )
                if header["kind"] != kind:
                    raise RefusedError(f"{path} holds a saved {header['kind']}, not a saved {kind}")
                yield header, arrays
        except (RefusedError, TooLargeError):
            raise
        except MemoryError:
            raise TooLargeError(
                f"{path} does not fit in memory; load it on a larger machine"
            ) from None
        except Exception as error:
            raise ValueError(
                f"{path} is damaged, or is not a saved {kind} ({type(error).__name__}: {error}); "
                "restore it from a copy, or make it again"
            ) from error
