"""The exact vector return of any policy."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs.model.momdp import MOMDP
from morl_envs.model.outcomes import SUM_TOLERANCE
from morl_envs.planning.planners import graphs
from morl_envs.planning.planners.linear import solve_chain
from morl_envs.planning.planners.undiscounted import (
    ending_pairs,
    refuse_infinite,
    solve_until_the_end,
    warn_of_rounding,
)
from morl_envs.planning.solving import planner_for


def evaluate(model: MOMDP, policy: ArrayLike) -> Floats:
    """The expected return (d,) from the start.

    `policy` holds integer actions (S,) or probabilities (S, A). With a horizon it may have a
    leading axis for the step. What it says of terminal states is ignored.
    """
    planner = planner_for(model)
    given = np.asarray(policy)
    by_step = [(), (model.horizon,)] if model.horizon else [()]
    action_shapes = [(*steps, model.n_states) for steps in by_step]
    if given.dtype.kind in "iu" and given.shape in action_shapes:
        pairs = _pairs_of(model, given)
        if model.horizon is not None or model.gamma < 1:
            return planner.returns(
                np.array(np.broadcast_to(pairs, planner.policy_shape), order="C")
            )[0]
        chances = np.zeros(planner.end + 1)
        chances[pairs] = 1.0
        return _stationary_return(model, chances[:-1].reshape(model.playable.shape))
    if given.shape not in [(*shape, model.n_actions) for shape in action_shapes]:
        shapes = " or ".join(map(str, action_shapes))
        raise ValueError(
            f"policy has shape {given.shape} and type {given.dtype}; give integer actions of shape "
            f"{shapes}, or probabilities with one more axis for the {model.n_actions} actions"
        )
    chances = _chances_of(model, checks.float_array("policy", given))
    if model.horizon is None:
        return _stationary_return(model, chances)
    returns, mass = np.zeros(model.n_objectives), model.initial
    rewards = planner.dynamics.rewards
    for step, row in enumerate(np.broadcast_to(chances, (model.horizon, *model.playable.shape))):
        taken = np.append(mass[:, None] * row, 0.0)
        returns += taken @ rewards[min(step, len(rewards) - 1)]
        mass = model.gamma * (taken @ planner.continuation)
    return returns


def _pairs_of(model: MOMDP, actions: Ints) -> Ints:
    states = np.arange(model.n_states)
    clipped = np.clip(actions.astype(np.int64), 0, model.n_actions - 1)
    legal = ((clipped == actions) & model.allowed[states, clipped]) | model.terminal
    if not legal.all():
        place = tuple(np.argwhere(~legal)[0])
        raise ValueError(
            f"policy takes action {actions[place]} in state {model.states[place[-1]]!r}, which "
            f"allows only {np.flatnonzero(model.allowed[place[-1]]).tolist()}"
        )
    pairs = np.where(model.terminal, model.playable.size, states * model.n_actions + clipped)
    return pairs.astype(np.int32)


def _chances_of(model: MOMDP, chances: Floats) -> Floats:
    chances[..., model.terminal, :] = 0.0
    totals = chances.sum(axis=-1)
    legal = (np.abs(totals - 1) <= SUM_TOLERANCE) | model.terminal
    legal &= ((chances >= 0) & (model.allowed | (chances == 0))).all(axis=-1)
    if not legal.all():
        place = tuple(np.argwhere(~legal)[0])
        raise ValueError(
            f"policy gives state {model.states[place[-1]]!r} the probabilities "
            f"{chances[place].tolist()}; they must be at least 0, sum to 1, and be 0 outside the "
            f"allowed actions {np.flatnonzero(model.allowed[place[-1]]).tolist()}"
        )
    chances /= np.where(model.terminal, 1.0, totals)[..., None]
    return chances


def _stationary_return(model: MOMDP, chances: Floats) -> Floats:
    planner = planner_for(model)
    pairs = np.flatnonzero(chances)
    taken = sparse.csr_array(
        (chances.ravel()[pairs], (pairs // model.n_actions, pairs)),
        shape=(model.n_states, planner.end + 1),
    )
    chain, paid = taken @ planner.continuation, taken @ planner.dynamics.rewards[0]
    counted = np.isfinite(graphs.steps_from(chain, model.initial > 0))
    if model.gamma == 1:
        can_end = model.terminal | ((chances > 0) & ending_pairs(model)).any(axis=1)
        circling = counted & (graphs.closed_classes(chain, can_end) >= 0)
        endless = (np.abs(paid[circling]) > 1e-15 * planner.reward_scale).any(axis=0)
        if endless.any():
            refuse_infinite(model.objectives[endless.argmax()], "the policy can circle for ever")
        counted &= ~circling
    states = np.flatnonzero(counted)
    chain, paid = model.gamma * chain[states][:, states], paid[states]
    onward, sound = (
        solve_until_the_end(chain, paid) if model.gamma == 1 else (solve_chain(chain, paid), True)
    )
    if not sound:
        warn_of_rounding()
    returns: Floats = model.initial[states] @ onward
    return returns
