"""Loops in constrained planning with neither a discount nor a horizon.

For some weights a loop may gain for ever although the constrained answer is finite. Such a loop is
a ray of the set of returns: it enters the programme as a column with no upper bound, which keeps
later weights away from it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.evaluation import evaluate
from morl_envs.planning.planners import graphs
from morl_envs.planning.planners.linear import solve_chain
from morl_envs.planning.solving import planner_for, solve


class Loop(NamedTuple):
    """Pairs that can be repeated for ever, their shares of the steps, and the mean reward."""

    pairs: Ints
    shares: Floats
    gain: Floats


def shortest_best_policy(model: MOMDP, direction: Floats) -> Ints:
    """A best policy for `direction` that avoids the loops which tie with it.

    `solve` breaks ties toward more of every objective, which such a loop makes infinite.
    """
    sizes = np.abs(model.rewards)
    scalar_rewards = model.rewards @ direction
    scalar_rewards[np.abs(scalar_rewards) < 1e-12 * (sizes @ np.abs(direction))] = 0.0
    rewards = np.stack([scalar_rewards, -sizes @ _per_unit(model)], axis=-1)
    shortest = model.replace(rewards=rewards, objectives=None, minimize=())
    return solve(shortest, [1.0, 0.0], tolerance=0.0).policy


def best_loop(model: MOMDP, direction: Floats) -> Loop | None:
    """The loop within reach of the start that gains most a step for `direction`, if any gains."""
    problem = planner_for(model).problem
    continuation = problem.continuation
    endless = model.playable & ~problem.ending & problem.reachable[:, None]
    pairs = np.flatnonzero(graphs.end_components(continuation, endless)[0])
    rewards = model.rewards.reshape(-1, model.n_objectives)[pairs]
    scalar_rewards = rewards @ direction
    if not (scalar_rewards > 0).any():
        return None
    leaving = sparse.csr_array(
        (np.ones(len(pairs)), (np.arange(len(pairs)), pairs // model.n_actions)),
        shape=(len(pairs), model.n_states),
    )
    balance = sparse.vstack([(leaving - continuation[pairs]).T, np.ones((1, len(pairs)))])
    total = np.append(np.zeros(model.n_states), 1.0)
    result = linprog(
        -scalar_rewards / np.abs(scalar_rewards).max(), A_eq=balance, b_eq=total, method="highs-ds"
    )
    if not result.success or result.fun >= 0:
        return None
    used = result.x > 1e-13
    gain = result.x[used] @ rewards[used]
    gain[np.abs(gain) < 1e-12 * (result.x[used] @ np.abs(rewards[used]))] = 0.0
    return Loop(pairs[used], result.x[used], gain)


def with_loops(
    model: MOMDP,
    policies: Ints,
    weights: Floats,
    returns: Floats,
    loops: Sequence[Loop],
    laps: Floats,
) -> tuple[Floats, Floats]:
    """Randomised policies (k, S, A) that also spend `laps` steps in each loop, and their returns.

    A loop's visits are added to those of a policy that passes through it. Playing each action in
    proportion to its visits then has exactly those visits.
    """
    chosen = np.eye(model.n_actions)[policies]
    passing = np.array([_passing_visits(model, policy) for policy in policies])
    visits, expected = chosen * passing[:, :, None], returns.copy()
    for loop, steps in zip(loops, laps, strict=True):
        states, actions = np.divmod(loop.pairs, model.n_actions)
        host = int((weights * passing[:, states].sum(axis=1)).argmax())
        visits[host, states, actions] += loop.shares * steps / weights[host]
        expected[host] += loop.gain * steps / weights[host]
    totals = visits.sum(axis=2, keepdims=True)
    chances = np.divide(visits, totals, out=chosen, where=totals > 0)
    try:
        reached = np.array([evaluate(model, policy) for policy in chances])
        if np.allclose(reached * _per_unit(model), expected * _per_unit(model), 1e-6, 1e-8):
            return chances, reached
    except InfiniteReturnError:
        pass
    raise InfiniteReturnError(
        "the best answer circles a loop for a limited time and then stops, which no policy that "
        "sees only the state was found to do; give a gamma below 1 or a horizon"
    )


def _passing_visits(model: MOMDP, policy: Ints) -> Floats:
    """The expected visits to each state, with 0 where the policy comes to rest."""
    problem = planner_for(model).problem
    pairs = problem.first_pair + policy
    chain = problem.continuation[pairs]
    can_end = model.terminal | problem.ending.ravel()[pairs]
    reached = graphs.reached_from(chain, model.initial > 0)
    passing = np.flatnonzero(reached & (graphs.closed_classes(chain, can_end) < 0))
    visits = np.zeros(model.n_states)
    backward = chain[passing][:, passing].T.tocsr()
    visits[passing] = solve_chain(backward, model.initial[passing, None])[:, 0]
    return visits


def _per_unit(model: MOMDP) -> Floats:
    return np.abs(planner_for(model).problem.tie_weights)
