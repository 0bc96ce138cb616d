"""The Pareto front: exactly where that fits, and otherwise on ever finer grids."""

import warnings

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints, frozen
from morl_envs._support.errors import FrontLimitWarning, Message, Option
from morl_envs._support.progress import report_progress
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.constrained.search import shortest_best_policy
from morl_envs.planning.fronts.corners import best_points, corners_of, supporting_weights
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.memory_policy import Controller, MemoryPolicy
from morl_envs.planning.pareto.iteration import Nodes, OutOfRoom, Reach, SetIteration
from morl_envs.planning.pareto.vector_sets import VectorSets, joined, undominated
from morl_envs.planning.solving import planner_for, solve

# The vectors that a search may examine at the default `max_points`: about 20 seconds' work.
_WORK = 50_000_000
_MOST_CORNERS = 2_000
_MOST_TABLE_NODES = 1_000_000
_MINUS_INFINITY = -1e200  # Finite, so that a weight of 0 cancels it.
_MOST_HULL_WORK = 300_000_000


def pareto_front(model: MOMDP, epsilon: float = 0.0, *, max_points: int | None = None) -> Front:
    """The returns of deterministic policies that no other dominates, with a policy for each.

    The policies may remember the states that they have passed. Unlike a coverage set, the front
    has the points that no weighted sum picks. With chance, or with cycles that pay, it is often
    huge or infinite, so give an `epsilon` there.

    Args:
        model: the model to solve.
        epsilon: the gap to prove, in the rewards' own units: for any policy, some listed one is
            at most this much worse in every objective. 0 asks for the exact front.
        max_points: the most vectors to keep for any state; by default 10,000, or 2,000 with more
            than four objectives. The work is limited in proportion.

    Returns:
        A `Front` of `MemoryPolicy`, with exact returns and a proven `gap`.

    Raises:
        ValueError: the front needs a reward so large that rounding would hide the others.
        InfiniteReturnError: with no discount and no horizon, an objective can grow for ever.

    Warns:
        FrontLimitWarning: a limit stopped the search, and `gap` is more than `epsilon`.
    """
    front = search_pareto(model, epsilon, max_points)
    if not front.complete:
        warnings.warn(
            Message(
                f"the Pareto front stopped at its limit with {len(front):,} policies and a proven "
                f"gap of {front.gap:.3g}; raise ",
                Option("epsilon"),
                " or ",
                Option("max_points"),
            ),
            FrontLimitWarning,
            stacklevel=2,
        )
    return front


def search_pareto(model: MOMDP, epsilon: float, max_points: int | None = None) -> Front:
    """`pareto_front` without its warning, for callers that read `complete` themselves."""
    epsilon, reach = checks.number("epsilon", epsilon, 0), Reach(model)
    usual = 10_000 if model.n_objectives <= 4 else 2_000
    max_points = usual if max_points is None else checks.whole_number("max_points", max_points)
    work = _WORK * max(max_points / usual, 0.05)

    extremes = solve(model, np.eye(model.n_objectives), tolerance=0)
    flat = planner_for(model).flat
    flat.require_comparable(extremes.returns)
    # Differences below this count as rounding. Outliers make returns large, so it is finer there.
    noise = np.where(flat.has_outliers, 1e-14, 1e-11) * np.abs(extremes.returns).max(axis=0)
    noise += 1e-14 * flat.reward_scale + 1e-300
    # With no horizon, every policy ends by following one of these stationary *tails*.
    tails = [] if model.horizon else list(extremes.policy)
    if model.horizon is None and model.gamma == 1:  # Coming to rest is a way to end, too.
        tails.append(shortest_best_policy(model, np.zeros(model.n_objectives)))
    if epsilon == 0:
        nodes = Nodes(reach)
        exact = SetIteration(nodes, 0.0, noise, max_points, 0.7 * work)
        try:
            found, _ = exact.run(nodes.add_tables(np.array(tails)) if tails else exact.nothing)
            return _front(nodes, found, noise, 0.0, complete=True)
        except OutOfRoom:
            work -= min(exact.work, exact.max_work) / 2
    return _refine(reach, tails, epsilon, noise, max_points, work)


def _refine(
    reach: Reach, tails: list[Ints], epsilon: float, noise: Floats, max_points: int, work: float
) -> Front:
    """Start from the coverage set, and halve the grid's cell until the gap is small enough."""
    model = reach.model
    coverage = search_front(model, epsilon / 4, _MOST_CORNERS)
    hull = coverage.returns * model.signs
    weights = corners_of(hull).weights
    optimal_values = best_points(hull, weights)[1] + coverage.gap

    room = min(max_points, max(2, _MOST_TABLE_NODES // (1 + sum(map(len, reach.layers)))))
    some = np.unique(np.linspace(0, len(hull) - 1, room).astype(int))
    nodes = base = Nodes(reach)
    tables = base.add_tables(np.array([*(coverage.policies[i] for i in some), *tails]))
    best = ordinary = _from_the_start(reach, tables, len(some) + len(tails))
    gap = _hull_gap(best.points, weights, optimal_values)

    cell, enough = gap / 2, max(epsilon, 100 * float(noise.min()))
    while gap > enough:
        iteration = SetIteration(Nodes(reach, base.blocks), cell, noise, max_points, work)
        try:
            found, summed = iteration.run(tables)
        except OutOfRoom:
            break
        found = joined(ordinary, found)
        proven = min(summed, _hull_gap(found.points, weights, optimal_values)) if summed else 0.0
        if proven < gap:
            nodes, best, gap = iteration.nodes, found, proven
        report_progress(0, None, f"{len(best.points):,} points, within {gap:.3g}")
        cell, work = cell / 2, work - iteration.work
    return _front(nodes, best, noise, gap, complete=gap <= enough)


def _from_the_start(reach: Reach, tables: VectorSets, count: int) -> VectorSets:
    """The start's return and first nodes for each of the `count` policies that `tables` lists."""
    starts, d = reach.starts, reach.model.n_objectives
    first = tables.take(np.isin(tables.owner, starts))
    points = reach.model.initial[starts] @ first.points.reshape(count, len(starts), d)
    return VectorSets(points, np.zeros(count, int), first.tags.reshape(count, len(starts)))


def _front(nodes: Nodes, found: VectorSets, noise: Floats, gap: float, complete: bool) -> Front:
    """The undominated points of `found`, each with the policy that starts at its nodes."""
    model, controller = nodes.reach.model, Controller.joined(nodes.blocks)
    # Two grids, since points that differ by rounding may lie either side of a line of one.
    for cell in (noise, 7.3 * noise):
        found = found.take(undominated(found.points, found.owner, cell))
    found = found.take(np.lexsort((found.points * model.signs).T[::-1]))
    planner_for(model).flat.require_comparable(found.points)
    for array in (*controller, found.tags):
        frozen(array)
    return Front(
        found.points * model.signs + 0.0,
        tuple(MemoryPolicy(model, "return aimed for", controller, row) for row in found.tags),
        supporting_weights(found.points),
        gap,
        complete,
        model.objectives,
        model.signs,
        "pareto",
    )


def _hull_gap(points: Floats, weights: Floats, optimal_values: Floats) -> float:
    """A bound on how far a return can exceed all of `points`, each in some objective.

    No return lies beyond the coverage set's hull. Where chance or many steps mix the choices, the
    front lies close to that hull, and this bound is far tighter than the sum of the roundings.

    The vectors that no point strictly dominates lie above the inner corners of the points'
    staircase. A return that exceeds the points by t lies above c + t for such a corner c, and
    then w·c + t ≤ V*(w) for every w on the simplex. Only the worst corner is refined each time, so
    the bound holds whenever the work runs out.

    Args:
        points: (k, d), to be maximised.
        weights: (n, d), on the simplex, its vertices among them.
        optimal_values: (n,), an upper bound on V* at each.
    """
    d = points.shape[1]
    corners, room = np.full((1, d), _MINUS_INFINITY), np.array([np.inf])
    planes = np.column_stack([weights, -optimal_values])
    columns, work = np.ascontiguousarray(points.T), 0
    while work < _MOST_HULL_WORK:
        margins = (columns - corners[room.argmax(), :, None]).min(axis=0)
        if margins.max() <= 0:
            break
        point = points[margins.argmax()]
        covered = (corners < point).all(axis=1)
        split = np.where(np.eye(d, dtype=bool), point, corners[covered, None]).reshape(-1, d)
        if d > 2:
            ranks = np.column_stack([np.unique(x, return_inverse=True)[1] for x in split.T])
            split = split[undominated(-ranks.astype(np.float64), np.zeros(len(split), int), 1.0)]
        corners = np.vstack([corners[~covered], split])
        beyond = best_points(planes, np.column_stack([split, np.ones(len(split))]))[1]
        room = np.append(room[~covered], -beyond)
        work += 20_000 * d + points.size + 5 * corners.size + len(split) * len(weights)
    return max(float(room.max()), 0.0)
