"""The compiled sweeps of dynamic programming.

Sweeps treat eight preferences at once. A state's eight values fill one cache line, and a successor
costs one vector multiply-add. numba does not vectorise so short a loop, so `_Lanes` gives it LLVM's
own vector type, which LLVM lowers to whatever the processor has.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from morl_envs.arrays import Floats, Ints
from morl_envs.compiled import compiled, inlined

LANES = 8
# A residual this small beside the values is rounding, and further sweeps cannot reduce it.
_ROUNDING = 2e-15
TIE = 1e-12
"""Action values this close, relative to the size of the values, count as equal."""


class Dynamics(NamedTuple):
    """Sparse rows, one a pair, of the outcomes after which the episode goes on.

    The last row is the *end* pair, which pays nothing and has no successor.
    """

    offsets: Ints
    successor: Ints
    probability: Floats
    rewards: Floats
    """(steps, pairs, d), with one step where rewards do not depend on it."""
    gamma: float
    leaks: bool
    """Whether any outcome terminates."""


class Choices(NamedTuple):
    """State s may take `pairs[first[s]:first[s + 1]]`; the end pair, if there, comes last."""

    first: Ints
    pairs: Ints


# Eight float64 values in vector registers

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LanesType = type("_LanesType", (types.Type,), {"__module__": __name__})
_Lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operation(result: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic that is `emit(builder, *arguments)`; an array arrives as a pointer to lanes."""

    def typer(_: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            arguments = []
            for i, kind in enumerate(kinds):
                argument = builder.extract_value(packed[0], i)
                if isinstance(kind, types.Array):
                    data = context.make_array(kind)(context, builder, argument).data
                    argument = builder.bitcast(data, _VECTOR.as_pointer())
                elif isinstance(kind, types.Integer):
                    argument = context.cast(builder, argument, kind, types.intp)
                arguments.append(argument)
            value = emit(builder, *arguments)
            return context.get_dummy_value() if result is types.void else value

        return result(types.StarArgTuple.from_types(kinds)), generate

    return intrinsic(typer)


def _emit_spread(builder: Any, scalar: Any) -> Any:
    lane = builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), LANES)(None))


def _emit_where_above(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), then, otherwise)


_FUSED = ("contract",)
_spread = _operation(_Lanes, _emit_spread)
_where_above = _operation(_Lanes, _emit_where_above)
_max = _operation(_Lanes, lambda b, x, y: _emit_where_above(b, x, y, x, y))
_min = _operation(_Lanes, lambda b, x, y: _emit_where_above(b, y, x, x, y))
_subtract = _operation(_Lanes, lambda b, x, y: b.fsub(x, y))
_load = _operation(_Lanes, lambda b, rows, i: b.load(b.gep(rows, [i]), align=8))
_store = _operation(types.void, lambda b, rows, i, x: b.store(x, b.gep(rows, [i]), align=8))
_add_scaled = _operation(
    _Lanes,
    lambda b, total, scale, x: b.fadd(
        total, b.fmul(_emit_spread(b, scale), x, flags=_FUSED), flags=_FUSED
    ),
)


@compiled
def _lanes_array(rows: int) -> Floats:
    """Zeros (rows, LANES), with each row on a cache line of its own."""
    buffer = np.zeros((rows + 1) * LANES)
    skip = (LANES - np.int64(buffer.ctypes.data) // 8 % LANES) % LANES
    return buffer[skip : skip + rows * LANES].reshape(rows, LANES)


@compiled
def _block_of(preferences: Floats, first: int) -> Floats:
    """The preferences from `first` on, one a lane; the last fills any lanes left over."""
    weights = _lanes_array(preferences.shape[1])
    for lane in range(LANES):
        for i in range(preferences.shape[1]):
            weights[i, lane] = preferences[min(first + lane, len(preferences) - 1), i]
    return weights


@inlined
def _action_value(dynamics: Dynamics, step: int, pair: Any, weights: Floats, values: Floats) -> Any:
    """w·r + γ P V of one pair, in each lane. Unsigned indices spare numba's test for negatives."""
    row = np.uint64(pair)
    paid, future = _spread(0.0), _spread(0.0)
    for i in range(np.uint64(len(weights))):
        paid = _add_scaled(paid, dynamics.rewards[np.uint64(step), row, i], _load(weights, i))
    entry, end = np.uint64(dynamics.offsets[row]), np.uint64(dynamics.offsets[row + np.uint64(1)])
    while entry < end:
        successor = _load(values, dynamics.successor[entry])
        future = _add_scaled(future, dynamics.probability[entry], successor)
        entry += np.uint64(1)
    return _add_scaled(paid, dynamics.gamma, future)


# No horizon


@compiled
def _sweep(
    dynamics: Dynamics, choices: Choices, weights: Floats, old: Floats, new: Floats, report: Floats
) -> None:
    """One Bellman sweep. `report` gets the least and most residual, and the largest |value|."""
    zero = _spread(0.0)
    least = zero if dynamics.leaks else _spread(np.inf)
    most, size = _subtract(zero, least), zero
    end = len(dynamics.offsets) - 2
    for state in range(len(old)):
        if choices.pairs[choices.first[state]] == end:
            continue
        best = _spread(-np.inf)
        for k in range(choices.first[state], choices.first[state + 1]):
            best = _max(_action_value(dynamics, 0, choices.pairs[np.uint64(k)], weights, old), best)
        _store(new, state, best)
        residual = _subtract(best, _load(old, state))
        least, most = _min(residual, least), _max(residual, most)
        size = _max(_max(best, _subtract(zero, best)), size)
    _store(report, 0, _min(least, _spread(1e300)))
    _store(report, 1, _max(most, _spread(-1e300)))
    _store(report, 2, size)


@compiled
def _iterate(
    dynamics: Dynamics,
    choices: Choices,
    weights: Floats,
    values: Floats,
    tolerance: Floats,
    budget: int,
    patient: bool,
) -> tuple[Floats, Floats, Floats]:
    """Sweep until MacQueen's bounds are `tolerance` apart, or `budget` sweeps cannot get there.

    Returns the last iterate, the shift that centres it between the bounds, and the bounds' distance
    (infinite in a lane that did not converge). With γ = 1 only a fixed point converges. Unless
    `patient`, it gives up as soon as the rate so far says that the budget will not do.
    """
    spare, report = _lanes_array(len(values)), _lanes_array(3)
    shift, width = np.zeros(LANES), np.zeros(LANES)
    discounted = dynamics.gamma < 1
    reach = dynamics.gamma / (1 - dynamics.gamma) if discounted else 0.0
    earlier = np.inf
    for sweep in range(1, budget + 1):
        _sweep(dynamics, choices, weights, values, spare, report)
        values, spare = spare, values
        excess = 0.0
        for lane in range(LANES):
            span = max(report[1, lane] - report[0, lane], 0.0)
            enough = _ROUNDING * report[2, lane] + 1e-300
            if discounted:
                enough = max(enough, tolerance[lane] / max(reach, 1.0))
            shift[lane] = reach * (report[0, lane] + report[1, lane]) / 2
            width[lane] = reach * span if span <= enough else np.inf
            excess = max(excess, span / enough)
        if excess <= 1:
            break
        if sweep % 16 == 0 and not patient:
            if np.log(excess) > np.log(earlier / excess) * (budget - sweep) / 16:
                break
            earlier = excess
    return values, shift, width


@compiled
def optimize_blocks(
    dynamics: Dynamics,
    choices: Choices,
    initial: Floats,
    preferences: Floats,
    tolerance: Floats,
    budget: int,
    patient: bool,
    known_values: Floats,
    nearest: Ints,
    summary: Floats,
    policies: Ints,
) -> None:
    """Value iteration for each preference, from `known_values[nearest]` if there are any.

    A row of `summary` gets the start's value, the width of its bounds, and the least lead of a
    greedy action over the runner-up. A row of `policies` gets the greedy pairs.
    """
    n_states, end = len(initial), len(dynamics.offsets) - 2
    scratch, block_tolerance = _lanes_array(2), np.empty(LANES)
    for first in range(0, len(preferences), LANES):
        used = min(LANES, len(preferences) - first)
        weights, values = _block_of(preferences, first), _lanes_array(n_states)
        for lane in range(LANES):
            row = first + min(lane, used - 1)
            block_tolerance[lane] = tolerance[row]
            for state in range(n_states if len(known_values) else 0):
                for i in range(len(weights)):
                    values[state, lane] += weights[i, lane] * known_values[nearest[row], state, i]
        values, shift, width = _iterate(
            dynamics, choices, weights, values, block_tolerance, budget, patient
        )
        lead, start, live = _spread(np.inf), _spread(0.0), 0.0
        for state in range(n_states):
            best = second = _spread(-np.inf)
            chosen = _spread(0.0)
            for k in range(choices.first[state], choices.first[state + 1]):
                value = _action_value(dynamics, 0, choices.pairs[k], weights, values)
                chosen = _where_above(value, best, _spread(np.float64(choices.pairs[k])), chosen)
                second = _max(_min(value, best), second)
                best = _max(value, best)
            lead = _min(_subtract(best, second), lead)
            _store(scratch, 0, chosen)
            for lane in range(used):
                policies[first + lane, state] = np.int32(scratch[0, lane])
            if initial[state] > 0 and choices.pairs[choices.first[state]] != end:
                start = _add_scaled(start, initial[state], _load(values, state))
                live += initial[state]
        _store(scratch, 0, start)
        _store(scratch, 1, lead)
        for lane in range(used):
            summary[first + lane, 0] = scratch[0, lane] + live * shift[lane]
            summary[first + lane, 1] = width[lane]
            summary[first + lane, 2] = scratch[1, lane]


@compiled
def evaluate_by_sweeps(
    dynamics: Dynamics, policy: Choices, budget: int, patient: bool, returns: Floats
) -> bool:
    """Fill `returns` (S, d) to full precision, an objective a lane. False if over budget."""
    n_states, n_objectives = returns.shape
    for first in range(0, n_objectives, LANES):
        used = min(LANES, n_objectives - first)
        weights = _lanes_array(n_objectives)
        for lane in range(used):
            weights[first + lane, lane] = 1.0
        values, shift, width = _iterate(
            dynamics, policy, weights, _lanes_array(n_states), np.zeros(LANES), budget, patient
        )
        for lane in range(used):
            if width[lane] == np.inf:
                return False
        for state in range(n_states):
            ended = policy.pairs[state] == len(dynamics.offsets) - 2
            for lane in range(used):
                value = values[state, lane] + shift[lane]
                # The shift must not blur a return that is exactly 0.
                returns[state, first + lane] = 0.0 if ended or abs(value) <= width[lane] else value
    return True


@compiled
def improve(
    dynamics: Dynamics,
    choices: Choices,
    paid: Floats,
    values: Floats,
    policy: Ints,
    margin: float,
    sweeps: int,
) -> bool:
    """Gauss-Seidel sweeps, to and fro, from the values of `policy`, which they improve in place.

    An action changes only for a gain above `margin`, so ties never lead into a circle. Returns
    whether any changed.
    """
    n_states = len(values)
    for sweep in range(sweeps):
        changed = False
        for position in range(n_states):
            state = position if sweep % 2 else n_states - 1 - position
            held, best, rival = -np.inf, -np.inf, policy[state]
            for k in range(choices.first[state], choices.first[state + 1]):
                pair, future = choices.pairs[np.uint64(k)], 0.0
                for entry in range(dynamics.offsets[pair], dynamics.offsets[pair + 1]):
                    successor = np.uint64(dynamics.successor[np.uint64(entry)])
                    future += dynamics.probability[np.uint64(entry)] * values[successor]
                value = paid[pair] + dynamics.gamma * future
                if pair == policy[state]:
                    held = value
                elif value > best:
                    best, rival = value, pair
            if best > held + margin:
                policy[state], held, changed = rival, best, True
            values[state] = held
        if not changed:
            return sweep > 0
    return True


# With a horizon


@compiled
def induct_blocks(
    dynamics: Dynamics,
    choices: Choices,
    initial: Floats,
    preferences: Floats,
    tie_weights: Floats,
    summary: Floats,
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
    options, scratch, zero = _lanes_array(2 * widest), _lanes_array(1), _spread(0.0)
    unusable = _spread(-np.inf)
    for first in range(0, len(preferences), LANES):
        used = min(LANES, len(preferences) - first)
        weights, others = _block_of(preferences, first), _block_of(tie_weights, 0)
        values, new_values = _lanes_array(n_states), _lanes_array(n_states)
        extras, new_extras = _lanes_array(n_states), _lanes_array(n_states)
        later = _lanes_array(n_states)
        for step in range(horizon - 1, -1, -1):
            paid_at = min(step, len(dynamics.rewards) - 1)
            for state in range(n_states):
                begin, best = choices.first[state], unusable
                count = choices.first[state + 1] - begin
                for k in range(count):
                    pair = choices.pairs[begin + k]
                    value = _action_value(dynamics, paid_at, pair, weights, values)
                    _store(options, 2 * k, value)
                    _store(
                        options, 2 * k + 1, _action_value(dynamics, paid_at, pair, others, extras)
                    )
                    best = _max(value, best)
                floor = _add_scaled(best, -TIE, _max(best, _subtract(zero, best)))
                chosen, top, chosen_extra = zero, unusable, zero
                for k in range(count):
                    name, extra = (
                        _spread(np.float64(choices.pairs[begin + k])),
                        _load(options, 2 * k + 1),
                    )
                    distance = _subtract(name, _load(later, state))
                    favoured = _add_scaled(extra, TIE, _max(extra, _subtract(zero, extra)))
                    favoured = _add_scaled(favoured, 1e-300, _spread(1.0))
                    rank = _where_above(
                        _max(distance, _subtract(zero, distance)), zero, extra, favoured
                    )
                    rank = _where_above(floor, _load(options, 2 * k), unusable, rank)
                    chosen = _where_above(rank, top, name, chosen)
                    chosen_extra = _where_above(rank, top, extra, chosen_extra)
                    top = _max(rank, top)
                _store(new_values, state, best)
                _store(new_extras, state, chosen_extra)
                _store(later, state, chosen)
                for lane in range(used):
                    policies[first + lane, step, state] = np.int32(later[state, lane])
            values, new_values, extras, new_extras = new_values, values, new_extras, extras
        start = zero
        for state in range(n_states):
            start = _add_scaled(start, initial[state], _load(values, state))
        _store(scratch, 0, start)
        for lane in range(used):
            summary[first + lane, 0] = scratch[0, lane]


@compiled
def episodic_returns(dynamics: Dynamics, policy: Ints, initial: Floats) -> Floats:
    """The return (d,) of the pairs `policy` (H, S), by following the start's mass forward."""
    returns = np.zeros(dynamics.rewards.shape[2])
    mass = initial.copy()
    for step in range(len(policy)):
        paid_at, onward = min(step, len(dynamics.rewards) - 1), np.zeros(len(mass))
        for state in range(len(mass)):
            if mass[state] > 0:
                pair = policy[step, state]
                for i in range(len(returns)):
                    returns[i] += mass[state] * dynamics.rewards[paid_at, pair, i]
                for entry in range(dynamics.offsets[pair], dynamics.offsets[pair + 1]):
                    share = dynamics.gamma * dynamics.probability[entry]
                    onward[dynamics.successor[entry]] += mass[state] * share
        mass = onward
    return returns
