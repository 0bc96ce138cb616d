"""QuantEcon and mdpsolver, which solve one preference at a time, each at its best setting."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import mdpsolver
import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse

import morl_envs as me
from benchmarks.measuring import best_in_turns, compare, require_agreement, timed
from morl_envs._support.arrays import Floats

TOLERANCE = 1e-6
# Neither peer takes γ = 1. This one moves a value by less than the tolerance.
_NEARLY_ONE = 1 - 1e-10
_PARTIAL_SWEEPS = (3, 6, 12, 25, 100, 400)
_TRIAL_PREFERENCES = 3

Method = Callable[[Floats], tuple[float, Floats]]
"""From preferences to the CPU seconds taken and the values at the start."""


class _Problem:
    """A model in the peers' terms, where termination leads to one more state that pays nothing."""

    def __init__(self, model: me.MOMDP) -> None:
        outcomes, pairs = model.outcomes, model.playable.size
        n = model.n_states + bool(outcomes.terminated.any())
        rows = np.repeat(np.arange(pairs), np.diff(outcomes.offsets))
        idle = np.append(np.flatnonzero(~model.playable), np.arange(pairs, n * model.n_actions))
        columns = np.where(outcomes.terminated, n - 1, outcomes.next_state)
        self.shape = n, model.n_actions
        self.transitions = sparse.csr_matrix(
            (
                np.append(outcomes.probability, np.ones(len(idle))),
                (np.append(rows, idle), np.append(columns, np.full(len(idle), n - 1))),
            ),
            shape=(n * model.n_actions, n),
        )
        self.rewards = np.zeros((n * model.n_actions, model.n_objectives))
        self.rewards[:pairs] = model.rewards.reshape(pairs, -1) * model.signs
        self.rewards[idle] = 0.0
        self.gamma = min(model.gamma, _NEARLY_ONE)
        self.initial = np.append(model.initial, 0.0)[:n]


def _quantecon_methods(problem: _Problem, factorize: bool) -> Iterator[tuple[str, Method]]:
    def run(ddp: DiscreteDP, method: str, k: int, preferences: Floats) -> tuple[float, Floats]:
        began, values, start = time.process_time(), [], None
        for w in preferences:
            ddp.R[:] = (problem.rewards @ w).reshape(ddp.R.shape)
            start = ddp.solve(method, start, epsilon=TOLERANCE, max_iter=10_000, k=k).v
            values.append(problem.initial @ start)
        return time.process_time() - began, np.array(values)

    (n, _), nothing = problem.shape, np.zeros(problem.shape)
    pairs = np.divmod(np.arange(nothing.size), problem.shape[1])
    forms = {"": DiscreteDP(nothing.ravel(), problem.transitions, problem.gamma, *pairs)}
    if problem.transitions.nnz > 0.05 * n * nothing.size:
        dense = problem.transitions.toarray().reshape(*problem.shape, n)
        forms[" dense"] = DiscreteDP(nothing.copy(), dense, problem.gamma)
    for form, ddp in forms.items():
        if factorize:
            yield f"QuantEcon{form} pi", partial(run, ddp, "pi", 0)
        for k in _PARTIAL_SWEEPS if problem.gamma < _NEARLY_ONE else ():
            yield f"QuantEcon{form} mpi k={k}", partial(run, ddp, "mpi", k)


def _mdpsolver_methods(problem: _Problem) -> Iterator[tuple[str, Method]]:
    matrix, (n, n_actions) = problem.transitions, problem.shape

    def nested(entries: Floats) -> list[list[list[float]]]:
        rows = [row.tolist() for row in np.split(entries, matrix.indptr[1:-1])]
        return [rows[state * n_actions : (state + 1) * n_actions] for state in range(n)]

    chances, columns = nested(matrix.data), nested(matrix.indices)

    def run(update: str, k: int, preferences: Floats) -> tuple[float, Floats]:
        """Only `solve` is timed, though each preference means loading the whole model again."""
        seconds, values, start = 0.0, [], {}
        for w in preferences:
            solver, rewards = mdpsolver.model(), (problem.rewards @ w).reshape(problem.shape)
            solver.mdp(
                problem.gamma, rewards.tolist(), tranMatProbs=chances, tranMatColumns=columns
            )
            began = time.process_time()
            solver.solve(
                "mpi",
                TOLERANCE,
                update,
                parIterLim=k,
                makeFinalCheck=False,
                parallel=False,
                **start,
            )
            seconds += time.process_time() - began
            start = {"initValueVector": solver.getValueVector(), "initPolicy": solver.getPolicy()}
            values.append(problem.initial @ start["initValueVector"])
        return seconds, np.array(values)

    if problem.gamma < _NEARLY_ONE:
        for k in _PARTIAL_SWEEPS[1:5]:
            yield f"mdpsolver mpi k={k}", partial(run, "standard", k)
        yield "mdpsolver mpi Gauss-Seidel k=25", partial(run, "gs", 25)


def _as_a_tour(preferences: Floats) -> Floats:
    """Each preference followed by its nearest, which makes the most of the peers' warm starts."""
    tour, left = [preferences[0]], list(preferences[1:])
    while left:
        tour.append(left.pop(int(np.linalg.norm(left - tour[-1], axis=1).argmin())))
    return np.array(tour)


def race(work: str, model: me.MOMDP, preferences: Floats, factorize: bool) -> None:
    """Time `solve` against the fastest peer setting that reaches the tolerance.

    `factorize` admits QuantEcon's policy iteration, which takes minutes on large random models.
    """
    problem, tour = _Problem(model), _as_a_tour(preferences)
    exact = me.solve(model, tour, tolerance=0).value
    trials, quickest = [], np.inf
    for name, method in (*_quantecon_methods(problem, factorize), *_mdpsolver_methods(problem)):
        seconds, values = method(tour[:1])
        quickest = min(quickest, seconds)
        if len(tour) > 1 and seconds < 3 * quickest:
            seconds, values = method(tour[:_TRIAL_PREFERENCES])
        if np.abs(values - exact[: len(values)]).max() <= TOLERANCE:
            trials.append((seconds / len(values), name, method))
    trials.sort(key=lambda trial: trial[0])
    _, names, methods = zip(*(t for t in trials[:2] if t[0] < 1.3 * trials[0][0]), strict=True)
    (ours, best), *runs = best_in_turns(
        # A new copy of the model has no planner yet, so every run pays for one.
        lambda: timed(partial(me.solve, model.replace(), preferences, tolerance=TOLERANCE)),
        *(partial(method, tour) for method in methods),
        warm_up=False,
    )
    (theirs, values), name = min(zip(runs, names, strict=True), key=lambda pair: pair[0][0])
    require_agreement(f"the values of {name} and ours", exact, values, TOLERANCE)
    exact = me.solve(model, preferences, tolerance=0).value
    earned = (best.returns * model.signs * preferences).sum(axis=1)
    require_agreement("our values, policies and optima", [best.value, earned], exact, TOLERANCE)
    compare(work, ours, theirs, name)
