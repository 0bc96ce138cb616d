"""Models from tables of transitions, and back."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats, Ints, row_of_each
from morl_envs._support.errors import Option
from morl_envs._support.memory import require_memory
from morl_envs._support.text import canonical, counted, label_text, listing, quoted
from morl_envs.model.momdp import MOMDP
from morl_envs.model.outcomes import SUM_TOLERANCE
from morl_envs.tables.load import load_sheet
from morl_envs.tables.matrices import holds_matrices, read_matrices
from morl_envs.tables.roles import (
    LOG_ROLES,
    REQUIRED,
    Request,
    checked_mapping,
    refuse_unused_endings,
    role_of,
)
from morl_envs.tables.states import make_scheme
from morl_envs.tables.table import Table, first, listed, option_error, refuse_lookalikes
from morl_envs.tables.transitions import (
    check_terminal_states,
    checked_and_numbered,
    close_rows,
    lay_out,
    read_transitions,
    refuse_empty_next_states,
)
from morl_envs.tables.write import write_csv

# Rounded probabilities may miss a sum of 1 by this much at most.
_MOST_ROUNDING = 0.05


class _Outcomes(NamedTuple):
    """A model's outcomes: the row that stands for each, its probability and its reward."""

    rows: Ints
    probability: Floats
    reward: Floats


def read_model(
    source: Any,
    *,
    gamma: float = 1.0,
    horizon: int | None = None,
    minimize: Iterable[int | str] = (),
    objectives: Iterable[str] | None = None,
    columns: Mapping[str, str | None] | None = None,
    start: Any = None,
    terminal_states: Iterable[Any] = (),
    rewards: Any = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> MOMDP:
    """The model in a table with a row for each outcome, or in a matrix for each action.

    The columns are `state`, `action`, `next_state`, `probability`, one for each objective, and
    optionally `terminal`, `initial` and `step`. What was left out comes as a `TableWarning`.

    Args:
        source: a CSV file, Parquet, a workbook, a data frame, or a mapping from names to arrays.
            For matrices: a workbook with a sheet for each action, a folder with a file for each,
            or a mapping from actions to paths or data frames.
        gamma: the discount.
        horizon: the most steps in an episode. A `step` column sets it.
        minimize: objectives of which less is better. Returns keep the table's own signs.
        objectives: the columns to use, in order. By default, all others that hold numbers.
        columns: the table's own headers, as `{"state": "from"}`. None leaves a column unused.
        start: a state, or weights by state, for a table with no `initial` column. By default,
            the first row's state. `model.sources["start"]` says which it was.
        terminal_states: states such as "Dead", where episodes end. They need no rows.
        rewards: for matrices, a table of `state`, `action` and the objectives, or its sheet's
            title. By default, the sheet, file or key called "rewards".
        decimal: "." or ",", where no number in the table settles it.
        encoding: of a text file, where it is not found by itself.
        sheet: of a workbook. By default, the visible one that has the columns.

    Returns:
        The model, with the table's own labels, units and signs.

    Raises:
        ValueError: for a faulty table, naming the line, the column and the cure.
        TooLargeError: for a table past the limits on size, or past the free memory.
    """
    named = None if objectives is None else [str(name) for name in listed(objectives)]
    request = Request(checked_mapping(columns), named, listed(minimize), is_model=True)
    terminal_states = listed(terminal_states)
    if rewards is not None or holds_matrices(source, request, sheet):
        table = read_matrices(source, rewards, request, terminal_states, decimal, encoding)
    else:
        table = _read_outcomes(source, request, terminal_states, decimal, encoding, sheet)
    probability = np.asarray(table.probability)
    outcomes = _outcomes(table, probability)
    initial, start_source = table.start(start)
    _check_dead_ends(table, probability, initial)
    state_index, states = _renumbered(table.states, table.state)
    action_index, actions = _renumbered(table.actions, table.action)
    model = MOMDP.from_outcomes(
        state_index[table.state[outcomes.rows]],
        action_index[table.action[outcomes.rows]],
        state_index[table.next_state[outcomes.rows]],
        outcomes.probability,
        outcomes.reward,
        table.terminal[outcomes.rows],
        initial=initial[np.argsort(state_index)],
        gamma=gamma,
        horizon=horizon,
        objectives=table.objectives,
        minimize=table.minimize,
        states=states,
        actions=actions,
        sources={
            "start": start_source,
            "objectives": "given" if objectives else "the columns of numbers",
        },
    )
    table.warn()
    return model


def _read_outcomes(
    source: Any,
    request: Request,
    terminal_states: Sequence[Any],
    decimal: str | None,
    encoding: str | None,
    title: str | None,
) -> Table:
    """A model that has a row for each outcome."""
    sheet, layout = lay_out(load_sheet(source, request.expected, encoding, title), request, decimal)
    if not terminal_states and "terminal" not in (*layout.roles, *request.columns):
        refuse_unused_endings(sheet, layout, request)
    scheme = make_scheme([(sheet, layout.state)], None, terminal_states)
    table = read_transitions(sheet, layout, scheme)
    if table.dated:
        raise table.error(0, "step", "a model's steps are no dates; count 0, 1, 2 and so on")
    check_terminal_states([table], terminal_states)
    table = close_rows(table)
    refuse_empty_next_states(table, (table.next_state < 0) & ~table.terminal)
    return checked_and_numbered(table)


def _check_dead_ends(table: Table, probability: Floats, initial: Floats) -> None:
    rowless = np.bincount(table.state, minlength=len(table.states)) == 0
    dead_end = rowless[table.next_state] & ~table.terminal & (probability > 0)
    if (row := first(dead_end)) is not None:
        label = table.states[table.next_state[row]]
        raise table.error(
            row,
            "next_state",
            f"state {quoted(label)} is entered but has no rows; check its spelling, add its rows, "
            "or give ",
            Option("terminal_states", [*table.scheme.terminal, label]),
        )
    if (state := first(rowless & (initial > 0))) is not None:
        cause = f"state {quoted(table.states[state])} has no rows, or only ends episodes"
        raise option_error("start", f"{cause}; choose another")


def _renumbered(labels: Sequence[Any], column: Ints) -> tuple[Ints, tuple[Any, ...]]:
    """New numbers and the labels by them. The labels 0 to n - 1 are their own numbers; others
    follow the order of `column`, which is how the table's owner listed them."""
    if set(map(str, labels)) == set(map(str, range(len(labels)))):
        order = np.argsort([int(label) for label in labels])
    else:
        first_row = np.full(len(labels), len(column))
        np.minimum.at(first_row, column, np.arange(len(column)))
        order = np.argsort(first_row, kind="stable")
    return np.argsort(order), tuple(labels[i] for i in order)


# Probabilities


def _outcomes(table: Table, given: Floats) -> _Outcomes:
    """Outcomes whose probabilities sum to 1. A `step` column gives rewards of shape (H, n, d)."""
    pair = table.pairs()
    if table.step is None:
        return _Outcomes(np.arange(len(pair)), _renormalized(table, given, pair), table.reward)
    step = _steps(table, table.step)
    probability = _renormalized(table, given, pair * (step.max() + 1) + step)
    return _by_step(table, probability, pair, step, table.step.min())


def _renormalized(table: Table, given: Floats, distribution: Ints) -> Floats:
    _, group = np.unique(distribution, return_inverse=True)
    if (np.abs(np.bincount(group, given) / 100 - 1) <= _MOST_ROUNDING).all():
        table.notices.append(f"{table.name}: the probabilities sum to 100, so are read as percent")
        given = given / 100
    if (row := first((given < 0) | (given > 1 + SUM_TOLERANCE))) is not None:
        cause = f"{given[row]:g} is not a probability; use 0 to 1, or a percentage such as 70%"
        raise table.error(row, "probability", cause)
    sums = np.bincount(group, given)[group]
    gaps = np.abs(sums - 1)
    if gaps.max() <= SUM_TOLERANCE:
        return given
    explained = np.minimum(np.bincount(group, _rounding(given)), _MOST_ROUNDING)[group]
    if (row := first(gaps > explained + SUM_TOLERANCE)) is not None:
        raise table.error(
            row,
            "probability",
            f"the probabilities of {table.name_pair(row)} sum to {sums[row]:.9g}, not 1; "
            "correct them, or look for a missing, repeated or misspelt row",
        )
    worst, count = int(gaps.argmax()), len(np.unique(group[gaps > SUM_TOLERANCE]))
    table.notices.append(
        f"{table.name}: renormalised the rounded probabilities of {counted(count, 'pair')}; "
        f"those of {table.name_pair(worst)} summed to {sums[worst]:.9g}"
    )
    renormalized: Floats = given / sums
    return renormalized


def _rounding(given: Floats) -> Floats:
    """Half a unit of each number's last digit. 0.7 is taken for 0.70: tenths are never rounded."""
    slack = np.zeros(len(given))
    for digits in range(8, 1, -1):
        slack[np.abs(given - given.round(digits)) < 1e-12] = 0.5 * 10.0**-digits
    return slack


def _steps(table: Table, given: Floats) -> Ints:
    if (row := first((given < 0) | (given != np.floor(given)))) is not None:
        raise table.error(row, "step", f"{given[row]:g} is not a step; count 0, 1, 2 and so on")
    distinct, step = np.unique(given, return_inverse=True)
    expected = np.arange(len(distinct)) + min(distinct[0], 1)
    if (gap := first(distinct != expected)) is not None:
        cause = f"step {expected[gap]:g} has no rows; give every step from 0 to the last"
        raise table.error((step == gap).argmax(), "step", cause)
    if distinct[0]:
        table.notices.append(f"{table.name}: its steps count from 1, and a policy's from 0")
    return step


def _by_step(
    table: Table, probability: Floats, pair: Ints, step: Ints, first_step: float
) -> _Outcomes:
    horizon = int(step.max()) + 1
    key = (pair * len(table.states) + table.next_state) * 2 + table.terminal
    counts = np.bincount(step)
    if (counts == counts[0]).all():
        # Where every step lists the same outcomes, each keeps its own reward.
        rows = np.lexsort((key, step)).reshape(horizon, -1)
        if all((column[rows] == column[rows[0]]).all() for column in (key, probability)):
            return _Outcomes(rows[0], probability[rows[0]], table.reward[rows])
    _, row_of, outcome = np.unique(key, return_index=True, return_inverse=True)
    require_memory(
        horizon * len(row_of) * (24.0 + 16 * len(table.objectives)),
        f"{table.name}, with {horizon:,} steps of {len(row_of):,} outcomes,",
        "drop the step column unless the rewards depend on it",
    )
    chance = np.zeros((horizon, len(row_of)))
    np.add.at(chance, (step, outcome), probability)
    highest = chance.max(axis=0)
    if len(lacking := np.argwhere(highest - chance > SUM_TOLERANCE)):
        at, which = lacking[0]
        row = row_of[which]
        raise table.error(
            row,
            "step",
            f"this outcome of {table.name_pair(row)} has probability {chance[at, which]:g} at "
            f"step {at + first_step:g} and {highest[which]:g} at another; only rewards "
            "may depend on the step, so repeat every outcome or put the step in the state",
        )
    weighted = np.zeros((*chance.shape, len(table.objectives)))
    np.add.at(weighted, (step, outcome), probability[:, None] * table.reward)
    return _Outcomes(row_of, chance[0], weighted / np.where(chance > 0, chance, 1.0)[..., None])


# Writing


def write_model(model: MOMDP, path: str | os.PathLike[str]) -> None:
    """Write `model` as the CSV file that `read_model` reads.

    A table has no place for `gamma`, `horizon` and `minimize`: pass them when reading it.

    Args:
        model: any model whose labels are distinct as text.
        path: the file, which is replaced whole or not at all.

    Raises:
        ValueError: if a label or an objective's name would not be read back as it is.
    """
    if not isinstance(model, MOMDP):
        raise TypeError(f"model must be a MOMDP, not {type(model).__name__}")
    for name in model.objectives:
        if (role := role_of(name)) and _would_take_role(role, name):
            raise ValueError(
                f"objective {quoted(name)} would be read back as the {role} column; rename it "
                "with model.replace(objectives=...)"
            )
    first_live = int(model.terminal.argmin())
    optional = {
        "terminal": bool(model.outcomes.terminated.any() or model.terminal.any()),
        "initial": bool(model.initial[first_live] != 1 or model.terminal[first_live]),
        "step": model.rewards.ndim == 4,
    }
    header = [*REQUIRED, "probability", *model.objectives, *(k for k in optional if optional[k])]
    states, actions = _texts("states", model.states), _texts("actions", model.actions)
    write_csv(path, header, _rows(model, header, states, actions))


def _would_take_role(role: str, name: str) -> bool:
    """The labels come under their proper names, so an objective may be called `actions`."""
    if role in REQUIRED:
        return canonical(name) == canonical(role)
    return role not in LOG_ROLES


def _texts(name: str, labels: Sequence[Any]) -> Any:
    texts = [label_text(label) for label in labels]
    if len(set(texts) - {""}) < len(texts):
        raise ValueError(
            f"a table needs {name} that are distinct and not empty as text, not {listing(texts)}; "
            f"rename them with model.replace({name}=...)"
        )
    refuse_lookalikes(f"a table's {name}", name.removesuffix("s"), texts)
    return np.array(texts, dtype=object)


def _rows(model: MOMDP, header: list[str], states: Any, actions: Any) -> Iterator[tuple[Any, ...]]:
    outcomes = model.outcomes
    pair = row_of_each(outcomes.offsets)
    reward = outcomes.reward
    if reward is None:
        reward = model.rewards.reshape(*model.rewards.shape[:-3], -1, model.n_objectives)[
            ..., pair, :
        ]
    # A terminal state has no rows. One where episodes may start gets a row that ends them at once,
    # and one that nothing enters is kept by an outcome of probability 0.
    starts = np.flatnonzero(model.terminal & (model.initial > 0))
    unseen = np.setdiff1d(np.flatnonzero(model.terminal), np.r_[outcomes.next_state, starts])
    pair = np.r_[pair, starts * model.n_actions]
    state, action = np.divmod(np.r_[pair, np.full(len(unseen), pair[0])], model.n_actions)
    added = len(starts) + len(unseen)
    cells = {
        "state": states[state],
        "action": actions[action],
        "next_state": states[np.r_[outcomes.next_state, starts, unseen]],
        "probability": np.r_[outcomes.probability, np.ones(len(starts)), np.zeros(len(unseen))],
        "terminal": np.r_[outcomes.terminated, np.ones(added, np.bool_)],
        "initial": model.initial[state],
    }
    for step, rewards in enumerate(reward if reward.ndim == 3 else [reward]):
        cells |= zip(model.objectives, np.pad(rewards, ((0, added), (0, 0))).T, strict=True)
        cells["step"] = np.full(len(state), step)
        yield from zip(*(cells[name].tolist() for name in header), strict=True)
