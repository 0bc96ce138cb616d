"""Value iteration on sets of vectors, on a grid whose roundings are summed.

    V(s) = undominated{ r(s, a) + γ Σ P(s' | s, a) v(s') : a allowed, each v(s') from V(s') }

Every vector that is kept is the exact return of a node: its action, and the node chosen for each
successor. The grid only decides which vectors to drop. Beside V(s) goes a bound, gap(s), on how
far any policy's return from s can exceed it, which follows the scalar Bellman equation with the
roundings as rewards.
"""

from typing import Any

import numpy as np
from scipy import sparse

from morl_envs._support.arrays import Floats, Ints
from morl_envs.planning.pareto.nodes import NO_NODE, Nodes
from morl_envs.planning.pareto.vector_sets import Sets, cross_sums, joined, rows_of, undominated

# Work is counted in vectors pruned. Adding vectors up is cheaper, and each call has its overhead.
_SUM_WORK = 1 / 16
_CALL_WORK = 500
_LARGEST_PIECE = 5_000_000
_GAP_SWEEPS = 2_000


class OutOfRoom(Exception):
    """The search has reached its limit of work, or of vectors for one state."""


class SetIteration:
    """One run, on one grid.

    Args:
        nodes: where the nodes go.
        cell: the width of the grid's cells; 0 keeps every undominated vector.
        noise: (d,), differences that are only rounding error.
        max_points: the most vectors for one state.
        max_work: the most vectors to examine.
    """

    def __init__(
        self, nodes: Nodes, cell: float, noise: Floats, max_points: int, max_work: float
    ) -> None:
        self.nodes, self.graph, self.model = nodes, nodes.graph, nodes.graph.model
        self.cell, self.noise, self.max_points, self.max_work = cell, noise, max_points, max_work
        self.work = 0.0
        # What the grid may have cost each pair and each state in its latest backup.
        self.pair_loss = np.zeros(self.model.playable.size)
        self.state_loss = np.zeros(self.model.n_states)
        self.nothing = Sets(np.zeros((0, len(noise))), np.zeros(0, int), np.zeros((0, 1), int))

    def run(self, tails: Sets) -> tuple[Sets, float]:
        """The front from the start, tagged with a node for each start state, and its gap.

        With no horizon, `tails` are stationary policies to end with. They must include the best
        for each objective alone.
        """
        values, gaps = self._backward() if self.model.horizon else self._to_fixed_point(tails)
        starts = self.graph.starts
        chances = self.model.initial[starts]
        row = sparse.csr_array((chances, starts, [0, len(starts)]), (1, self.model.n_states))
        only = np.zeros(1, int)
        sums, loss = self._expectations(np.zeros((1, len(self.noise))), row, values, only)
        keep, rounded = self._prune(sums.points, sums.owner)
        gap = chances @ gaps[starts] + loss[0] + self.cell * len(rounded)
        return sums.take(keep), float(gap)

    def _backward(self) -> tuple[Sets, Floats]:
        values, gaps = self.nothing, np.zeros(self.model.n_states)
        for step, states in reversed(list(enumerate(self.graph.layers))):
            values = self._backup(step, states, values, self.nothing)
            gaps = self._backed_up_gaps(states, gaps)
        return values, gaps

    def _to_fixed_point(self, tails: Sets) -> tuple[Sets, Floats]:
        """Each sweep allows one more free choice before a tail, where a successor has changed."""
        (states,), n_states = self.graph.layers, self.model.n_states
        by_policy = tails.points.reshape(-1, max(len(states), 1), len(self.noise))
        gaps = np.zeros(n_states)
        if len(states):  # No policy beats the best tail for each objective alone.
            gaps[states] = (by_policy.max(axis=0) - by_policy).max(axis=2).min(axis=0)
        values, active, tail_gap = tails.by_owner(), states, gaps.max()
        # Further sweeps can gain no more than the discounted `tail_gap`.
        while len(active) and tail_gap >= self.cell / 4:
            known, again = self.nodes.count, np.isin(values.owner, active)
            better = self._backup(0, active, values, values.take(again))
            changed = np.zeros(n_states)
            changed[better.owner[better.tags[:, 0] >= known]] = 1.0
            if active is states:  # The first sweep also drops the tails that it does not need.
                changed[states] = 1.0
            values = joined(values.take(~again), better).by_owner()
            gaps, tail_gap = self._backed_up_gaps(states, gaps), self.model.gamma * tail_gap
            touched = (self.graph.successors @ changed)[:-1].reshape(n_states, -1)
            active = states[touched[states].any(axis=1)]
            self._charge((len(values.owner) + self.graph.successors.nnz) / 5)
        if not len(active):  # The sets have come to rest, but the bound may still fall.
            if not (self.pair_loss.any() or self.state_loss.any()):
                return values, np.zeros(n_states)
            for _ in range(min(_GAP_SWEEPS, 10**8 // (1 + self.graph.successors.nnz))):
                gaps, before = np.minimum(gaps, self._backed_up_gaps(states, gaps)), gaps
                if (before - gaps).max() < 1e-4 * self.cell:
                    break
        return values, gaps

    def _backup(self, step: int, states: Ints, onward: Sets, old: Sets) -> Sets:
        """The sets of `states` from those of their successors. `old` vectors win ties."""
        model, pairs = self.model, self.graph.pairs_of(states)
        rows = self.graph.rows(step, pairs)
        rows.data = model.gamma * rows.data
        owners = pairs // model.n_actions
        sums, self.pair_loss[pairs] = self._expectations(
            self.graph.rewards(step, pairs), rows, onward, owners
        )
        points = np.vstack([old.points, sums.points])
        groups = np.append(old.owner, owners[sums.owner])
        keep, rounded = self._prune(points, groups, len(old.owner))
        self.state_loss[states] = 0.0
        self.state_loss[rounded] = self.cell

        new = sums.take(keep[keep >= len(old.owner)] - len(old.owner))
        real = new.tags != NO_NODE
        added = self.nodes.add(step, pairs[new.owner], new.points, real.sum(axis=1), new.tags[real])
        fresh = Sets(new.points, owners[new.owner], added[:, None])
        return joined(old.take(keep[keep < len(old.owner)]), fresh).by_owner()

    def _expectations(
        self, rewards: Floats, rows: Any, onward: Sets, final_groups: Ints
    ) -> tuple[Sets, Floats]:
        """For each row, its reward plus its weighted sum of one vector from each successor.

        Successors are added one at a time, and the terms and partial sums pruned. Returns the
        sums, tagged with the chosen nodes, and what the pruning may have cost each row.
        """
        n_states, every_row = self.model.n_states, np.arange(len(rewards))
        # Rows that have run out of successors add the one zero vector of an extra state.
        zero = Sets(np.zeros((1, len(self.noise))), np.array([n_states]), np.array([[NO_NODE]]))
        onward = joined(onward, zero)
        successors, weights = np.append(rows.indices, n_states), np.append(rows.data, 0.0)
        sizes, lengths = np.bincount(onward.owner), np.diff(rows.indptr)
        loss = np.zeros(len(rewards))

        def pruned(sets: Sets) -> Sets:
            keep, rounded = self._prune(sets.points, sets.owner)
            loss[rounded] += self.cell
            return sets.take(np.sort(keep))

        sums = Sets(rewards, every_row, np.zeros((len(rewards), 0), int))
        for j in range(most := lengths.max(initial=0)):
            entry = np.where(lengths > j, rows.indptr[:-1] + j, -1)
            self._charge(sizes[successors[entry]].sum() / 2)
            row, chosen = rows_of(onward.owner, successors[entry])
            scaled = weights[entry][row, None] * onward.points[chosen]
            terms = Sets(scaled, row, onward.tags[chosen])
            if self.cell and most > 1:
                terms = pruned(terms)
            n_sums = int(np.bincount(sums.owner) @ np.bincount(terms.owner))
            self._charge(n_sums * len(self.noise) * _SUM_WORK)
            sums = cross_sums(sums, terms, every_row if j + 1 < most else final_groups)
            if 0 < j < most - 1:
                sums = pruned(sums)
        return sums, loss

    def _prune(self, points: Floats, groups: Ints, n_old: int = 0) -> tuple[Ints, Ints]:
        """The rows to keep, and the groups that lost an undominated point to the grid."""
        self._charge(len(points) * max(1, len(self.noise) ** 2 / 4))
        keep = np.flatnonzero(undominated(points, groups, self.noise))
        rounded = keep[:0]
        if self.cell:
            # A cell keeps its best point. An old one has a head start, so that sweeps come to rest.
            merit = points[keep].sum(axis=1) + (keep < n_old) * self.cell / 8
            keep = keep[np.argsort(-merit, stable=True)]
            stays = undominated(points[keep], groups[keep], np.maximum(self.cell, self.noise))
            keep, rounded = keep[stays], np.unique(groups[keep[~stays]])
        if np.bincount(groups[keep]).max(initial=0) > self.max_points:
            raise OutOfRoom
        return keep, rounded

    def _backed_up_gaps(self, states: Ints, gaps: Floats) -> Floats:
        by_pair = self.model.gamma * (self.graph.successors @ gaps)[:-1] + self.pair_loss
        worst = (by_pair.reshape(len(gaps), -1) * self.graph.usable)[states].max(axis=1)
        backed_up = np.zeros(len(gaps))
        backed_up[states] = worst + self.state_loss[states]
        return backed_up

    def _charge(self, work: float) -> None:
        self.work += work + _CALL_WORK
        # Memory goes with the largest single piece of work.
        if self.work > self.max_work or work > max(_LARGEST_PIECE, self.max_work / 10):
            raise OutOfRoom
