"""Saving and loading models."""

from typing import Any

import numpy as np

from morl_envs._support.archive import PathLike, read_archive, write_archive
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.model.outcomes import Outcomes

_MODEL_TERMS = ("gamma", "horizon", "objectives", "minimize")
_SINCE_VERSION_2 = ("rewards_are_means", "sources")
_MODEL_ARRAYS = ("rewards", "initial", "terminal", "allowed")


def save_model(model: MOMDP, path: PathLike) -> None:
    """Write a model to one file, which replaces an earlier one only once it is whole.

    Args:
        model: the model. Labels other than text, numbers and observations become text.
        path: the file, by convention an `.npz`.

    Raises:
        OSError: the file cannot be written.
    """
    header: dict[str, Any] = {
        name: getattr(model, name) for name in _MODEL_TERMS + _SINCE_VERSION_2
    }
    arrays = {name: getattr(model, name) for name in _MODEL_ARRAYS}
    arrays |= {name: array for name, array in model.outcomes._asdict().items() if array is not None}
    for name, labels in (("states", model.states), ("actions", model.actions)):
        if isinstance(labels, Index):
            header[name], arrays[name] = labels.to_data()
        elif labels != range(len(labels)):
            header[name] = [x if type(x) in (str, int, float) else str(x) for x in labels]
    write_archive(path, "model", header, arrays)


def load_model(path: PathLike) -> MOMDP:
    """Read what `save_model` wrote. No code in the file is run.

    Args:
        path: the file.

    Returns:
        The model, bit for bit.

    Raises:
        ValueError: the file is damaged, holds something else, or is from a later release.
        TooLargeError: the model cannot fit in memory.
    """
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
        given |= {name: header[name] for name in _MODEL_TERMS}
        given |= {name: header[name] for name in _SINCE_VERSION_2 if name in header}
        return MOMDP(outcomes, **given | labels)
