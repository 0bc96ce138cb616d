"""Whether a log's state is enough: given it and the action, does the previous one still matter?"""

import numpy as np

from morl_envs._support.arrays import Bools, Ints
from morl_envs._support.text import listing
from morl_envs.tables.table import Table

_MOST_ROWS, _SHUFFLES = 150_000, 20
_LEAST_ERRORS = 4.5
# In nats a row. A long log shows even a dependence that is too slight to matter.
_LEAST_INFORMATION = 0.001


def coarse_state_notice(table: Table, positions: Ints | None, knows_survivors: bool) -> str | None:
    """A permutation test of the information that the previous state has about the outcome.

    Args:
        table: only rows that directly follow their episode's previous row are used.
        positions: of the rows in their episodes.
        knows_survivors: whether a row with no next state is known not to be an ending.
    """
    if table.episode is None or positions is None or table.count is not None:
        return None
    follows = (np.diff(table.episode) == 0) & (np.diff(positions) == 1)
    follows &= table.next_state[:-1] == table.state[1:]
    rows, rng = np.flatnonzero(follows) + 1, np.random.default_rng(0)
    if len(rows) > _MOST_ROWS:
        rows = rng.choice(rows, _MOST_ROWS, replace=False)
    # There are two questions, which different rows can answer: did it end, and if not, where to?
    shows_end = rows[knows_survivors | (table.next_state[rows] >= 0)]
    went_on = rows[(table.next_state[rows] >= 0) & ~table.terminal[rows]]
    if not len(shows_end):
        return None
    asked = np.concatenate([shows_end, went_on])
    outcome: Ints = np.concatenate([table.terminal[shows_end], table.next_state[went_on]])
    pair = table.state[asked].astype(np.int64) * len(table.actions) + table.action[asked]
    stratum = _joint(pair, np.arange(len(asked)) < len(shows_end))
    order = np.argsort(stratum)
    stratum, outcome = stratum[order], outcome[order]
    history = _joint(stratum, table.state[asked - 1][order]) * (outcome.max() + 1)

    def log_likelihood(outcomes: Ints) -> float:
        """Of the outcomes given the histories, but for a term that shuffling does not change."""
        counts = np.unique(history + outcomes, return_counts=True)[1]
        return float(counts @ np.log(counts))

    shuffled = [
        log_likelihood(outcome[np.argsort(stratum + rng.random(len(stratum)))])
        for _ in range(_SHUFFLES)
    ]
    excess = log_likelihood(outcome) - np.mean(shuffled)
    # The deviation is at least that of a single degree of freedom, however alike the shuffles are.
    errors = excess / max(float(np.std(shuffled, ddof=1)), 1.0)
    if errors < _LEAST_ERRORS or excess < _LEAST_INFORMATION * len(shows_end):
        return None
    return (
        f"{table.name}: the state is too coarse (not Markov): the previous state still predicts "
        f"what comes next, so values and advice may be off; add a column to "
        f"{listing(table.scheme.columns)} with the state option, or use finer bands"
    )


def _joint(first: Ints, second: Ints | Bools) -> Ints:
    """A number from 0 for each distinct combination."""
    return np.unique(first * (int(second.max()) + 1) + second, return_inverse=True)[1]
