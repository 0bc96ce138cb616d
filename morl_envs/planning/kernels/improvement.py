"""The improvement step of policy iteration."""

from typing import Any

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import internal, lean
from morl_envs.planning.kernels.lanes import larger, smaller
from morl_envs.planning.kernels.rows import ONE, Choices, Dynamics

_LONGEST_STAY = 0.99
ROUNDING = 2e-14
"""The error of an evaluation, relative to the largest value of any state."""
_NEGLIGIBLE_GAIN = 1e-9


@lean
def improve(
    dynamics: Dynamics,
    choices: Choices,
    rewards: Floats,
    values: Floats,
    policy: Ints,
    scale: float,
    noise: float,
    sweeps: int,
) -> bool:
    """Gauss-Seidel sweeps, to and fro, from the values of `policy`, which they improve in place.

    An action changes only for a gain that cannot be rounding, so ties never lead into a cycle.
    That is judged by the relative `noise`, and by `scale`, the size of the largest value. Returns
    whether any changed. Only `sweeps` of them try every action. After each of those, about as much
    work goes into cheap ones that follow the policy, which spares exact evaluations.
    """
    n_states, idle = len(values), 0
    period = len(choices.pairs) // n_states | 1
    for sweep in range((sweeps - 1) * period + 1):
        changed, searching = False, sweep % period == 0
        for position in range(n_states):
            state = np.uint64(position if sweep % 2 else n_states - 1 - position)
            current = best = _action_value(dynamics, rewards, values, policy[state])
            k, stop = np.uint64(choices.first[state]), np.uint64(choices.first[state + ONE])
            rival = policy[state]
            while searching and k < stop:
                pair, k = choices.pairs[k], k + ONE
                value = (
                    current
                    if pair == policy[state]
                    else _action_value(dynamics, rewards, values, pair)
                )
                best, rival = (value if value > best else best), (pair if value > best else rival)
            # One huge penalty must not hide the gains in states that avoid it.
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
                stay = smaller(dynamics.gamma * stay, _LONGEST_STAY)
                current += (current - values[state]) * stay / (1 - stay)
            values[state] = current
        if searching:
            idle = 0 if changed else idle + 1
            if idle > 1 or (idle and not sweep):
                return sweep > 0
    return True


@internal
def _action_value(dynamics: Dynamics, rewards: Floats, values: Floats, pair: Any) -> float:
    """Two sums, since with one each entry of a long row would wait for the last."""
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
