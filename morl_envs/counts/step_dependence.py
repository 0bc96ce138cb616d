"""Testing whether what follows a pair depends on the step, which no stationary model allows.

Each yes-or-no fact about an outcome, such as "it terminated", should be as common at one step as
at another. A group of n steps with frequency q, where p is expected, is as unlikely as
exp(-n KL(q, p)) by Chernoff's bound. The test asks for far more than chance gives among so many
groups, so it seldom raises a false alarm. Silence is no proof.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from morl_envs._support.arrays import Floats, Ints
from morl_envs.counts.transitions import UNSEEN, Transitions

_LOG_ODDS = np.log(1e4)


def step_dependence(seen: Transitions, objectives: Sequence[str]) -> str | None:
    """What depends on the step, in a few words, or None. Only `objectives` have rewards tested."""
    whole = Transitions(*(column[seen.next_state != UNSEEN] for column in seen))
    facts: list[tuple[str, Transitions, NDArray[Any]]] = [
        ("the end of an episode", whole, whole.terminated),
        ("the next state", whole, whole.next_state),
        # A step that was cut off still paid, and a final payoff shows nowhere else.
        *(
            (f"the reward of {name!r}", seen, seen.reward[:, i])
            for i, name in enumerate(objectives)
        ),
    ]
    for name, steps, values in facts:
        if _varies_with_step(steps, values, len(facts)):
            return name
    return None


def _varies_with_step(seen: Transitions, values: NDArray[Any], n_facts: int) -> bool:
    """Test the fact that a value is above its pair's mean."""
    if not len(values):
        return False
    pair = np.unique(seen.state * (seen.action.max() + 1) + seen.action, return_inverse=True)[1]
    mean = (np.bincount(pair, values) / np.bincount(pair))[pair]
    fact, steps = values > mean + 1e-9 * np.abs(mean), int(seen.step.max()) + 1
    if not fact.any():
        return False
    cells, cell = np.unique(pair * steps + seen.step, return_inverse=True)
    evidence = _evidence(cells // steps, cells % steps, np.bincount(cell), np.bincount(cell, fact))
    return bool(evidence > _LOG_ODDS + np.log(2 * n_facts * (2 * len(cells) + steps)))


def _evidence(pair: Ints, step: Ints, n: Ints, hits: Floats | Ints) -> float:
    """The largest n KL(q, p), from the counts of each pair at each step, sorted by both."""
    total, total_hits = np.bincount(pair, n)[pair], np.bincount(pair, hits)[pair]
    expected = total_hits / total
    # A pair's samples up to each step, and so those after it.
    first = np.searchsorted(pair, pair)
    so_far, hits_so_far = (x.cumsum() - (x.cumsum() - x)[first] for x in (n, hits))
    by_step = [np.bincount(step, x) for x in (n, hits, n * expected)]
    largest = max(
        _surprise(n, hits, n * expected).max(),
        (
            _surprise(so_far, hits_so_far, so_far * expected)
            + _surprise(total - so_far, total_hits - hits_so_far, (total - so_far) * expected)
        ).max(),
        _surprise(*by_step).max(),
    )
    return float(largest)


def _surprise(n: Floats | Ints, hits: Floats | Ints, expected: Floats | Ints) -> Floats:
    """n KL(hits / n, expected / n)."""
    surprise: Floats = rel_entr(hits, expected) + rel_entr(n - hits, np.maximum(n - expected, 0))
    return surprise
