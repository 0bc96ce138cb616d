"""Models from tables of transitions, and back."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from morl_envs._support.arrays import Floats, Ints, row_of_each
from morl_envs._support.text import canonical, label_text, listing, quoted
from morl_envs.model.momdp import MOMDP
from morl_envs.tables.columns import REQUIRED, checked_mapping, role_of
from morl_envs.tables.matrices import holds_matrices, read_matrices
from morl_envs.tables.probabilities import outcomes_of_table
from morl_envs.tables.reading import listed, read_table
from morl_envs.tables.table import Table
from morl_envs.tables.write import write_csv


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
    optionally `terminal`, `initial` and `step`. What was assumed comes as a `TableWarning`.

    Args:
        source: a CSV or Parquet file, a workbook, a data frame, or a mapping from names to arrays.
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
        sheet: of a workbook. By default, the first that has the columns.

    Returns:
        The model, with the table's own labels, units and signs.

    Raises:
        ValueError: for a faulty table, naming the line, the column and the cure.
        TooLargeError: for a table past the limits on size, or past the free memory.
    """
    mapping = checked_mapping(columns)
    if rewards is not None or holds_matrices(source, mapping, sheet):
        table = read_matrices(
            source, rewards, objectives=None if objectives is None else listed(objectives),
            minimize=listed(minimize), mapping=mapping, terminal_states=listed(terminal_states),
            decimal=decimal, encoding=encoding,
        )  # fmt: skip
    else:
        table = read_table(
            source, objectives=objectives, minimize=minimize, columns=columns,
            terminal_states=terminal_states, decimal=decimal, encoding=encoding, sheet=sheet,
        )  # fmt: skip
    if table.probability is None:
        raise ValueError(
            f"{table.name}: there is no column 'probability' beside {listing(table.objectives)}; "
            "add it, say which it is with the columns option, or use fit if the table is a log"
        )
    outcomes = outcomes_of_table(table, table.probability)
    initial, start_source = table.start(start)
    _check_dead_ends(table, table.probability, initial)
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
            "objectives": "the objectives option" if objectives else "the columns of numbers",
        },
    )
    table.warn()
    return model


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
    """A model's rows are not counted or cut off, and its labels come under their proper names."""
    return (
        canonical(name) == canonical(role)
        if role in REQUIRED
        else role not in ("count", "truncated")
    )


def _check_dead_ends(table: Table, probability: Floats, initial: Floats) -> None:
    rowless = np.bincount(table.state, minlength=len(table.states)) == 0
    for row in np.flatnonzero(rowless[table.next_state] & ~table.terminal & (probability > 0))[:1]:
        raise table.error(
            row,
            "next_state",
            f"state {quoted(table.states[table.next_state[row]])} is entered but has no rows; "
            "check its spelling, add its rows, or name it in the terminal_states option",
        )
    for state in np.flatnonzero(rowless & (initial > 0))[:1]:
        label = quoted(table.states[state])
        raise ValueError(f"start: state {label} has no rows, or only ends episodes; choose another")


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


def _texts(name: str, labels: Sequence[Any]) -> Any:
    texts = [label_text(label) for label in labels]
    if len(set(texts) - {""}) < len(texts):
        raise ValueError(
            f"a table needs {name} that are distinct and not empty as text, not {listing(texts)}; "
            f"rename them with model.replace({name}=...)"
        )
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
