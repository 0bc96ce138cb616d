"""Agents that learn from a log of past decisions."""

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from morl_agents.certificates.certificate import Certificate
from morl_agents.core.agent import Agent
from morl_agents.offline.coverage import LogCoverage, coverage_of
from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.text import quoted
from morl_envs.counts.experience import Experience
from morl_envs.model.index import Index
from morl_envs.planning.evaluation import evaluate
from morl_envs.tables.columns import find_column
from morl_envs.wrappers.declarations import Task

if TYPE_CHECKING:
    from morl_envs.tables.table import Table

_Agent = TypeVar("_Agent", bound=Agent)
_THIN = 10


class LogAgent(Agent):
    """What `fit` returns. Its observations and actions are the log's labels."""

    def coverage(self, min_visits: int = _THIN) -> LogCoverage:
        """How well the logs cover the states and actions."""
        return coverage_of(self.experience, checks.whole_number("min_visits", min_visits))

    def logged_policy(self) -> Floats:
        """How often each action was taken in each state of `model()`, as probabilities (S, A)."""
        visits = self.experience.visits
        taken = np.where(visits.any(axis=1, keepdims=True), visits, self.model().allowed)
        shares: Floats = taken / taken.sum(axis=1, keepdims=True)
        return shares

    def logged_returns(self) -> Floats:
        """The return (d,) of `logged_policy()` on `model()`, to set beside those of `front()`.

        Unlike an average over the logged episodes, it does not suffer from their being cut off.
        """
        return evaluate(self.model(), self.logged_policy())

    def certificate(
        self,
        delta: float = 0.05,
        *,
        deterministic: bool | Collection[str] | None = None,
        reward_bounds: Any = None,
        return_bounds: ArrayLike | None = None,
        logged_actions_only: bool = False,
    ) -> Certificate:
        """As for any agent, with `reward_bounds` as in `fit`.

        A pair that was never logged might be the best one, which keeps the gap wide however long
        the log is. `logged_actions_only` declares that such pairs are not allowed.
        """
        bounds = _bounds(reward_bounds, self.objectives, self.assumptions.reward_bounds)
        assumed = self.assumptions.updated(deterministic, bounds, return_bounds)
        delta = checks.number("delta", delta, 0, 1, strict=True)
        experience = self.experience
        if logged_actions_only:
            experience, left = experience.snapshot(), experience.visits.any(axis=1)
            experience.set_allowed(left, experience.visits[left] > 0)
        certificate = Certificate(experience, self.model(), None, assumed, delta)
        if logged_actions_only:
            certificate.assumptions += ("an action never logged in a state is not allowed there",)
        return certificate

    def attach(self, env: Any) -> None:
        raise ValueError(
            "an agent fitted to a log takes no env; make an online agent on the environment and "
            "give it the log with add_log"
        )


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
    """An agent that plans on the frequencies in a log, which has a row for each decision.

    The columns are `state`, `action`, `next_state`, one for each objective, and optionally
    `terminal`, `episode`, `step` and `initial`. Thin coverage, and whatever was assumed, comes as
    a `TableWarning`. Arguments that are not listed here are those of `morl_envs.read_model`.

    Args:
        gamma: by default 0.99, or 1 with a horizon.
        start: a state, or weights by state. By default episodes start where the logged ones did,
            or in the first row's state if the log does not tell its episodes apart.
        reward_bounds: the least and most that a step can pay, which `certificate` needs:
            `{"cost": (0, 20), ...}`, or (low, high) with each a number or (d,).
    """
    from morl_agents.offline.recording import record
    from morl_envs.tables.reading import read_table

    horizon = None if horizon is None else checks.whole_number("horizon", horizon)
    gamma = (1.0 if horizon else 0.99) if gamma is None else checks.number("gamma", gamma, 0, 1)
    table = read_table(
        source, objectives=objectives, minimize=minimize, columns=columns,
        decimal=decimal, encoding=encoding, sheet=sheet,
    )  # fmt: skip
    _check_is_log(table)
    states, actions = (
        Index({"kind": "label", "numbers": all(type(label) is int for label in labels)})
        for labels in (table.states, table.actions)
    )
    unbounded = np.outer([-np.inf, np.inf], np.ones(len(table.objectives)))
    agent = LogAgent(
        Experience(states, actions, len(table.objectives)),
        Task(gamma, horizon, table.objectives, 1, unbounded),
        minimize=table.minimize,
    )
    if reward_bounds is not None:
        agent.assume(reward_bounds=_bounds(reward_bounds, table.objectives, unbounded))
    record(agent, table, start)
    _report_coverage(agent, table)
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
    """Add a log to what `agent` has seen, and return the agent. A faulty log changes nothing.

    An agent from `fit` takes new labels as they come. For an agent on an environment, labels are
    its observations and actions, such as `3` or `(0, 2)`, or the names that its model gives them.
    Arguments that are not listed here are those of `fit`.

    Args:
        objectives: the columns that hold the agent's objectives, in the agent's order. By default
            they are matched by name or, for an environment, failing that by position.
        minimize: columns to negate, for an environment whose reward is the negative of a cost.
        start: replaces the agent's start distribution.
    """
    from morl_agents.offline.recording import align_objectives, record
    from morl_envs.tables.reading import read_table

    if not isinstance(agent, Agent):
        raise TypeError(
            f"agent must be one of this package's agents, not {type(agent).__name__}; "
            "get one from fit or load"
        )
    if objectives is None and isinstance(agent, LogAgent):
        objectives = agent.objectives
    table = read_table(
        source, objectives=objectives, minimize=minimize, columns=columns,
        decimal=decimal, encoding=encoding, sheet=sheet,
    )  # fmt: skip
    _check_is_log(table)
    align_objectives(agent, table, in_order=objectives is not None)
    before = agent.experience.counts.count.copy()
    record(agent, table, start)
    if np.array_equal(agent.experience.counts.count, 2 * before):
        table.notices.append(
            f"{table.name}: its transitions repeat those that the agent had, one for one; a log "
            "that is added twice counts twice, and makes the certificate too narrow"
        )
    if isinstance(agent, LogAgent):
        _report_coverage(agent, table)
    table.warn()
    return agent


def _check_is_log(table: "Table") -> None:
    if table.probability is not None:
        raise ValueError(
            f"{table.name} has the column {quoted(table.headers['probability'])}, so it looks like "
            "a model; use read_model or solve, or leave that column out with the columns option"
        )


def _bounds(given: Any, objectives: tuple[str, ...], others: Floats) -> Any:
    if not isinstance(given, Mapping):
        return given
    bounds = others.copy()
    for name, pair in given.items():
        found = find_column(name, objectives, "reward_bounds") if isinstance(name, str) else None
        index = (
            checks.objective_index("reward_bounds", name, objectives) if found is None else found
        )
        if np.shape(pair) != (2,):
            raise ValueError(f"reward_bounds[{name!r}] must be (low, high), not {pair!r}")
        bounds[:, index] = checks.float_array("reward_bounds", pair)
    return bounds


def _report_coverage(agent: LogAgent, table: "Table") -> None:
    coverage = agent.coverage()
    if coverage.thin or coverage.dead_ends:
        table.notices.append(f"{table.name}: {coverage}")
