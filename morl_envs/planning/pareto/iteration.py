"""Value iteration on sets of vectors, on a grid whose roundings are summed.

    V(s) = undominated{ r(s, a) + γ Σ P(s' | s, a) v(s') : a allowed, each v(s') from V(s') }

Every vector that is kept is the exact return of a node: its action, and the node chosen for each
successor. The grid only decides which vectors to drop. Beside V(s) goes a bound, gap(s), on how
far any policy's return from s can exceed it, which follows the scalar Bellman equation with the
roundings as rewards.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from morl_envs._support.arrays import Floats, Ints, row_of_each
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.evaluation import state_returns
from morl_envs.planning.memory_policy import Controller
from morl_envs.planning.pareto.vector_sets import (
    VectorSets,
    cross_sums,
    joined,
    rows_of,
    undominated,
)
from morl_envs.planning.planners import graphs
from morl_envs.planning.planners.undiscounted import UndiscountedPlanner
from morl_envs.planning.solving import planner_for

NO_NODE = -1
# Work is counted in vectors pruned. Adding vectors up is cheaper, and each call has its overhead.
_SUM_WORK = 1 / 16
_CALL_WORK = 500
_LARGEST_PIECE = 5_000_000
_GAP_SWEEPS = 2_000


class Reach:
    """What a policy can do and reach in a model, with rewards signed so that more is better."""

    def __init__(self, model: MOMDP) -> None:
        planner = planner_for(model)
        self.model, self._rewards = model, planner.flat.dynamics.rewards
        self.usable = planner.safe if isinstance(planner, UndiscountedPlanner) else model.playable
        # A policy remembers states, so outcomes that differ only in their reward are one.
        self.successors: Any = planner.flat.continuation.copy()
        self.successors.sum_duplicates()
        self.starts = np.flatnonzero((model.initial > 0) & ~model.terminal)

    def rewards(self, step: int, pairs: Ints) -> Floats:
        """The pairs' rewards at this step, signed."""
        table: Floats = self._rewards[min(step, len(self._rewards) - 1)]
        return table[pairs] * self.model.signs

    def rows(self, step: int, pairs: Ints) -> Any:
        """The pairs' successors. At the horizon there are none, as in the matrix's last row."""
        return self.successors[np.full_like(pairs, -1) if step + 1 == self.model.horizon else pairs]

    def pairs_of(self, states: Ints) -> Ints:
        """All pairs that a policy may take in these states."""
        row, action = np.nonzero(self.usable[states])
        pairs: Ints = states[row] * self.model.n_actions + action
        return pairs

    @cached_property
    def layers(self) -> list[Ints]:
        """The states that can be reached at each step, or with no horizon at any step."""
        moves = graphs.state_graph(self.successors, self.usable)
        if self.model.horizon is None:
            starting = np.isin(np.arange(self.model.n_states), self.starts)
            return [np.flatnonzero(graphs.reached_from(moves, starting))]
        layers: list[Ints] = [self.starts]
        while len(layers) < self.model.horizon and len(onward := moves[layers[-1]].indices):
            layers.append(np.unique(onward).astype(np.int64))
        return layers


class Nodes:
    """The controller under construction: a node for each vector that is kept, numbered in turn."""

    def __init__(self, reach: Reach, blocks: Sequence[Controller] = ()) -> None:
        self.reach, self.blocks = reach, list(blocks)
        self.count = sum(len(block.state) for block in blocks)

    def add(self, step: int, pairs: Ints, points: Floats, lengths: Ints, children: Ints) -> Ints:
        """Add a node for each pair, with its signed return and its children, and number them."""
        states, actions = np.divmod(pairs, self.reach.model.n_actions)
        returns = points * self.reach.model.signs + 0.0
        self.blocks.append(Controller.of(step, states, actions, returns, lengths, children))
        self.count += len(pairs)
        return np.arange(self.count - len(pairs), self.count)

    def add_tables(self, tables: Ints) -> VectorSets:
        """Add ordinary policies (k, S) or (k, H, S), which need one node for each state and step.

        Returns their returns from each state of the first layer, policy by policy, with the nodes.
        """
        reach, model, k = self.reach, self.reach.model, len(tables)
        values = np.zeros((k, model.n_states, model.n_objectives))
        numbers = np.full((k, model.n_states), NO_NODE)
        for step, states in reversed(list(enumerate(reach.layers))):
            actions = tables[:, step, states] if model.horizon else tables[:, states]
            pairs = (states * model.n_actions + actions).ravel()
            policy = np.repeat(np.arange(k), len(states))
            rows = reach.rows(step, pairs)
            row = row_of_each(rows.indptr)
            if model.horizon:
                points = reach.rewards(step, pairs)
                onward = rows.data[:, None] * values[policy[row], rows.indices]
                np.add.at(points, row, model.gamma * onward)
            else:
                everywhere = [state_returns(model, table)[states] for table in tables]
                points = np.concatenate(everywhere) * model.signs
                numbers[:, states] = self.count + np.arange(len(pairs)).reshape(k, -1)
            children = numbers[policy[row], rows.indices]
            added = self.add(step, pairs, points, np.diff(rows.indptr), children)
            numbers[:, states] = added.reshape(k, -1)
            values[:, states] = points.reshape(k, len(states), model.n_objectives)
        return VectorSets(points, np.tile(states, k), added[:, None])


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
        self.nodes, self.reach, self.model = nodes, nodes.reach, nodes.reach.model
        self.cell, self.noise, self.max_points, self.max_work = cell, noise, max_points, max_work
        self.work = 0.0
        # What the grid may have cost each pair and each state in its latest backup.
        self.pair_loss = np.zeros(self.model.playable.size)
        self.state_loss = np.zeros(self.model.n_states)
        self.nothing = VectorSets(
            np.zeros((0, len(noise))), np.zeros(0, int), np.zeros((0, 1), int)
        )

    def run(self, tails: VectorSets) -> tuple[VectorSets, float]:
        """The front from the start, tagged with a node for each start state, and its gap.

        With no horizon, `tails` are stationary policies to end with. They must include the best
        for each objective alone.
        """
        values, gaps = self._backward() if self.model.horizon else self._to_fixed_point(tails)
        starts = self.reach.starts
        chances = self.model.initial[starts]
        row = sparse.csr_array((chances, starts, [0, len(starts)]), (1, self.model.n_states))
        only = np.zeros(1, int)
        sums, loss = self._expectations(np.zeros((1, len(self.noise))), row, values, only)
        keep, rounded = self._prune(sums.points, sums.owner)
        gap = chances @ gaps[starts] + loss[0] + self.cell * len(rounded)
        return sums.take(keep), float(gap)

    def _backward(self) -> tuple[VectorSets, Floats]:
        """Backward induction: the set and the gap of each state at the first step."""
        values, gaps = self.nothing, np.zeros(self.model.n_states)
        for step, states in reversed(list(enumerate(self.reach.layers))):
            values = self._backup(step, states, values, self.nothing)
            gaps = self._backed_up_gaps(states, gaps)
        return values, gaps

    def _to_fixed_point(self, tails: VectorSets) -> tuple[VectorSets, Floats]:
        """Sweep with no horizon, from the tails' returns, and give each state's set and gap.

        After n sweeps the sets hold the policies that choose freely for n steps and then follow a
        tail. A sweep backs up only the states of which a successor has changed.
        """
        (states,), n_states = self.reach.layers, self.model.n_states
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
            touched = (self.reach.successors @ changed)[:-1].reshape(n_states, -1)
            active = states[touched[states].any(axis=1)]
            self._charge((len(values.owner) + self.reach.successors.nnz) / 5)
        if not len(active):  # The sets have come to rest, but the bound may still fall.
            if not (self.pair_loss.any() or self.state_loss.any()):
                return values, np.zeros(n_states)
            for _ in range(min(_GAP_SWEEPS, 10**8 // (1 + self.reach.successors.nnz))):
                gaps, before = np.minimum(gaps, self._backed_up_gaps(states, gaps)), gaps
                if (before - gaps).max() < 1e-4 * self.cell:
                    break
        return values, gaps

    def _backup(self, step: int, states: Ints, onward: VectorSets, old: VectorSets) -> VectorSets:
        """The sets of `states` from those of their successors. `old` vectors win ties."""
        model, pairs = self.model, self.reach.pairs_of(states)
        rows = self.reach.rows(step, pairs)
        rows.data = model.gamma * rows.data
        owners = pairs // model.n_actions
        sums, self.pair_loss[pairs] = self._expectations(
            self.reach.rewards(step, pairs), rows, onward, owners
        )
        points = np.vstack([old.points, sums.points])
        groups = np.append(old.owner, owners[sums.owner])
        keep, rounded = self._prune(points, groups, len(old.owner))
        self.state_loss[states] = 0.0
        self.state_loss[rounded] = self.cell

        new = sums.take(keep[keep >= len(old.owner)] - len(old.owner))
        real = new.tags != NO_NODE
        added = self.nodes.add(step, pairs[new.owner], new.points, real.sum(axis=1), new.tags[real])
        fresh = VectorSets(new.points, owners[new.owner], added[:, None])
        return joined(old.take(keep[keep < len(old.owner)]), fresh).by_owner()

    def _expectations(
        self, rewards: Floats, rows: Any, onward: VectorSets, final_groups: Ints
    ) -> tuple[VectorSets, Floats]:
        """For each row, its reward plus its weighted sum of one vector from each successor.

        Successors are added one at a time, and the terms and partial sums pruned. Returns the
        sums, tagged with the chosen nodes, and what the pruning may have cost each row.
        """
        n_states, every_row = self.model.n_states, np.arange(len(rewards))
        # Rows that have run out of successors add the one zero vector of an extra state.
        zero = VectorSets(
            np.zeros((1, len(self.noise))), np.array([n_states]), np.array([[NO_NODE]])
        )
        onward = joined(onward, zero)
        successors, weights = np.append(rows.indices, n_states), np.append(rows.data, 0.0)
        sizes, lengths = np.bincount(onward.owner), np.diff(rows.indptr)
        loss = np.zeros(len(rewards))

        def pruned(sets: VectorSets) -> VectorSets:
            keep, rounded = self._prune(sets.points, sets.owner)
            loss[rounded] += self.cell
            return sets.take(np.sort(keep))

        sums = VectorSets(rewards, every_row, np.zeros((len(rewards), 0), int))
        most = lengths.max(initial=0)
        for j in range(most):
            entry = np.where(lengths > j, rows.indptr[:-1] + j, -1)
            self._charge(sizes[successors[entry]].sum() / 2)
            row, chosen = rows_of(onward.owner, successors[entry])
            scaled = weights[entry][row, None] * onward.points[chosen]
            terms = VectorSets(scaled, row, onward.tags[chosen])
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
        """One Bellman backup of the gaps, with the grid's losses as rewards."""
        by_pair = self.model.gamma * (self.reach.successors @ gaps)[:-1] + self.pair_loss
        worst = (by_pair.reshape(len(gaps), -1) * self.reach.usable)[states].max(axis=1)
        backed_up = np.zeros(len(gaps))
        backed_up[states] = worst + self.state_loss[states]
        return backed_up

    def _charge(self, work: float) -> None:
        """Count work that is about to be done, and stop the search if it is past the limit."""
        self.work += work + _CALL_WORK
        # Memory goes with the largest single piece of work.
        if self.work > self.max_work or work > max(_LARGEST_PIECE, self.max_work / 10):
            raise OutOfRoom
