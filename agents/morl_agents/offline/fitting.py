"""`fit` and `add_log`: read a log, ask about columns that have no role, and count it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from morl_agents.core.counting import CountingAgent
from morl_agents.offline.agent import LogAgent, bounds_by_name, horizon_of
from morl_agents.offline.confounding import TESTED_ROWS, predicting_the_action
from morl_agents.offline.counting import count_log, match_objectives
from morl_agents.offline.rows import roles_to_adjust_for, rows_of
from morl_envs._support import checks
from morl_envs._support.errors import Message, Option
from morl_envs._support.text import listing, quoted
from morl_envs.counts.experience import Experience
from morl_envs.model.index import Index
from morl_envs.tables.logs import read_log
from morl_envs.tables.roles import columns_option
from morl_envs.tables.states import Bands
from morl_envs.tables.table import Log, option_error
from morl_envs.wrappers.declarations import Task, checked_horizon

_Agent = TypeVar("_Agent", bound=CountingAgent)


def fit(
    source: Any,
    *,
    gamma: float | None = None,
    horizon: float | None = None,
    minimize: Iterable[int | str] = (),
    objectives: Iterable[str] | None = None,
    columns: Mapping[str, str | None] | None = None,
    state: Iterable[str] | None = None,
    bands: Bands | None = None,
    before: Iterable[str] = (),
    after: Iterable[str] = (),
    terminal_states: Iterable[Any] = (),
    dropouts: str | None = None,
    period: str | float | None = None,
    dayfirst: bool | None = None,
    start: Any = None,
    reward_bounds: Any = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> LogAgent:
    """Read a log or a panel of past decisions, to get advice from it.

    Args:
        source: a row for each decision, with the columns `state`, `action`, `next_state`, one for
            each objective, and optionally `terminal`, `truncated`, `episode`, `step`, `count` and
            `initial`. Without `next_state` it is a panel: `episode` is the unit, `step` is the
            period, as a number or a date, and the rows may be in any order. A `propensity` column
            holds the chance that the row's action had. A list of tables is read as one.
        gamma: the discount; by default 0.99, or 1 with a horizon.
        horizon: the most steps in an episode. With 1, each row may be a decision on its own, with
            no unit, step or next state. `math.inf` says that the log's time limit does not count.
        minimize: objectives of which less is better. Returns keep the table's own signs.
        objectives: the columns to use, in order. In a log with next states, they are by default all
            others that hold numbers.
        columns: the table's own headers, as `{"episode": "customer"}`. None leaves one unused.
        state: the columns that together make the state, which is then spelt like "plus/3/0".
            With none, the advice is a tree over the columns of `before`.
        bands: for a state's column of numbers, its edges, or how many bands of equal size:
            `{"use": [10, 50], "age": 4}`.
        before: columns that were known before the action. Advice adjusts for them.
        after: columns that followed the action. They are left out.
        terminal_states: states that end an episode, such as "Dead".
        dropouts: "ended" or "censored", for units whose rows stop early with no flag to say why.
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
        ValueError: a cell or an argument is wrong, or a column that predicts the action is in
            neither `before` nor `after`.
    """
    sources = {
        "gamma": "the default" if gamma is None else "given",
        "horizon": "the default" if horizon is None else "given",
        "objectives": "the columns of numbers" if objectives is None else "given",
    }
    steps = None if horizon is None else checked_horizon(horizon)
    gamma = (1.0 if steps else 0.99) if gamma is None else checks.number("gamma", gamma, 0, 1)
    log = read_log(
        source, objectives=objectives, minimize=minimize, columns=columns, state=state,
        bands=bands, before=before, after=after, terminal_states=terminal_states,
        dropouts=dropouts, period=period, dayfirst=dayfirst, horizon=steps or horizon,
        decimal=decimal, encoding=encoding, sheet=sheet,
    )  # fmt: skip
    states, actions = (
        Index({"kind": "label", "numbers": all(type(label) is int for label in labels)})
        for labels in (log.states, log.actions)
    )
    d = len(log.objectives)
    unbounded = np.outer([-np.inf, np.inf], np.ones(d))
    task = Task(gamma, steps, log.objectives, 1, unbounded, sources)
    agent = LogAgent(Experience(states, actions, d), task, minimize=log.minimize)
    agent.assume(reward_bounds=bounds_by_name(agent, reward_bounds))
    _count_anew(agent, log, start)
    log.warn()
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
    before: Iterable[str] = (),
    after: Iterable[str] = (),
    terminal_states: Iterable[Any] = (),
    dropouts: str | None = None,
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
        source: as in `fit`. An agent from `fit` joins it to its earlier rows, so a unit may go on
            in it, and a row that both have counts once.
        minimize: columns to negate, for an environment whose reward is the negative of a cost.
        objectives: the columns that hold the agent's objectives, in the agent's order unless they
            have its names. By default they are matched by name or, for an environment, failing
            that by position.
        columns: as in `fit`. Those given for earlier logs hold too, where this one has them.
        state: as in `fit`. An agent from `fit` remembers its own, and takes no others.
        bands: likewise. Quantiles keep the edges that the first log gave them.
        before: likewise.
        after: more of them, beside those that the agent remembers.
        terminal_states: likewise.
        dropouts: as in `fit`. By default that of the earlier logs.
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
    earlier = agent.history if isinstance(agent, LogAgent) else None
    log = read_log(
        source, objectives=objectives, minimize=minimize, columns=columns, state=state,
        bands=bands, before=before, after=after, terminal_states=terminal_states,
        dropouts=dropouts, period=period, dayfirst=dayfirst, horizon=horizon_of(agent),
        decimal=decimal, encoding=encoding, sheet=sheet, earlier=earlier,
    )  # fmt: skip
    if isinstance(agent, LogAgent):
        for name, sign in zip(agent.objectives, agent.signs, strict=True):
            if sign > 0 and name in log.minimize:
                cause = f"the agent maximises {quoted(name)}; fit a new one to change that"
                raise option_error("minimize", cause)
        _count_anew(agent, log, start)
    else:
        match_objectives(agent, log, in_order=objectives is not None)
        count_log(agent, agent.experience, log, start)
    log.warn()
    return agent


def _count_anew(agent: LogAgent, log: Log, start: Any) -> None:
    """Replace the agent's counts with those of `log`, which holds its earlier rows too.

    Adding to the counts would not do: a later file may show what an earlier row led to.
    """
    _require_roles(log)
    experience = agent.counts_without_rows()
    source = count_log(agent, experience, log, start)
    if start is None and agent.task.sources.get("start") == "the start option":
        earlier, source = agent.experience, None
        states = np.flatnonzero(earlier.start_distribution)
        same, _ = experience.add_labels([earlier.states.keys[state] for state in states], [])
        experience.declare_start(same, earlier.start_distribution[states])
    agent.take_over(log.history, experience, source)
    if (coverage := agent.coverage()).thin or coverage.dead_ends:
        log.notices.append(f"{log.name}: {coverage}")


def _require_roles(log: Log) -> None:
    """Data cannot tell a cause of the action from its outcome, so the user must.

    Leaving out a cause biases the gain, and so does adjusting for an outcome.
    """
    unnamed = [column.name for column in log.columns if column.role == "none"]
    if not unnamed:
        return
    every = 1 + len(log.state) // (10 * TESTED_ROWS)  # Ten times, so that whole units can be drawn.
    part = log.take(np.arange(0, len(log.state), every)) if every > 1 else log
    unit = log.headers.get("episode")
    if unit in unnamed:  # Within one unit its id never varies, so the test would be blind to it.
        part = replace(part, episode=None)
    labels = np.arange(len(log.states)), np.arange(len(log.actions))
    rows = rows_of(part, *labels, (*roles_to_adjust_for(log), "none"))
    if names := predicting_the_action(rows, unnamed, len(log.actions)):
        they = "it" if len(names) == 1 else "they"
        message = Message(
            f"{log.name}: the action is predicted by {listing(names)}, with no role. If {they} "
            "came before the action, give ",
            Option("before", [*log.history.before, *names]),
            f"; if {they} followed from it, give ",
            Option("after", [*log.history.after, *names]),
        )
        if unit in names:
            as_unit = columns_option({**log.history.columns, "episode": unit})
            message = Message(message, f"; if {quoted(unit)} says who was treated, give ", as_unit)
        raise ValueError(message)
