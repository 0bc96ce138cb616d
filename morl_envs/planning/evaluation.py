"""The exact vector return of any policy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.text import label_text
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.model.outcomes import SUM_TOLERANCE
from morl_envs.planning.memory_policy import MemoryPolicy
from morl_envs.planning.planners import graphs
from morl_envs.planning.planners.policy_evaluation import (
    chain_returns,
    evaluate_policy,
    refuse_slow_ending,
)
from morl_envs.planning.planners.undiscounted import refuse_infinite
from morl_envs.planning.policies import PolicyArray
from morl_envs.planning.solving import planner_for


def evaluate(model: MOMDP, policy: ArrayLike | MemoryPolicy) -> Floats:
    """Compute a policy's expected vector return from the start.

    Args:
        model: the model in which it is played.
        policy: integer actions (S,) or probabilities (S, A), which with a horizon may have a
            leading axis for the step. What it says of terminal states is ignored. One that was
            planned on another model must have its states and actions in the same order. Or a
            `MemoryPolicy` that was made for this model.

    Returns:
        The return (d,), in the model's own units and signs.

    Raises:
        ValueError: the policy has the wrong shape, takes an action that is not allowed, or with no
            discount takes over 1e10 steps to end.
        InfiniteReturnError: with no discount and no horizon, the policy collects for ever.
    """
    if isinstance(policy, MemoryPolicy):
        return _memory_return(model, policy)
    flat, given = planner_for(model).flat, np.asarray(policy)
    if given.dtype == object and given.ndim == 0:
        raise TypeError(
            f"policy must be an array of actions or probabilities, not a {type(policy).__name__}; "
            "what the planners give has its exact return in .returns, and rollout plays any policy"
        )
    if isinstance(policy, PolicyArray) and policy.model is not None:
        _require_same_order("state", policy.model.states, model.states)
        _require_same_order("action", policy.model.actions, model.actions)
    by_step = [(), (model.horizon,)] if model.horizon else [()]
    action_shapes = [(*steps, model.n_states) for steps in by_step]
    if given.dtype.kind in "iu" and given.shape in action_shapes:
        pairs = _pairs_of(model, given)
        if model.horizon is not None or model.gamma < 1:
            return planner_for(model).returns(pairs)
        chances = np.zeros(flat.end + 1)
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
    rewards = flat.dynamics.rewards
    for step, row in enumerate(np.broadcast_to(chances, (model.horizon, *model.playable.shape))):
        taken = np.append(mass[:, None] * row, 0.0)
        returns += taken @ rewards[min(step, len(rewards) - 1)]
        mass = model.gamma * (taken @ flat.continuation)
    return returns


def _memory_return(model: MOMDP, policy: MemoryPolicy) -> Floats:
    """Only the policy's own model will do: in another it meets outcomes that have no node."""

    def terms(m: MOMDP) -> list[Any]:
        return [m.gamma, m.horizon, m.initial, m.rewards, *m.outcomes]

    if not all(map(np.array_equal, terms(model), terms(policy.model))):
        raise ValueError(
            "policy has memory and was made for another model, in which alone its return is exact; "
            "play it with rollout"
        )
    chain = policy.as_chain()
    return evaluate(chain, np.zeros(chain.n_states, np.int64))


def _require_same_order(kind: str, planned: Sequence[Any], ours: Sequence[Any]) -> None:
    """Refuse labels that both models have, at different indices. Unlabelled ones go by index."""
    if planned is ours or isinstance(planned, range) or isinstance(ours, range):
        return
    if isinstance(planned, Index) and isinstance(ours, Index) and planned.keys == ours.keys:
        return  # The usual case for learned models, which need not spell out their labels.
    names, our_names = [label_text(x) for x in planned], [label_text(x) for x in ours]
    known = set(our_names)
    for name, our_name in zip(names, our_names, strict=False):
        if name != our_name and name in known:
            raise ValueError(
                f"policy was planned on a model that has {kind} {name!r} where this one has "
                f"{our_name!r}; put the {kind}s in one order (states= and actions= of a model), "
                "or play it with rollout, which matches them by label"
            )


def _pairs_of(model: MOMDP, actions: Ints) -> Ints:
    """A user's actions, checked, as the planners' pairs."""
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
    """A user's probabilities, checked and normalised in place."""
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


def state_returns(model: MOMDP, actions: Ints) -> Floats:
    """The returns (S, d) of stationary actions from every state; NaN where one is infinite."""
    flat, pairs = planner_for(model).flat, _pairs_of(model, actions)
    if model.gamma < 1:
        return evaluate_policy(flat, pairs).returns
    chain, rewards = flat.continuation[pairs], flat.dynamics.rewards[0][pairs]
    cycling = graphs.closed_classes(chain, np.append(flat.ending, True)[pairs]) >= 0
    endless = cycling & (np.abs(rewards) > 1e-15 * flat.reward_scale).any(axis=1)
    returns = evaluate_policy(flat, np.where(cycling, flat.end, pairs)).returns
    returns[graphs.reached_from(chain.T, endless)] = np.nan
    return returns


def _stationary_return(model: MOMDP, chances: Floats) -> Floats:
    """The return of probabilities (S, A), by a linear solve on the states that they reach."""
    flat = planner_for(model).flat
    pairs = np.flatnonzero(chances)
    taken = sparse.csr_array(
        (chances.ravel()[pairs], (pairs // model.n_actions, pairs)),
        shape=(model.n_states, flat.end + 1),
    )
    chain, rewards = taken @ flat.continuation, taken @ flat.dynamics.rewards[0]
    counted = graphs.reached_from(chain, model.initial > 0)
    if model.gamma == 1:
        can_end = model.terminal | ((chances > 0) & flat.ending).any(axis=1)
        cycling = counted & (graphs.closed_classes(chain, can_end) >= 0)
        endless = (np.abs(rewards[cycling]) > 1e-15 * flat.reward_scale).any(axis=0)
        if endless.any():
            refuse_infinite(model.objectives[endless.argmax()], "the policy can cycle for ever")
        counted &= ~cycling
    states = np.flatnonzero(counted)
    onward, reliable = chain_returns(chain[states][:, states], rewards[states], model.gamma)
    if not reliable:
        refuse_slow_ending()
    returns: Floats = model.initial[states] @ onward
    return returns
