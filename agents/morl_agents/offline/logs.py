"""From a log to an agent's counts: read it, check all of it, and only then count it."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from morl_agents.core.agent import Agent
from morl_agents.core.online import OnlineAgent
from morl_agents.offline.agent import LogAgent as LogAgent
from morl_agents.offline.agent import bounds_by_name
from morl_agents.offline.episodes import positions_in_episodes
from morl_agents.offline.matching import match_labels, match_objectives
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.text import quoted
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import Transitions
from morl_envs.model.index import Index
from morl_envs.tables.reading import read_table
from morl_envs.tables.table import Table
from morl_envs.wrappers.declarations import Task

_Agent = TypeVar("_Agent", bound=Agent)
_CHUNK_ROWS = 1 << 20


def fit(
    source: Any,
    *,
    gamma: float | None = None,
    horizon: int | None = None,
    minimize: Iterable[int | str] = (),
    objectives: Iterable[str] | None = None,
    columns: Mapping[str, str | None] | None = None,
    start: Any = None,
    reward_bounds: Any = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> LogAgent:
    """Count a log of past decisions. Arguments not listed here are those of `read_model`.

    Args:
        source: a row for each decision, with the columns `state`, `action`, `next_state`, one for
            each objective, and optionally `terminal`, `episode`, `step` and `initial`.
        gamma: by default 0.99, or 1 with a horizon.
        start: a state, or weights by state. By default episodes start where the logged ones did,
            or in the first row's state if the log does not tell its episodes apart.
        reward_bounds: the least and most that a step can pay, which `certificate` needs:
            `{"cost": (0, 20), ...}`, or (low, high) with each a number or (d,).

    Returns:
        An agent that plans on the logged frequencies.

    Raises:
        ValueError: a cell or an argument is wrong. What was merely assumed is a `TableWarning`.
    """
    horizon = None if horizon is None else checks.whole_number("horizon", horizon)
    gamma = (1.0 if horizon else 0.99) if gamma is None else checks.number("gamma", gamma, 0, 1)
    table = _read_log(
        source, objectives=objectives, minimize=minimize, columns=columns,
        decimal=decimal, encoding=encoding, sheet=sheet,
    )  # fmt: skip
    states, actions = (
        Index({"kind": "label", "numbers": all(type(label) is int for label in labels)})
        for labels in (table.states, table.actions)
    )
    d = len(table.objectives)
    task = Task(gamma, horizon, table.objectives, 1, np.outer([-np.inf, np.inf], np.ones(d)))
    agent = LogAgent(Experience(states, actions, d), task, minimize=table.minimize)
    agent.assume(reward_bounds=bounds_by_name(agent, reward_bounds))
    _count(agent, table, start)
    table.warn()
    return agent


def add_log(
    agent: _Agent,
    source: Any,
    *,
    minimize: Iterable[int | str] = (),
    objectives: Iterable[str] | None = None,
    columns: Mapping[str, str | None] | None = None,
    start: Any = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> _Agent:
    """Add a log to what an agent has seen. Arguments not listed here are those of `fit`.

    Args:
        agent: one from `fit` takes new labels as they come. For one on an environment, labels are
            its observations and actions, such as `3` or `(0, 2)`, or its model's names for them.
        objectives: the columns that hold the agent's objectives, in the agent's order. By default
            they are matched by name or, for an environment, failing that by position.
        start: replaces the agent's start distribution.
        minimize: columns to negate, for an environment whose reward is the negative of a cost.

    Returns:
        The same agent.

    Raises:
        ValueError: the log is faulty, or does not fit the agent, which then stays as it was.
    """
    if not isinstance(agent, Agent):
        raise TypeError(
            f"agent must be one of this package's agents, not {type(agent).__name__}; "
            "get one from fit or load"
        )
    if objectives is None and isinstance(agent, LogAgent):
        objectives = agent.objectives
    table = _read_log(
        source, objectives=objectives, minimize=minimize, columns=columns,
        decimal=decimal, encoding=encoding, sheet=sheet,
    )  # fmt: skip
    match_objectives(agent, table, in_order=objectives is not None)
    before = agent.experience.counts.count
    _count(agent, table, start)
    if np.array_equal(agent.experience.counts.count, 2 * before):
        table.notices.append(
            f"{table.name}: its transitions repeat those that the agent had, one for one; a log "
            "that is added twice counts twice, and makes the certificate too narrow"
        )
    table.warn()
    return agent


def _read_log(source: Any, **options: Any) -> Table:
    table = read_table(source, **options)
    if table.probability is not None:
        raise ValueError(
            f"{table.name} has the column {quoted(table.headers['probability'])}, so it looks like "
            "a model; use read_model or solve, or leave that column out with the columns option"
        )
    return table


def _count(agent: Agent, table: Table, start: Any) -> None:
    experience = agent.experience
    keys = match_labels(agent, table, "states"), match_labels(agent, table, "actions")
    _check_bounds(table, agent.assumptions.reward_bounds)
    positions = positions_in_episodes(table)
    steps = _reward_steps(table, positions, experience.reward_steps)
    declared = _declared_start(experience, table, start, has_episodes=positions is not None)

    # Nothing can fail from here on.
    state, action = experience.add_labels(*keys)
    if declared is not None:
        experience.declare_start(state, declared)
    elif positions is not None:
        experience.add_starts(state[table.state[positions == 0]])
    for top in range(0, len(table.state), _CHUNK_ROWS):
        rows = slice(top, top + _CHUNK_ROWS)
        transitions = Transitions.of(
            steps[rows], state[table.state[rows]], action[table.action[rows]],
            state[table.next_state[rows]], table.terminal[rows], table.reward[rows],
        )  # fmt: skip
        if isinstance(agent, OnlineAgent):
            agent.observe(transitions, None)
        else:
            experience.add(transitions)
    if isinstance(agent, LogAgent) and ((coverage := agent.coverage()).thin or coverage.dead_ends):
        table.notices.append(f"{table.name}: {coverage}")


def _check_bounds(table: Table, bounds: Floats) -> None:
    for name, x, (low, high) in zip(table.objectives, table.reward.T, bounds.T, strict=True):
        # An environment's bounds may have been rounded to float32.
        outside = (x < low - 1e-6 * abs(low)) | (x > high + 1e-6 * abs(high))
        for row in np.flatnonzero(outside)[:1]:
            cause = f"the reward {x[row]:g} is outside the declared bounds, {low:g} to {high:g}"
            raise table.error(row, name, f"{cause}; check its units and sign, or widen the bounds")


def _reward_steps(table: Table, positions: Ints | None, n_steps: int) -> Ints:
    """Each row's step where rewards depend on it, and otherwise 0."""
    if n_steps == 1:
        return np.zeros(len(table.state), np.int64)
    steps = positions if table.step is None else (table.step - (table.step.min() == 1)).astype(int)
    if steps is None:
        raise ValueError(
            f"{table.name}: the environment's rewards depend on the step; add a step or an episode "
            "column"
        )
    for row in np.flatnonzero((steps < 0) | (steps >= n_steps))[:1]:
        raise ValueError(
            f"{table.place(int(row))}: step {steps[row]} is outside the horizon; episodes have the "
            f"steps 0 to {n_steps - 1}"
        )
    return steps


def _declared_start(
    experience: Experience, table: Table, start: Any, *, has_episodes: bool
) -> Floats | None:
    """Weights for the table's states, unless the start is left to the episodes."""
    weights = table.declared_start(start)
    if experience.start_distribution.any() or (weights is None and has_episodes):
        return weights
    if weights is not None:
        for state in np.setdiff1d(np.flatnonzero(weights), table.state)[:1]:
            label = quoted(table.states[state])
            raise ValueError(f"start: state {label} has no rows; choose another")
        return weights
    if experience.states.form["kind"] == "label":
        return np.eye(1, len(table.states), table.state[0]).ravel()
    table.notices.append(
        f"{table.name} does not show where episodes start, so the agent cannot plan until it has "
        "played one; add an episode column, or give start"
    )
    return None
