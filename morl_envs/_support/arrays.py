"""Array aliases, and the small operations on sparse rows that several modules share."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
FLOAT64 = np.dtype(np.float64)
"""For code that runs at every step, where NumPy's conversion of a type to a dtype shows."""

_Array = TypeVar("_Array", bound=NDArray[Any])


def frozen(array: _Array) -> _Array:
    """The same array, read-only from now on."""
    array.setflags(write=False)
    return array


def offsets_of(lengths: Ints) -> Ints:
    """Where each row starts, and where the last ends, given the rows' lengths."""
    offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def row_of_each(offsets: Ints) -> Ints:
    """The row that each entry belongs to."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def row_sums(offsets: Ints, entries: NDArray[Any]) -> NDArray[Any]:
    """Sum the entries of each row along the first axis; an empty row gives 0."""
    sums = np.zeros((len(offsets) - 1, *entries.shape[1:]), dtype=np.result_type(entries, np.int64))
    filled = offsets[1:] > offsets[:-1]
    if filled.any():
        sums[filled] = np.add.reduceat(entries, offsets[:-1][filled], axis=0, dtype=sums.dtype)
    return sums
