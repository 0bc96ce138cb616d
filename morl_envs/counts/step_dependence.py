"""Testing whether what follows a pair depends on the step, which no stationary model allows.

Each yes-or-no fact about an outcome, such as "it terminated", should be as common at one step as
at another. A group of n steps with frequency q, where p is expected, is as unlikely as
exp(-n KL(q, p)) by Chernoff's bound. The test asks for far more than chance gives among so many
groups, so it seldom raises a false alarm. Silence is no proof.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import rel_entr

from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.counts.transitions import UNSEEN, Transitions

_LOG_ODDS = np.log(1e4)


def step_dependence(seen: Transitions, objectives: Sequence[str]) -> str | None:
    """What depends on the step, in a few words, or None. Only `objectives` have rewards tested."""
    seen = Transitions(*(column[seen.next_state != UNSEEN] for column in seen))
    if not len(seen.step):
        return None
    pair = np.unique(seen.state * (seen.action.max() + 1) + seen.action, return_inverse=True)[1]
    steps = int(seen.step.max()) + 1
    cells, cell = np.unique(pair * steps + seen.step, return_inverse=True)
    facts = list(_facts(seen, pair, objectives))
    enough = _LOG_ODDS + np.log(2 * len(facts) * (2 * len(cells) + steps))
    for name, fact in facts:
        counted = np.bincount(cell), np.bincount(cell, fact)
        if fact.any() and _evidence(cells // steps, cells % steps, *counted) > enough:
            return name
    return None


def _facts(seen: Transitions, pair: Ints, objectives: Sequence[str]) -> Iterator[tuple[str, Bools]]:
    def above_its_mean(values: Floats | Ints) -> Bools:
        mean = (np.bincount(pair, values) / np.bincount(pair))[pair]
        return np.asarray(values > mean + 1e-9 * np.abs(mean))

    yield "the end of an episode", seen.terminated
    yield "the next state", above_its_mean(seen.next_state)
    for name, rewards in zip(objectives, seen.reward.T, strict=False):
        yield f"the reward of {name!r}", above_its_mean(rewards)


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
