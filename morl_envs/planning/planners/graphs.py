"""What a model's graph alone decides: where an episode can rest, and how it can surely end.

`continuation` has a row for each pair, `s * A + a`, and masks of pairs are (S, A).
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from morl_envs._support.arrays import Bools, Floats, Ints, offsets_of, row_of_each
from morl_envs._support.compiled import compiled


def state_graph(continuation: Any, pairs: Bools) -> Any:
    """An (S, S) matrix with an entry wherever one of `pairs` can lead."""
    rows = np.flatnonzero(pairs)
    shape = (len(pairs), continuation.shape[0])
    owner = sparse.csr_array((np.ones(len(rows)), (rows // pairs.shape[1], rows)), shape=shape)
    return owner @ continuation


def steps_from(graph: Any, sources: Bools) -> Floats:
    """The fewest edges from any of `sources` to each state; infinite where there is no path."""
    if not sources.any():
        return np.full(len(sources), np.inf)
    graph = sparse.csr_array(graph)
    graph.indices, graph.indptr = graph.indices.astype(np.int32), graph.indptr.astype(np.int32)
    found: Floats = csgraph.dijkstra(
        graph, indices=np.flatnonzero(sources), unweighted=True, min_only=True
    )
    return found


def reached_from(graph: Any, sources: Bools) -> Bools:
    return np.isfinite(steps_from(graph, sources))


def ordered_components(graph: Any) -> tuple[Ints, Ints]:
    """The states by strong component, each after those that it leads to; and where each begins."""
    _, component = csgraph.connected_components(graph, connection="strong")
    return np.argsort(component, kind="stable"), offsets_of(np.bincount(component))


def closed_classes(chain: Any, can_end: Bools) -> Ints:
    """A label for each state of a class that the chain never leaves, and -1 for the others."""
    chain = chain.copy()
    chain.sum_duplicates()  # Outcomes may share a next state, and SciPy's search would never end.
    count, component = csgraph.connected_components(chain, connection="strong")
    source = component[row_of_each(chain.indptr)]
    escapes = np.zeros(count, np.bool_)
    escapes[source[source != component[chain.indices]]] = True
    escapes[component[can_end]] = True
    return np.where(escapes[component], -1, component)


def end_components(continuation: Any, pairs: Bools) -> tuple[Bools, Ints]:
    """Those of `pairs` that can be repeated for ever, and each state's component."""
    continuation = _only(continuation, pairs)
    entering, source = continuation.tocsc(), row_of_each(continuation.indptr)
    while True:
        pairs = _without_dead_ends(entering, pairs, np.zeros(len(pairs), np.bool_))
        graph = state_graph(continuation, pairs)
        _, component = csgraph.connected_components(graph, connection="strong")
        crossing = component[source // pairs.shape[1]] != component[continuation.indices]
        leaving = source[crossing & pairs.ravel()[source]]
        if not len(leaving):
            return pairs, component
        pairs.ravel()[leaving] = False


def sure_endings(
    continuation: Any, pairs: Bools, ending: Bools, at_rest: Bools
) -> tuple[Bools, Ints]:
    """The pairs after which the episode can still surely end or rest, and actions that do it.

    `ending` marks the pairs that may terminate.
    """
    entering = None
    while True:
        exits = at_rest | (pairs & ending).any(axis=1)
        inner = pairs & ~exits[:, None]
        distance = steps_from(state_graph(continuation, inner).T, exits) + 1
        trapped = pairs & np.isinf(distance)[:, None]
        if not trapped.any():
            break
        entering = continuation.tocsc() if entering is None else entering
        pairs = _without_dead_ends(entering, pairs & ~trapped, at_rest)
    distance[np.isinf(distance)] = len(distance) + 1
    moves, nearer = _only(continuation, inner), ending.copy()
    source = row_of_each(moves.indptr)
    nearer.ravel()[source[distance[moves.indices] < distance[source // pairs.shape[1]]]] = True
    # Any nearer action would do in theory, but one that mostly drifts away takes an age to end.
    expected = (continuation @ distance)[: pairs.size].reshape(pairs.shape)
    return pairs, np.where(pairs & nearer, expected, np.inf).argmin(axis=1)


def _only(continuation: Any, pairs: Bools) -> Any:
    """`continuation` with the rows of all other pairs empty."""
    rows = continuation[np.flatnonzero(pairs)]
    lengths = np.zeros(continuation.shape[0], np.int64)
    lengths[np.flatnonzero(pairs)] = np.diff(rows.indptr)
    return sparse.csr_array((rows.data, rows.indices, offsets_of(lengths)), continuation.shape)


def _without_dead_ends(entering: Any, pairs: Bools, safe: Bools) -> Bools:
    """Drop the pairs that can enter a state with no pair left, unless it is `safe`."""
    remaining = pairs.copy()
    counts = pairs.sum(axis=1) + safe
    offsets, rows = entering.indptr.astype(np.int64), entering.indices.astype(np.int64)
    _drop_dead_ends(offsets, rows, remaining.ravel(), counts, pairs.shape[1])
    return remaining


@compiled
def _drop_dead_ends(
    offsets: Ints, entering: Ints, pairs: Bools, counts: Ints, n_actions: int
) -> None:
    """Unmark the pairs that enter a state whose count of marked pairs is, or falls to, zero."""
    dead = [state for state in range(len(counts)) if counts[state] == 0]
    while dead:
        state = dead.pop()
        for pair in entering[offsets[state] : offsets[state + 1]]:
            if pairs[pair]:
                pairs[pair] = False
                counts[pair // n_actions] -= 1
                if counts[pair // n_actions] == 0:
                    dead.append(pair // n_actions)
