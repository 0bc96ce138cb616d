"""Keeping a log's counts from overstating endings.

A unit's last row gives a transition if it ended, and none if it survived, since nothing shows
where it went. So the transitions hold too many endings. The cure is to leave out the same share
of a pair's endings as is missing of the rows that went on. Their rewards still count.
"""

import numpy as np

from morl_envs._support.arrays import Ints
from morl_envs.tables.table import Table


def surplus_endings(table: Table, times: Ints) -> Ints:
    """How many of each row's `times` give a reward only. A pair keeps at least one ending."""
    surplus, ended = np.zeros(len(times), np.int64), np.flatnonzero(table.terminal)
    survived = table.next_state < 0
    if not len(ended) or not survived.any():
        return surplus
    pair = table.state.astype(np.int64) * len(table.actions) + table.action
    total, endings, survivors = (
        np.bincount(pair[rows], times[rows], pair.max() + 1) for rows in (..., ended, survived)
    )
    went_on = total - endings - survivors
    share = np.where(went_on > 0, went_on / np.maximum(went_on + survivors, 1), 1)
    unwanted = endings - np.maximum(np.rint(endings * share), 1)

    # Take them evenly from each pair's endings, so that those which remain are typical.
    ended = ended[np.argsort(pair[ended], kind="stable")]
    own = pair[ended]
    so_far = np.cumsum(times[ended]) - (np.cumsum(endings) - endings)[own]
    after, before = (n * unwanted[own] // endings[own] for n in (so_far, so_far - times[ended]))
    surplus[ended] = after - before
    return surplus
