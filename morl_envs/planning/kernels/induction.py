"""Backward induction, on eight preferences at once."""

from typing import Any

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import compiled, inlined, internal
from morl_envs.planning.kernels.lanes import (
    LANES,
    add_scaled,
    lanes_array,
    larger,
    load,
    magnitude,
    spread,
    store,
    subtract,
    where_above,
)
from morl_envs.planning.kernels.rows import TIE, Choices, Dynamics, future_of, lookahead, reward_of


@internal
def _block_of(preferences: Floats, first: int) -> Floats:
    """The preferences from `first` on, one a lane; the last fills any lanes left over."""
    weights = lanes_array(preferences.shape[1])
    for lane in range(LANES):
        for i in range(preferences.shape[1]):
            weights[i, lane] = preferences[min(first + lane, len(preferences) - 1), i]
    return weights


@inlined
def _action_value(
    dynamics: Dynamics, step: int, pair: Any, weights: Floats, values: Floats, ahead: Any
) -> Any:
    reward = reward_of(dynamics, step, pair, weights)
    coming = min(np.uint64(pair) + ahead, np.uint64(len(dynamics.offsets) - 1))
    return add_scaled(reward, dynamics.gamma, future_of(dynamics, pair, values, coming))


@compiled
def backward_induction(
    dynamics: Dynamics,
    choices: Choices,
    initial: Floats,
    preferences: Floats,
    tie_weights: Floats,
    start_values: Floats,
    policies: Ints,
) -> None:
    """Backward induction for each preference; `policies` is (n, H, S).

    Ties go to the best action for `tie_weights`, and then to the next step's action, which is the
    one that gets there soonest.
    """
    _, horizon, n_states = policies.shape
    widest = 1
    for state in range(n_states):
        widest = max(widest, choices.first[state + 1] - choices.first[state])
    options, scratch, zero = lanes_array(2 * widest), lanes_array(1), spread(0.0)
    unusable, ahead = spread(-np.inf), lookahead(dynamics)
    for first in range(0, len(preferences), LANES):
        used = min(LANES, len(preferences) - first)
        weights, others = _block_of(preferences, first), _block_of(tie_weights, 0)
        values, new_values = lanes_array(n_states), lanes_array(n_states)
        extras, new_extras = lanes_array(n_states), lanes_array(n_states)
        later = lanes_array(n_states)
        for step in range(horizon - 1, -1, -1):
            reward_step = min(step, len(dynamics.rewards) - 1)
            for state in range(n_states):
                begin, best = choices.first[state], unusable
                count = choices.first[state + 1] - begin
                for k in range(count):
                    pair = choices.pairs[begin + k]
                    value = _action_value(dynamics, reward_step, pair, weights, values, ahead)
                    store(options, 2 * k, value)
                    store(
                        options,
                        2 * k + 1,
                        _action_value(dynamics, reward_step, pair, others, extras, ahead),
                    )
                    best = larger(value, best)
                floor = add_scaled(best, -TIE, magnitude(best))
                chosen, top, chosen_extra = zero, unusable, zero
                for k in range(count):
                    name, extra = (
                        spread(np.float64(choices.pairs[begin + k])),
                        load(options, 2 * k + 1),
                    )
                    distance = subtract(name, load(later, state))
                    favoured = add_scaled(extra, TIE, magnitude(extra))
                    favoured = add_scaled(favoured, 1e-300, spread(1.0))
                    rank = where_above(magnitude(distance), zero, extra, favoured)
                    rank = where_above(floor, load(options, 2 * k), unusable, rank)
                    chosen = where_above(rank, top, name, chosen)
                    chosen_extra = where_above(rank, top, extra, chosen_extra)
                    top = larger(rank, top)
                store(new_values, state, best)
                store(new_extras, state, chosen_extra)
                store(later, state, chosen)
                for lane in range(used):
                    policies[first + lane, step, state] = np.int32(later[state, lane])
            values, new_values, extras, new_extras = new_values, values, new_extras, extras
        start = zero
        for state in range(n_states):
            start = add_scaled(start, initial[state], load(values, state))
        store(scratch, 0, start)
        for lane in range(used):
            start_values[first + lane] = scratch[0, lane]


@compiled
def episodic_returns(dynamics: Dynamics, policy: Ints, initial: Floats) -> Floats:
    """The return (d,) of the pairs `policy` (H, S), by following the start's mass forward."""
    returns = np.zeros(dynamics.rewards.shape[2])
    mass = initial.copy()
    for step in range(len(policy)):
        reward_step, onward = min(step, len(dynamics.rewards) - 1), np.zeros(len(mass))
        for state in range(len(mass)):
            if mass[state] > 0:
                pair = policy[step, state]
                for i in range(len(returns)):
                    returns[i] += mass[state] * dynamics.rewards[reward_step, pair, i]
                for entry in range(dynamics.offsets[pair], dynamics.offsets[pair + 1]):
                    share = dynamics.gamma * dynamics.probability[entry]
                    onward[dynamics.successor[entry]] += mass[state] * share
        mass = onward
    return returns
