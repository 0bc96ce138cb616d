"""What can follow each state-action pair: reading it from users' arrays, and checking it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints, offsets_of, row_sums

# Wide enough for probabilities that were once float32.
SUM_TOLERANCE = 1e-6


class Outcomes(NamedTuple):
    """Sparse rows: pair `s * A + a` owns the entries `offsets[pair]:offsets[pair + 1]`."""

    offsets: Ints
    next_state: Ints
    probability: Floats
    terminated: Bools
    reward: Floats | None
    """(n, d) or (H, n, d); None where the reward depends on the pair alone."""

    def where(self, keep: Bools) -> "Outcomes":
        """Only the entries that `keep` marks."""
        if keep.all():
            return self
        return Outcomes(
            offsets_of(row_sums(self.offsets, keep)),
            self.next_state[keep],
            self.probability[keep],
            self.terminated[keep],
            None if self.reward is None else np.ascontiguousarray(self.reward[..., keep, :]),
        )

    def matrix(self, n_states: int) -> Any:
        """The probabilities as a CSR array (S * A, S) that shares their memory."""
        # SciPy would widen, and so copy, the indices to match 64-bit offsets.
        offsets = self.offsets.astype(np.int32) if self.offsets[-1] < 2**31 else self.offsets
        shape = (len(offsets) - 1, n_states)
        return sparse.csr_array((self.probability, self.next_state, offsets), shape=shape)


def outcomes_of_matrix(transitions: Any, n_states: int, n_actions: int) -> Outcomes:
    """Copy transitions in any of `MOMDP`'s forms. Nothing terminates yet."""
    flat = (n_states * n_actions, n_states)
    if _lists_sparse_matrices(transitions):
        transitions = _interleaved(transitions, n_states, n_actions)
    elif not sparse.issparse(transitions):
        transitions = checks.float_array("transitions", transitions)
        if transitions.shape == (n_states, n_actions, n_states):
            transitions = transitions.reshape(flat)
    if transitions.shape != flat:
        cure = f"give {(n_states, n_actions, n_states)}, or sparse {flat}"
        if transitions.shape == (n_actions, n_states, n_states):
            cure += "; for a matrix for each action, pass np.stack(transitions, axis=1)"
        raise ValueError(
            f"transitions has shape {transitions.shape}, but rewards has {n_states} states and "
            f"{n_actions} actions; {cure}"
        )
    matrix = sparse.csr_array(transitions, dtype=np.float64, copy=True)
    matrix.check_format()
    matrix.sum_duplicates()
    return Outcomes(
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data,
        np.zeros(matrix.nnz, dtype=np.bool_),
        None,
    )


def _lists_sparse_matrices(transitions: Any) -> bool:
    of_objects = isinstance(transitions, np.ndarray) and transitions.dtype == object
    listed = isinstance(transitions, list | tuple) or (of_objects and transitions.ndim == 1)
    return listed and any(map(sparse.issparse, transitions))


def _interleaved(matrices: Any, n_states: int, n_actions: int) -> Any:
    """A matrix (S, S) for each action, as pymdptoolbox holds a model, as one of (S * A, S)."""
    shapes = [np.shape(matrix) for matrix in matrices]
    if shapes != [(n_states, n_states)] * n_actions:
        raise ValueError(
            f"transitions lists {len(shapes)} matrices of shape {sorted(set(shapes))}, but rewards "
            f"has {n_states} states and {n_actions} actions; give one of shape "
            f"{(n_states, n_states)} for each action, and rewards of shape (S, A, d)"
        )
    stacked = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return stacked[np.arange(n_states * n_actions).reshape(n_actions, n_states).T.ravel()]


def normalized(outcomes: Outcomes, playable: Bools, name_pair: Callable[[int], str]) -> Outcomes:
    """Check that each playable pair has a distribution, and drop every other entry."""
    outcomes = outcomes.where(np.repeat(playable, np.diff(outcomes.offsets)))
    valid = np.isfinite(outcomes.probability) & (outcomes.probability >= 0)
    if not valid.all():
        entry = int(valid.argmin())
        pair = int(np.searchsorted(outcomes.offsets, entry, side="right")) - 1
        value = outcomes.probability[entry]
        cause = (
            f"the negative probability {value}" if value < 0 else "a NaN or infinite probability"
        )
        raise ValueError(f"transitions: {name_pair(pair)} has {cause}; use numbers from 0 to 1")
    outcomes = outcomes.where(outcomes.probability > 0)
    sums = row_sums(outcomes.offsets, outcomes.probability)
    wrong = playable & (np.abs(sums - 1) > SUM_TOLERANCE)
    if wrong.any():
        pair = int(wrong.argmax())
        cure = "correct them" if sums[pair] else "add them, or use allowed= or terminal="
        raise ValueError(
            f"transitions: the probabilities of {name_pair(pair)} sum to {sums[pair]:.9g}, "
            f"not 1; {cure}"
        )
    # Rows within rounding of 1 stay as they are, so that a saved model loads bit for bit.
    inexact = playable & (np.abs(sums - 1) > 1e-14)
    if inexact.any():
        divisor = np.repeat(np.where(inexact, sums, 1.0), np.diff(outcomes.offsets))
        outcomes = outcomes._replace(probability=outcomes.probability / divisor)
    return outcomes


def index_columns(
    name: str, columns: Sequence[ArrayLike], labels: Sequence[Any] | None
) -> tuple[list[Ints], Sequence[Any]]:
    """Columns of indices, or of labels, as indices; and the labels by index."""
    arrays: list[NDArray[Any]] = [np.asarray(column) for column in columns]
    if any(array.ndim != 1 for array in arrays):
        raise ValueError(f"{name} must have one entry for each outcome, as a flat array")
    if all(array.dtype.kind in "iuf" for array in arrays):
        limit = 2**31 - 1 if labels is None else len(labels)
        for array in arrays:
            valid = (array >= 0) & (array < limit) & (array == np.floor(array))
            if not valid.all():
                row = int(valid.argmin())
                raise ValueError(
                    f"{name} is {array[row]} in outcome {row}; use indices from 0 to {limit - 1}"
                )
        indices: list[Ints] = [array.astype(np.int64, copy=False) for array in arrays]
        return indices, range(1 + max(int(i.max()) for i in indices)) if labels is None else labels
    known = {label: i for i, label in enumerate(() if labels is None else labels)}
    indices = [
        np.array([known.setdefault(label, len(known)) for label in array.tolist()])
        for array in arrays
    ]
    if labels is not None and len(known) > len(labels):
        raise ValueError(f"{name} {list(known)[len(labels)]!r} is not among the given labels")
    return indices, tuple(known)
