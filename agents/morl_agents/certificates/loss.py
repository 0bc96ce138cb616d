"""A bound on what one policy loses for one preference.

V* - V^π is the optimal value of the true model with π's advantages as its rewards. So it is enough
to bound the advantages, in which much of the error cancels. The docs have the proof.
"""

from typing import Any

import numpy as np

from morl_agents.certificates.confidence import END, Bound, ConfidenceSet
from morl_envs._support.arrays import Floats, Ints
from morl_envs.model.momdp import MOMDP

_MOST_ADVANTAGES = 20_000_000
# Cancelling errors inverts a dense matrix, with a row for each step and state.
_MOST_NODES = 2_000
_WORK_TO_CANCEL = 2_000_000_000
_OVERHEAD = 10_000_000  # What the calls of one bound cost, in operations.
# Rounding would spoil the inverse for a policy that takes more steps than this to end.
_MOST_STEPS = 1e6


def loss_bound(
    confidence: ConfidenceSet, weights: Floats, policy: Ints, bonus: Floats | None = None
) -> float:
    """The most that `policy` can lose to any other for signed weights, over the confidence set.

    Args:
        confidence: the possible models.
        weights: (d,).
        policy: actions (S,) or (steps, S).
        bonus: (steps, S, A). The other policy gets this much more for each action, and -inf
            rules an action out. Above 0 it needs a discount or a horizon.
    """
    confidence, model = confidence.within_space(), confidence.model
    policy = np.broadcast_to(policy, (model.horizon or 1, model.n_states))
    best, low = confidence.upper(weights), confidence.upper(-weights, policy)
    # No bonuses can add up to more than this.
    margin = 0.0 if bonus is None else bonus.max(initial=0.0) * longest_episode(model)
    width = max(best.value + low.value, 0.0) + margin
    if policy.size * model.n_actions > _MOST_ADVANTAGES:
        return width
    advantages = _advantages(confidence, confidence.upper(weights, policy), low, policy)
    np.put_along_axis(advantages, policy[..., None], 0.0, axis=2)
    if bonus is not None:
        advantages += bonus
    # Where no mask has been seen, it is not known which action the policy takes.
    advantages[:, ~confidence.live] = np.inf
    problem = best.problem._replace(
        rewards=advantages.reshape(len(policy), -1),
        caps=best.problem.caps + low.problem.caps + margin,
        tolerance=1e-6 * width * max(1 - model.gamma, 1e-4),
    )
    ceilings = best.values + low.values + margin
    if model.horizon:
        ceilings[-1], problem.caps[-1] = 0.0, 0.0
    bound = confidence.maximize(problem, ceilings)
    if bound.value <= 0 or _tends_to_zero(confidence, bound, policy, small=2e-6 * width):
        return 0.0
    return min(width, bound.value + confidence.tolerance(weights) / 100)


def longest_episode(model: MOMDP) -> float:
    """The most steps that count in full. With no discount and no horizon it is only large."""
    return model.horizon or 1 / max(1 - model.gamma, 1e-6)


def cost_of_loss_bound(confidence: ConfidenceSet) -> float:
    """About the operations that cancelling errors takes; infinite where it is left out."""
    model = confidence.model
    steps = model.horizon or 1
    nodes = steps * model.n_states
    products = nodes * steps * confidence.chances.nnz
    if nodes > _MOST_NODES or products > _WORK_TO_CANCEL:
        return np.inf
    return float(_OVERHEAD + nodes**3 / 10 + products + 10 * (model.n_actions + 5) * nodes**2)


def _advantages(confidence: ConfidenceSet, high: Bound, low: Bound, policy: Ints) -> Floats:
    """(steps, S, A): upper bounds on the advantages, given those on V^π and on -V^π."""
    model, allowed = confidence.model, confidence.rows.allowed
    q = high.problem.rewards + model.gamma * confidence.best_cases(high.values[1:])[:, :-1]
    advantages: Floats = q.reshape(-1, *allowed.shape) + low.values[:-1, :END, None]
    nodes, n_actions = policy.size, model.n_actions
    if cost_of_loss_bound(confidence) == np.inf:
        return advantages

    # A node is a (step, state), and the occupancy is M = (I - γ P̂_π)⁻¹.
    taken = np.arange(nodes) * n_actions + policy.ravel()
    try:
        occupancy = np.linalg.inv(np.eye(nodes) - confidence.moves[taken].toarray())
    except np.linalg.LinAlgError:  # With no discount, the policy never ends from some state.
        return advantages
    if not np.abs(occupancy).sum(axis=1).max() < _MOST_STEPS:
        return advantages

    middle, radius = _effective_rewards(confidence, high, low, occupancy, taken)
    rounding = 1e-12 * occupancy @ np.abs(middle[taken])
    for action, moves in enumerate(confidence.moves_by_action):
        own = slice(action, None, n_actions)
        change = moves @ occupancy - occupancy
        bound = (middle + radius)[own] + change @ middle[taken] + np.abs(change) @ radius[taken]
        bound = np.where(np.abs(bound) <= rounding, 0.0, bound).reshape(policy.shape)
        advantages[..., action] = np.minimum(advantages[..., action], bound)
    return advantages


def _effective_rewards(
    confidence: ConfidenceSet, high: Bound, low: Bound, occupancy: Floats, taken: Ints
) -> tuple[Floats, Floats]:
    """The middle and the radius of η = r + γ (P - P̂) V^π, for each step and pair.

    Paid η, the empirical dynamics give the true values: V^π = M η_π. And η depends on V^π only up
    to a constant κ, so bounds on η and on V^π - κ narrow each other in turn.
    """
    model, live, chances = confidence.model, confidence.live, confidence.chances
    deviations = confidence.deviations

    def most(rewards: Floats, above: Floats, below: Floats) -> Any:
        """The largest η, where each next value is at least `-below` and at most `above`."""
        values, radius = (above - below) / 2, (above + below) / 2
        values[:, -1] = above[:, -1]
        error = confidence.best_cases(values) + (deviations @ radius.T - chances @ values.T).T
        return (rewards + model.gamma * error[:, :-1]).ravel()

    # κ is a typical state's value at each step, so the error that most states share drops out.
    by_step = occupancy.reshape(-1, model.n_states, len(occupancy))
    if model.horizon:
        by_step = np.concatenate([by_step[1:], np.zeros_like(by_step[:1])])
    typical = np.median(by_step[:, live], axis=1, keepdims=True) if live.any() else by_step[:, :1]
    centred = np.concatenate([by_step[:, live] - typical, -typical], axis=1)
    columns = np.append(live, [True, False])

    def narrowed(bound: Bound, centred: Floats) -> Floats:
        """The bound less κ. The end is worth 0, so the last column of `centred` bounds -κ."""
        values = bound.values[1:] + centred[:, -1:]
        values[:, columns] = np.minimum(values[:, columns], centred)
        if confidence.rows.closed:
            values[:, -1] = values[:, : model.n_states + confidence.rows.may_end].max(axis=1)
        return values

    above, below, top, bottom = high.values[1:], low.values[1:], np.inf, -np.inf
    for _ in range(5):
        top = np.minimum(top, most(high.problem.rewards, above, below))
        bottom = np.maximum(bottom, -most(low.problem.rewards, below, above))
        middle, radius = (top + bottom) / 2, np.abs(top - bottom) / 2
        value, error = centred @ middle[taken], np.abs(centred) @ radius[taken]
        above, below = narrowed(high, error + value), narrowed(low, error - value)
    return middle, radius


def _tends_to_zero(confidence: ConfidenceSet, bound: Bound, policy: Ints, small: float) -> bool:
    """Whether the loss is 0, which an iteration from above can only approach.

    It is, if setting the small values to 0 gives the start 0, and one more sweep raises none of
    them. With no discount the other actions must be worse, as a tie may be a cycle that gains.
    """
    model = confidence.model
    if model.horizon or bound.value > small:
        return False
    zero = bound.values[:1] <= small
    means = confidence.best_cases(np.where(zero, 0.0, bound.values[:1]))[0]
    gain = (bound.problem.rewards[0] + model.gamma * means[:-1]).reshape(model.n_states, -1)
    raises = gain > 0
    if model.gamma == 1:
        raises |= (gain == 0) & (np.arange(model.n_actions) != policy[0, :, None])
    unlisted = not confidence.rows.closed and zero[0, -1]
    raised = (raises & confidence.rows.allowed)[zero[0, :END]].any()
    return bool(means[-1] <= 0 and not raised and not unlisted)
