"""A policy that the user names: as a table, or as one action everywhere."""

import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Bools, Floats, Ints, offsets_of, row_of_each
from morl_envs._support.text import label_text, listing, quoted
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.evaluation import evaluate
from morl_envs.planning.memory_policy import Controller, MemoryPolicy
from morl_envs.planning.policies import PolicyArray
from morl_envs.tables.cells import Sheet, read_labels, read_numbers, settle_decimal, text_of
from morl_envs.tables.load import load_sheet
from morl_envs.tables.roles import assign_roles, header_score, missing_column, require_column
from morl_envs.tables.states import read_states, scheme_columns, state_faults
from morl_envs.tables.table import (
    SEPARATOR,
    StateScheme,
    TableWarning,
    find_labels,
    first,
    plain_label,
    refuse_lookalikes,
)
from morl_envs.tables.write import state_columns

_MIXED = re.compile(r"policy \d+ \(probability ([-+.e\d]+)\)")
_CHANCE = re.compile(r"(.+?) (\d[-+.e\d]*)(?:, |$)")
_NEXT_NODE = re.compile(r"node (\d+) *(?:;|$)")
_MOST_ROUNDING = 0.02


class NamedPolicy(NamedTuple):
    """One policy, or several of which one is drawn at the start of each episode."""

    policies: list[Any]
    """Action probabilities (S, A), or (H, S, A) by step; or a `MemoryPolicy`."""
    weights: Floats

    def returns(self, model: MOMDP) -> Floats:
        """The expected return (d,) in the model that the policies were read for."""
        returns: Floats = self.weights @ np.array([evaluate(model, x) for x in self.policies])
        return returns


def read_policy(
    source: Any,
    model: MOMDP,
    *,
    default: Floats | None = None,
    scheme: StateScheme | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> NamedPolicy:
    """The policy in a table of `state` and `action`, and optionally `probability` and `step`.

    It reads what `morl query --out` writes, also a mixture or a policy with memory.

    Args:
        source: a file, a data frame, or a mapping from states to actions.
        model: whose labels the table uses.
        default: probabilities (S, A), such as the logged behaviour, for states that have no row
            or whose action is not allowed. Without it, these are errors.
        scheme: how the states were made, for a table that has their columns and no `state`.
        decimal: as in `read_model`.
        encoding: as in `read_model`.
        sheet: as in `read_model`.

    Returns:
        The policies, and the probability of drawing each.

    Raises:
        ValueError: for a faulty row, or a state that the policy reaches and gives no action.
    """
    if isinstance(source, Mapping) and not np.ndim(source.get("state", "")):
        source = {"state": list(map(label_text, source)), "action": list(source.values())}
    expected = ["state", "action", "probability", "step", *(scheme.columns if scheme else ())]
    cells = load_sheet(source, [*expected, *state_columns(model.states[:1])[0]], encoding, sheet)
    cells = cells.without_blank_rows()
    roles = assign_roles(cells, {})
    mixed = {i: float(m[1]) for i, name in enumerate(cells.header) if (m := _MIXED.fullmatch(name))}
    if not mixed and "action" not in roles:
        raise missing_column(cells, "action", "add it")
    weights = np.array(list(mixed.values()) or [1.0])
    if abs(weights.sum() - 1) > _MOST_ROUNDING:
        raise ValueError(f"{cells.header_place}: the probabilities sum to {weights.sum():g}, not 1")
    labelled = (roles.get("state"), roles.get("action"), *mixed)
    settle_decimal(cells, [i for i in range(len(cells.header)) if i not in labelled], decimal)
    state = _states(cells, model, roles, scheme)
    step = _steps(cells, model, roles["step"]) if "step" in roles else None
    chance = read_numbers(cells, roles["probability"]) if "probability" in roles else None
    policies: list[Any] = []
    if not mixed and header_score(cells.header, ["node", "next"]) == 2:
        policies.append(_memory_policy(cells, roles["action"], model, state, step))
    else:
        for column in list(mixed) or [roles["action"]]:
            listed = _listed(cells, column, model, state, step, chance, lenient=default is not None)
            policies.append(_completed(cells.name, listed, model, default))
    for notice in cells.notices:
        warnings.warn(TableWarning(notice), stacklevel=2)
    return NamedPolicy(policies, weights / weights.sum())


def constant_policy(action: Any, model: MOMDP) -> NamedPolicy:
    """One action everywhere. Where it is not allowed, the state's only action is taken."""
    (index,) = find_labels([action], model.actions)
    if index < 0:
        raise ValueError(
            f"there is no action {quoted(action)}; choose from {_names(model.actions)}"
        )
    listed = np.zeros(model.allowed.shape)
    listed[:, index] = model.allowed[:, index]
    policy = _completed(f"action {quoted(action)}, where it is allowed,", listed, model, None)
    return NamedPolicy([policy], np.ones(1))


def _states(
    sheet: Sheet,
    model: MOMDP,
    roles: dict[str, int],
    scheme: StateScheme | None,
) -> Ints:
    """Each row's state in the model, or -1 for one that is not there or needs no action."""
    known: Any = model.states
    if "state" in roles:
        scheme = StateScheme((sheet.header[roles["state"]],))
    elif scheme is None:
        header, parts = state_columns(model.states)
        scheme = StateScheme(tuple(header))
        known = [SEPARATOR.join(map(plain_label, row)) for row in parts]
    columns = scheme_columns(sheet, scheme)
    labels, (index,) = read_states(sheet, scheme, columns)
    found = find_labels(labels, known)
    if index.min() < 0 and "action" in roles and not sheet.blank(roles["action"])[index < 0].all():
        rows = np.flatnonzero((index < 0) & ~sheet.blank(roles["action"]))
        row, column, cause = next(state_faults(sheet, scheme, columns, rows))
        raise sheet.error(row, column, f"the row has an action and no state: {cause}")
    unknown = [label for label, i in zip(labels, found, strict=True) if i < 0]
    if len(unknown) == len(labels):
        cause = f"none of {listing(unknown)} is a state; choose from {_names(known)}"
        raise sheet.error(0, columns[0], cause)
    if unknown:
        refuse_lookalikes(sheet.name, "state", [*known, *unknown])
        sheet.notices.append(f"{sheet.name}: left out {listing(unknown)}, not among the states")
    state: Ints = np.array([*found, -1])[index]
    return np.where(model.terminal[state], -1, state)


def _steps(sheet: Sheet, model: MOMDP, column: int) -> Ints:
    step = read_numbers(sheet, column)
    if model.horizon is None:
        raise sheet.error(0, column, "a policy by step needs a horizon; give one, or delete it")
    if step.min() == 1:
        step = step - 1
    if (row := first((step < 0) | (step >= model.horizon) | (step != np.floor(step)))) is not None:
        cause = f"{quoted(sheet.cell(row, column))} is no step; count 0 to {model.horizon - 1}"
        raise sheet.error(row, column, cause)
    return step.astype(np.int64)


def _listed(
    sheet: Sheet,
    column: int,
    model: MOMDP,
    state: Ints,
    step: Ints | None,
    chance: Floats | None,
    *,
    lenient: bool,
) -> Floats:
    """The probabilities that the rows give, and zeros for states that have none."""
    cells, (index,) = read_labels(sheet, column)
    rows = np.flatnonzero((state >= 0) & (index >= 0))
    choices = np.zeros((len(cells), model.n_actions))
    for i in np.unique(index[rows]):
        choices[i] = _choice(cells[i], model)
        if not choices[i].any():
            cause = f"{quoted(cells[i])} is no action; choose from {_names(model.actions)}"
            raise sheet.error(np.argmax(index == i), column, cause)
    place = state if step is None else step * model.n_states + state
    if chance is None:  # A state may be listed again with the same action.
        rows = rows[np.unique(place[rows] * len(cells) + index[rows], return_index=True)[1]]
    given = choices[index[rows]] * (1 if chance is None else chance[rows, None])
    listed = np.zeros(
        ((1 if step is None else model.horizon or 1) * model.n_states, model.n_actions)
    )
    np.add.at(listed, place[rows], given)
    sums = listed.sum(axis=1, keepdims=True)
    unfit = (np.abs(sums[place[rows], 0] - 1) > _MOST_ROUNDING) | (given < 0).any(axis=1)
    if unfit.any():
        row = rows[unfit.argmax()]
        raise sheet.error(
            row,
            column,
            f"the actions of state {quoted(label_text(model.states[state[row]]))} must have "
            f"probabilities that sum to 1, not {sums[place[row], 0]:g}; give it one action, or a "
            "probability for each",
        )
    barred = rows[((given > 0) & ~model.allowed[state[rows]]).any(axis=1)]
    if len(barred):
        row = barred[0]
        cause = f"{quoted(cells[index[row]])} is not allowed, or was never logged, in this state"
        if not lenient:
            raise sheet.error(row, column, f"{cause}; choose another")
        sheet.notices.append(
            f"{sheet.place(int(row))}: {cause} ({len(barred):,} such row(s)), so the usual "
            "behaviour is kept there"
        )
    listed /= np.where(sums > 0, sums, 1)
    listed[place[barred]] = 0
    return listed if step is None else listed.reshape(-1, *model.allowed.shape)


def _choice(cell: Any, model: MOMDP) -> Floats:
    """The probabilities for a cell such as "run" or "run 0.25, idle 0.75", or else zeros."""
    choice = np.zeros(model.n_actions)
    is_action = find_labels([cell], model.actions)[0] >= 0
    parts = [(cell, "1")] if is_action else _CHANCE.findall(str(cell))
    found = find_labels([action for action, _ in parts], model.actions)
    if found and min(found) >= 0:
        choice[found] = [float(chance) for _, chance in parts]
    return choice


def _completed(name: str, listed: Floats, model: MOMDP, default: Floats | None) -> Floats:
    """Fill in the states that have no action: by `default`, or where it cannot matter."""
    unlisted: Bools = listed.sum(axis=-1) == 0
    spare = np.eye(model.n_actions)[model.allowed.argmax(axis=1)] if default is None else default
    policy: Floats = PolicyArray(np.where(unlisted[..., None], spare, listed), model)
    undecided = unlisted & (model.playable.sum(axis=1) > 1)
    if default is None and undecided.any():
        lacking = np.argwhere(undecided & _reached(model, policy, ~undecided))
        if len(lacking):
            *step, state = lacking[0]
            raise _no_action(name, model, state, f" at step {step[0]}" if step else "")
    return policy


def _no_action(name: str, model: MOMDP, state: int, when: str) -> ValueError:
    return ValueError(
        f"{name} leads to state {quoted(label_text(model.states[state]))}{when} and gives no "
        "action there; give a table with a row for it"
    )


def _reached(model: MOMDP, policy: Floats, acts: Bools) -> Bools:
    """The states, or the states at each step, that the policy leads to from those where it acts."""
    outcomes = model.outcomes
    continues = (outcomes.probability > 0) & ~outcomes.terminated
    pair, target = row_of_each(outcomes.offsets)[continues], outcomes.next_state[continues]
    taken = ((policy > 0) & acts[..., None]).reshape(*acts.shape[:-1], -1)

    def successors(states: Bools, pairs: Bools) -> Bools:
        entered = target[pairs[pair] & states[pair // model.n_actions]]
        return np.bincount(entered, minlength=model.n_states) > 0

    reached = model.initial > 0
    if policy.ndim == 3:
        by_step = [reached]
        for pairs in taken[:-1]:
            by_step.append(successors(by_step[-1], pairs))
        return np.array(by_step)
    for _ in range((model.horizon or model.n_states) - 1):
        if not (new := successors(reached, taken) & ~reached).any():
            break
        reached = reached | new
    return reached


# Policies with memory


def _memory_policy(
    sheet: Sheet, action_column: int, model: MOMDP, state: Ints, step: Ints | None
) -> MemoryPolicy:
    """The policy in a table with a row for each node, as `MemoryPolicy.table` gives it."""
    cure = "a policy with memory needs it"
    if (row := first(state < 0)) is not None:
        raise ValueError(f"{sheet.place(row)}: the node is in no state where an action is taken")
    labels, (index,) = read_labels(sheet, action_column)
    action = np.array([*find_labels(labels, model.actions), -1])[index]
    if (row := first((action < 0) | ~model.allowed[state, action])) is not None:
        cause = f"{quoted(sheet.cell(row, action_column))} is no action of this state"
        raise sheet.error(row, action_column, f"{cause}; choose another")

    node_column, next_column = (require_column(sheet, name, cure) for name in ("node", "next"))
    nodes = read_numbers(sheet, node_column)
    row_of = {node: row for row, node in enumerate(nodes.tolist())}
    if len(row_of) < len(nodes):
        raise ValueError(f"{sheet.name}: two rows have one node; give each its own number")
    children = []
    for row, cell in enumerate(text_of(sheet.table[next_column]).to_pylist()):
        children.append([row_of.get(int(node), -1) for node in _NEXT_NODE.findall(cell)])
        if -1 in children[-1]:
            raise sheet.error(row, next_column, "it names a node that has no row; add it")

    starts = []
    for start in np.flatnonzero((model.initial > 0) & ~model.terminal):
        rows = np.flatnonzero((state == start) & (True if step is None else step == 0))
        if not len(rows):
            raise _no_action(sheet.name, model, int(start), "")
        starts.append(rows[nodes[rows].argmin()])
    is_aim = header_score(sheet.header, [f"{model.objectives[0]} aimed for"]) > 0
    suffix = "aimed for" if is_aim else "so far"
    memory = [require_column(sheet, f"{name} {suffix}", cure) for name in model.objectives]
    controller = Controller(
        step=np.zeros_like(state) if step is None else step,
        state=state,
        action=action,
        memory=np.column_stack([read_numbers(sheet, column) for column in memory]),
        offsets=offsets_of(np.array([len(following) for following in children])),
        children=np.array([child for following in children for child in following], np.int64),
    )
    remembers: Any = f"return {suffix}"
    return MemoryPolicy(model, remembers, controller, np.array(starts, np.int64))


def _names(labels: Any) -> str:
    return listing([label_text(label) for label in labels])
