"""Solving x = b + M x for a Markov chain M that always ends, by the method that suits its shape."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph, linalg

from morl_envs._support.arrays import Floats, Ints, row_of_each

_WIDEST_BAND, _MOST_BAND_ENTRIES = 64, 20_000_000
_SMALL_COMPONENT = 32
# A grid's bandwidth is near the root of its size, and its factors are sparse. A well-connected
# chain's is near its size: its factors are dense, but Krylov methods converge on it at once.
_PLANAR_BANDWIDTH = 8.0
_LARGEST_SHARED_SCALE = 1e6


def solve_chain(chain: Any, rewards: Floats) -> Floats:
    """The expected sum of `rewards` (n, k) from each state; `chain` includes the discount."""
    size = len(rewards)
    if not size:
        return np.zeros_like(rewards)
    chain = chain.tocsr()
    reach = chain.indices - row_of_each(chain.indptr)
    if _suits_a_band(size, band := int(np.abs(reach).max(initial=0))):
        return _solve_banded(chain, reach, band, rewards)
    if _suits_a_matrix(size, chain.nnz):
        return _solve_dense(chain, rewards)
    system = sparse.eye_array(size, format="csr") - chain
    _, component = csgraph.connected_components(system, connection="strong")
    if np.bincount(component).max() <= _SMALL_COMPONENT:
        # Components come in topological order, in which the system is nearly triangular.
        order = np.argsort(component, kind="stable")
        solution = np.empty_like(rewards)
        solution[order] = _factorize(system[order][:, order], rewards[order], "NATURAL")
        return solution
    if _bandwidth(system) > _PLANAR_BANDWIDTH * np.sqrt(size):
        solved = [x for column in rewards.T if (x := _krylov(system, column)) is not None]
        if len(solved) == rewards.shape[1]:
            return np.column_stack(solved)
    return _factorize(system, rewards, "COLAMD")


def solve_work(size: int, entries: int, band: int) -> int:
    """Roughly the nanoseconds of `solve_chain`, where no step moves further than `band` states."""
    if _suits_a_band(size, band):
        return 250_000 + size * (150 + band**2 // 3)
    if _suits_a_matrix(size, entries):
        return 250_000 + size**3 // 30
    return 1_500_000 + 2_500 * size + 100 * entries


def _suits_a_band(size: int, band: int) -> bool:
    return band <= min(_WIDEST_BAND, size // 4) and 3 * band * size <= _MOST_BAND_ENTRIES


def _suits_a_matrix(size: int, entries: int) -> bool:
    return size <= 300 or (size <= 2_000 and 20 * entries >= size**2)


# LAPACK gets the transpose, which needs no row swaps. They would blur returns that are exactly 0.


def _solve_banded(chain: Any, reach: Ints, band: int, rewards: Floats) -> Floats:
    size, height = len(rewards), 3 * band + 1
    cells = row_of_each(chain.indptr) * height + 2 * band + reach
    bands = np.bincount(cells, -chain.data, size * height).astype(float, copy=False)
    bands[2 * band :: height] += 1
    factors, swaps, _ = lapack.dgbtrf(bands.reshape(size, height).T, band, band, overwrite_ab=True)
    return np.ascontiguousarray(lapack.dgbtrs(factors, band, band, rewards, swaps, trans=1)[0])


def _solve_dense(chain: Any, rewards: Floats) -> Floats:
    system = (-chain).toarray()
    system.ravel()[:: len(rewards) + 1] += 1
    factors, swaps, _ = lapack.dgetrf(system.T, overwrite_a=True)
    return np.ascontiguousarray(lapack.dgetrs(factors, swaps, rewards, trans=1)[0])


def _factorize(system: Any, rewards: Floats, ordering: str) -> Floats:
    # The system is diagonally dominant, so it needs no pivoting. Its transpose is CSC already.
    factors = linalg.splu(system.T, ordering, diag_pivot_thresh=0.0, relax=1, panel_size=1)
    return np.ascontiguousarray(factors.solve(rewards, trans="T"))


def _bandwidth(system: Any) -> int:
    position = np.argsort(csgraph.reverse_cuthill_mckee(system))
    return int(np.abs(np.repeat(position, np.diff(system.indptr)) - position[system.indices]).max())


def _krylov(system: Any, rewards: Floats) -> Floats | None:
    """BiCGSTAB, restarted on its true residual until that is rounding; None if it never is."""
    solution = np.zeros(len(rewards))
    # A start of zero breaks down on sparse rewards, which are common.
    nudge = np.random.default_rng(0).random(len(rewards)) * 1e-3
    for _ in range(10):
        residual = rewards - system @ solution
        # Each state has its own tolerance, so that one huge value does not blur all the others.
        usual = min(np.abs(solution).max(), _LARGEST_SHARED_SCALE)
        tolerance = 1e-14 * np.maximum(abs(system) @ np.abs(solution), usual)
        if (np.abs(residual) <= tolerance).all():
            return solution
        residual[np.abs(residual) <= tolerance / 10] = 0.0
        size = np.abs(residual).max()
        step, _ = linalg.bicgstab(system, residual / size, nudge, rtol=1e-8, maxiter=1000)
        if not np.isfinite(step).all():
            break
        solution += size * step
    return None
