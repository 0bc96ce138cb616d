"""The compiled sweeps of dynamic programming, on eight preferences at once."""

from typing import Any, NamedTuple

import numpy as np

from morl_envs.arrays import Bools, Floats, Ints
from morl_envs.compiled import compiled, inlined, internal
from morl_envs.lanes import (
    LANES,
    add_scaled,
    any_above,
    lanes_array,
    larger,
    load,
    prefetch,
    read_only,
    smaller,
    spread,
    store,
    subtract,
    where_above,
)  # fmt: skip

# A shortlist holds the actions within this share of the last residual's span of the best, and
# serves for at most so many sweeps. Both affect only the speed.
_SHORTLIST_MARGIN, _SHORTLIST_SWEEPS = 0.3, 32
_SHORTENING_AGES = (2, 4, 6)
# A residual this small beside the values is rounding, and further sweeps cannot reduce it.
_ROUNDING = 2e-15
# The rows of a sweep's report: the least, most and total residual, the largest |value|, the least
# lead of a best action over the runner-up, two inputs, and room for one state's action values.
_LEAST, _MOST, _TOTAL, _SIZE, _LEAD, _DRIFT, _MARGIN, _OPTIONS = range(8)
_LONGEST_STAY = 0.99
# Values are fetched this many entries before their turn.
_ONE, _AHEAD = np.uint64(1), np.uint64(24)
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


@internal
def _block_of(preferences: Floats, first: int) -> Floats:
    """The preferences from `first` on, one a lane; the last fills any lanes left over."""
    weights = lanes_array(preferences.shape[1])
    for lane in range(LANES):
        for i in range(preferences.shape[1]):
            weights[i, lane] = preferences[min(first + lane, len(preferences) - 1), i]
    return weights


@inlined
def _entries(dynamics: Dynamics, pair: Any) -> tuple[Any, Any]:
    """Where a pair's row starts and ends. Unsigned indices spare numba's test for negatives."""
    row = np.uint64(pair)
    return np.uint64(dynamics.offsets[row]), np.uint64(dynamics.offsets[row + _ONE])


@inlined
def _action_value(dynamics: Dynamics, step: int, pair: Any, weights: Floats, values: Floats) -> Any:
    """w·r + γ P V of one pair, in each lane."""
    row = np.uint64(pair)
    paid, future = spread(0.0), spread(0.0)
    for i in range(np.uint64(len(weights))):
        paid = add_scaled(paid, dynamics.rewards[np.uint64(step), row, i], load(weights, i))
    entry, end = _entries(dynamics, pair)
    last = np.uint64(len(dynamics.successor) - 1)
    while entry < end:
        prefetch(values, dynamics.successor[min(entry + _AHEAD, last)])
        successor = load(values, dynamics.successor[entry])
        future = add_scaled(future, dynamics.probability[entry], successor)
        entry += _ONE
    return add_scaled(paid, dynamics.gamma, future)


# No horizon


@internal
def _sweep(
    dynamics: Dynamics,
    choices: Choices,
    weights: Floats,
    old: Floats,
    new: Floats,
    report: Floats,
    greedy: Floats,
    close: Bools,
    backward: bool | np.bool_,
) -> None:
    """One Bellman sweep, less the `report`'s drift, which it describes in the rest of `report`.

    `new` may be `old`. Unless `greedy` is empty it gets the best pairs, and `close` marks the
    choices that come within the `report`'s margin of the best in some lane.
    """
    zero, lead = spread(0.0), spread(np.inf)
    drift, margin = load(report, _DRIFT), load(report, _MARGIN)
    least = zero if dynamics.leaks else spread(1e300)
    most, size, total = subtract(zero, least), zero, zero
    end, options = len(dynamics.offsets) - 2, report[_OPTIONS:]
    for position in range(len(old)):
        state = np.uint64(len(old) - 1 - position if backward else position)
        begin, stop = np.uint64(choices.first[state]), np.uint64(choices.first[state + _ONE])
        if choices.pairs[begin] == end:
            close[begin] = True
            continue
        best = spread(-np.inf)
        for k in range(begin, stop):
            value = _action_value(dynamics, 0, choices.pairs[k], weights, old)
            store(options, k - begin, value)
            best = larger(value, best)
        residual = subtract(subtract(best, drift), load(old, state))
        store(new, state, subtract(best, drift))
        total = add_scaled(total, 1.0, residual)
        least, most = smaller(residual, least), larger(residual, most)
        size = larger(larger(best, subtract(zero, best)), size)
        if len(greedy):
            top, second, chosen = spread(-np.inf), spread(-np.inf), zero
            for k in range(begin, stop):
                value = load(options, k - begin)
                chosen = where_above(value, top, spread(np.float64(choices.pairs[k])), chosen)
                second, top = larger(smaller(value, top), second), larger(value, top)
                close[k] = any_above(margin, subtract(best, value))
            store(greedy, state, chosen)
            lead = smaller(subtract(best, second), lead)
    store(report, _LEAST, least)
    store(report, _MOST, most)
    store(report, _TOTAL, total)
    store(report, _SIZE, size)
    store(report, _LEAD, lead)


@compiled
def kept(choices: Choices, keep: Bools) -> Choices:
    """The choices that `keep` marks."""
    first, pairs = np.zeros(len(choices.first), np.int64), np.empty(len(keep) + 1, np.int32)
    count = np.uint64(0)
    for state in range(np.uint64(len(first) - 1)):
        k, stop = np.uint64(choices.first[state]), np.uint64(choices.first[state + _ONE])
        while k < stop:
            pairs[count] = choices.pairs[k]
            k, count = k + _ONE, count + np.uint64(keep[k])
        first[state + _ONE] = count
    return Choices(first, pairs[:count])


@internal
def _packed(dynamics: Dynamics, choices: Choices) -> tuple[Dynamics, Choices]:
    """A copy of only these choices' rows, which sweeps then read in the order of memory."""
    source, d, end = choices.pairs, dynamics.rewards.shape[2], len(dynamics.offsets) - 2
    count, size = len(source), 0
    for chosen in source:
        size += dynamics.offsets[chosen + 1] - dynamics.offsets[chosen]
    pairs, offsets = np.zeros(count, np.int32), np.zeros(count + 2, np.int64)
    successor, probability = np.empty(size, np.int32), np.empty(size)
    rewards, filled = np.zeros((1, count + 1, d)), np.uint64(0)
    for row in range(np.uint64(count)):
        pair = np.uint64(source[row])
        entry, stop = _entries(dynamics, pair)
        while entry < stop:
            successor[filled] = dynamics.successor[entry]
            probability[filled] = dynamics.probability[entry]
            entry, filled = entry + _ONE, filled + _ONE
        for i in range(np.uint64(d)):
            rewards[0, row, i] = dynamics.rewards[0, pair, i]
        pairs[row], offsets[row + _ONE] = count if source[row] == end else np.int64(row), filled
    offsets[-1] = size
    packed = Dynamics(
        read_only(offsets), read_only(successor), read_only(probability), read_only(rewards),
        dynamics.gamma, dynamics.leaks,
    )  # fmt: skip
    return packed, Choices(choices.first, pairs)


@internal
def _iterate(
    dynamics: Dynamics,
    choices: Choices,
    weights: Floats,
    values: Floats,
    tolerance: Floats,
    budget: int,
    patient: bool | np.bool_,
    greedy: Floats,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Sweep until MacQueen's bounds are `tolerance` apart, or `budget` sweeps cannot get there.

    Returns the last iterate, the shift that centres it between the bounds, the bounds' distance
    (infinite in a lane that did not converge) and the lead. With γ = 1 only a fixed point
    converges. Unless `patient`, it gives up once the rate so far says that the budget will not do.

    Only a *checking* sweep gives bounds and ends the loop: it tries every action, on old values.
    The others take two short cuts, on which no guarantee rests. They try a shortlist of nearly
    greedy actions. And while it helps they work in place, less a drift that follows the mean
    residual, since an error that all states share would otherwise fade only at the rate γ.
    """
    widest = 1
    for state in range(len(values)):
        widest = max(widest, choices.first[state + 1] - choices.first[state])
    spare, report = lanes_array(len(values)), lanes_array(_OPTIONS + widest)
    shift, width, close = np.zeros(LANES), np.zeros(LANES), np.zeros(len(choices.pairs), np.bool_)
    discounted = dynamics.gamma < 1
    reach = dynamics.gamma / (1 - dynamics.gamma) if discounted else 0.0
    shortens, drifts = discounted and not patient and widest > 1, not (patient or dynamics.leaks)
    if widest == 1:
        dynamics, choices = _packed(dynamics, choices)
    rows, listed, age, excess, earlier = dynamics, choices, 0, np.inf, np.inf
    checking = hopeless = False
    helps = True
    for sweep in range(1, budget + 2):
        age += 1
        shortening = shortens and (checking or age in _SHORTENING_AGES)
        in_place = helps and not checking and sweep > 1
        for lane in range(0 if in_place else LANES):
            report[_DRIFT, lane] = 0.0
        new, noted = values if in_place else spare, greedy if checking or shortening else greedy[:0]
        _sweep(rows, listed, weights, values, new, report, noted, close, patient)
        values, spare, previous, excess = new, spare if in_place else values, excess, 0.0
        for lane in range(LANES):
            span = max(report[_MOST, lane] - report[_LEAST, lane], 0.0)
            enough = _ROUNDING * report[_SIZE, lane] + 1e-300
            if discounted:
                enough = max(enough, tolerance[lane] / max(reach, 1.0))
            shift[lane] = reach * (report[_LEAST, lane] + report[_MOST, lane]) / 2
            width[lane] = reach * span if span <= enough else np.inf
            excess = max(excess, span / enough)
            report[_MARGIN, lane] = _SHORTLIST_MARGIN * span + 1e-300
            # A sweep in place passes about half of each change on within the same sweep.
            report[_DRIFT, lane] += drifts * report[_TOTAL, lane] / len(values) / (1 + in_place)
        if checking and (excess <= 1 or hopeless):
            break
        helps &= not (drifts and in_place and age > 2 and excess > previous)
        if sweep % 8 == 0 and not patient:
            # The rate is poor until the policy has settled, so it does not count at first.
            slow = np.log(excess) > np.log(earlier / excess) * (budget - sweep) / 8
            hopeless = slow and (widest == 1 or 8 * sweep > budget)
            earlier = excess
        hopeless |= sweep >= budget
        nearly = excess <= 1 or excess * excess < previous < np.inf
        checking = hopeless or nearly or (shortens and age == _SHORTLIST_SWEEPS)
        if checking:
            rows, listed, age = dynamics, choices, 1
        elif shortening:
            listed = kept(listed, close)
            if age == _SHORTENING_AGES[-1]:
                rows, listed = _packed(rows, listed)
    return values, shift, width, report[_LEAD]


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
    rows: Ints,
) -> None:
    """Value iteration for these rows of preferences, from `known_values[nearest]` if there are any.

    A row of `summary` gets the start's value, the width of its bounds, and the least lead of a
    greedy action over the runner-up. A row of `policies` gets the greedy pairs.
    """
    n_states, end = len(initial), len(dynamics.offsets) - 2
    weights, greedy = lanes_array(preferences.shape[1]), lanes_array(n_states)
    block, block_tolerance = np.empty(LANES, np.int64), np.empty(LANES)
    for first in range(0, len(rows), LANES):
        used, values = min(LANES, len(rows) - first), lanes_array(n_states)
        for lane in range(LANES):
            block[lane] = rows[first + min(lane, used - 1)]
            block_tolerance[lane] = tolerance[block[lane]]
            for i in range(len(weights)):
                weights[i, lane] = preferences[block[lane], i]
        for state in range(n_states if len(known_values) else 0):
            for lane in range(LANES):
                for i in range(len(weights)):
                    known = known_values[nearest[block[lane]], state, i]
                    values[state, lane] += weights[i, lane] * known
        values, shift, width, lead = _iterate(
            dynamics, choices, weights, values, block_tolerance, budget, patient, greedy
        )
        for lane in range(used):
            summary[block[lane], 1], summary[block[lane], 2] = width[lane], lead[lane]
        for state in range(n_states):
            live = choices.pairs[choices.first[state]] != end
            for lane in range(used):
                policies[block[lane], state] = np.int32(greedy[state, lane]) if live else end
            for lane in range(used if live and initial[state] > 0 else 0):
                summary[block[lane], 0] += initial[state] * (values[state, lane] + shift[lane])


@compiled
def evaluate_by_sweeps(dynamics: Dynamics, policy: Choices, budget: int, returns: Floats) -> bool:
    """Fill `returns` (S, d) to full precision, an objective a lane. False if over budget."""
    n_states, n_objectives = returns.shape
    for first in range(0, n_objectives, LANES):
        used = min(LANES, n_objectives - first)
        weights = lanes_array(n_objectives)
        for lane in range(used):
            weights[first + lane, lane] = 1.0
        values = lanes_array(n_states)
        values, shift, width, _ = _iterate(
            dynamics, policy, weights, values, np.zeros(LANES), budget, np.bool_(False), values[:0]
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
    n_states, idle = len(values), 0
    for sweep in range(sweeps):
        changed = False
        for position in range(n_states):
            state = np.uint64(position if sweep % 2 else n_states - 1 - position)
            held, best, rival = -np.inf, -np.inf, policy[state]
            for k in range(np.uint64(choices.first[state]), np.uint64(choices.first[state + _ONE])):
                pair, future = choices.pairs[k], 0.0
                entry, end = _entries(dynamics, pair)
                while entry < end:
                    successor = np.uint32(dynamics.successor[entry])
                    future += dynamics.probability[entry] * values[successor]
                    entry += _ONE
                value = paid[np.uint32(pair)] + dynamics.gamma * future
                held = value if pair == policy[state] else held
                best, rival = (value if value > best else best), (pair if value > best else rival)
            if best > held + margin:
                policy[state], held, changed = rival, best, True
            if held > values[state] + margin:
                # Count all the stays in this state at once, or news would crawl along a chain.
                stay, (entry, end) = 0.0, _entries(dynamics, policy[state])
                while entry < end:
                    if np.uint32(dynamics.successor[entry]) == state:
                        stay += dynamics.probability[entry]
                    entry += _ONE
                stay = min(dynamics.gamma * stay, _LONGEST_STAY)
                held += (held - values[state]) * stay / (1 - stay)
            values[state] = held
        idle = 0 if changed else idle + 1
        if idle > min(sweep, 1):
            return idle <= sweep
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
    options, scratch, zero = lanes_array(2 * widest), lanes_array(1), spread(0.0)
    unusable = spread(-np.inf)
    for first in range(0, len(preferences), LANES):
        used = min(LANES, len(preferences) - first)
        weights, others = _block_of(preferences, first), _block_of(tie_weights, 0)
        values, new_values = lanes_array(n_states), lanes_array(n_states)
        extras, new_extras = lanes_array(n_states), lanes_array(n_states)
        later = lanes_array(n_states)
        for step in range(horizon - 1, -1, -1):
            paid_at = min(step, len(dynamics.rewards) - 1)
            for state in range(n_states):
                begin, best = choices.first[state], unusable
                count = choices.first[state + 1] - begin
                for k in range(count):
                    pair = choices.pairs[begin + k]
                    value = _action_value(dynamics, paid_at, pair, weights, values)
                    store(options, 2 * k, value)
                    store(
                        options, 2 * k + 1, _action_value(dynamics, paid_at, pair, others, extras)
                    )
                    best = larger(value, best)
                floor = add_scaled(best, -TIE, larger(best, subtract(zero, best)))
                chosen, top, chosen_extra = zero, unusable, zero
                for k in range(count):
                    name, extra = (
                        spread(np.float64(choices.pairs[begin + k])),
                        load(options, 2 * k + 1),
                    )
                    distance = subtract(name, load(later, state))
                    favoured = add_scaled(extra, TIE, larger(extra, subtract(zero, extra)))
                    favoured = add_scaled(favoured, 1e-300, spread(1.0))
                    rank = where_above(
                        larger(distance, subtract(zero, distance)), zero, extra, favoured
                    )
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
