"""The arrays that value iteration's kernel works in, and its answers in plain form."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from morl_envs._support.arrays import Floats, Ints, frozen, offsets_of
from morl_envs.planning.kernels import sweeps
from morl_envs.planning.kernels.lanes import LANES, aligned, in_blocks
from morl_envs.planning.kernels.rows import Choices
from morl_envs.planning.kernels.sweeps import Rows, Scratch
from morl_envs.planning.planners.problem import Problem

# With less work in a sweep than this, one preference also uses lanes, which spares a compilation.
_SHORT_SWEEP = 20_000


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

    def __init__(self, problem: Problem, choices: Choices, count: int, budget: float) -> None:
        self.problem, self.choices, self.budget = problem, choices, float(budget)
        self.live = choices.pairs[choices.first[:-1]] != problem.end
        self._columns = (LANES,) if count > 1 or problem.sweep_work < _SHORT_SWEEP else ()
        n_states, n_rows, arrays = problem.n_states, len(choices.pairs), _rows_of(problem, choices)
        self._rows = _read_only(Rows._make([*arrays, aligned(n_rows, *self._columns)]))
        # Memory that is never written to costs nothing, so a shortlist has room for everything.
        room = [np.empty(len(array) + 1, array.dtype) for array in arrays[1:]]
        first = np.zeros(n_states + 1, np.uint64)
        shortlist = Rows._make([first, *room, aligned(n_rows + 1, *self._columns)])
        self._scratch = Scratch(
            aligned(n_states, *self._columns),
            aligned(problem.n_actions + 1, *self._columns),
            np.empty(n_rows, np.bool_),
            shortlist,
            _read_only(shortlist),
        )

    def run(
        self, rewards: Floats, weights: Floats, tolerance: Floats, start: Floats | None
    ) -> Swept:
        """Solve for `rewards` (pairs, d) under each of `weights`, from values `start` (n, S)."""
        problem, rows, pairs = self.problem, self._rows, self.choices.pairs
        gamma, count = problem.gamma, len(weights)
        blocks, tolerances = self._in_blocks(weights), self._in_blocks(tolerance[:, None])
        values = aligned(len(blocks), problem.n_states, *self._columns)
        values[:] = 0.0 if start is None else self._in_blocks(start)
        policies = np.empty((count, problem.n_states), np.int32)
        summary, greedy = aligned(len(blocks), 3, *self._columns), aligned(*values.shape[1:])
        kind, lanes = sweeps.COLD if start is None else sweeps.WARM, greedy[0].size
        for k, block in enumerate(blocks):
            sweeps.scalarize(frozen(rewards), pairs, block, rows.rewards)
            if problem.components is not None:
                sweeps.settle_components(rows, gamma, *problem.components, values[k], self._scratch)
                kind = sweeps.SETTLED
            sweeps.iterate(
                rows, gamma, problem.dynamics.can_end, problem.deterministic, kind, tolerances[k],
                self.budget, values[k], greedy, summary[k], self._scratch,
            )  # fmt: skip
            sweeps.write_policies(greedy.reshape(-1, lanes), pairs, policies[k * lanes :][:lanes])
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


def _rows_of(problem: Problem, choices: Choices) -> tuple[NDArray[Any], ...]:
    """The fields of `Rows` but the last. Rows are copied unless they lie one after the other."""
    offsets, successor, probability, *_ = problem.dynamics
    if choices is not problem.choices:
        rows = problem.continuation[choices.pairs]
        offsets, successor, probability = rows.indptr, rows.indices, rows.data
    elif problem.playable.all():
        offsets = offsets[:-1]
    else:  # The rows that are left out are empty.
        offsets = offsets_of(np.diff(offsets)[choices.pairs])
    first = choices.first.astype(np.int64, copy=False).view(np.uint64)
    offsets = offsets.astype(np.int64, copy=False).view(np.uint64)
    successor = successor.astype(np.int32, copy=False).view(np.uint32)
    return first, offsets[:-1], offsets[1:], successor, probability


def _read_only(rows: Rows) -> Rows:
    return Rows._make([*(frozen(array.view()) for array in rows[:-1]), rows.rewards])
