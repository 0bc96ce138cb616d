"""Value iteration for a block of scalar problems that share their transitions.

`Sweeper` owns the arrays and is what the planners call. `_iterate` is the compiled loop.
An array of values or rewards has a column for each of eight problems, or is flat for a single one.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from morl_envs._support.arrays import Bools, Floats, Ints, frozen, offsets_of
from morl_envs._support.compiled import internal, lean
from morl_envs.planning.planners.flat_model import ONE, Choices, FlatModel
from morl_envs.planning.planners.lanes import (
    LANES,
    aligned,
    any_above,
    filled,
    greatest,
    in_blocks,
    larger,
    load,
    magnitude,
    prefetch,
    smaller,
    store,
    where_above,
)

# A shortlist holds the actions within this share of the last residual's span of the best. It is
# shortened at these ages, and lasts until the last. They affect only the speed.
_MARGIN, _SHORTENING_AGES, _OLDEST = 0.2, (3, 5, 8), 32
# A residual this small beside the values is rounding, and further sweeps cannot reduce it.
_ROUNDING = 2e-15
# Values that outgrow the processor's nearest caches are fetched this many entries before their use.
_CACHED_BYTES, _AHEAD = 250_000, np.uint64(48)
_MOST_LOCAL_SWEEPS = 40
_COLD, _WARM, _SETTLED = range(3)
"""How `_iterate` starts: from zeros, from other values, or from what should be the answer."""
# With less work in a sweep than this, one preference also uses lanes, which spares a compilation.
_SHORT_SWEEP = 20_000


class SweepRows(NamedTuple):
    """State s has the rows `first[s]:first[s + 1]`, and row k the entries `begin[k]:end[k]`."""

    first: Ints
    begin: Ints
    end: Ints
    successor: Ints
    probability: Floats
    rewards: Floats


class Scratch(NamedTuple):
    """Room to work in. It is allocated once for many blocks."""

    values: Floats
    options: Floats
    """The action values of one state."""
    close: Bools
    """The rows that came within the margin of their state's best."""
    shortlist: SweepRows
    read_only_shortlist: SweepRows
    """The same arrays, typed as a model's are, so that one compiled sweep serves both."""


@lean
def _scalarize(rewards: Floats, pairs: Ints, weights: Floats, scalar: Floats) -> None:
    """Fill `scalar` with w·r for each of `pairs`."""
    for row in range(len(pairs)):
        total = filled(scalar, 0.0)
        for i in range(len(weights)):
            total += rewards[np.uint32(pairs[row]), i] * load(weights, i)
        store(scalar, row, total)


@internal
def _sweep(
    rows: SweepRows, gamma: float, states: Any, old: Floats, new: Floats, drift: Any,
    options: Floats, margin: Any, close: Bools, greedy: Floats,
) -> tuple[Any, Any, Any, Any, Any]:  # fmt: skip
    """One Bellman sweep, less the `drift`. `new` may be `old`; `close` and `greedy` may be empty.

    Returns the least, the most and the total residual, the largest |value|, and the least lead of
    a greedy row over the runner-up.
    """
    zero, lowest = filled(old, 0.0), filled(old, -np.inf)
    least, most, total, size, lead = zero - lowest, lowest, zero, zero, zero - lowest
    last_to_prefetch = len(rows.successor) if old.nbytes > _CACHED_BYTES else 0
    for state in states:
        first, stop = rows.first[np.uint64(state)], rows.first[np.uint64(state) + ONE]
        best, row = lowest, first
        # LLVM would unroll `for` loops, which is slower for so few turns.
        while row < stop:
            future, entry, end = zero, rows.begin[row], rows.end[row]
            if not gamma:
                end = entry
            if end + _AHEAD < np.uint64(last_to_prefetch):
                prefetch(rows.probability, entry + _AHEAD + _AHEAD)
                prefetch(rows.rewards, row + _AHEAD)
                while entry < end:
                    prefetch(old, rows.successor[entry + _AHEAD])
                    future += rows.probability[entry] * load(old, rows.successor[entry])
                    entry += ONE
            while entry < end:
                future += rows.probability[entry] * load(old, rows.successor[entry])
                entry += ONE
            value = load(rows.rewards, row) + gamma * future
            store(options, row - first, value)
            best, row = larger(value, best), row + ONE
        residual = best - drift - load(old, state)
        store(new, state, best - drift)
        least, most, total = smaller(residual, least), larger(residual, most), total + residual
        size = larger(magnitude(best), size)
        if len(close):
            row = first
            while row < stop:
                close[row] = any_above(margin, best - load(options, row - first))
                row += ONE
        if len(greedy):
            top, second, chosen = lowest, lowest, zero
            for option in range(first, stop):
                value = load(options, option - first)
                chosen = where_above(value, top, np.float64(np.int64(option)), chosen)
                second, top = larger(smaller(value, top), second), larger(value, top)
            store(greedy, state, chosen)
            lead = smaller(best - second, lead)
    return least, most, total, size, lead


@internal
def _plain_sweep(
    rows: SweepRows, gamma: float, states: Any, old: Floats, new: Floats, drift: Any
) -> tuple[Any, Any, Any, Any]:
    """`_sweep` with no marking and no prefetching, so that its loop fits in the registers."""
    zero, lowest = filled(old, 0.0), filled(old, -np.inf)
    least, most, total, size = zero - lowest, lowest, zero, zero
    for state in states:
        row, stop = rows.first[np.uint64(state)], rows.first[np.uint64(state) + ONE]
        best = lowest
        while row < stop:
            future, entry, end = zero, rows.begin[row], rows.end[row]
            while entry < end:
                future += rows.probability[entry] * load(old, rows.successor[entry])
                entry += ONE
            best, row = larger(load(rows.rewards, row) + gamma * future, best), row + ONE
        residual = best - drift - load(old, state)
        store(new, state, best - drift)
        least, most, total = smaller(residual, least), larger(residual, most), total + residual
        size = larger(magnitude(best), size)
    return least, most, total, size


@internal
def _shorten(rows: SweepRows, close: Bools, shortlist: SweepRows) -> None:
    """Copy the `close` rows, so that they are read in the order of memory. It works in place."""
    row = n_rows = n_entries = np.uint64(0)
    for state in range(1, len(rows.first)):
        stop = rows.first[state]
        while row < stop:
            shortlist.begin[n_rows], shortlist.end[n_rows] = rows.begin[row], rows.end[row]
            store(shortlist.rewards, n_rows, load(rows.rewards, row))
            row, n_rows = row + ONE, n_rows + np.uint64(close[row])
        shortlist.first[state] = n_rows
    for k in range(n_rows):
        entry, end, shortlist.begin[k] = shortlist.begin[k], shortlist.end[k], n_entries
        while entry < end:
            shortlist.successor[n_entries] = rows.successor[entry]
            shortlist.probability[n_entries] = rows.probability[entry]
            entry, n_entries = entry + ONE, n_entries + ONE
        shortlist.end[k] = n_entries


@lean
def _iterate(
    model: SweepRows, gamma: float, can_end: bool, deterministic: bool, start: int,
    tolerance: Floats, budget: float, values: Floats, greedy: Floats, summary: Floats,
    scratch: Scratch,
) -> None:  # fmt: skip
    """Sweep `values` until MacQueen's bounds are `tolerance` apart, or for `budget` full sweeps.

    The rows of `summary` get the shift that centres the values between the bounds, their width
    (infinite where it did not converge) and the lead. With γ = 1 only a fixed point converges.
    It gives up early if its rate so far would overrun the budget, except on a `deterministic`
    model, which converges abruptly.

    Only a *checking* sweep gives bounds and ends the loop: it tries every row, on old values.
    The others take two short cuts, on which no guarantee rests. They try a shortlist of nearly
    greedy rows. And while it helps they work in place, less a drift that follows the mean
    residual, since an error that all states share would otherwise fade only at the rate γ.
    """
    n_states, n_rows = len(values), len(model.begin)
    states = range(n_states - 1, -1, -1) if deterministic else range(0, n_states, 1)
    # The bounds are `future` times the residual's span apart.
    future = gamma / (1 - gamma) if gamma < 1 else 0.0
    allowed = load(tolerance, 0) / larger(future, 1.0) * (1.0 if gamma < 1 else 0.0)
    shortens = gamma < 1 and not deterministic and n_rows > n_states
    drifts = not (deterministic or can_end)
    rows, old, spare = model, values, scratch.values
    zero = drift = margin = lead = filled(values, 0.0)
    # The span over what is allowed: now, and eight sweeps ago. At 1 it has converged.
    excess = earlier = np.inf
    checking = nearly = start == _SETTLED
    hopeless, in_place_helps = False, True
    sweep, age, spent = 0, 0, 0.0  # The age counts from the last check, and `spent` full sweeps.
    while True:
        cost = rows.first[n_states] / n_rows
        sweep, age, spent = sweep + 1, age + 1, spent + cost
        shortening = shortens and (not nearly if checking else age in _SHORTENING_AGES)
        in_place = in_place_helps and not checking and sweep > 1
        new, drift = (old, drift) if in_place else (spare, zero)
        discount = 0.0 if start == _COLD and sweep == 1 else gamma  # Zeros need no looking up.
        if checking or shortening or not discount or values.nbytes > _CACHED_BYTES:
            least, most, total, size, lead = _sweep(
                rows, discount, states, old, new, drift, scratch.options, margin,
                scratch.close[: n_rows if shortening else 0], greedy[: n_states if checking else 0],
            )  # fmt: skip
        else:
            least, most, total, size = _plain_sweep(rows, gamma, states, old, new, drift)
        old, spare = new, spare if in_place else old
        if can_end:
            least, most = smaller(least, 0.0), larger(most, 0.0)
        span, enough = most - least, larger(_ROUNDING * size + 1e-300, allowed)
        previous, excess = excess, greatest(span / enough)
        if checking and (excess <= 1 or hopeless):
            break
        margin = _MARGIN * span + 1e-300
        if drifts:  # A sweep in place passes about half of each change on within the same sweep.
            drift += (0.5 if in_place else gamma) / n_states * total
            in_place_helps &= not (in_place and age > 2 and excess > previous)
        if checking:
            # If the check found much more to do, the margin that it marked by was too narrow.
            earlier, shortening = np.inf, shortening and excess <= 4 * previous
        elif age % 8 == 0 and not deterministic:
            # The rate is poor until the policy has settled, so it does not count at first.
            slow = np.log(excess) > np.log(earlier / excess) * (budget - spent) / cost / 8
            hopeless, earlier = slow and (n_rows == n_states or 8 * spent > budget), excess
        hopeless |= spent >= budget
        # Check when the next sweep should converge, even at half the rate of the last.
        nearly = excess <= 1 or 2 * excess * excess < previous < np.inf
        checking = hopeless or nearly or (shortens and age == _OLDEST)
        if checking:
            rows, age = model, 1
        elif shortening:
            _shorten(rows, scratch.close, scratch.shortlist)
            rows = scratch.read_only_shortlist
    for state in range(n_states):
        store(values, state, load(old, state))
    store(summary, 0, future * (least + most) / 2.0)
    store(summary, 1, where_above(span, enough, np.inf, future * span))
    store(summary, 2, lead)


@lean
def _settle_components(
    model: SweepRows, gamma: float, order: Ints, bounds: Ints, values: Floats, scratch: Scratch
) -> None:
    """For each k, sweep `order[bounds[k]:bounds[k + 1]]` to and fro until its values settle."""
    zero, nothing = filled(values, 0.0), values[:0]
    for k in range(len(bounds) - 1):
        states = order[bounds[k] : bounds[k + 1]][::-1]
        for _sweeps in range(_MOST_LOCAL_SWEEPS):
            least, most, _, size, _ = _sweep(
                model, gamma, states, values, values, zero, scratch.options, zero,
                scratch.close[:0], nothing,
            )  # fmt: skip
            if not any_above(larger(most, zero - least), _ROUNDING * size):
                break
            states = states[::-1]


@lean
def _write_policies(greedy: Floats, pairs: Ints, policies: Ints) -> None:
    """Turn the greedy rows (S, lanes) into `policies` (n, S) of pairs."""
    for state in range(len(greedy)):
        for lane in range(len(policies)):
            policies[lane, state] = pairs[np.uint64(greedy[state, lane])]


class Swept(NamedTuple):
    """A row for each preference. The optimal values are within `width / 2` of `values + shift`."""

    values: Floats
    policies: Ints
    shift: Floats
    width: Floats
    lead: Floats
    """The least by which a greedy action beats the runner-up, in any state."""


class Sweeper:
    """Value iteration among some choices, for `count` preferences in all; one for each thread."""

    def __init__(self, flat: FlatModel, choices: Choices, count: int, budget: float) -> None:
        self.flat, self.choices, self.budget = flat, choices, float(budget)
        self.live = choices.pairs[choices.first[:-1]] != flat.end
        self._columns = (LANES,) if count > 1 or flat.sweep_work < _SHORT_SWEEP else ()
        n_states, n_rows, arrays = flat.n_states, len(choices.pairs), _rows_of(flat, choices)
        self._rows = _read_only(SweepRows._make([*arrays, aligned(n_rows, *self._columns)]))
        # Memory that is never written to costs nothing, so a shortlist has room for everything.
        room = [np.empty(len(array) + 1, array.dtype) for array in arrays[1:]]
        first = np.zeros(n_states + 1, np.uint64)
        shortlist = SweepRows._make([first, *room, aligned(n_rows + 1, *self._columns)])
        self._scratch = Scratch(
            aligned(n_states, *self._columns),
            aligned(flat.n_actions + 1, *self._columns),
            np.empty(n_rows, np.bool_),
            shortlist,
            _read_only(shortlist),
        )

    def run(
        self, rewards: Floats, weights: Floats, tolerance: Floats, start: Floats | None
    ) -> Swept:
        """Solve for `rewards` (pairs, d) under each of `weights`, from values `start` (n, S)."""
        flat, rows, pairs = self.flat, self._rows, self.choices.pairs
        gamma, count = flat.gamma, len(weights)
        blocks, tolerances = self._in_blocks(weights), self._in_blocks(tolerance[:, None])
        values = aligned(len(blocks), flat.n_states, *self._columns)
        values[:] = 0.0 if start is None else self._in_blocks(start)
        policies = np.empty((count, flat.n_states), np.int32)
        summary, greedy = aligned(len(blocks), 3, *self._columns), aligned(*values.shape[1:])
        kind, lanes = _COLD if start is None else _WARM, greedy[0].size
        for k, block in enumerate(blocks):
            _scalarize(frozen(rewards), pairs, block, rows.rewards)
            if flat.components is not None:
                _settle_components(rows, gamma, *flat.components, values[k], self._scratch)
                kind = _SETTLED
            _iterate(
                rows, gamma, flat.dynamics.can_end, flat.deterministic, kind, tolerances[k],
                self.budget, values[k], greedy, summary[k], self._scratch,
            )  # fmt: skip
            _write_policies(greedy.reshape(-1, lanes), pairs, policies[k * lanes :][:lanes])
        values, summary = (
            np.swapaxes(array, 1, -1).reshape(-1, array.shape[1])[:count]
            for array in (values, summary)
        )
        return Swept(values, policies, *summary.T)

    def returns(self, rewards: Floats) -> Floats | None:
        """With one choice in each state, its returns (S, d) in full precision; None if too slow."""
        d = rewards.shape[1]
        swept = self.run(rewards, np.eye(d), np.zeros(d), None)
        if not np.isfinite(swept.width).all():
            return None
        returns = np.add(swept.values.T, swept.shift, order="C")
        # The shift must not blur a value that is exactly 0.
        returns[(np.abs(returns) <= swept.width) | ~self.live[:, None]] = 0.0
        return returns

    def _in_blocks(self, rows: Floats) -> Floats:
        return in_blocks(rows) if self._columns else np.array(rows)


def _rows_of(flat: FlatModel, choices: Choices) -> tuple[NDArray[Any], ...]:
    """The fields of `SweepRows` but the last. They are copied unless the rows are consecutive."""
    offsets, successor, probability, *_ = flat.dynamics
    if choices is not flat.choices:
        rows = flat.continuation[choices.pairs]
        offsets, successor, probability = rows.indptr, rows.indices, rows.data
    elif flat.playable.all():
        offsets = offsets[:-1]
    else:  # The rows that are left out are empty.
        offsets = offsets_of(np.diff(offsets)[choices.pairs])
    first = choices.first.astype(np.int64, copy=False).view(np.uint64)
    offsets = offsets.astype(np.int64, copy=False).view(np.uint64)
    successor = successor.astype(np.int32, copy=False).view(np.uint32)
    return first, offsets[:-1], offsets[1:], successor, probability


def _read_only(rows: SweepRows) -> SweepRows:
    return SweepRows._make([*(frozen(array.view()) for array in rows[:-1]), rows.rewards])
