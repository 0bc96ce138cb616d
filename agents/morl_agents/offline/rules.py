"""Rules that people can read: an action for each state, or for each leaf of a shallow tree."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from morl_agents.offline.rows import Column
from morl_envs._support.arrays import Bools, Floats, Ints

KEEP = -1
"""In place of an action: go on as before."""
MOST_UNSUPPORTED_SHARE = 0.05
"""A state or a leaf takes no action that more of its rows than this would almost never get."""
_DEPTH = 3
_PRICE_OF_A_SPLIT = 0.01  # As a share of what a rule of any size could gain.
_LEAST_LEAF_SHARE, _LEAST_LEAF_ROWS = 0.01, 30
_SEARCHED_ROWS, _CONDITIONS = 4000, 160
_FEWEST_EDGES, _MOST_EDGES, _MOST_LABELS = 3, 19, 12


class Condition(NamedTuple):
    """That a column's number is at least `value`, or that its label is the one at that position.

    A `value` of NaN asks whether the cell is empty.
    """

    column: int
    value: float
    is_label: bool = False

    def holds(self, raw: Floats) -> Bools:
        cells = raw[:, self.column]
        if np.isnan(self.value):
            return np.isnan(cells)
        return np.asarray(cells == self.value if self.is_label else cells >= self.value)


class Split(NamedTuple):
    """A tree. A branch is another, or a leaf, which is an action or KEEP."""

    condition: Condition
    yes: "Split | int"
    no: "Split | int"


Answers = tuple[tuple[Condition, bool], ...]
"""The path to a leaf: each condition on the way, and whether it holds."""


class Rule(NamedTuple):
    """An action, or KEEP, for each group of rows.

    Attributes:
        actions: (groups,).
        paths: for each leaf of a tree, the answers that lead to it; None where groups are states.
    """

    actions: Ints
    paths: tuple[Answers, ...] | None = None

    @classmethod
    def of_tree(cls, tree: Split | int) -> "Rule":
        paths, actions = zip(*_leaves(tree, ()), strict=True)
        return cls(np.array(actions), paths)

    def groups(self, state: Ints, raw: Floats) -> Ints:
        """The group of each of m situations, given their states (m,) and columns (m, c)."""
        if self.paths is None:
            return state
        group = np.zeros(len(state), np.int64)
        for leaf, path in enumerate(self.paths):
            answers = [condition.holds(raw) == answer for condition, answer in path]
            group[np.logical_and.reduce(answers)] = leaf
        return group


RuleMix = Sequence[tuple[float, Rule]]
"""Rules with their chances. One is drawn anew for each decision."""


def _leaves(tree: Split | int, path: Answers) -> Iterator[tuple[Answers, int]]:
    if isinstance(tree, Split):
        yield from _leaves(tree.yes, (*path, (tree.condition, True)))
        yield from _leaves(tree.no, (*path, (tree.condition, False)))
    else:
        yield path, tree


def conditions_on(columns: Sequence[Column]) -> list[Condition]:
    """What a tree may ask: round edges near the quantiles, and the commonest labels."""
    asked = [(j, column) for j, column in enumerate(columns) if column.in_table]
    n_edges = int(np.clip(_CONDITIONS // max(len(asked), 1), _FEWEST_EDGES, _MOST_EDGES))
    conditions = []
    for j, column in asked:
        filled = column.values[~np.isnan(column.values)]
        if not len(filled):
            continue
        if len(filled) < len(column.values):
            conditions.append(Condition(j, np.nan))
        if column.labels is None:
            conditions += [Condition(j, edge) for edge in _round_edges(filled, n_edges)]
        else:
            common = np.argsort(-np.bincount(filled.astype(int)), kind="stable")[:_MOST_LABELS]
            conditions += [Condition(j, float(label), is_label=True) for label in common]
    return conditions


def _round_edges(values: Floats, count: int) -> list[float]:
    """Near each quantile, the number with the fewest digits."""
    if len(distinct := np.unique(values)) <= count + 1:
        return [float(f"{value:.15g}") for value in distinct[1:]]
    bounds = np.quantile(values, (np.arange(count + 1) + 0.5) / (count + 1), method="lower")
    edges = set()
    for low, high in pairwise(np.unique([distinct[0], *bounds]).tolist()):
        digits = -int(np.floor(np.log10(high - low))) - 1
        while not low < (edge := round((low + high) / 2, digits)) <= high and digits < 330:
            digits += 1
        edges.add(edge + 0.0)
    return sorted(edges)


def grow_tree(
    conditions: Sequence[Condition], raw: Floats, weight: Floats, scores: Floats, unsupported: Bools
) -> Rule:
    """The tree whose actions have the largest total score, looking two splits ahead.

    This is a policy tree (Athey and Wager, 2021) with a greedy search. KEEP scores 0.

    Args:
        conditions: what it may ask.
        raw: (n, c), the columns.
        weight: (n,), of each row.
        scores: (n, A), what each action is taken to gain.
        unsupported: (n, A), where practice almost never takes it.
    """
    useful = np.flatnonzero((scores > 0).any(axis=0))
    if not len(useful):
        return Rule.of_tree(KEEP)
    least_share = max(_LEAST_LEAF_SHARE, _LEAST_LEAF_ROWS / weight.sum())
    rows = np.arange(len(raw))
    if len(rows) > _SEARCHED_ROWS:
        rows = np.random.default_rng(0).choice(rows, _SEARCHED_ROWS, p=weight / weight.sum())
        weight = np.ones(len(raw))
    share, scores = weight[rows] / weight[rows].sum(), scores[np.ix_(rows, useful)]
    lacks = unsupported[np.ix_(rows, useful)] - MOST_UNSUPPORTED_SHARE
    if not (possible := share @ scores.max(axis=1).clip(0)):
        return Rule.of_tree(KEEP)
    terms = share[:, None] * np.column_stack([np.ones(len(rows)), scores / possible, lacks])
    answers = np.array([condition.holds(raw[rows]) for condition in conditions], np.float32)
    search = _Search(conditions, useful, least_share)
    answers = answers.reshape(len(conditions), len(rows))
    return Rule.of_tree(search.grow(answers, terms.astype(np.float32), _DEPTH)[1])


class _Search(NamedTuple):
    """A row's *terms* are its share, then each action's score, then each one's lack of support.

    They add up over the rows of a leaf, so matrix products give them for all splits at once.
    """

    conditions: Sequence[Condition]
    actions: Ints
    least_share: float

    def grow(self, answers: Any, terms: Any, depth: int) -> tuple[float, Split | int]:
        """The best tree's worth and the tree, for `answers` (conditions, m) and `terms` (m, k)."""
        total = terms.sum(axis=0)
        gains = self._gains(total)
        worth = max(float(gains.max()), 0.0)
        leaf = int(self.actions[gains.argmax()]) if worth > 0 else KEEP
        at_best = terms[:, 1 : 1 + len(self.actions)].max(axis=1).clip(0).sum()
        if not depth or not len(answers) or at_best - worth <= _PRICE_OF_A_SPLIT:
            return worth, leaf

        yes = answers @ terms
        promise = at_once = self._worth(yes) + self._worth(total - yes)
        if depth > 1:
            both = np.stack([(answers * term) @ answers.T for term in terms.T], axis=-1)
            ahead = self._worth_of_a_split(yes, both) + self._worth_of_a_split(
                total - yes, yes - both
            )
            promise = ahead + 1e-3 * at_once  # Of two orders of the same splits, the plainer.
        if not np.isfinite(promise[best := int(promise.argmax())]):
            return worth, leaf
        side = answers[best] > 0
        yes_worth, yes_tree = self.grow(answers[:, side], terms[side], depth - 1)
        no_worth, no_tree = self.grow(answers[:, ~side], terms[~side], depth - 1)
        if (split_worth := yes_worth + no_worth - _PRICE_OF_A_SPLIT) <= worth:
            return worth, leaf
        return split_worth, Split(self.conditions[best], yes_tree, no_tree)

    def _gains(self, totals: Any) -> Any:
        scores, lacks = np.split(totals[..., 1:], 2, axis=-1)
        return np.where(lacks <= 0, scores, -np.inf)

    def _worth(self, totals: Any) -> Any:
        """Of leaves with these totals; -inf for one that is too small."""
        worth = self._gains(totals).max(axis=-1, initial=0)
        return np.where(totals[..., 0] >= self.least_share, worth, -np.inf)

    def _worth_of_a_split(self, branches: Any, parts: Any) -> Any:
        """Of each of `branches` (c, k), if it may be split once more into its `parts` (c, c, k)."""
        split = self._worth(parts) + self._worth(branches[:, None] - parts)
        return np.maximum(self._worth(branches), split.max(axis=1) - _PRICE_OF_A_SPLIT)
