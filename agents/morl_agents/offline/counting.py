"""From a log's rows to an agent's counts, under its own labels. All is checked first."""

import re
from typing import Any

import numpy as np

from morl_agents.core.counting import CountingAgent
from morl_agents.core.online import OnlineAgent
from morl_agents.offline.agent import LogAgent
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import Message, Option
from morl_envs._support.text import label_text, listing, quoted
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import UNSEEN, Transitions
from morl_envs.model import spaces
from morl_envs.model.index import Index
from morl_envs.tables.roles import find_column
from morl_envs.tables.table import (
    FIRST_ROW,
    Log,
    Start,
    find_labels,
    first,
    option_error,
    refuse_lookalikes,
)
from morl_envs.wrappers.declarations import declared

_CHUNK_ROWS = 1 << 20
_COORDINATE = re.compile(r"(?<![\w.])-?[0-9]+(?:\.[0-9]*)?|True|False")


def count_log(agent: CountingAgent, experience: Experience, log: Log, start: Any) -> str | None:
    """Add the rows to `experience`, numbering new states and actions as they come.

    Returns:
        What decided the start, if this log did.
    """
    keys = [_match_labels(agent, experience, log, kind) for kind in ("states", "actions")]
    _check_bounds(log, agent.assumptions.reward_bounds)
    steps = _reward_steps(log, experience.reward_steps)
    given_start = _declared_start(experience, log, start)

    # Nothing can fail from here on.
    state, action = experience.add_labels(*keys)
    state = np.append(state, UNSEEN)  # A next state of -1 stays that.
    times = np.broadcast_to(1 if log.count is None else log.count, log.state.shape)
    source = None
    if given_start is not None:
        experience.declare_start(state[:-1], given_start.weights)
        source = given_start.source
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
    pair = log.pairs()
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
    found, has_start = log.start(start), experience.start_distribution.any()
    if found.source != FIRST_ROW:
        has_rows = np.bincount(log.state, minlength=len(log.states)) > 0
        if not has_start and (state := first((found.weights > 0) & ~has_rows)) is not None:
            label = quoted(log.states[state])
            raise option_error("start", f"state {label} has no rows; choose another")
        return found
    if has_start or log.position is not None:
        return None
    if experience.states.form["kind"] == "label":
        return found
    log.notices.append(
        Message(
            f"{log.name} does not show where episodes start, so the agent cannot plan until it "
            "has played one; add an episode column, or give ",
            Option("start"),
        )
    )
    return None


# Matching a log to an agent that exists already


def match_objectives(agent: CountingAgent, log: Log, *, in_order: bool) -> None:
    """Put the log's rewards in the order and signs of an agent on an environment."""
    names = agent.objectives
    found = [find_column(name, log.objectives, log.name) for name in names]
    order = [index for index in found if index is not None]
    by_name = len(set(order)) == len(names)
    if in_order and not by_name and any(at not in (None, i) for i, at in enumerate(found)):
        raise ValueError(
            f"objectives: {listing(log.objectives)} would stand for {listing(names)}, in order; "
            "put each of the agent's own names in its place"
        )
    if not by_name or (in_order and len(log.objectives) != len(names)):
        if len(log.objectives) != len(names):
            raise ValueError(
                f"{log.name} has the objectives {listing(log.objectives)}, but the agent has "
                f"{listing(names)}; give one column for each with the objectives option"
            )
        order = list(range(len(names)))
        if not in_order and names != checks.objective_names(None, len(names)):
            log.notices.append(
                f"{log.name}: {listing(log.objectives)} stand for {listing(names)}, in order"
            )
    log.objectives = tuple(log.objectives[index] for index in order)
    log.reward = log.reward[:, order]
    for i, (ours, theirs) in enumerate(zip(names, log.objectives, strict=True)):
        # An environment gives a cost as the reward "-cost".
        as_cost = ours.startswith("-") and not theirs.startswith("-") and found[i] == order[i]
        if as_cost or theirs in log.minimize:
            log.reward[:, i] *= -1


def _match_labels(agent: CountingAgent, experience: Experience, log: Log, kind: str) -> list[Any]:
    """The key in `experience` for each of the log's "states" or "actions". None is added yet."""
    index, texts = getattr(experience, kind), list(map(str, getattr(log, kind)))
    if index.form["kind"] == "label":
        found = find_labels(texts, index.keys)  # One log's 2.0 is another's 2.
        keys = [text if i < 0 else index.keys[i] for text, i in zip(texts, found, strict=True)]
        if index.keys:
            refuse_lookalikes(log.name, kind.removesuffix("s"), [*index.keys, *keys])
        return keys
    # Of the environment's model, only the names of the points of a Discrete space are read.
    names = getattr(None if agent.env is None else declared(agent.env, "model"), kind, ())
    has_names = index.fixed and not isinstance(names, range) and len(names) == len(index)
    named = dict(zip(map(label_text, names), index.keys, strict=True)) if has_names else {}
    if all(text in named for text in texts):
        return [named[text] for text in texts]
    keys = [_spelt_key(text, index, must_exist=kind == "actions") for text in texts]
    unread = [i for i, key in enumerate(keys) if key is None]
    if not unread:
        return keys
    # Report a label that is neither a name nor a point, if the log does not merely mix the two.
    wrong = next((i for i in unread if texts[i] not in named), unread[0])
    if index.fixed:
        cure = f"use the numbers {index.keys[0]} to {index.keys[-1]}"
    else:
        cure = f"write each as its {spaces.width_of(index.form)} whole number(s)"
    cure += f" throughout, or the names {listing(list(named))}" if named else ""
    row, column = min(
        (int(rows.argmax()), column)
        for column in (("state", "next_state") if kind == "states" else ("action",))
        if (rows := getattr(log, column) == wrong).any()
    )
    cause = f"{quoted(texts[wrong])} is not among the environment's {kind}; {cure}"
    raise log.error(row, column, cause)


def _spelt_key(text: str, index: Index, *, must_exist: bool) -> Any:
    """The key of the point that `text` spells, such as 3, (0, 2) or [0 2], if there is one."""
    if index.fixed and not re.fullmatch(r"-?[0-9]+(\.0*)?", text):
        return None
    words = [{"True": "1", "False": "0"}.get(word, word) for word in _COORDINATE.findall(text)]
    if any(word.partition(".")[2].strip("0") for word in words):
        return None
    point = tuple(int(word.partition(".")[0]) for word in words)
    if index.fixed:
        return point[0] if point[0] in index.keys else None
    if len(point) != spaces.width_of(index.form) or (must_exist and index.find_key(point) < 0):
        return None
    return point
