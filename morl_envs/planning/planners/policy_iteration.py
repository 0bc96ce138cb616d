"""Exact policy iteration for one preference at a time, and the breaking of ties."""

from collections.abc import Callable
from typing import Any

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import internal, lean
from morl_envs.planning.planners.flat_model import (
    ONE,
    ROUNDING,
    TIE,
    Choices,
    Dynamics,
    FlatModel,
    kept,
)
from morl_envs.planning.planners.lanes import larger, smaller
from morl_envs.planning.planners.policy_evaluation import Evaluation, evaluate_policy

_MOST_IMPROVING_SWEEPS = 200
# With no discount: the least relative gain that counts, and the steps that ties allow rounding for.
_UNDISCOUNTED_NOISE, _LONG_EPISODE = 1e-12, 1e6
# That relative margin never hides a larger gain than this, unless rounding would too.
_NEGLIGIBLE_GAIN = 1e-9
# A state's chance of staying put counts up to this, since dividing by the rest magnifies rounding.
_LONGEST_STAY = 0.99

Screen = Callable[[Floats, Choices, Ints, Ints], tuple[Ints, Choices]]
"""Vets an improvement. It takes the weights, the choices, the old policy and the new one, and
returns the policy to go on with and the choices that are left."""


def iterate_policies(
    flat: FlatModel, choices: Choices, weights: Floats, best: Evaluation, screen: Screen | None
) -> Evaluation:
    """Improve and evaluate in turns, from `best`, until no action changes."""
    rewards = flat.scalar_rewards(weights)
    noise = ROUNDING if flat.gamma < 1 else _UNDISCOUNTED_NOISE
    sweeps = max(2, flat.solve_work // flat.sweep_work // 2)
    limit = float(flat.ordinary_limit(weights))
    reliable_by_policy: dict[int, bool] = {}
    # Rounding could make two equally good policies each look better than the other.
    while (fingerprint := hash(best.policy.tobytes())) not in reliable_by_policy:
        reliable_by_policy[fingerprint] = best.reliable
        policy, values = best.policy.copy(), best.returns @ weights
        sizes = np.abs(best.returns) @ np.abs(weights)
        scale = float(sizes.max(initial=0.0, where=sizes <= limit))
        sweeps = min(sweeps, _MOST_IMPROVING_SWEEPS)
        if not _improve(
            flat.dynamics, choices, rewards, values, policy, scale, limit, noise, sweeps
        ):
            return best
        if screen is not None:
            policy, remaining = screen(weights, choices, best.policy, policy)
            if remaining is not choices:
                choices, reliable_by_policy = remaining, {}
        best = evaluate_policy(flat, policy)
        # Many rounds mean that values spread slowly, and sweeps spread them more cheaply.
        sweeps += len(reliable_by_policy) // 2
    return best._replace(reliable=all(reliable_by_policy.values()))


def solve_exactly(
    flat: FlatModel, choices: Choices, weights: Floats, start: Evaluation, screen: Screen | None
) -> Evaluation:
    """An optimal policy whose return no other optimal one dominates.

    Where the weights ignore an objective, policy iteration runs again, among the optimal actions
    alone, for the sum of all objectives.
    """
    best = iterate_policies(flat, choices, weights, start, screen)
    if not flat.ignores_an_objective(weights):
        return best
    values, sizes = best.returns @ weights, np.abs(best.returns) @ np.abs(weights)
    q = flat.scalar_rewards(weights) + flat.gamma * (flat.continuation @ values)
    shortfall = np.repeat(q[best.policy], np.diff(choices.first)) - q[choices.pairs]
    # A near tie costs a little at every step, so what it costs in all is checked afterwards.
    steps = 1 / (1 - flat.gamma) if flat.gamma < 1 else _LONG_EPISODE
    scale = np.maximum(sizes, sizes.max(initial=0.0, where=sizes <= flat.ordinary_limit(weights)))
    least = values - max(10 * TIE, 1e-15 * steps) * sizes - ROUNDING * scale
    scale_by_choice = np.repeat(scale, np.diff(choices.first))
    for strictness in (1, 1e-2, 1e-4, 0):
        tied = shortfall <= strictness * TIE * scale_by_choice
        if tied.sum() == flat.n_states:  # Each state has one choice left.
            break
        rival = iterate_policies(flat, kept(choices, tied), flat.tie_weights, best, screen)
        if (rival.returns @ weights >= least).all():
            return rival._replace(reliable=best.reliable and rival.reliable)
    return best


@lean
def _improve(
    dynamics: Dynamics,
    choices: Choices,
    rewards: Floats,
    values: Floats,
    policy: Ints,
    scale: float,
    limit: float,
    noise: float,
    sweeps: int,
) -> bool:
    """Gauss-Seidel sweeps, to and fro, from the values of `policy`, which they improve in place.

    An action changes only for a gain that cannot be rounding, so ties never lead into a cycle.

    Args:
        scale: the size of the largest value, leaving out those above `limit`.
        limit: values above this are due to outliers, and must not hide the gains of other states.
        noise: the relative gain that counts as rounding.
        sweeps: how many try every action. After each, about as much work goes into cheap sweeps
            that only follow the policy, which spares exact evaluations.

    Returns:
        Whether any action changed.
    """
    n_states, idle = len(values), 0
    period = len(choices.pairs) // n_states | 1  # Odd, so that searching sweeps change direction.
    for sweep in range((sweeps - 1) * period + 1):
        changed, searching = False, sweep % period == 0
        for position in range(n_states):
            state = np.uint64(position if sweep % 2 else n_states - 1 - position)
            current = best = _action_value(dynamics, rewards, values, policy[state])
            k, stop = np.uint64(choices.first[state]), np.uint64(choices.first[state + ONE])
            rival = policy[state]
            while searching and k < stop:
                pair, k = choices.pairs[k], k + ONE
                if pair != policy[state]:
                    value = _action_value(dynamics, rewards, values, pair)
                    rival = pair if value > best else rival
                    best = larger(value, best)
            if abs(best) <= limit:
                scale = larger(scale, abs(best))
            margin = larger(noise * abs(best), ROUNDING * scale)
            margin = larger(margin, smaller(noise * scale, _NEGLIGIBLE_GAIN))
            if best > current + margin:
                policy[state], current, changed = rival, best, True
            if current > values[state] + margin:
                # Count all the stays in this state at once, so that values spread quickly.
                stay, (entry, end) = 0.0, _entries(dynamics, policy[state])
                while entry < end:
                    if np.uint32(dynamics.successor[entry]) == state:
                        stay += dynamics.probability[entry]
                    entry += ONE
                if stay > 0:
                    stay = smaller(dynamics.gamma * stay, _LONGEST_STAY)
                    current += (current - values[state]) * (stay / (1 - stay))
            values[state] = current
        if searching:
            if sweep == 0 and not changed:
                return False
            idle = 0 if changed else idle + 1
            if idle == 2:
                break
    return True


@internal
def _action_value(dynamics: Dynamics, rewards: Floats, values: Floats, pair: Any) -> float:
    """Q of one pair. It keeps two partial sums, so that additions need not wait for each other."""
    (entry, end), even, odd = _entries(dynamics, pair), 0.0, 0.0
    while entry < end:
        successor = np.uint32(dynamics.successor[entry])
        even, odd = odd, even + dynamics.probability[entry] * values[successor]
        entry += ONE
    return float(rewards[np.uint32(pair)] + dynamics.gamma * (even + odd))


@internal
def _entries(dynamics: Dynamics, pair: Any) -> tuple[Any, Any]:
    row = np.uint64(pair)
    return np.uint64(dynamics.offsets[row]), np.uint64(dynamics.offsets[row + ONE])
