"""From a log's rows to counts. All is checked before anything is counted."""

from typing import Any

import numpy as np

from morl_agents.core.counting import CountingAgent
from morl_agents.core.online import OnlineAgent
from morl_agents.offline.agent import LogAgent
from morl_agents.offline.matching import match_labels
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import Message, Option
from morl_envs._support.text import quoted
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import UNSEEN, Transitions
from morl_envs.tables.table import FIRST_ROW, Log, Start, first, option_error

_CHUNK_ROWS = 1 << 20


def count_log(agent: CountingAgent, experience: Experience, log: Log, start: Any) -> str | None:
    """Add the rows to `experience`, numbering new states and actions as they come.

    Returns:
        What decided the start, if this log did.
    """
    keys = [match_labels(agent, experience, log, kind) for kind in ("states", "actions")]
    _check_bounds(log, agent.assumptions.reward_bounds)
    steps = _reward_steps(log, experience.reward_steps)
    declared = _declared_start(experience, log, start)

    # Nothing can fail from here on.
    state, action = experience.add_labels(*keys)
    state = np.append(state, UNSEEN)  # A next state of -1 stays that.
    times = np.broadcast_to(1 if log.count is None else log.count, log.state.shape)
    source = None
    if declared is not None:
        experience.declare_start(state[:-1], declared.weights)
        source = declared.source
    elif log.position is not None:
        begins = log.position == 0
        experience.add_starts(state[log.state[begins]], times[begins])
        source = None if experience.start_is_declared else "where the logged episodes began"

    surplus = _surplus_endings(log, times) if isinstance(agent, LogAgent) else None
    for top in range(0, len(log.state), _CHUNK_ROWS):
        rows = slice(top, top + _CHUNK_ROWS)
        transitions = Transitions.of(
            step=steps[rows],
            state=state[log.state[rows]],
            action=action[log.action[rows]],
            next_state=state[log.next_state[rows]],
            terminated=log.terminal[rows],
            reward=log.reward[rows],
        )
        if surplus is not None:
            _add_without_surplus(experience, transitions, times[rows], surplus[rows])
        elif isinstance(agent, OnlineAgent) and log.count is None:
            agent.observe(transitions, None)
        else:
            experience.add(transitions, times[rows])
    return source


def _surplus_endings(log: Log, times: Ints) -> Ints | None:
    """How many of each row's `times` give a reward only; None if none do.

    A unit's last row gives a transition if it ended, and none if it survived, since nothing shows
    where it went. So the transitions hold too many endings. The cure is to leave out the same share
    of a pair's endings as is missing of the rows that went on. A pair keeps at least one.
    """
    ended, survived = np.flatnonzero(log.terminal), np.flatnonzero(np.asarray(log.survived))
    if not len(ended) or not len(survived):
        return None
    pair = log.state.astype(np.int64) * len(log.actions) + log.action
    moved = (log.next_state >= 0) & ~log.terminal
    went_on, endings, survivors = (
        np.bincount(pair[rows], times[rows], pair.max() + 1) for rows in (moved, ended, survived)
    )
    share = np.where(went_on > 0, went_on / np.maximum(went_on + survivors, 1), 1)
    unwanted = endings - np.maximum(np.rint(endings * share), 1)

    # Take them evenly from each pair's endings, so that those which remain are typical.
    ended = ended[np.argsort(pair[ended], kind="stable")]
    own = pair[ended]
    so_far = np.cumsum(times[ended]) - (np.cumsum(endings) - endings)[own]
    after, before = (n * unwanted[own] // endings[own] for n in (so_far, so_far - times[ended]))
    surplus = np.zeros(len(times), np.int64)
    surplus[ended] = after - before
    return surplus


def _add_without_surplus(
    experience: Experience, new: Transitions, times: Ints, surplus: Ints
) -> None:
    cut_off = new._replace(
        next_state=np.full_like(new.next_state, UNSEEN), terminated=np.zeros_like(new.terminated)
    )
    for part, n in ((new, times - surplus), (cut_off, surplus)):
        rows = np.flatnonzero(n)
        experience.add(Transitions._make(column[rows] for column in part), n[rows])


def _check_bounds(log: Log, bounds: Floats) -> None:
    for name, x, (low, high) in zip(log.objectives, log.reward.T, bounds.T, strict=True):
        # An environment's bounds may have been rounded to float32.
        row = first((x < low - 1e-6 * abs(low)) | (x > high + 1e-6 * abs(high)))
        if row is not None:
            cause = f"the reward {x[row]:g} is outside the declared bounds, {low:g} to {high:g}"
            raise log.error(row, name, f"{cause}; check its units and sign, or widen the bounds")


def _reward_steps(log: Log, n_steps: int) -> Ints:
    """Each row's step where rewards depend on it, and otherwise 0."""
    if n_steps == 1:
        return np.broadcast_to(0, log.state.shape)
    steps = log.position if log.step is None else (log.step - (log.step.min() == 1)).astype(int)
    if steps is None:
        raise ValueError(
            f"{log.name}: the environment's rewards depend on the step; add a step or an episode "
            "column"
        )
    if (row := first((steps < 0) | (steps >= n_steps))) is not None:
        raise ValueError(
            f"{log.place(row)}: step {steps[row]} is outside the horizon; episodes have the steps "
            f"0 to {n_steps - 1}"
        )
    return steps


def _declared_start(experience: Experience, log: Log, start: Any) -> Start | None:
    """Weights for the log's states, unless the start is left to episodes or earlier logs."""
    declared, has_start = log.start(start), experience.start_distribution.any()
    if declared.source != FIRST_ROW:
        has_rows = np.bincount(log.state, minlength=len(log.states)) > 0
        if not has_start and (state := first((declared.weights > 0) & ~has_rows)) is not None:
            label = quoted(log.states[state])
            raise option_error("start", f"state {label} has no rows; choose another")
        return declared
    if has_start or log.position is not None:
        return None
    if experience.states.form["kind"] == "label":
        return declared
    log.notices.append(
        Message(
            f"{log.name} does not show where episodes start, so the agent cannot plan until it "
            "has played one; add an episode column, or give ",
            Option("start"),
        )
    )
    return None
