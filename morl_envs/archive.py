"""The saved-file format: a versioned `.npz` of plain arrays and one JSON header, with no pickle."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from morl_envs.errors import TooLargeError
from morl_envs.files import write_atomically
from morl_envs.index import Index
from morl_envs.memory import require_memory
from morl_envs.model import MOMDP
from morl_envs.outcomes import Outcomes

FORMAT_VERSION = 1
Arrays = dict[str, NDArray[Any]]
PathLike = str | os.PathLike[str]
_MODEL_TERMS = ("gamma", "horizon", "objectives", "minimize")
_MODEL_ARRAYS = ("rewards", "initial", "terminal", "allowed")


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


def save_model(model: MOMDP, path: PathLike) -> None:
    """Write a model to one file, atomically. Labels other than text and numbers become text."""
    header: dict[str, Any] = {name: getattr(model, name) for name in _MODEL_TERMS}
    arrays = {name: getattr(model, name) for name in _MODEL_ARRAYS}
    arrays |= {name: array for name, array in model.outcomes._asdict().items() if array is not None}
    for name, labels in (("states", model.states), ("actions", model.actions)):
        if isinstance(labels, Index):
            header[name], arrays[name] = labels.to_data()
        elif labels != range(len(labels)):
            header[name] = [x if type(x) in (str, int, float) else str(x) for x in labels]
    write_archive(path, "model", header, arrays)


def load_model(path: PathLike) -> MOMDP:
    """Read what `save_model` wrote."""
    with read_archive(path, "model") as (header, arrays):
        labels: dict[str, Any] = {
            name: Index.from_data(header[name], arrays[name])
            if name in arrays
            else header.get(name)
            for name in ("states", "actions")
        }
        outcomes = Outcomes(
            arrays["offsets"].astype(np.int64),
            arrays["next_state"].astype(np.int32),
            arrays["probability"].astype(np.float64),
            arrays["terminated"].astype(np.bool_),
            arrays.get("reward"),
        )
        # Kernels trust the indices, so a file's must be checked.
        outcomes.matrix(len(arrays["initial"])).check_format()
        given: dict[str, Any] = {name: arrays[name] for name in _MODEL_ARRAYS}
        return MOMDP(outcomes, **given | labels | {name: header[name] for name in _MODEL_TERMS})
