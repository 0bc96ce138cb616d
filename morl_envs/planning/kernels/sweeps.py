"""Value iteration with no horizon, on eight preferences at once."""

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints, frozen
from morl_envs._support.compiled import compiled, inlined, internal
from morl_envs.planning.kernels.lanes import (
    LANES,
    add,
    add_scaled,
    any_above,
    lanes_array,
    larger,
    load,
    magnitude,
    read_only,
    smaller,
    spread,
    store,
    subtract,
    where_above,
)
from morl_envs.planning.kernels.rows import (
    ONE,
    Choices,
    Dynamics,
    entries,
    future_of,
    kept,
    lookahead,
    reward_of,
)

# A shortlist holds the actions within this share of the last residual's span of the best, and
# serves for at most so many sweeps. Both affect only the speed.
_SHORTLIST_MARGIN, _SHORTLIST_SWEEPS = 0.3, 32
_SHORTENING_AGES = (2, 3, 4, 6)
# What a packed row costs beside one that is read where it lies.
_PACKED_COST = 0.6
# A residual this small beside the values is rounding, and further sweeps cannot reduce it.
_ROUNDING = 2e-15
# The rows of a sweep's report: the least, most and total residual, the largest |value|, the least
# lead of a best action over the runner-up, two inputs, and room for one state's action values.
_LEAST, _MOST, _TOTAL, _SIZE, _LEAD, _DRIFT, _MARGIN, _OPTIONS = range(8)


@internal
def _sweep(
    dynamics: Dynamics, choices: Choices, weights: Floats, rewards: Floats | None, old: Floats,
    new: Floats, report: Floats, greedy: Floats, close: Bools, backward: bool,
) -> None:  # fmt: skip
    """One Bellman sweep, less the `report`'s drift, which it describes in the rest of `report`.

    `new` may be `old`. Packed rows come with their `rewards`, and numba compiles a leaner sweep for
    them. For other rows, `greedy` gets the best pairs and `close` marks the choices that come
    within the `report`'s margin of the best in some lane; either may be empty.
    """
    zero, lead = spread(0.0), spread(np.inf)
    drift, margin = load(report, _DRIFT), load(report, _MARGIN)
    least = zero if dynamics.can_end else spread(1e300)
    most, size, total = subtract(zero, least), zero, zero
    end, options = len(dynamics.offsets) - 2, report[_OPTIONS:]
    ahead, last = lookahead(dynamics), np.uint64(len(choices.pairs) - 1)
    if backward:  # Unsigned, so a step back wraps around, and one too far is past `last`.
        ahead = np.uint64(0) - ahead
    for position in range(len(old)):
        state = np.uint64(len(old) - 1 - position if backward else position)
        begin, stop = np.uint64(choices.first[state]), np.uint64(choices.first[state + ONE])
        if choices.pairs[begin] == end:
            if rewards is None and len(close):
                close[begin] = True
            continue
        best, k = spread(-np.inf), begin
        while k < stop:
            coming = min(k + ahead, last)
            if rewards is None:
                value = reward_of(dynamics, 0, choices.pairs[k], weights)
                if dynamics.gamma:
                    future = future_of(dynamics, choices.pairs[k], old, choices.pairs[coming])
                    value = add_scaled(value, dynamics.gamma, future)
                store(options, k - begin, value)
            else:
                future = future_of(dynamics, k, old, coming)
                value = add_scaled(load(rewards, k), dynamics.gamma, future)
            best, k = larger(value, best), k + ONE
        residual = subtract(subtract(best, drift), load(old, state))
        store(new, state, subtract(best, drift))
        total = add(total, residual)
        least, most = smaller(residual, least), larger(residual, most)
        size = larger(magnitude(best), size)
        if rewards is None and len(close):
            k = begin
            while k < stop:
                close[k], k = any_above(margin, subtract(best, load(options, k - begin))), k + ONE
        if rewards is None and len(greedy):
            top, second, chosen = spread(-np.inf), spread(-np.inf), zero
            for j in range(begin, stop):
                value = load(options, j - begin)
                chosen = where_above(value, top, spread(np.float64(choices.pairs[j])), chosen)
                second, top = larger(smaller(value, top), second), larger(value, top)
            store(greedy, state, chosen)
            lead = smaller(subtract(best, second), lead)
    store(report, _LEAST, least)
    store(report, _MOST, most)
    store(report, _TOTAL, total)
    store(report, _SIZE, size)
    store(report, _LEAD, lead)


@inlined
def _sweep_as_stored(
    dynamics: Dynamics, choices: Choices, weights: Floats, rewards: Floats, old: Floats,
    new: Floats, report: Floats, greedy: Floats, close: Bools, backward: bool,
) -> None:  # fmt: skip
    """Pick the form of `_sweep`. One preference has one column, an eighth of the cache's load."""
    if old.shape[1] == 1:
        one, other, best = old.ravel(), new.ravel(), greedy.ravel()
        if len(rewards):
            reward = rewards.ravel()
            _sweep(dynamics, choices, weights, reward, one, other, report, best, close, backward)
        else:
            _sweep(dynamics, choices, weights, None, one, other, report, best, close, backward)
    elif len(rewards):
        _sweep(dynamics, choices, weights, rewards, old, new, report, greedy, close, backward)
    else:
        _sweep(dynamics, choices, weights, None, old, new, report, greedy, close, backward)


@internal
def _packed(
    dynamics: Dynamics, choices: Choices, weights: Floats, width: int
) -> tuple[Dynamics, Choices, Floats]:
    """A copy of only these choices' rows, to be read in the order of memory; and their pay."""
    source, end = choices.pairs, len(dynamics.offsets) - 2
    count, size = len(source), 0
    for chosen in source:
        size += dynamics.offsets[chosen + 1] - dynamics.offsets[chosen]
    pairs, offsets = np.empty(count, np.int32), np.zeros(count + 2, np.int64)
    successor, probability = np.empty(size, np.int32), np.empty(size)
    rewards, filled = lanes_array(count, width), np.uint64(0)
    alike = rewards.ravel()
    for row in range(np.uint64(count)):
        entry, stop = entries(dynamics, source[row])
        while entry < stop:
            successor[filled] = dynamics.successor[entry]
            probability[filled] = dynamics.probability[entry]
            entry, filled = entry + ONE, filled + ONE
        reward = reward_of(dynamics, 0, source[row], weights)
        if width == LANES:
            store(rewards, row, reward)
        else:
            store(alike, row, reward)
        pairs[row], offsets[row + ONE] = count if source[row] == end else np.int64(row), filled
    offsets[-1] = size
    packed = Dynamics(
        read_only(offsets), read_only(successor), read_only(probability), dynamics.rewards,
        dynamics.gamma, dynamics.can_end,
    )  # fmt: skip
    return packed, Choices(choices.first, pairs), rewards


@internal
def _iterate(
    dynamics: Dynamics, choices: Choices, weights: Floats, values: Floats, cold: bool,
    tolerance: Floats, budget: int, deterministic: bool, greedy: Floats,
) -> tuple[Floats, Floats, Floats, Floats]:  # fmt: skip
    """Sweep until MacQueen's bounds are `tolerance` apart, for the work of `budget` full sweeps.

    Returns the last iterate, the shift that centres it between the bounds, the bounds' distance
    (infinite in a lane that did not converge) and the lead. With γ = 1 only a fixed point
    converges. Unless `deterministic`, it gives up once its rate so far would overrun the budget.

    Only a *checking* sweep gives bounds and ends the loop: it tries every action, on old values.
    The others take two short cuts, on which no guarantee rests. They try a shortlist of nearly
    greedy actions. And while it helps they work in place, less a drift that follows the mean
    residual, since an error that all states share would otherwise fade only at the rate γ.
    """
    widest = 1
    for state in range(len(values)):
        widest = max(widest, choices.first[state + 1] - choices.first[state])
    spare, report = lanes_array(len(values), values.shape[1]), lanes_array(_OPTIONS + widest, LANES)
    shift, width, close = np.zeros(LANES), np.zeros(LANES), np.zeros(len(choices.pairs), np.bool_)
    discounted = dynamics.gamma < 1
    reach = dynamics.gamma / (1 - dynamics.gamma) if discounted else 0.0
    shortens, drifts = (
        discounted and not deterministic and widest > 1,
        not (deterministic or dynamics.can_end),
    )
    all_rewards = values[:0]
    if widest == 1 and not len(greedy):
        dynamics, choices, all_rewards = _packed(dynamics, choices, weights, values.shape[1])
    rows, listed, rewards, age, excess, earlier = dynamics, choices, all_rewards, 0, np.inf, np.inf
    if cold:  # There is no future yet to look up.
        rows = Dynamics(*dynamics[:4], 0.0, dynamics.can_end)
    checking = hopeless = False
    helps, sweep, spent = True, 0, 0.0
    while True:
        cost = len(listed.pairs) / len(choices.pairs)
        cost *= _PACKED_COST if shortens and len(rewards) else 1.0
        sweep, age, spent = sweep + 1, age + 1, spent + cost
        shortening = shortens and (checking or age in _SHORTENING_AGES)
        in_place = helps and not checking and sweep > 1
        for lane in range(0 if in_place else LANES):
            report[_DRIFT, lane] = 0.0
        new = values if in_place else spare
        picks, marks = greedy if checking else greedy[:0], close if shortening else close[:0]
        _sweep_as_stored(
            rows, listed, weights, rewards, values, new, report, picks, marks, deterministic
        )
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
            carried = 0.5 if in_place else dynamics.gamma
            report[_DRIFT, lane] += drifts * carried * report[_TOTAL, lane] / len(values)
        if checking and (excess <= 1 or hopeless):
            break
        helps &= not (drifts and in_place and age > 2 and excess > previous)
        if checking:
            # After a surprise, the margin that this sweep marked by was too narrow.
            earlier, shortening = np.inf, shortening and excess <= 4 * previous
        elif age % 8 == 0 and not deterministic:
            # The rate is poor until the policy has settled, so it does not count at first.
            slow = np.log(excess) > np.log(earlier / excess) * (budget - spent) / cost / 8
            hopeless = slow and (widest == 1 or 8 * spent > budget)
            earlier = excess
        hopeless |= spent >= budget
        nearly = excess <= 1 or excess * excess < previous < np.inf
        checking = hopeless or nearly or (shortens and age == _SHORTLIST_SWEEPS)
        if checking or sweep == 1:
            rows, listed, rewards, age = dynamics, choices, all_rewards, 1
        elif shortening:
            listed = kept(listed, close)
            if age == _SHORTENING_AGES[-1]:
                rows, listed, rewards = _packed(rows, listed, weights, values.shape[1])
    return values, shift, width, report[_LEAD]


@compiled
def optimize_blocks(
    dynamics: Dynamics, choices: Choices, initial: Floats, preferences: Floats, tolerance: Floats,
    budget: int, deterministic: bool, known_values: Floats, nearest: Ints, summary: Floats,
    policies: Ints, everywhere: Floats, rows: Ints,
) -> None:  # fmt: skip
    """Value iteration for these rows of preferences, from `known_values[nearest]` if there are any.

    A row of `summary` gets the start's value, the width of its bounds, and the least lead of a
    greedy action over the runner-up. Unless they are empty, a row of `policies` gets the greedy
    pairs, and a column of `everywhere` gets each state's value.
    """
    n_states, end, cold = len(initial), len(dynamics.offsets) - 2, len(known_values) == 0
    columns = 1 if len(rows) == 1 else LANES
    weights = lanes_array(preferences.shape[1], LANES)
    greedy = lanes_array(n_states if len(policies) else 0, columns)
    block, block_tolerance = np.empty(LANES, np.int64), np.empty(LANES)
    for first in range(0, len(rows), LANES):
        used, values = min(LANES, len(rows) - first), lanes_array(n_states, columns)
        for lane in range(LANES):
            block[lane] = rows[first + min(lane, used - 1)]
            block_tolerance[lane] = tolerance[block[lane]]
            for i in range(len(weights)):
                weights[i, lane] = preferences[block[lane], i]
        for state in range(0 if cold else n_states):
            for lane in range(columns):
                for i in range(len(weights)):
                    known = known_values[nearest[block[lane]], state, i]
                    values[state, lane] += weights[i, lane] * known
        values, shift, width, lead = _iterate(
            dynamics, choices, weights, values, cold, block_tolerance, budget, deterministic, greedy
        )
        for lane in range(used):
            summary[block[lane], 1], summary[block[lane], 2] = width[lane], lead[lane]
        for state in range(n_states):
            live = choices.pairs[choices.first[state]] != end
            for lane in range(used if len(policies) else 0):
                policies[block[lane], state] = np.int32(greedy[state, lane]) if live else end
            for lane in range(used if live and initial[state] > 0 else 0):
                summary[block[lane], 0] += initial[state] * (values[state, lane] + shift[lane])
            for lane in range(used if len(everywhere) else 0):
                value = values[state, lane] + shift[lane]
                # The shift must not blur a value that is exactly 0.
                everywhere[state, block[lane]] = value if live and abs(value) > width[lane] else 0.0


def evaluate_by_sweeps(dynamics: Dynamics, policy: Choices, budget: int) -> Floats | None:
    """The returns (S, d) to full precision, an objective a lane; None if over budget."""
    n_states, d = len(policy.pairs), dynamics.rewards.shape[2]
    returns, summary = np.empty((n_states, d)), np.zeros((d, 3))
    optimize_blocks(
        dynamics, policy, frozen(np.zeros(n_states)), np.eye(d), np.zeros(d), budget, False,
        np.empty((0, 0, 0)), np.zeros(d, np.int64), summary, np.empty((0, 0), np.int32), returns,
        np.arange(d),
    )  # fmt: skip
    return returns if np.isfinite(summary[:, 1]).all() else None
