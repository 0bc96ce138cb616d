"""Deterministic policies whose action depends on what has happened so far."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from morl_envs._support.arrays import Floats, Ints, offsets_of
from morl_envs._support.text import label_text, quoted
from morl_envs.model.momdp import MOMDP


class Controller(NamedTuple):
    """A finite-state controller. Each node is a state, with a step and a memory, and its action.

    The nodes that can follow node i are `children[offsets[i]:offsets[i + 1]]`.
    """

    step: Ints
    state: Ints
    action: Ints
    memory: Floats
    offsets: Ints
    children: Ints

    @classmethod
    def of(
        cls, step: int, states: Ints, actions: Ints, memory: Floats, lengths: Ints, children: Ints
    ) -> Self:
        """Nodes of one step, where node i has the next `lengths[i]` of `children`."""
        steps = np.full(len(states), step, np.int32)
        states, actions, children = (x.astype(np.int32) for x in (states, actions, children))
        return cls(steps, states, actions, memory, offsets_of(lengths), children)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The nodes of all parts in turn. Their children must be numbered that way already."""
        step, state, action, memory, _, children = map(np.concatenate, zip(*parts, strict=True))
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return cls(step, state, action, memory, offsets_of(lengths), children)

    def following(self, node: int) -> Ints:
        return self.children[self.offsets[node] : self.offsets[node + 1]]


class Decision(NamedTuple):
    """A node that a policy can reach. States and actions are the model's indices."""

    node: int
    step: int | None
    """None where the model has no horizon."""
    state: int
    action: int
    memory: Floats
    next: dict[int, int]
    """The nodes that can follow, each with its state."""


class MemoryPolicy:
    """A policy that carries a vector through the episode. `rollout` and `Player` play it.

    Where something happens that the model holds impossible, as it can with a learned model, the
    policy goes on from the node of that state whose memory fits best.

    Attributes:
        model: the model that it was planned on.
        remembers: "return aimed for" on a Pareto front, and "return so far" for ESR.
        controller: its nodes, which the policies of one front share.
        starts: the first node for each start state.
    """

    def __init__(
        self,
        model: MOMDP,
        remembers: Literal["return aimed for", "return so far"],
        controller: Controller,
        starts: Ints,
    ) -> None:
        self.model, self.remembers = model, remembers
        self.controller, self.starts = controller, starts

    def begin(self) -> Callable[[int, int, Floats | None], int]:
        """Start an episode.

        Returns:
            A function from the state's index, the step and the last reward (None at first) to
            the action's index, which is -1 in a state that the policy knows nothing of.
        """
        nodes = self.controller
        aims = self.remembers == "return aimed for"
        expected = self.starts
        memory = self.model.initial[nodes.state[expected]] @ nodes.memory[expected]

        def act(state: int, step: int, reward: Floats | None) -> int:
            nonlocal expected, memory
            if reward is not None:
                memory = self._updated(memory, reward, step)
            elif step and not aims:
                raise ValueError("this policy remembers its return; give it the last reward")
            node = self._best_fit(expected, state, step, memory)
            if node < 0:
                expected = expected[:0]
                return -1
            expected = nodes.following(node)
            if aims:
                memory = nodes.memory[node]
            return int(nodes.action[node])

        return act

    def decisions(self, limit: int | None = None) -> list[Decision]:
        """The decisions that the policy can come to, breadth first from the start.

        Args:
            limit: list no more than this many.

        Returns:
            The nodes, numbered from 0 in this order.
        """
        return [decision for _, decision in islice(self._walk(), limit)]

    def table(self, limit: int | None = None) -> list[list[Any]]:
        """`decisions` with the model's labels, to print or to write as CSV.

        Args:
            limit: list no more than this many.

        Returns:
            A header, and then a row for each decision.
        """
        model = self.model
        memory = [f"{name} {self.remembers.removeprefix('return ')}" for name in model.objectives]
        rows: list[list[Any]] = [["node", "step", "state", *memory, "action", "next"]]
        for row in self.decisions(limit):
            state, action = label_text(model.states[row.state]), model.actions[row.action]
            after = [f"{label_text(model.states[s])}: node {n}" for n, s in row.next.items()]
            place = [row.node, row.step, state, *row.memory.tolist()]
            rows.append([*place, label_text(action), "; ".join(after) or "end"])
        if model.horizon is None:
            return [[node, *rest] for node, _step, *rest in rows]
        return rows

    def as_chain(self) -> MOMDP:
        """A model with one action, whose states are the nodes and an end. It earns the same.

        Raises:
            ValueError: an outcome leads to a state for which the policy has no next node.
        """
        model, nodes, outcomes = self.model, self.controller, self.model.outcomes
        reached = [node for node, _ in self._walk()]  # A front's policies share their nodes.
        number, end = {node: i for i, node in enumerate(reached)}, len(reached)
        rows = []
        for node in reached:
            step, state, action = nodes.step[node], nodes.state[node], nodes.action[node]
            pair = state * model.n_actions + action
            for i in range(outcomes.offsets[pair], outcomes.offsets[pair + 1]):
                if outcomes.reward is None:
                    by_step = model.rewards[..., state, action, :]
                else:
                    by_step = outcomes.reward[..., i, :]
                reward = by_step[step] if by_step.ndim == 2 else by_step
                target, chance = outcomes.next_state[i], outcomes.probability[i]
                ends = outcomes.terminated[i] or model.terminal[target] or step + 1 == model.horizon
                child = end if ends or not chance else number[self._next(node, target, reward)]
                rows.append((number[node], 0, child, chance, reward, child == end))
        if not rows:  # Every episode is over before it begins.
            rows.append((end, 0, end, 1.0, np.zeros(model.n_objectives), True))
        initial = np.zeros(end + 1)
        initial[: len(self.starts)] = model.initial[nodes.state[self.starts]]
        initial[end] = model.initial[model.terminal].sum()
        columns = map(np.array, zip(*rows, strict=True))
        return MOMDP.from_outcomes(
            *columns,
            initial=initial,
            gamma=model.gamma,
            horizon=model.horizon,
            objectives=model.objectives,
            states=range(end + 1),
        )

    def _next(self, node: int, state: int, reward: Floats) -> int:
        """The node that follows on entering `state`. Of several, the reward says which."""
        nodes = self.controller
        following, step = nodes.following(node), int(nodes.step[node]) + 1
        if state not in nodes.state[following]:
            raise ValueError(
                f"the policy leads to state {quoted(label_text(self.model.states[state]))} after "
                f"the node in row {node + 1} and gives no action there; add a row for it"
            )
        memory = self._updated(nodes.memory[node], reward, step)
        return self._best_fit(following, state, step, memory)

    def _updated(self, memory: Floats, reward: Floats, step: int) -> Floats:
        """The memory at `step`, from the memory and the reward of the step before."""
        if self.remembers == "return aimed for":
            return (memory - reward) / (self.model.gamma or 1.0)
        return memory + self.model.gamma ** (step - 1) * reward

    def _walk(self) -> Iterator[tuple[int, Decision]]:
        """Each node that the start leads to, and its decision, which is numbered breadth first."""
        nodes, queue = self.controller, self.starts.tolist()
        numbers = {node: i for i, node in enumerate(queue)}
        for number, node in enumerate(queue):
            children = nodes.following(node).tolist()
            for child in children:
                if child not in numbers:
                    numbers[child] = len(queue)
                    queue.append(child)
            decision = Decision(
                number,
                None if self.model.horizon is None else int(nodes.step[node]),
                int(nodes.state[node]),
                int(nodes.action[node]),
                nodes.memory[node].copy(),
                {numbers[child]: int(nodes.state[child]) for child in children},
            )
            yield node, decision

    def _best_fit(self, expected: Ints, state: int, step: int, memory: Floats) -> int:
        """The node of `state` whose memory fits best, or -1 if there is none.

        It is one of the `expected` nodes if it can be, and otherwise one of the nearest step.
        """
        nodes = self.controller
        fitting = expected[nodes.state[expected] == state]
        if not len(fitting):
            fitting = np.flatnonzero(nodes.state == state)
            delay = np.abs(nodes.step[fitting] - step)
            fitting = fitting[delay == delay.min()] if len(fitting) else fitting
        if len(fitting) < 2:
            return int(fitting[0]) if len(fitting) else -1
        shortfall = (memory - nodes.memory[fitting]) * self.model.signs
        misfit = shortfall if self.remembers == "return aimed for" else np.abs(shortfall)
        return int(fitting[misfit.max(axis=1).argmin()])

    def __repr__(self) -> str:
        return f"MemoryPolicy(remembers={self.remembers!r})"
