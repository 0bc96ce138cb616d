"""Telling a log's episodes apart. Only their starts, and the step of each row, depend on it."""

import numpy as np

from morl_envs._support.arrays import Ints
from morl_envs._support.text import quoted
from morl_envs.tables.table import Table


def positions_in_episodes(table: Table) -> Ints | None:
    """The position of each row in its episode, from 0; None where the log does not say.

    An `initial` column that flags first rows is used up here, so that it declares no start.
    """
    order = _in_time_order(table)
    ends = table.terminal if table.truncated is None else table.terminal | table.truncated
    unseen = table.next_state < 0
    if table.episode is None:
        ends = ends | unseen
    begins = np.append(True, ends[order[:-1]])
    jumps = table.state[order[1:]] != table.next_state[order[:-1]]
    if table.count is not None and table.episode is None:
        jumps |= np.diff(table.count) != 0  # An episode happened as often as each of its rows.
    jumps = np.append(False, jumps & ~unseen[order[:-1]]) & ~begins
    flagged = table.initial == 1
    if marked := _marks_first_rows(table):
        table.initial = None
    if table.episode is not None:
        begins[1:] |= np.diff(table.episode[order]) != 0
        if (broken := order[jumps & ~begins]).size:
            table.notices.append(
                f"{table.place(int(broken[0]))}: state "
                f"{quoted(table.states[table.state[broken[0]]])} is not where the episode's "
                f"previous row led ({len(broken):,} such row(s)); if rows are missing or out of "
                "order, check where episodes are taken to start"
            )
    elif marked:
        begins = np.asarray(flagged)
    elif table.step is not None:
        begins = table.step == table.step.min()
    elif jumps.any() or not ends.any():
        return None
    positions, rank = np.empty_like(order), np.arange(len(order))
    positions[order] = rank - np.maximum.accumulate(np.where(begins, rank, -1))
    return positions


def _in_time_order(table: Table) -> Ints:
    """The rows, episode by episode and step by step."""
    if table.episode is None or table.period is not None:  # A panel is sorted already.
        return np.arange(len(table.state))
    return np.lexsort([table.episode] if table.step is None else [table.step, table.episode])


def _marks_first_rows(table: Table) -> bool:
    """Whether `initial` flags the rows that begin episodes, rather than weighing their states."""
    if table.initial is None:
        return False
    flagged = table.initial == 1
    only_flags = not np.nan_to_num(table.initial[~flagged]).any()
    return only_flags and bool(np.isin(table.state[~flagged], table.state[flagged]).any())
