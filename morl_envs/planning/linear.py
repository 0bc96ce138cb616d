"""Solving x = b + M x for a Markov chain M that always ends, by the method that suits its shape."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse import csgraph, linalg

from morl_envs.arrays import Floats

_DENSE_STATES = 200
_SMALL_COMPONENT = 32
# A grid's bandwidth is near the root of its size, and its factors are sparse. A well-connected
# chain's is near its size: its factors are dense, but Krylov methods converge on it at once.
_PLANAR_BANDWIDTH = 8.0


def solve_chain(chain: Any, paid: Floats) -> Floats:
    """The expected sum of `paid` (n, k) from each state of `chain`, which includes the discount."""
    size = len(paid)
    if size <= _DENSE_STATES:
        # The transpose needs no row swaps, which would blur returns that are exactly 0.
        factors = lu_factor((np.eye(size) - chain.toarray()).T, check_finite=False)
        return np.ascontiguousarray(lu_solve(factors, paid, trans=1, check_finite=False))
    system = sparse.eye_array(size, format="csr") - chain
    _, component = csgraph.connected_components(system, connection="strong")
    if np.bincount(component).max() <= _SMALL_COMPONENT:
        # Components come in topological order, in which the system is nearly triangular.
        order = np.argsort(component, kind="stable")
        solution = np.empty_like(paid)
        solution[order] = _factorize(system[order][:, order], paid[order], "NATURAL")
        return solution
    if _bandwidth(system) > _PLANAR_BANDWIDTH * np.sqrt(size):
        solved = [x for column in paid.T if (x := _krylov(system, column)) is not None]
        if len(solved) == paid.shape[1]:
            return np.column_stack(solved)
    return _factorize(system, paid, "COLAMD")


def _factorize(system: Any, paid: Floats, ordering: str) -> Floats:
    # The system is diagonally dominant, so it needs no pivoting. Its transpose is CSC already.
    factors = linalg.splu(system.T, ordering, diag_pivot_thresh=0.0, relax=1, panel_size=1)
    return np.ascontiguousarray(factors.solve(paid, trans="T"))


def _bandwidth(system: Any) -> int:
    position = np.argsort(csgraph.reverse_cuthill_mckee(system))
    return int(np.abs(np.repeat(position, np.diff(system.indptr)) - position[system.indices]).max())


def _krylov(system: Any, paid: Floats) -> Floats | None:
    """BiCGSTAB, restarted on its true residual until that is rounding; None if it never is."""
    solution = np.zeros(len(paid))
    # A start of zero breaks down on sparse rewards, which are common.
    nudge = np.random.default_rng(0).random(len(paid)) * 1e-3
    for _ in range(6):
        residual = paid - system @ solution
        size = np.abs(residual).max()
        if size <= 1e-14 * np.abs(solution).max():
            return solution
        step, _ = linalg.bicgstab(system, residual / size, nudge, rtol=1e-8, maxiter=1000)
        if not np.isfinite(step).all():
            break
        solution += size * step
    return None
