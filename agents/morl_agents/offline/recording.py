"""Turning a log's rows into an agent's counts. All is checked before anything is counted."""

from typing import Any

import numpy as np

from morl_agents.core.agent import Agent
from morl_agents.core.online import OnlineAgent
from morl_agents.offline.episodes import Episodes, episodes_of, marks_first_rows
from morl_agents.offline.labels import keys_of
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.text import listing, quoted
from morl_envs.counts.transitions import Transitions
from morl_envs.tables.columns import find_column
from morl_envs.tables.table import Table

_CHUNK_ROWS = 1 << 20


def align_objectives(agent: Agent, table: Table, *, in_order: bool) -> None:
    """Put the table's rewards in the agent's order and signs."""
    names = agent.objectives
    found = [find_column(name, table.objectives, table.name) for name in names]
    order = [index for index in found if index is not None]
    if in_order or len(set(order)) < len(names):
        if len(table.objectives) != len(names):
            raise ValueError(
                f"{table.name} has the objectives {listing(table.objectives)}, but the agent has "
                f"{listing(names)}; give one column for each with the objectives option"
            )
        order = list(range(len(names)))
        if not in_order and names != checks.objective_names(None, len(names)):
            table.notices.append(
                f"{table.name}: {listing(table.objectives)} stand for {listing(names)}, in order"
            )
    table.objectives = tuple(table.objectives[index] for index in order)
    table.reward = table.reward[:, order]
    for i, (ours, theirs) in enumerate(zip(names, table.objectives, strict=True)):
        if not _takes_any_label(agent):
            # An environment pays a cost as the reward "-cost".
            by_name = ours.startswith("-") and not theirs.startswith("-") and found[i] == order[i]
            table.reward[:, i] *= -1 if by_name or theirs in table.minimize else 1
        elif theirs in table.minimize and agent.signs[i] > 0:
            raise ValueError(
                f"minimize: the agent maximises {quoted(ours)}; fit a new one to change that"
            )


def record(agent: Agent, table: Table, start: Any) -> None:
    """Count the table's rows, numbering new states and actions as they first appear."""
    experience = agent.experience
    state_keys = keys_of(table, "states", experience.states, agent.env)
    action_keys = keys_of(table, "actions", experience.actions, agent.env)
    _check_bounds(table, agent.assumptions.reward_bounds)
    episodes = episodes_of(table)
    steps = _steps(table, episodes, experience.reward_steps)
    declared, starts = _starts(agent, table, episodes, start)

    state, action = experience.add_labels(state_keys, action_keys)
    if declared:
        experience.declare_start(state, starts)
    else:
        experience.add_starts(state[starts > 0], starts[starts > 0])
    for top in range(0, len(table.state), _CHUNK_ROWS):
        rows = slice(top, top + _CHUNK_ROWS)
        transitions = Transitions.of(
            0 if steps is None else steps[rows],
            state[table.state[rows]],
            action[table.action[rows]],
            state[table.next_state[rows]],
            table.terminal[rows],
            table.reward[rows],
        )
        if isinstance(agent, OnlineAgent):
            agent.observe(transitions, None)
        else:
            experience.add(transitions)


def _takes_any_label(agent: Agent) -> bool:
    return bool(agent.experience.states.form["kind"] == "label")


def _check_bounds(table: Table, bounds: Floats) -> None:
    for name, paid, (low, high) in zip(table.objectives, table.reward.T, bounds.T, strict=True):
        # An environment's bounds may have been rounded to float32.
        outside = (paid < low - 1e-6 * abs(low)) | (paid > high + 1e-6 * abs(high))
        for row in np.flatnonzero(outside)[:1]:
            raise table.error(
                row,
                name,
                f"the reward {paid[row]:g} is outside the declared bounds, {low:g} to {high:g}; "
                "check its units and sign, or widen the bounds",
            )


def _steps(table: Table, episodes: Episodes | None, reward_steps: int) -> Ints | None:
    """Each row's step, where rewards depend on it."""
    if reward_steps == 1:
        return None
    if table.step is not None:
        steps: Ints = (table.step - (table.step.min() == 1)).astype(np.int64)
    elif episodes is not None:
        steps = episodes.steps()
    else:
        raise ValueError(
            f"{table.name}: the environment's rewards depend on the step; add a step or an episode "
            "column"
        )
    for row in np.flatnonzero((steps < 0) | (steps >= reward_steps))[:1]:
        raise ValueError(
            f"{table.place(int(row))}: step {steps[row]} is outside the horizon; episodes have the "
            f"steps 0 to {reward_steps - 1}"
        )
    return steps


def _starts(agent: Agent, table: Table, episodes: Episodes | None, start: Any) -> tuple[bool, Any]:
    """Whether the start is declared, and the episodes to count for each of the table's states."""
    count, before = len(table.states), agent.experience.start_distribution.any()
    if marks_first_rows(table):
        table.initial = None
    weights = table.declared_start(start)
    if weights is None and episodes is None and not before:
        if _takes_any_label(agent):
            weights = np.eye(1, count, table.state[0])[0]
        else:
            table.notices.append(
                f"{table.name} does not show where episodes start, so the agent cannot plan until "
                "it has played one; add an episode column, or give start"
            )
    if weights is not None:
        for state in np.flatnonzero(weights):
            if not before and not (table.state == state).any():
                label = quoted(table.states[state])
                raise ValueError(f"start: state {label} has no rows; choose another")
        return True, weights
    if episodes is None:
        return False, np.zeros(count, np.int64)
    return False, np.bincount(table.state[episodes.order][episodes.begins], minlength=count)
