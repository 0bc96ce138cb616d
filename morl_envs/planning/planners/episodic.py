"""Planning over a finite horizon: backward induction, on eight preferences at once."""

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import lean, run_on_threads
from morl_envs.planning.planners.base import Optima, Planner, WarmStart
from morl_envs.planning.planners.flat_model import ONE, TIE, Choices, Dynamics
from morl_envs.planning.planners.lanes import (
    LANES,
    aligned,
    filled,
    in_blocks,
    larger,
    load,
    magnitude,
    store,
    where_above,
)


class EpisodicPlanner(Planner):
    """Backward induction, which is exact and needs neither a tolerance nor a warm start."""

    def optimize(
        self,
        weights: Floats,
        tolerance: Floats,
        warm: WarmStart | None = None,
        threshold: Floats | None = None,
    ) -> Optima:
        flat, values = self.flat, np.zeros(len(weights))
        policies = np.empty((len(weights), *flat.policy_shape), dtype=np.int32)

        def solve_rows(rows: slice) -> None:
            by_step = aligned(2, 2 * flat.n_states, LANES)
            options = aligned(2 * flat.n_actions, LANES)
            chosen = aligned(flat.n_states, LANES)
            for index, block in enumerate(in_blocks(weights[rows])):
                first = rows.start + LANES * index
                by_step[:], chosen[:], part = 0.0, 0.0, policies[first : first + LANES]
                # Rewards that cancel leave this much, so a tie at 0 is not lost to rounding.
                rounding = 1e-15 * flat.reward_scale[None] @ np.abs(block)
                _backward_induction(
                    flat.dynamics, flat.choices, block, flat.tie_weights, rounding, by_step,
                    options, chosen, part,
                )  # fmt: skip
                values[first : first + LANES] = flat.initial @ by_step[0, ::2, : len(part)]

        run_on_threads(solve_rows, flat.tasks(range(len(weights)), 2 * flat.policy_shape[0]))
        return Optima(values, np.zeros(len(weights)), policies)

    def returns(self, policy: Ints) -> Floats:
        flat, returns = self.flat, np.zeros(len(self.flat.objectives))
        mass = np.array([flat.initial, np.zeros(flat.n_states)])
        _episodic_returns(flat.dynamics, np.atleast_2d(policy), flat.policy_shape[0], mass, returns)
        return returns


@lean
def _backward_induction(
    dynamics: Dynamics, choices: Choices, weights: Floats, tie_weights: Floats, rounding: Floats,
    values: Floats, options: Floats, chosen: Floats, policies: Ints,
) -> None:  # fmt: skip
    """Fill `policies` (n, H, S) for the first n lanes of `weights` (d, 8).

    `values` (2, 2 S, 8) starts as zeros. Step h writes to `values[h % 2]` each state's value, and
    after it the value for `tie_weights`, by which ties are broken. Any tie that remains goes to the
    next step's action, which gets there soonest. `options` and `chosen` are room to work in.
    """
    n_policies, horizon, n_states = policies.shape
    zero, lowest = filled(chosen, 0.0), filled(chosen, -np.inf)
    for step in range(horizon - 1, -1, -1):
        rewards = dynamics.rewards[step if len(dynamics.rewards) > 1 else 0]
        now, later = values[step % 2], values[1 - step % 2]
        for state in range(n_states):
            pairs, best = choices.pairs[choices.first[state] : choices.first[state + 1]], lowest
            for k in range(len(pairs)):
                pair, value, tie_value = np.uint64(pairs[k]), zero, zero
                entry, end = np.uint64(dynamics.offsets[pair]), dynamics.offsets[pair + ONE]
                while entry < np.uint64(end):
                    chance, place = dynamics.probability[entry], 2 * dynamics.successor[entry]
                    value += chance * load(later, place)
                    tie_value += chance * load(later, place + 1)
                    entry += ONE
                value, tie_value = dynamics.gamma * value, dynamics.gamma * tie_value
                tie_reward = 0.0
                for i in range(len(weights)):
                    value += rewards[pair, i] * load(weights, i)
                    tie_reward += rewards[pair, i] * tie_weights[i]
                store(options, 2 * k, value)
                store(options, 2 * k + 1, tie_value + tie_reward)
                best = larger(value, best)
            # Among the actions above the floor, take the one of highest tie value.
            floor, top = best - TIE * magnitude(best) - load(rounding, 0), lowest
            choice, choice_tie_value = zero, zero
            for k in range(len(pairs)):
                name, tie_value = np.float64(pairs[k]), load(options, 2 * k + 1)
                # The next step's choice gets a head start, and any below the floor is out.
                favoured = tie_value + TIE * magnitude(tie_value) + 1e-300
                rank = where_above(magnitude(name - load(chosen, state)), 0.0, tie_value, favoured)
                rank = where_above(floor, load(options, 2 * k), lowest, rank)
                choice = where_above(rank, top, name, choice)
                choice_tie_value = where_above(rank, top, tie_value, choice_tie_value)
                top = larger(rank, top)
            store(now, 2 * state, best)
            store(now, 2 * state + 1, choice_tie_value)
            store(chosen, state, choice)
            for lane in range(n_policies):
                policies[lane, step, state] = np.int32(chosen[state, lane])


@lean
def _episodic_returns(
    dynamics: Dynamics, policy: Ints, horizon: int, mass: Floats, returns: Floats
) -> None:
    """Add up the `returns` (d,) of the pairs `policy` by moving the start's mass forward.

    `policy` is (H, S), or (1, S) for every step alike.
    `mass` (2, S) holds the start distribution and zeros, and its rows swap roles at each step.
    """
    for step in range(horizon):
        pairs, goes_on = policy[step if len(policy) > 1 else 0], False
        rewards = dynamics.rewards[step if len(dynamics.rewards) > 1 else 0]
        now, later = mass[step % 2], mass[1 - step % 2]
        for state in range(len(now)):
            if now[state] > 0:
                pair, goes_on = pairs[state], True
                for i in range(len(returns)):
                    returns[i] += now[state] * rewards[pair, i]
                for entry in range(dynamics.offsets[pair], dynamics.offsets[pair + 1]):
                    share = dynamics.gamma * dynamics.probability[entry]
                    later[dynamics.successor[entry]] += now[state] * share
                now[state] = 0.0
        if not goes_on:
            break
