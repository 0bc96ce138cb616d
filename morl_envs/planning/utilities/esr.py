"""ESR, the most expected utility: backward induction on (step, state, return so far)."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from morl_envs._support.arrays import Floats, Ints, frozen, offsets_of, row_of_each
from morl_envs._support.errors import Message, Option, TooLargeError
from morl_envs._support.memory import require_memory
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.memory_policy import Controller, MemoryPolicy
from morl_envs.planning.solving import planner_for
from morl_envs.planning.utilities.named import Utility

MAX_OUTCOMES = 20_000_000
_ROUNDING = 1e-12
# Returns that agree in this many binary digits, or 12 decimal ones, count as one.
_BITS = 40


class _Layer(NamedTuple):
    """The n nodes of one step. Node i and action a have row `i * A + a`."""

    states: Ints
    so_far: Floats
    on_ending: Floats
    """(n * A,): the expected utility from the outcomes that end the episode."""
    onward: Any
    """A CSR array (n * A, nodes of the next step) of the other outcomes' probabilities."""


def solve_esr(
    model: MOMDP, utility: Utility, max_outcomes: int
) -> tuple[float, Floats, MemoryPolicy]:
    """The optimal E[u(return)], the optimal policy's expected return, and that policy."""
    if model.horizon is None:
        raise ValueError(
            Message(
                "ESR needs a horizon, since it follows every return that an episode can have; use ",
                Option("model.replace(horizon=...)", flag="a run made with --horizon"),
                ", or ",
                Option("criterion", "ser"),
            )
        )
    if model.rewards_are_means:
        raise ValueError(
            Message(
                "ESR needs the distribution of rewards, and this model has only their means; give "
                "a row for each reward with MOMDP.from_outcomes, round the rewards to a few values "
                "and learn again, or use ",
                Option("criterion", "ser"),
            )
        )
    starts = np.flatnonzero((model.initial > 0) & ~model.terminal)
    layers = _unfold(model, utility, starts, max_outcomes)

    # Among equally good actions, take the one with the most of all objectives together.
    ties = planner_for(model).flat.tie_weights
    values, returns = np.zeros(0), np.zeros((0, model.n_objectives))
    firsts = offsets_of(np.array([len(layer.states) for layer in layers], int))
    blocks = []
    for step, layer in reversed(list(enumerate(layers))):
        n, playable = len(layer.states), model.playable[layer.states]
        q = np.where(playable, (layer.on_ending + layer.onward @ values).reshape(n, -1), -np.inf)
        values = q.max(axis=1)
        tied = playable & (q >= (values - _ROUNDING * np.abs(values))[:, None])
        rewards = (model.rewards[step] if model.rewards.ndim == 4 else model.rewards)[layer.states]
        q_returns = rewards + model.gamma * (layer.onward @ returns).reshape(rewards.shape)
        actions = np.where(tied, q_returns @ ties, -np.inf).argmax(axis=1)
        returns = q_returns[np.arange(n), actions]
        taken = layer.onward[np.arange(n) * model.n_actions + actions]
        lengths, children = np.diff(taken.indptr), firsts[step + 1] + taken.indices
        blocks.append(Controller.of(step, layer.states, actions, layer.so_far, lengths, children))

    value = float(model.initial[starts] @ values)
    if (over_at_once := model.initial[model.terminal].sum()) > 0:
        value += over_at_once * float(utility(np.zeros((1, model.n_objectives)))[0])
    controller = Controller.joined(blocks[::-1])
    for array in controller:
        frozen(array)
    policy = MemoryPolicy(model, "return so far", controller, frozen(np.arange(len(starts))))
    return value, model.initial[starts] @ returns, policy


def _unfold(model: MOMDP, utility: Utility, starts: Ints, max_outcomes: int) -> list[_Layer]:
    """Follow every action and outcome from the start, merging the histories that agree."""
    outcomes, n_actions, d = model.outcomes, model.n_actions, model.n_objectives
    states, so_far = starts, np.zeros((len(starts), d))
    layers: list[_Layer] = []
    followed = 0
    for step in range(model.horizon or 0):
        pairs = (states[:, None] * n_actions + np.arange(n_actions)).ravel()
        offsets = offsets_of(outcomes.offsets[pairs + 1] - outcomes.offsets[pairs])
        followed += max(offsets[-1], len(pairs))
        if followed > max_outcomes:
            raise TooLargeError(
                f"ESR has {len(states):,} distinct states and returns at step {step} of "
                f"{model.horizon}, past the limit of {max_outcomes:,} outcomes in all; use "
                "a shorter horizon, gamma 1 with rewards of fewer values, or a larger max_outcomes"
            )
        require_memory(
            offsets[-1] * (80.0 + 40 * d), f"step {step} of ESR", "use a shorter horizon"
        )
        row = row_of_each(offsets)
        entry = outcomes.offsets[pairs[row]] + np.arange(len(row)) - offsets[row]
        if outcomes.reward is None:
            table, index = model.rewards.reshape(-1, model.playable.size, d), pairs[row]
        else:
            table, index = outcomes.reward.reshape(-1, len(outcomes.probability), d), entry
        rewards = table[min(step, len(table) - 1)][index]
        after = so_far[row // n_actions] + model.gamma**step * rewards

        chance = outcomes.probability[entry]
        ends = outcomes.terminated[entry] | (step + 1 == model.horizon)
        earned = chance[ends] * utility(_as_decimals(after[ends])) if ends.any() else np.zeros(0)
        reached, after = outcomes.next_state[entry[~ends]].astype(np.int64), after[~ends]
        first, node = _distinct(reached, after)
        onward = sparse.csr_array((chance[~ends], (row[~ends], node)), (len(pairs), len(first)))
        on_ending = np.bincount(row[ends], earned, len(pairs)).astype(np.float64)
        layers.append(_Layer(states, so_far, on_ending, onward))
        states, so_far = reached[first], after[first]
        if not len(states):
            break
    return layers


def _as_decimals(returns: Floats) -> Floats:
    """Undo the rounding of sums such as 0.1 + 0.7, which would miss a threshold at 0.8."""
    decimals, noise = returns.round(9), _ROUNDING * np.abs(returns).max(axis=0, initial=0.0)
    return np.where(np.abs(decimals - returns) <= noise, decimals, returns)


def _distinct(states: Ints, returns: Floats) -> tuple[Ints, Ints]:
    """Group equal (state, return) rows: one row of each group, and each row's group."""
    key = states
    for column in _as_decimals(returns).T:
        # Each is rounded relative to its own size, so that a huge return merges no small ones.
        mantissa, exponent = np.frexp(column)
        rounded = np.ldexp(np.rint(np.ldexp(mantissa, _BITS)), exponent - _BITS)
        levels, level = np.unique(rounded, return_inverse=True)
        keys, key = np.unique(key * len(levels) + level, return_inverse=True)
    rows = np.zeros(len(keys), np.int64)
    rows[key] = np.arange(len(key))
    return rows, key
