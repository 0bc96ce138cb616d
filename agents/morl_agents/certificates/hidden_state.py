"""Evidence, in the steps that were played, that the observation is not the whole state.

If it is, then what follows a pair depends neither on the step nor on what came earlier in the
episode. So a yes-or-no fact about the outcome, such as "it terminated", is as common in one group
of a pair's visits as in the others. A group of n visits with frequency q, where p is expected, is
as unlikely as exp(-n KL(q, p)) by Chernoff's bound. The test asks for far more than chance gives
among so many groups, so it seldom raises a false alarm. Silence is no proof.
"""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import rel_entr

from morl_envs._support.arrays import Bools, Floats, Ints, offsets_of, row_of_each
from morl_envs._support.errors import Message, Option
from morl_envs.counts.transitions import UNSEEN, Transitions

# Chance must be this many times less likely than the number of groups would explain.
_LOG_ODDS = np.log(1e5)
_STEPS_KEPT = 50_000
# The most combinations of a step and an earlier pair of its episode that one test looks at.
_MOST_COMBINATIONS = 200_000
# A test is repeated once the steps have grown by this share of those that it saw.
_GROWTH = 0.25
# Codes up to this many times their number are counted, and larger ones sorted.
_DENSE = 10
_ENDING = "the end of an episode"


class Witness:
    """Keeps an agent's latest steps, and tests them for a hidden clock or other hidden state.

    Args:
        objectives: the names of those whose rewards are tested; none where rewards are known, or
            are declared to depend on the step.
    """

    def __init__(self, objectives: Sequence[str]) -> None:
        self._objectives, self._finding = objectives, ""
        self._parts: deque[Transitions] = deque()
        self._kept = self._untested = self._total = 0
        self._next_test = _STEPS_KEPT

    def add(self, steps: Transitions) -> str:
        """Note consecutive steps of one episode, and give the finding of the tests so far."""
        n = len(steps.step)
        self._parts.append(steps)
        self._kept += n
        self._untested += n
        self._total += n
        if self._total >= self._next_test:  # Before the early steps, which explore most, are gone.
            self._next_test = 2 * self._total
            self.finding()
        while self._kept - len(self._parts[0].step) >= _STEPS_KEPT:
            self._kept -= len(self._parts.popleft().step)
        return self._finding

    def finding(self) -> str:
        """What the steps have shown to be hidden, with the cure; "" if nothing."""
        if not self._finding and self._untested > _GROWTH * (self._kept - self._untested):
            self._untested = 0
            steps = Transitions(*map(np.concatenate, zip(*self._parts, strict=True)))
            self._finding = hidden_state(steps, self._objectives)
        return self._finding


def hidden_state(steps: Transitions, objectives: Sequence[str]) -> str:
    """What these steps, which are in the order of play, show to be hidden; "" if nothing."""
    pair = _numbered(steps.state, steps.action)
    facts = list(_facts(steps, pair, objectives))
    if not facts:
        return ""
    log_odds = _LOG_ODDS + np.log(len(facts))
    past = _Past(steps, pair)
    for name, known, fact in facts:
        by_step = _depends_on_step(pair[known], steps.step[known], fact[known], log_odds)
        # A clock also shows in the past. It is the cause if the past adds nothing to the step.
        group = _numbered(pair, steps.step) if by_step else pair
        if past.predicts(group, known, fact, log_odds):
            return (
                f"{name} depends on what happened earlier in the episode, so the observation "
                "hides part of the state; add what it hides to the observation"
            )
        is_last = steps.step == steps.step.max()
        if by_step and name == _ENDING and steps.terminated[is_last].all():
            limit = int(steps.step.max()) + 1
            return Message(
                f"every episode that reached step {limit} ended there, by a clock that the "
                "observation does not show; learn again with ",
                Option("horizon", limit),
            )
        if by_step:
            return (
                f"{name} depends on the step, so the observation hides a clock; wrap the "
                "environment in morl_envs.ShowStep"
            )
    return ""


def _facts(
    steps: Transitions, pair: Ints, objectives: Sequence[str]
) -> Iterator[tuple[str, Bools, Bools]]:
    """For each part of an outcome that varies: where it is known, and above its pair's mean."""
    whole = steps.next_state != UNSEEN
    parts = [(_ENDING, whole, steps.terminated.astype(np.float64))]
    parts.append(("the next state", whole, steps.next_state.astype(np.float64)))
    # A step that was cut off still paid, and a final payoff shows nowhere else.
    for i, objective in enumerate(objectives):
        parts.append((f"the reward of {objective!r}", np.ones_like(whole), steps.reward[:, i]))
    for name, known, values in parts:
        mean = (np.bincount(pair, values * known) / np.bincount(pair, known).clip(min=1))[pair]
        fact = known & (values > mean + 1e-9 * np.abs(mean))
        if fact.any():
            yield name, known, fact


def _depends_on_step(pair: Ints, step: Ints, fact: Bools, log_odds: float) -> bool:
    """Compare a pair at one step, a pair up to a step, and all pairs at one step, with the rest."""
    n_steps = int(step.max()) + 1
    cells, cell = _distinct(pair * n_steps + step)
    pair, step = np.divmod(cells, n_steps)
    n, hits = np.bincount(cell), np.bincount(cell, fact)
    total, total_hits = np.bincount(pair, n)[pair], np.bincount(pair, hits)[pair]
    first = np.searchsorted(pair, pair)
    so_far, hits_so_far = (x.cumsum() - (x.cumsum() - x)[first] for x in (n, hits))
    by_step = [np.bincount(step, x) for x in (n, hits, n * total_hits / total)]
    evidence = max(
        _contrast(n, hits, total, total_hits).max(),
        _contrast(so_far, hits_so_far, total, total_hits).max(),
        _surprise(*by_step).max(),
    )
    return bool(evidence > log_odds + np.log(2 * len(cells) + n_steps))


class _Past:
    """For each step, the step before it and the pairs that its episode had taken by then."""

    def __init__(self, steps: Transitions, pair: Ints) -> None:
        follows = (steps.step[1:] == steps.step[:-1] + 1) & (
            steps.state[1:] == steps.next_state[:-1]
        )
        self._pair, self._later = pair, np.flatnonzero(follows) + 1
        episode = np.append(0, np.cumsum(~follows))
        first_uses = np.sort(np.unique(_numbered(episode, pair), return_index=True)[1])
        steps_after = np.searchsorted(episode, episode[first_uses], side="right") - first_uses - 1
        offsets = offsets_of(steps_after)
        offsets = offsets[offsets <= _MOST_COMBINATIONS]
        use = row_of_each(offsets)
        self._rows = first_uses[use] + 1 + np.arange(len(use)) - offsets[use]
        self._earlier_pair = pair[first_uses[use]]

    def predicts(self, group: Ints, known: Bools, fact: Bools, log_odds: float) -> bool:
        """Whether `fact` depends on the past, among the steps of some group."""
        later, before = self._later, self._later - 1
        rows = np.concatenate([self._rows, later, later])
        # Three kinds of context: an earlier pair, the last pair, and whether the fact held last.
        context = np.concatenate(
            [3 * self._earlier_pair, 3 * self._pair[before] + 1, 3 * fact[before] + 2]
        )
        total, total_hits = np.bincount(group, known), np.bincount(group, fact)
        varies = known & ((total_hits > 0) & (total_hits < total))[group]
        rows, context = rows[varies[rows]], context[varies[rows]]
        if not len(rows):
            return False
        cell = _numbered(group[rows], context)
        n, hits = np.bincount(cell), np.bincount(cell, fact[rows])
        owner = np.empty(len(n), np.int64)
        owner[cell] = group[rows]
        expected = (total_hits / total.clip(min=1))[group[rows]]
        over_all_groups = [np.bincount(context, x) for x in (None, fact[rows], expected)]
        evidence = max(
            _contrast(n, hits, total[owner], total_hits[owner]).max(),
            _surprise(*over_all_groups).max(),
        )
        return bool(evidence > log_odds + np.log(2 * len(n)))


def _numbered(first: Ints, second: Ints) -> Ints:
    """A number from 0 for each distinct combination of two columns."""
    return _distinct(first * (second.max() + 1) + second)[1]


def _distinct(codes: Ints) -> tuple[Ints, Ints]:
    """The distinct codes in order, and the place of each code among them."""
    if codes.max() > _DENSE * len(codes):
        return np.unique(codes, return_inverse=True)
    is_used = np.bincount(codes) > 0  # Several times as quick as sorting.
    return np.flatnonzero(is_used), (is_used.cumsum() - 1)[codes]


def _contrast(
    n: Floats | Ints, hits: Floats | Ints, total: Floats | Ints, total_hits: Floats | Ints
) -> Floats:
    """The evidence that `hits` in `n` has another frequency than the rest of the total."""
    rate, others = total_hits / total, total - n
    return _surprise(n, hits, n * rate) + _surprise(others, total_hits - hits, others * rate)


def _surprise(n: Floats | Ints, hits: Floats | Ints, expected: Floats | Ints) -> Floats:
    """n KL(hits / n, expected / n)."""
    surprise: Floats = rel_entr(hits, expected) + rel_entr(n - hits, np.maximum(n - expected, 0))
    return surprise
