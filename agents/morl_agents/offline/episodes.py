"""Telling a log's episodes apart. Only their starts, and the step of each row, depend on it."""

from typing import NamedTuple

import numpy as np

from morl_envs._support.arrays import Bools, Ints
from morl_envs._support.text import quoted
from morl_envs.tables.table import Table


class Episodes(NamedTuple):
    order: Ints | slice
    """The rows, episode by episode and step by step."""
    begins: Bools
    """In that order, whether each row is the first of an episode."""

    def steps(self) -> Ints:
        """The position of each row of the table in its episode."""
        positions = np.arange(len(self.begins))
        steps = np.empty_like(positions)
        steps[self.order] = positions - np.maximum.accumulate(positions * self.begins)
        return steps


def marks_first_rows(table: Table) -> bool:
    """Whether `initial` flags the rows that begin episodes, rather than weighing their states."""
    if table.initial is None:
        return False
    flagged = table.initial == 1
    if not flagged.any() or np.nan_to_num(table.initial[~flagged]).any():
        return False
    is_start = np.bincount(table.state[flagged], minlength=len(table.states)) > 0
    return bool(is_start[table.state[~flagged]].any())


def episodes_of(table: Table) -> Episodes | None:
    """The episodes, or None where the log does not say."""
    order = _order(table)
    begins = np.append(True, table.terminal[order][:-1])
    jumps = np.append(False, table.state[order][1:] != table.next_state[order][:-1])
    if table.episode is not None:
        begins[1:] |= np.diff(table.episode[order]) != 0
    elif marks_first_rows(table):
        begins = np.asarray(table.initial == 1)
    elif table.step is not None:
        begins = table.step == table.step.min()
    elif (jumps & ~begins).any() or not table.terminal.any():
        return None
    if table.episode is not None and (broken := np.flatnonzero(jumps & ~begins)).size:
        row = int(broken[0] if isinstance(order, slice) else order[broken[0]])
        table.notices.append(
            f"{table.place(row)}: state {quoted(table.states[table.state[row]])} is not where the "
            f"episode's previous row led ({len(broken):,} such row(s)); if rows are missing or out "
            "of order, check where episodes are taken to start"
        )
    return Episodes(order, begins)


def _order(table: Table) -> Ints | slice:
    if table.episode is None:
        return slice(None)
    onward = np.diff(table.episode)
    if table.step is None:
        return slice(None) if (onward >= 0).all() else np.argsort(table.episode, kind="stable")
    if ((onward > 0) | ((onward == 0) & (np.diff(table.step) > 0))).all():
        return slice(None)
    return np.lexsort((table.step, table.episode))
