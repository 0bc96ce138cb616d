"""From a table's rows to an agent's counts. All is checked before anything is counted."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from morl_agents.core.counting import CountingAgent
from morl_agents.core.online import OnlineAgent
from morl_agents.offline.agent import LogAgent
from morl_agents.offline.folds import CUT_OFF, ENDED, N_FOLDS, SURVIVED, Folds
from morl_agents.offline.markov import coarse_state_notice
from morl_agents.offline.matching import match_labels
from morl_agents.offline.survivors import surplus_endings
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.text import quoted
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import UNSEEN, Transitions
from morl_envs.tables.table import FIRST_ROW, Start, Table

_CHUNK_ROWS = 1 << 20
_MOST_SHARE_OF_A_UNIT = 0.05


def count_table(agent: CountingAgent, table: Table, start: Any) -> None:
    """Add the rows to the agent's experience, numbering new states and actions as they come."""
    experience = agent.experience
    keys = match_labels(agent, table, "states"), match_labels(agent, table, "actions")
    _check_bounds(table, agent.assumptions.reward_bounds)
    positions = table.position
    steps = _reward_steps(table, positions, experience.reward_steps)
    declared = _declared_start(experience, table, start, has_episodes=positions is not None)

    # Nothing can fail from here on.
    state, action = experience.add_labels(*keys)
    state = np.append(state, UNSEEN)  # A next state of -1 stays that.
    times = np.broadcast_to(1 if table.count is None else table.count, table.state.shape)
    start_source = None
    if declared is not None:
        experience.declare_start(state[:-1], declared.weights)
        start_source = declared.source
    elif positions is not None:
        experience.add_starts(state[table.state[positions == 0]], times[positions == 0])
        start_source = None if experience.start_is_declared else "where the logged episodes began"

    def chunks() -> Iterator[tuple[slice, Transitions]]:
        for top in range(0, len(table.state), _CHUNK_ROWS):
            rows = slice(top, top + _CHUNK_ROWS)
            yield rows, Transitions.of(
                steps[rows], state[table.state[rows]], action[table.action[rows]],
                state[table.next_state[rows]], table.terminal[rows], table.reward[rows],
            )  # fmt: skip

    knows_survivors = "terminal" in table.headers and not table.scheme.terminal
    surplus = np.broadcast_to(0, times.shape)
    if knows_survivors and isinstance(agent, LogAgent):
        surplus = surplus_endings(table, times)
    for rows, transitions in chunks():
        if surplus[rows].any():
            _add_without_surplus(experience, transitions, times[rows], surplus[rows])
        elif isinstance(agent, OnlineAgent) and table.count is None:
            agent.observe(transitions, None)
        else:
            experience.add(transitions, times[rows])
    if surplus.any():
        table.notices.append(
            f"{table.name}: rows that are cut off give no transition, so in proportion "
            f"{surplus.sum():,} ending(s) give none either; otherwise the model would end too often"
        )
    if isinstance(agent, LogAgent):
        fold, rng = _folds_of_units(table, times), np.random.default_rng(agent.steps)
        parts = (
            _folds(new, times[rows], None if fold is None else fold[rows], knows_survivors, rng)
            for rows, new in chunks()
        )
        caveat = coarse_state_notice(table, positions, knows_survivors)
        agent.add_folds(reduce(Folds.merged, parts), table.scheme, start_source, caveat)
        table.notices += filter(None, [caveat])
        if (coverage := agent.coverage()).thin or coverage.dead_ends:
            table.notices.append(f"{table.name}: {coverage}")


def _add_without_surplus(
    experience: Experience, new: Transitions, times: Ints, surplus: Ints
) -> None:
    cut_off = new._replace(
        next_state=np.full_like(new.next_state, UNSEEN), terminated=np.zeros_like(new.terminated)
    )
    for part, n in ((new, times - surplus), (cut_off, surplus)):
        experience.add(Transitions._make(column[n > 0] for column in part), n[n > 0])


def _folds_of_units(table: Table, times: Ints) -> Ints | None:
    """Each row's fold, by its unit's label, so a unit keeps its fold from one log to the next.

    None where there are too few units to fill the folds evenly.
    """
    if table.episode is None:
        return None
    if np.bincount(table.episode, times).max() > _MOST_SHARE_OF_A_UNIT * times.sum():
        return None
    return (np.asarray(table.units) % N_FOLDS).astype(np.int8)[table.episode]


def _folds(
    new: Transitions,
    times: Ints,
    fold: Ints | None,
    knows_survivors: bool,
    rng: np.random.Generator,
) -> Folds:
    """The rows in their folds. Rows that have none are dealt at random, each repeat on its own."""
    outcome = np.where(new.terminated, ENDED, new.next_state)
    outcome[new.next_state == UNSEEN] = SURVIVED if knows_survivors else CUT_OFF
    cells, reward = np.column_stack([new.state, new.action, outcome]), new.reward
    if fold is None:
        dealt = rng.multinomial(times, np.full(N_FOLDS, 1 / N_FOLDS))
        row, fold = np.nonzero(dealt)
        cells, times, reward = cells[row], dealt[row, fold], reward[row]
    return Folds.of(np.column_stack([fold, cells]), times, reward)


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
        return np.broadcast_to(0, table.state.shape)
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
) -> Start | None:
    """Weights for the table's states, unless the start is left to episodes or earlier logs."""
    declared, has_start = table.start(start), experience.start_distribution.any()
    if declared.source != FIRST_ROW:
        for state in () if has_start else np.setdiff1d(declared.weights.nonzero(), table.state):
            label = quoted(table.states[state])
            raise ValueError(f"start: state {label} has no rows; choose another")
        return declared
    if has_start or has_episodes:
        return None
    if experience.states.form["kind"] == "label":
        return declared
    table.notices.append(
        f"{table.name} does not show where episodes start, so the agent cannot plan until it has "
        "played one; add an episode column, or give start"
    )
    return None
