"""Backward induction on counts, in the one general form that every online agent uses.

Eight states share a vector, which has a row for each action. A pair's *slot* is its place in those
rows. The arrays of outcomes may have spare room past `offsets[-1]`.
"""

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.compiled import compiled, inlined, internal
from morl_envs.planning.kernels.lanes import (
    LANES,
    add,
    add_scaled,
    lanes_array,
    larger,
    load,
    multiply,
    root,
    smaller,
    spread,
    store,
    subtract,
    where_above,
)

NO_Q = np.zeros((0, 0, 0))
# An entry of a sparse row costs about as much as this many of a full matrix.
_DENSE_SPEED = 8
# What a row of slots has in `terms`.
_DEVIATION, _DOUBT, _VISITS, _TARGET, _WORTH, _N_TERMS = range(6)


@compiled
def induct(
    offsets: Ints, outcome: Ints, weight: Ints | Floats, visits: Ints, allowed: Bools,
    paid: Floats, deviation: Floats, doubt: Floats, jump: Ints,
    ceiling: Floats, cap: float, gamma: float, restart: Floats, q: Floats,
) -> Ints:  # fmt: skip
    """The greedy policy (H, S) for

        Q_h = min(cap, paid_h + γ min(G, PV + deviation sd_P(V) + doubt (target - PV)))

    where P is `weight` normalised by row and G is `ceiling[h + 1]`. The target is the value of
    state `jump`. Where that is negative or not given, it is the best state's value, moved by
    `doubt` toward G: G alone is far too high where a prize ends the episode. Termination is worth
    0, or the value of the distribution `restart` if there is one. Ties go to the least tried
    action, and then take turns. `q` (H, S, A) is filled unless it is empty.
    """
    (n_states, n_actions), horizon, n_paid = allowed.shape, len(ceiling) - 1, paid.shape[1]
    blocks = -(-n_states // LANES)
    rows, ended = blocks * n_actions, blocks * LANES
    slots, pays, terms = _in_slots(allowed, paid, deviation, doubt, visits)
    sparse, dense, final = _frequencies(offsets, outcome, weight, slots, n_actions, ended)
    # `later` has the next step's value of each state, and at `ended` that of termination.
    values, chosen = lanes_array(blocks + 1), lanes_array(blocks)
    means, squares = lanes_array(rows), lanes_array(rows)
    later, choice = values.ravel(), chosen.ravel()
    policy, zero = np.empty((horizon, n_states), np.int64), spread(0.0)
    for step in range(horizon - 1, -1, -1):
        most, known, paid_at = ceiling[step + 1], -np.inf, min(step, n_paid - 1)
        for state in range(n_states):
            if later[state] > known and not final[state]:
                known = later[state]
        if step < horizon - 1:
            _moments(sparse, dense, later, n_states, ended, means, squares)
        for own in range(0, len(terms), _N_TERMS):
            target = add_scaled(spread(known), most - known, load(terms, own + _DOUBT))
            store(terms, own + _TARGET, target)
        for pair in range(len(jump)):
            if jump[pair] >= 0:
                row, lane = divmod(slots[pair], LANES)
                terms[row * _N_TERMS + _TARGET, lane] = later[jump[pair]]
        first = -step % n_actions
        for block in range(blocks):
            best, pick, fewest = spread(-np.inf), spread(np.float64(first)), zero
            for turn in range(first, first + n_actions):
                action = turn if turn < n_actions else turn - n_actions
                row = block * n_actions + action
                own, mean = row * _N_TERMS, load(means, row)
                sd = root(larger(subtract(load(squares, row), multiply(mean, mean)), zero))
                room, tried = subtract(load(terms, own + _TARGET), mean), load(terms, own + _VISITS)
                future = add(mean, multiply(load(terms, own + _DEVIATION), sd))
                future = add(future, multiply(load(terms, own + _DOUBT), room))
                future = multiply(spread(gamma), smaller(future, spread(most)))
                value = smaller(add(load(pays, row * n_paid + paid_at), future), spread(cap))
                store(terms, own + _WORTH, value)
                # Positive where this action takes the lead.
                lead = where_above(best, value, zero, subtract(fewest, tried))
                lead = where_above(value, best, spread(1.0), lead)
                pick = where_above(lead, zero, spread(np.float64(action)), pick)
                best, fewest = larger(value, best), where_above(lead, zero, tried, fewest)
            store(values, block, best)
            store(chosen, block, pick)
        for state in range(n_states):
            policy[step, state] = np.int32(choice[state])
        for pair in range(len(slots) if len(q) else 0):
            row, lane = divmod(slots[pair], LANES)
            q[step, pair // n_actions, pair % n_actions] = terms[row * _N_TERMS + _WORTH, lane]
        later[ended] = 0.0
        for state in range(len(restart)):
            later[ended] += restart[state] * later[state]
    return policy


@internal
def _in_slots(
    allowed: Bools, paid: Floats, deviation: Floats, doubt: Floats, visits: Ints
) -> tuple[Ints, Floats, Floats]:
    """Each pair's slot; and for each row of slots, its pay at each step and its terms."""
    (n_states, n_actions), n_paid = allowed.shape, paid.shape[1]
    rows, slots = -(-n_states // LANES) * n_actions, np.empty(allowed.size, np.uint32)
    pays, terms = lanes_array(rows * n_paid), lanes_array(rows * _N_TERMS)
    for state in range(n_states):
        lane = state % LANES
        for action in range(n_actions):
            pair, row = state * n_actions + action, state // LANES * n_actions + action
            slots[pair] = row * LANES + lane
            own = row * _N_TERMS
            terms[own + _DEVIATION, lane] = deviation[pair]
            terms[own + _DOUBT, lane], terms[own + _VISITS, lane] = doubt[pair], visits[pair]
            legal, top = allowed[state, action], np.uint64(row * n_paid)
            for column in range(np.uint64(n_paid)):
                pays[top + column, lane] = paid[pair, column] if legal else -np.inf
    return slots, pays, terms


@internal
def _frequencies(
    offsets: Ints, outcome: Ints, weight: Ints | Floats, slots: Ints, n_actions: int, ended: int
) -> tuple[tuple[Ints, Ints, Floats], Floats, Bools]:
    """P as each entry's slot, successor and probability; or else as a full matrix, in lanes.

    Also the states that have ended an episode and were never acted in.
    """
    n_states, size = len(slots) // n_actions, offsets[len(slots)]
    width = n_states + 1
    full = _DENSE_SPEED * size >= width * len(slots)
    dense = lanes_array(ended // LANES * n_actions * width if full else 0)
    listed, cells, final = 0 if full else size, dense.ravel(), np.zeros(n_states, np.bool_)
    slot, column, share = np.empty(listed, np.uint32), np.empty(listed, np.uint32), np.empty(listed)
    for pair in range(len(slots)):
        first, end, total = np.uint64(offsets[pair]), np.uint64(offsets[pair + 1]), 0
        for entry in range(first, end):
            total += weight[entry]
        scale = 1 / total if total > 0 else 0.0
        corner = slots[pair] // LANES * width * LANES + slots[pair] % LANES
        for entry in range(first, end):
            successor = int(outcome[entry]) >> 1
            if outcome[entry] & 1:
                acts = successor * n_actions
                final[successor] = offsets[acts] == offsets[acts + n_actions]
                successor = n_states if full else ended
            if full:
                cells[np.uint64(corner + successor * LANES)] += weight[entry] * scale
            else:
                slot[entry], column[entry] = slots[pair], successor
                share[entry] = weight[entry] * scale
    return (slot, column, share), dense, final


@inlined
def _moments(
    sparse: tuple[Ints, Ints, Floats], dense: Floats, later: Floats, n_states: int, ended: int,
    means: Floats, squares: Floats,
) -> None:  # fmt: skip
    """P V and P V². The entries are one flat loop; one for each row would spend its time ending."""
    width = n_states + 1 if len(dense) else 0
    for row in range(len(means)):
        mean = square = spread(0.0)
        for successor in range(width):
            value = later[np.uint64(successor if successor < n_states else ended)]
            chances = load(dense, row * width + successor)
            mean = add_scaled(mean, value, chances)
            square = add_scaled(square, value * value, chances)
        store(means, row, mean)
        store(squares, row, square)
    (slot, column, share), flat_means, flat_squares = sparse, means.ravel(), squares.ravel()
    for entry in range(len(slot)):
        value = later[column[entry]]
        flat_means[slot[entry]] += share[entry] * value
        flat_squares[slot[entry]] += share[entry] * (value * value)


@compiled
def ceilings(paid: Floats, allowed: Bools, top: float, horizon: int, gamma: float) -> Floats:
    """The most that the steps from each on can pay, if any step may pay `top`."""
    legal, ceiling, best = allowed.ravel(), np.zeros(horizon + 1), top
    for step in range(horizon - 1, -1, -1):
        if step == horizon - 1 or step < paid.shape[1] - 1:
            best, column = top, np.uint64(min(step, paid.shape[1] - 1))
            for pair in range(np.uint64(len(legal))):
                if paid[pair, column] > best and legal[pair]:  # Rare, so quicker than `max`.
                    best = paid[pair, column]
        ceiling[step] = best + gamma * ceiling[step + 1]
    return ceiling


@internal
def _ever_ends(offsets: Ints, outcome: Ints) -> bool:
    odd = 0
    for entry in range(offsets[-1]):
        odd |= outcome[entry] & 1
    return odd == 1


@compiled
def optimistic_pay(
    mean: Floats, samples: Ints, variance: Floats, high: float, scale: float
) -> Floats:
    """A learned reward with the same two terms as the future gets in `variance_aware`."""
    paid = np.empty_like(mean)
    cells, means, counts, variances = paid.ravel(), mean.ravel(), samples.ravel(), variance.ravel()
    for k in range(len(cells)):
        n, room = counts[k], max(high - means[k], 0.0)
        bonus = scale * (np.sqrt(variances[k] / max(n, 1)) + room / (n + 1))
        cells[k] = means[k] + min(bonus, room) if n else high
    return paid


@compiled
def variance_aware(
    offsets: Ints, outcome: Ints, count: Ints, visits: Ints, allowed: Bools,
    paid: Floats, top: float, scale: float, horizon: int, gamma: float, q: Floats,
) -> Ints:  # fmt: skip
    """Q = r + γ min(G, PV + c sd(V) / sqrt(N) + c (target - PV) / (N + 1)); r + γ G if N = 0."""
    deviation, doubt = np.zeros(allowed.size), np.ones(allowed.size)
    for pair in range(allowed.size):
        if visits[pair]:
            deviation[pair], doubt[pair] = scale / np.sqrt(visits[pair]), scale / (visits[pair] + 1)
    ceiling = ceilings(paid, allowed, top, horizon, gamma)
    if ceiling.min() < 0 and _ever_ends(offsets, outcome):  # Ending early then beats paying on.
        for step in range(horizon - 1, -1, -1):
            ceiling[step] = max(ceiling[step], 0.0)
    return induct(
        offsets, outcome, count, visits, allowed, paid, deviation, doubt,
        np.zeros(0, np.int64), ceiling, np.inf, gamma, np.zeros(0), q,
    )  # fmt: skip


@compiled
def hoeffding(
    offsets: Ints, outcome: Ints, count: Ints, visits: Ints, allowed: Bools, paid: Floats,
    low: float, high: float, bonus: tuple[float, float, float], horizon: int, gamma: float,
    q: Floats,
) -> Ints:  # fmt: skip
    """Q = min(H, r + b + γ PV) for b = bonus[0] + bonus[1] / sqrt(N) + bonus[2] / N; H if N = 0.

    That is for rewards in [0, 1]. A wider range widens the bonus and the cap in proportion.
    """
    low, high = min(low, 0.0), max(high, 1.0)
    for value in paid.ravel():
        if not low <= value <= high:
            low, high = min(low, value), max(high, value)
    raised, lift, none = np.empty_like(paid), np.full(allowed.size, np.inf), np.zeros(allowed.size)
    for pair in range(allowed.size):
        n = visits[pair]
        if n:
            lift[pair] = (high - low) * (bonus[0] + bonus[1] / np.sqrt(n) + bonus[2] / n)
    for column in range(paid.shape[1]):
        for pair in range(allowed.size):
            raised[pair, column] = paid[pair, column] + lift[pair]
    return induct(
        offsets, outcome, count, visits, allowed, raised, none, none,
        np.zeros(0, np.int64), np.full(horizon + 1, 1e300), horizon * high, gamma, np.zeros(0), q,
    )  # fmt: skip
