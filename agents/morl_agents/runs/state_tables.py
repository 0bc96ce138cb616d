"""What many policies do in every state, packed small enough for a page."""

import numpy as np
from scipy import sparse

from morl_agents.runs.answer_book import Nodes, StateTables
from morl_envs._support.arrays import Bools, Ints
from morl_envs._support.text import label_text
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.planners.graphs import state_graph, steps_from
from morl_envs.planning.solving import planner_for

MOST_CHARACTERS = 4_000_000
"""Of the tables as JSON. The states farthest from the start are left out to keep within it."""
_MOST_STATES = 200_000
_CHARACTERS_PER_INDEX, _CHARACTERS_PER_COUNT = 3, 8
_MOST_COUNTS = MOST_CHARACTERS // _CHARACTERS_PER_COUNT


def state_tables(
    model: MOMDP, policies: Ints, reached: Bools, tied: Bools | None, visits: Ints | None
) -> StateTables:
    """Pack k policies. Similar ones should be neighbours.

    Args:
        policies: (k, steps, S), where `steps` is 1 if no action depends on the step.
        reached: (k, S), the states that each can come to.
        tied: (k, steps, S, A), the actions that are as good as the policy's own.
        visits: (S, A), the samples behind each action of a learned model.
    """
    graph = state_graph(planner_for(model).continuation, model.allowed)
    order = steps_from(graph, model.initial > 0).argsort(stable=True)
    live = order[~model.terminal[order]]
    chosen, options = _with_ties(policies, tied, model.n_actions)
    changes = np.ones(reached.shape, np.bool_)
    changes[1:] = (chosen[1:] != chosen[:-1]).any(axis=1) | (reached[1:] != reached[:-1])

    numbers: dict[tuple[bool, bytes], int] = {}
    choices: list[list[int]] = []
    states, runs, size = [], [], 0
    for state in live[:_MOST_STATES].tolist():
        row = []
        for policy in np.flatnonzero(changes[:, state]).tolist():
            by_step, is_reached = chosen[policy, :, state], bool(reached[policy, state])
            key = (is_reached, by_step.tobytes())
            if key not in numbers:
                numbers[key] = len(choices)
                choices.append([int(is_reached), *_runs(by_step)])
                size += _CHARACTERS_PER_INDEX * len(choices[-1])
            row += [policy, numbers[key]]
        states.append(label_text(model.states[state]))
        runs.append(row[1:])
        size += len(states[-1]) + _CHARACTERS_PER_INDEX * (len(row) + 1)
        if size > MOST_CHARACTERS:
            break

    counts = None
    if visits is not None and len(states) * model.n_actions <= _MOST_COUNTS:
        counts = visits[live[: len(states)]].astype(np.int64).tolist()
    return StateTables(
        states=states, total=len(live), runs=runs, choices=choices, options=options, visits=counts
    )


def reached_states(model: MOMDP, policies: Ints) -> Bools:
    """(k, S): the states that each of the policies (k, steps, S) can come to."""
    continuation, (k, steps, n_states) = planner_for(model).continuation, policies.shape
    first_pair = np.arange(n_states) * model.n_actions
    reached = np.tile(model.initial > 0, (k, 1))
    if steps == 1:  # One search of a graph in which each policy has its own copy of the states.
        moves = continuation[(first_pair + policies[:, 0]).ravel()].tocoo()
        targets = moves.col + moves.row // n_states * n_states
        graph = sparse.csr_array((moves.data, (moves.row, targets)), (k * n_states,) * 2)
        distance = steps_from(graph, reached.ravel()).reshape(k, n_states)
        return distance < (model.horizon or np.inf)
    policy, state = np.nonzero(reached)
    for step in range(steps - 1):
        pairs = first_pair[state] + policies[policy, step, state]
        taken = sparse.csr_array((np.ones(len(pairs)), (policy, pairs)), (k, continuation.shape[0]))
        policy, state = (taken @ continuation).nonzero()
        reached[policy, state] = True
    return reached


def nodes_of(front: Front) -> Nodes | None:
    """The nodes of a Pareto front's policies; None if they are too many for a page."""
    model, nodes = front.policies[0].model, front.policies[0].controller
    starts = [policy.starts.tolist() for policy in front.policies]
    if 4 * len(nodes.state) + len(nodes.children) + sum(map(len, starts)) > _MOST_COUNTS:
        return None
    states, numbers = np.unique(nodes.state, return_inverse=True)
    return Nodes(
        states=[label_text(model.states[state]) for state in states.tolist()],
        state=numbers.tolist(),
        step=nodes.step.tolist() if model.horizon else None,
        action=nodes.action.tolist(),
        offsets=nodes.offsets.tolist(),
        children=nodes.children.tolist(),
        starts=starts,
    )


def _with_ties(policies: Ints, tied: Bools | None, n_actions: int) -> tuple[Ints, list[list[int]]]:
    """The policies as indices into a list of options, of which the first are the plain actions."""
    options = [[action] for action in range(n_actions)]
    if tied is None:
        return policies, options
    has_tie = tied.sum(axis=-1) > 1
    described = np.column_stack([policies[has_tie], np.packbits(tied[has_tie], axis=1)])
    _, first, numbers = np.unique(described, axis=0, return_index=True, return_inverse=True)
    for action, mask in zip(policies[has_tie][first].tolist(), tied[has_tie][first], strict=True):
        options.append([action, *(a for a in np.flatnonzero(mask).tolist() if a != action)])
    chosen = policies.astype(np.int32)
    chosen[has_tie] = n_actions + numbers.ravel()
    return chosen, options


def _runs(values: Ints) -> list[int]:
    starts = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()]
    return [number for start in starts for number in (start, int(values[start]))][1:]
