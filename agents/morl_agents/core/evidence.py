"""What an agent's episodes show of a time limit that it was not told of, or of hidden state.

The counts pool all visits to a pair, whatever the step. So an ending that is a clock's work must be
kept out of them, and there can be no value where outcomes depend on more than the observation.

If the observation is the whole state, what follows a pair depends neither on the step nor on what
came earlier in the episode. So a yes-or-no fact about the outcome, such as "it terminated", is as
common in one group of a pair's visits as in the others. A group of n visits with frequency q, where
p is expected, is as unlikely as exp(-n KL(q, p)) by Chernoff's bound. The test asks for far more
than chance gives among so many groups, so it seldom raises a false alarm. Silence is no proof.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import rel_entr

from morl_envs._support.arrays import Bools, Floats, Ints, offsets_of, row_of_each
from morl_envs._support.errors import Message, Option
from morl_envs.counts.experience import Experience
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
# This many endings at the last step, of pairs that go on at other steps, show a time limit there.
_ENDINGS_TO_TELL = 3


class Evidence:
    """Screens each episode before it is counted, and says why the counts cannot be trusted.

    Args:
        experience: the agent's.
        objectives: the names of those whose rewards are pooled over steps, and so to be tested.
        notes: what has been found so far, as plain data that the agent saves.
    """

    def __init__(
        self, experience: Experience, objectives: Sequence[str], notes: dict[str, Any]
    ) -> None:
        self._experience, self._notes, self._witness = experience, notes, Witness(objectives)
        self._hidden: str = notes["hidden"]

    @staticmethod
    def blank_notes(limit_may_terminate: bool) -> dict[str, Any]:
        """The notes before any episode. `_withhold_last` explains the first three."""
        return {
            "limit_may_terminate": limit_may_terminate,
            "endings_at_limit": [],
            "withheld": False,
            "first_cut_off": None,
            "hidden": "",
        }

    def screen(self, steps: Transitions, is_at_limit: bool) -> None:
        """Look at steps before they are counted. `is_at_limit`: they reach the horizon."""
        if is_at_limit and self._notes["limit_may_terminate"]:
            self._withhold_last(steps)
        self._hidden = self._hidden or self._witness.add(steps)

    def add_cut_off(self, length: int) -> None:
        """Note that the environment itself truncated an episode."""
        self._notes["first_cut_off"] = min(length, self._notes["first_cut_off"] or length)

    @property
    def shows_hidden_state(self) -> bool:
        """Whether a test has found some. Unlike `objection`, this runs none."""
        return bool(self._hidden)

    def objection(self, horizon: int | None) -> str | None:
        """Why values for this horizon would be wrong, with the cure; or None."""
        self._hidden = self._hidden or self._witness.finding()
        notes = self._notes
        notes["hidden"] = str(self._hidden)
        limits = [notes["first_cut_off"]]
        if notes["limit_may_terminate"] and len(notes["endings_at_limit"]) == _ENDINGS_TO_TELL:
            limits.append(max(notes["endings_at_limit"]))
        for limit in filter(None, limits):
            if horizon is not None and limit < horizon:
                return Message(
                    f"the environment cuts episodes off after {limit} steps, but the values would "
                    f"be for {horizon}; give ",
                    Option("horizon", limit),
                    ", or let it report `terminated` if that depends on the state",
                )
        return self._hidden or None

    def _withhold_last(self, steps: Transitions) -> None:
        """Keep the reward of a step at the limit, and not where it led, which no value needs.

        Many environments report their time limit as termination, which no state explains. So the
        "limit_may_terminate" until an episode reaches it without terminating. If other steps were
        "withheld", that one is too, since choosing a step by its outcome would bias the counts.
        "endings_at_limit" has the lengths of episodes that ended there in a pair that goes on at
        other steps. Several of those show that the environment has a limit of its own.
        """
        notes, pair = self._notes, (steps.state.item(-1), steps.action.item(-1))
        if steps.terminated[-1]:
            notes["withheld"] = True
            self._experience.add_ended_on_time(*pair)
            if self._experience.visits[pair]:
                length = steps.step.item(-1) + 1
                notes["endings_at_limit"] = [*notes["endings_at_limit"], length][-_ENDINGS_TO_TELL:]
        else:
            notes["limit_may_terminate"] = False
        if notes["withheld"]:
            steps.next_state[-1], steps.terminated[-1] = UNSEEN, False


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
    """Yes-or-no facts about the steps: whether a part of the outcome is above its pair's mean.

    Yields the part's name, the steps at which it is known, and those at which the fact holds.
    """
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
    """Whether the frequency of `fact` changes with the step.

    Three kinds of group are compared with the remaining visits: a pair at one step, a pair up to
    some step, and all pairs at one step.
    """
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
