"""`fit` and `add_log`: read a log or a panel, and hand it to `counting`."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from morl_agents.core.counting import CountingAgent
from morl_agents.offline.agent import LogAgent, bounds_by_name
from morl_agents.offline.counting import count_table
from morl_agents.offline.matching import match_objectives
from morl_agents.offline.reading_notes import ReadingNotes
from morl_envs._support import checks
from morl_envs.counts.experience import Experience
from morl_envs.model.index import Index
from morl_envs.tables.logs import read_log
from morl_envs.tables.states import Bands
from morl_envs.tables.table import History
from morl_envs.wrappers.declarations import Task

_Agent = TypeVar("_Agent", bound=CountingAgent)


def fit(
    source: Any,
    *,
    gamma: float | None = None,
    horizon: int | None = None,
    minimize: Iterable[int | str] = (),
    objectives: Iterable[str] | None = None,
    columns: Mapping[str, str | None] | None = None,
    state: Iterable[str] | None = None,
    bands: Bands | None = None,
    terminal_states: Iterable[Any] = (),
    period: str | float | None = None,
    dayfirst: bool | None = None,
    start: Any = None,
    reward_bounds: Any = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> LogAgent:
    """Count a log or a panel of past decisions.

    Args:
        source: a row for each decision, with the columns `state`, `action`, `next_state`, one for
            each objective, and optionally `terminal`, `truncated`, `episode`, `step`, `count` and
            `initial`. Without `next_state` it is a panel: `episode` is the unit, `step` is the
            period, as a number or a date, and the rows may be in any order.
        gamma: the discount; by default 0.99, or 1 with a horizon.
        horizon: the most steps in an episode.
        minimize: objectives of which less is better. Returns keep the table's own signs.
        objectives: the columns to use, in order. By default, all others that hold numbers.
        columns: the table's own headers, as `{"episode": "customer"}`. None leaves one unused.
        state: the columns that together make the state, which is then spelt like "plus/3/0".
        bands: for a state's column of numbers, its edges, or how many bands of equal size:
            `{"use": [10, 50], "age": 4}`.
        terminal_states: states that end an episode, such as "Dead".
        period: the time between a panel's rows, such as "month", "2 weeks", 5 or "any". By
            default, the usual time between a unit's rows. A longer gap is no transition.
        dayfirst: whether 01/02/2024 is in February, where no date in the table shows it.
        start: a state, or weights by state. By default episodes start where the logged ones did,
            or in the first row's state if the log does not tell its episodes apart.
        reward_bounds: the least and most that a step can pay, which `certificate` needs:
            `{"cost": (0, 20), ...}`, or (low, high) with each a number or (d,).
        decimal: "." or ",", where no number in the table settles it.
        encoding: of a text file, where it is not found by itself.
        sheet: of a workbook. By default, the first that has the columns.

    Returns:
        An agent, whose `recommend` gives advice.

    Raises:
        ValueError: a cell or an argument is wrong. What was merely assumed is a `TableWarning`.
    """
    sources = {
        "gamma": "the default" if gamma is None else "given",
        "horizon": "the default" if horizon is None else "given",
        "objectives": "the columns of numbers" if objectives is None else "given",
    }
    horizon = None if horizon is None else checks.whole_number("horizon", horizon)
    gamma = (1.0 if horizon else 0.99) if gamma is None else checks.number("gamma", gamma, 0, 1)
    table = read_log(
        source, objectives=objectives, minimize=minimize, columns=columns, state=state,
        bands=bands, terminal_states=terminal_states, period=period, dayfirst=dayfirst,
        horizon=horizon, decimal=decimal, encoding=encoding, sheet=sheet,
    )  # fmt: skip
    states, actions = (
        Index({"kind": "label", "numbers": all(type(label) is int for label in labels)})
        for labels in (table.states, table.actions)
    )
    d = len(table.objectives)
    unbounded = np.outer([-np.inf, np.inf], np.ones(d))
    task = Task(gamma, horizon, table.objectives, 1, unbounded, sources)
    agent = LogAgent(Experience(states, actions, d), task, minimize=table.minimize)
    agent.assume(reward_bounds=bounds_by_name(agent, reward_bounds))
    count_table(agent, table, start)
    agent.reading = ReadingNotes().after(table, columns, period)
    table.warn()
    return agent


def add_log(
    agent: _Agent,
    source: Any,
    *,
    minimize: Iterable[int | str] = (),
    objectives: Iterable[str] | None = None,
    columns: Mapping[str, str | None] | None = None,
    state: Iterable[str] | None = None,
    bands: Bands | None = None,
    terminal_states: Iterable[Any] = (),
    period: str | float | None = None,
    dayfirst: bool | None = None,
    start: Any = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> _Agent:
    """Add a log to what an agent has seen.

    Args:
        agent: one from `fit` takes new labels as they come. For one on an environment, labels are
            its observations and actions, such as `3` or `(0, 2)`, or its model's names for them.
        source: as in `fit`.
        minimize: columns to negate, for an environment whose reward is the negative of a cost.
        objectives: the columns that hold the agent's objectives, in the agent's order unless they
            have its names. By default they are matched by name or, for an environment, failing
            that by position.
        columns: as in `fit`. Those given for earlier logs hold too, where this one has them.
        state: as in `fit`. An agent from `fit` remembers its own, and takes no others.
        bands: likewise. Quantiles keep the edges that the first log gave them.
        terminal_states: more of them, beside those that the agent remembers.
        period: as in `fit`. By default that of the earlier logs.
        dayfirst: as in `fit`.
        start: replaces the agent's start distribution.
        decimal: as in `fit`.
        encoding: as in `fit`.
        sheet: as in `fit`.

    Returns:
        The same agent.

    Raises:
        ValueError: the log is faulty, or does not fit the agent, which then stays as it was.
    """
    if not isinstance(agent, CountingAgent):
        raise TypeError(
            f"agent must be one of this package's agents, not {type(agent).__name__}; "
            "get one from fit or load"
        )
    history = None
    earlier = agent.reading if isinstance(agent, LogAgent) else ReadingNotes()
    period = earlier.period if period is None else period
    if isinstance(agent, LogAgent):
        objectives = agent.objectives if objectives is None else objectives
        history = History(scheme=agent.scheme, objectives=agent.objectives, columns=earlier.columns)
    table = read_log(
        source, objectives=objectives, minimize=minimize, columns=columns, state=state,
        bands=bands, terminal_states=terminal_states, period=period, dayfirst=dayfirst,
        decimal=decimal, encoding=encoding, sheet=sheet, earlier=history, horizon=agent.horizon,
    )  # fmt: skip
    earlier.check(table, period)
    match_objectives(agent, table, in_order=objectives is not None)
    before = agent.experience.counts.count
    count_table(agent, table, start)
    repeats = len(before) and np.array_equal(agent.experience.counts.count, 2 * before)
    if isinstance(agent, LogAgent):
        agent.reading = earlier.after(table, columns, period)
        repeats = repeats or agent.reading.last_log_repeats
    if repeats:
        table.notices.append(
            f"{table.name}: its transitions repeat those that the agent had, one for one; a log "
            "that is added twice counts twice, and makes intervals too narrow"
        )
    table.warn()
    return agent
