"""The controller that a search for a Pareto front builds, a node for each vector that it keeps."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from morl_envs._support.arrays import Floats, Ints, row_of_each
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.evaluation import state_returns
from morl_envs.planning.memory_policy import Controller
from morl_envs.planning.pareto.vector_sets import Sets
from morl_envs.planning.planners import graphs
from morl_envs.planning.planners.undiscounted import UndiscountedPlanner
from morl_envs.planning.solving import planner_for

NO_NODE = -1


class Graph:
    """What a policy can do and reach in a model, with rewards signed so that more is better."""

    def __init__(self, model: MOMDP) -> None:
        planner = planner_for(model)
        self.model, self._rewards = model, planner.problem.dynamics.rewards
        self.usable = planner.safe if isinstance(planner, UndiscountedPlanner) else model.playable
        # A policy remembers states, so outcomes that differ only in their reward are one.
        self.successors: Any = planner.problem.continuation.copy()
        self.successors.sum_duplicates()
        self.starts = np.flatnonzero((model.initial > 0) & ~model.terminal)

    def rewards(self, step: int, pairs: Ints) -> Floats:
        table: Floats = self._rewards[min(step, len(self._rewards) - 1)]
        return table[pairs] * self.model.signs

    def rows(self, step: int, pairs: Ints) -> Any:
        """The pairs' successors. At the horizon there are none, as in the matrix's last row."""
        return self.successors[np.full_like(pairs, -1) if step + 1 == self.model.horizon else pairs]

    def pairs_of(self, states: Ints) -> Ints:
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
    """Blocks of nodes, numbered in the order that they were added."""

    def __init__(self, graph: Graph, blocks: Sequence[Controller] = ()) -> None:
        self.graph, self.blocks = graph, list(blocks)
        self.count = sum(len(block.state) for block in blocks)

    def add(self, step: int, pairs: Ints, points: Floats, lengths: Ints, children: Ints) -> Ints:
        """Add a node for each pair, with its signed return and its children, and number them."""
        states, actions = np.divmod(pairs, self.graph.model.n_actions)
        returns = points * self.graph.model.signs + 0.0
        self.blocks.append(Controller.of(step, states, actions, returns, lengths, children))
        self.count += len(pairs)
        return np.arange(self.count - len(pairs), self.count)

    def add_tables(self, tables: Ints) -> Sets:
        """Add ordinary policies (k, S) or (k, H, S), which need one node for each state and step.

        Returns their returns from each state of the first layer, policy by policy, with the nodes.
        """
        graph, model, k = self.graph, self.graph.model, len(tables)
        values = np.zeros((k, model.n_states, model.n_objectives))
        numbers = np.full((k, model.n_states), NO_NODE)
        for step, states in reversed(list(enumerate(graph.layers))):
            actions = tables[:, step, states] if model.horizon else tables[:, states]
            pairs = (states * model.n_actions + actions).ravel()
            policy = np.repeat(np.arange(k), len(states))
            rows = graph.rows(step, pairs)
            row = row_of_each(rows.indptr)
            if model.horizon:
                points = graph.rewards(step, pairs)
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
        return Sets(points, np.tile(states, k), added[:, None])
