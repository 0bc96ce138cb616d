"""What each policy of a front does, as data for a page's table of states."""

from typing import Any

import numpy as np
from scipy import sparse

from morl_agents.report.packing import MOST_CHARACTERS, pack
from morl_envs._support.arrays import Bools, Ints
from morl_envs._support.text import label_text
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.planners.graphs import reached_from, state_graph, steps_from
from morl_envs.planning.solving import planner_for

MOST_STATES = 200_000
# A number takes up to about eight characters.
_MOST_NUMBERS = MOST_CHARACTERS // 8


def state_tables(model: MOMDP, policies: Ints, visits: Ints | None = None) -> dict[str, Any]:
    """Each policy's action in the states that are not terminal, the nearest to the start first.

    Args:
        policies: (k, S), or (k, H, S).
        visits: (S, A), the samples behind each action of a learned model.
    """
    graph = state_graph(planner_for(model).continuation, model.allowed)
    order = steps_from(graph, model.initial > 0).argsort(stable=True)
    live = order[~model.terminal[order]]
    listed = live[:MOST_STATES]
    actions = np.asarray(policies).reshape(len(policies), -1, model.n_states)
    labels = [label_text(model.states[state]) for state in listed.tolist()]
    tables = pack(labels, actions[:, :, listed], _reached(model, actions)[:, listed], len(live))
    if visits is not None and len(tables["states"]) * model.n_actions <= _MOST_NUMBERS:
        tables["visits"] = visits[listed[: len(tables["states"])]].astype(np.int64).tolist()
    return tables


def memory_tables(front: Front) -> dict[str, Any] | None:
    """The nodes that a Pareto front's policies share; None if they are too many for a page."""
    model, nodes = front.policies[0].model, front.policies[0].controller
    starts = [policy.starts.tolist() for policy in front.policies]
    if 4 * len(nodes.state) + len(nodes.children) + sum(map(len, starts)) > _MOST_NUMBERS:
        return None
    states, numbers = np.unique(nodes.state, return_inverse=True)
    arrays = {key: getattr(nodes, key).tolist() for key in ("action", "offsets", "children")}
    return arrays | {
        "states": [label_text(model.states[state]) for state in states.tolist()],
        "state": numbers.tolist(),
        "step": nodes.step.tolist() if model.horizon else None,
        "starts": starts,
    }


def _reached(model: MOMDP, actions: Ints) -> Bools:
    """(k, S): the states that each of the policies (k, steps, S) can come to."""
    continuation, starts = planner_for(model).continuation, model.initial > 0
    first_pair = np.arange(model.n_states) * model.n_actions
    if model.horizon is None:
        return np.array([reached_from(continuation[first_pair + a], starts) for a in actions[:, 0]])
    reached = np.tile(starts, (len(actions), 1))
    policy, state = np.nonzero(reached)
    for step in range(model.horizon - 1):
        pairs = first_pair[state] + actions[policy, step, state]
        shape = len(actions), continuation.shape[0]
        taken = sparse.csr_array((np.ones(len(pairs)), (policy, pairs)), shape)
        policy, state = (taken @ continuation).nonzero()
        reached[policy, state] = True
    return reached
