"""The exact returns of a stationary policy, by the quickest method."""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import lean
from morl_envs._support.errors import Message, Option
from morl_envs.planning.planners.flat_model import (
    MANY_STATES,
    ROUNDING,
    Choices,
    Dynamics,
    FlatModel,
)
from morl_envs.planning.planners.lanes import prefetch
from morl_envs.planning.planners.linear import solve_chain
from morl_envs.planning.planners.value_iteration import Sweeper

# Full precision takes up to about this many sweeps on a chain that mixes well.
_SWEEPS_TO_EVALUATE = 64
# With no discount, rounding grows with the steps to the end. Past this many it could reach 1e-6.
_MOST_STEPS = 1e10
_NEW, _ON_PATH, _DONE = range(3)
DISCOUNT_OR_HORIZON = Message("a ", Option("gamma"), " below 1 or a ", Option("horizon"))
"""The cure for whatever goes wrong only where there is neither."""
# How many entries before its use a successor is fetched into the cache.
_AHEAD = 48


class Evaluation(NamedTuple):
    """A policy (S,) and its returns (S, d). They are unreliable if it takes too long to end."""

    policy: Ints
    returns: Floats
    reliable: bool = True


def evaluate_policy(flat: FlatModel, policy: Ints) -> Evaluation:
    """The returns from every state. With no discount, the policy must surely end."""
    rewards, n_states, d = flat.dynamics.rewards[0], flat.n_states, len(flat.objectives)
    if flat.deterministic:
        every_state = np.arange(n_states - 1, -1, -1)
        return Evaluation(policy, _returns_along_paths(flat, policy, every_state))
    if (budget := _sweeps_worth_trying(flat)) >= _SWEEPS_TO_EVALUATE:
        sweeper = Sweeper(flat, Choices(np.arange(n_states + 1), policy), d, budget)
        # On a chain that barely ends the returns may stand still, but its steps keep counting.
        ends_soon = flat.gamma < 1 or sweeper.returns(np.ones_like(rewards)) is not None
        if ends_soon and (swept := sweeper.returns(rewards)) is not None:
            return Evaluation(policy, swept)
    chain = flat.continuation[policy]
    return Evaluation(policy, *chain_returns(chain, rewards[policy], flat.gamma))


def return_from_the_start(flat: FlatModel, policy: Ints) -> Floats:
    """The return (d,). On a large model it follows the start's mass, one number for each state."""
    if flat.deterministic:
        starts = np.flatnonzero(flat.initial)
        return flat.initial[starts] @ _returns_along_paths(flat, policy, starts)[starts]
    large = flat.n_states > MANY_STATES and flat.gamma < 1
    if large and _sweeps_worth_trying(flat) >= _SWEEPS_TO_EVALUATE:
        chain = flat.continuation[policy]
        chain.data *= flat.gamma
        if (visits := _discounted_visits(chain, flat.initial)) is not None:
            return np.asarray(visits @ flat.dynamics.rewards[0].take(policy, axis=0))
    return flat.initial @ evaluate_policy(flat, policy).returns


def _discounted_visits(chain: Any, initial: Floats) -> Floats | None:
    """The discounted visits to each state, by pushing the start's mass along the chain.

    Once a sweep shrinks the mass and keeps its shape, the rest is a geometric series. Returns None
    if that does not happen soon.
    """
    mass, moved, visits = initial.copy(), np.empty(len(initial)), np.zeros(len(initial))
    for sweep in range(2 * _SWEEPS_TO_EVALUATE):
        before = mass.copy() if sweep % 3 == 0 else None
        _push_mass(chain.indptr, chain.indices, chain.data, mass, moved)
        visits += moved
        if before is not None:
            ratio = float(mass.sum() / (before.sum() or 1.0))
            if np.abs(mass - ratio * before).sum() <= ROUNDING:
                return visits + moved * (ratio / (1 - ratio))
    return None


def _sweeps_worth_trying(flat: FlatModel) -> int:
    """How many sweeps of one policy cost as much as a linear solve."""
    if flat.has_outliers.any():  # Sweeps would spread their rounding to states that avoid them.
        return 0
    share = flat.sweep_work * flat.n_states // len(flat.choices.pairs)
    return int(flat.solve_work // (15 * flat.n_states + share))


def _returns_along_paths(flat: FlatModel, policy: Ints, starts: Ints) -> Floats:
    returns, discount = np.empty((len(policy), len(flat.objectives))), np.zeros(len(policy))
    status, path = np.zeros((2, len(policy)), np.int32)
    _follow_paths(flat.dynamics, policy, starts, returns, discount, status, path)
    return returns


def chain_returns(chain: Any, rewards: Floats, gamma: float) -> tuple[Floats, bool]:
    """A chain's returns, and whether it ends soon enough for rounding to stay small."""
    if gamma < 1:
        chain.data *= gamma
        return solve_chain(chain, rewards), True
    solved = solve_chain(chain, np.column_stack([rewards, np.ones(len(rewards))]))
    steps = solved[:, -1]
    return np.ascontiguousarray(solved[:, :-1]), bool(((steps > 0.5) & (steps < _MOST_STEPS)).all())


def refuse_slow_ending() -> NoReturn:
    raise ValueError(
        Message(
            f"from some state the policy takes over {_MOST_STEPS:.0e} steps on average to end, so "
            "rounding would spoil its return; give ",
            DISCOUNT_OR_HORIZON,
        )
    )


@lean
def _follow_paths(
    dynamics: Dynamics, policy: Ints, starts: Ints, returns: Floats, discount: Floats, status: Ints,
    path: Ints,
) -> None:  # fmt: skip
    """Fill `returns` (S, d) along the paths from `starts`, where a state has at most one successor.

    It walks until the path ends, joins a known one or closes a cycle, and then walks back. The
    last three arguments are zeros (S,) to work in.
    """
    d = returns.shape[1]
    for start in starts:
        state, length = start, 0
        while status[state] == _NEW:
            status[state], path[length], pair = _ON_PATH, state, policy[state]
            length, entry = length + 1, dynamics.offsets[pair]
            for i in range(d):
                returns[state, i] = dynamics.rewards[0, pair, i]
            # The end of an episode is a cycle of one state, with a discount of 0.
            if entry < dynamics.offsets[pair + 1]:
                discount[state] = dynamics.gamma * dynamics.probability[entry]
                state = dynamics.successor[entry]
        if status[state] == _ON_PATH:
            first = length - 1
            while path[first] != state:
                first -= 1
            for i in range(d):
                lap, left = 0.0, 1.0
                for k in range(first, length):
                    lap, left = lap + left * returns[path[k], i], left * discount[path[k]]
                # Without a discount, planners only admit cycles that pay nothing.
                returns[state, i] = lap / (1 - left) if left < 1 else 0.0
            status[state] = _DONE
        for k in range(length - 1, -1, -1):
            here = path[k]
            if status[here] != _DONE:
                for i in range(d):
                    returns[here, i] += discount[here] * returns[state, i]
            status[here], state = _DONE, here


@lean
def _push_mass(offsets: Ints, successor: Ints, chance: Floats, mass: Floats, moved: Floats) -> None:
    """Pass each state's `mass` on to its successors in turn, and note it in `moved`."""
    last = len(successor) - _AHEAD
    for state in range(len(mass)):
        moved[state], mass[state] = mass[state], 0.0
        amount, entry = moved[state], offsets[state]
        while entry < offsets[state + 1] and amount:
            if entry < last:
                prefetch(mass, successor[np.uint64(entry + _AHEAD)])
            mass[np.uint32(successor[np.uint64(entry)])] += amount * chance[np.uint64(entry)]
            entry += 1
