"""The Pareto front: exactly where that fits, and otherwise on ever finer grids."""

import logging
import warnings

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import FrontLimitWarning
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.constrained.loops import shortest_best_policy
from morl_envs.planning.fronts.corners import best_points, corners_of
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.fronts.support import supporting_weights
from morl_envs.planning.memory_policy import Controller, MemoryPolicy
from morl_envs.planning.pareto.hull_gap import hull_gap
from morl_envs.planning.pareto.iteration import OutOfRoom, SetIteration
from morl_envs.planning.pareto.nodes import Graph, Nodes
from morl_envs.planning.pareto.vector_sets import Sets, joined, undominated
from morl_envs.planning.solving import planner_for, solve

_WORK = 50_000_000
_MOST_CORNERS = 2_000
_MOST_TABLE_NODES = 1_000_000


def pareto_front(model: MOMDP, epsilon: float = 0.0, *, max_points: int | None = None) -> Front:
    """The returns of deterministic policies that no other dominates, with a policy for each.

    The policies may remember the states that they have passed. Unlike a coverage set, the front
    has the points that no weighted sum picks. With chance, or with cycles that pay, it is often
    huge or infinite, so give an `epsilon` there.

    Args:
        model: the problem.
        epsilon: the gap to prove, in the rewards' own units: for any policy, some listed one is
            at most this much worse in every objective. 0 asks for the exact front.
        max_points: the most vectors to keep for any state; by default 10,000, or 2,000 with more
            than four objectives. The work is limited in proportion.

    Returns:
        A `Front` of `MemoryPolicy`, with exact returns and a proven `gap`.

    Raises:
        InfiniteReturnError: with no discount and no horizon, an objective can grow for ever.

    Warns:
        FrontLimitWarning: a limit stopped the search, and `gap` is more than `epsilon`.
    """
    front = search_pareto(model, epsilon, max_points)
    if not front.complete:
        warnings.warn(
            f"the Pareto front stopped at its limit with {len(front):,} policies and a proven gap "
            f"of {front.gap:.3g}; raise epsilon or max_points",
            FrontLimitWarning,
            stacklevel=2,
        )
    return front


def search_pareto(model: MOMDP, epsilon: float, max_points: int | None = None) -> Front:
    """`pareto_front` without its warning, for callers that read `complete` themselves."""
    epsilon, graph = checks.number("epsilon", epsilon, 0), Graph(model)
    usual = 10_000 if model.n_objectives <= 4 else 2_000
    max_points = usual if max_points is None else checks.whole_number("max_points", max_points)
    work = _WORK * max(max_points / usual, 0.05)

    extremes = solve(model, np.eye(model.n_objectives), tolerance=0)
    noise = 1e-11 * np.abs(extremes.returns).max(axis=0)
    noise += 1e-14 * planner_for(model).problem.reward_scale + 1e-300
    tails = [] if model.horizon else list(extremes.policy)
    if model.horizon is None and model.gamma == 1:  # Coming to rest is a way to end, too.
        tails.append(shortest_best_policy(model, np.zeros(model.n_objectives)))
    if epsilon == 0:
        nodes = Nodes(graph)
        exact = SetIteration(nodes, 0.0, noise, max_points, 0.7 * work)
        try:
            found, _ = exact.run(nodes.add_tables(np.array(tails)) if tails else exact.nothing)
            return _front(nodes, found, noise, 0.0, complete=True)
        except OutOfRoom:
            work -= min(exact.work, exact.max_work) / 2
    return _refine(graph, tails, epsilon, noise, max_points, work)


def _refine(
    graph: Graph, tails: list[Ints], epsilon: float, noise: Floats, max_points: int, work: float
) -> Front:
    """Start from the coverage set, and halve the grid's cell until the gap is small enough."""
    model = graph.model
    coverage = search_front(model, epsilon / 4, _MOST_CORNERS)
    hull = coverage.returns * model.signs
    weights = corners_of(hull).weights
    optimal_values = best_points(hull, weights)[1] + coverage.gap

    room = min(max_points, max(2, _MOST_TABLE_NODES // (1 + sum(map(len, graph.layers)))))
    some = np.unique(np.linspace(0, len(hull) - 1, room).astype(int))
    nodes = base = Nodes(graph)
    tables = base.add_tables(np.array([*(coverage.policies[i] for i in some), *tails]))
    best = ordinary = _from_the_start(graph, tables, len(some) + len(tails))
    gap = hull_gap(best.points, weights, optimal_values)

    cell, enough = gap / 2, max(epsilon, 100 * float(noise.min()))
    while gap > enough:
        iteration = SetIteration(Nodes(graph, base.blocks), cell, noise, max_points, work)
        try:
            found, summed = iteration.run(tables)
        except OutOfRoom:
            break
        found = joined(ordinary, found)
        proven = min(summed, hull_gap(found.points, weights, optimal_values)) if summed else 0.0
        if proven < gap:
            nodes, best, gap = iteration.nodes, found, proven
        logging.getLogger(__name__).info("%d points, within %.3g", len(best.points), gap)
        cell, work = cell / 2, work - iteration.work
    return _front(nodes, best, noise, gap, complete=gap <= enough)


def _from_the_start(graph: Graph, tables: Sets, count: int) -> Sets:
    """The start's return and first nodes for each of the `count` policies that `tables` lists."""
    starts, d = graph.starts, graph.model.n_objectives
    first = tables.take(np.isin(tables.owner, starts))
    points = graph.model.initial[starts] @ first.points.reshape(count, len(starts), d)
    return Sets(points, np.zeros(count, int), first.tags.reshape(count, len(starts)))


def _front(nodes: Nodes, found: Sets, noise: Floats, gap: float, complete: bool) -> Front:
    model, controller = nodes.graph.model, Controller.joined(nodes.blocks)
    # Two grids, since points that differ by rounding may lie either side of a line of one.
    for cell in (noise, 7.3 * noise):
        found = found.take(undominated(found.points, found.owner, cell))
    found = found.take(np.lexsort((found.points * model.signs).T[::-1]))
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
