"""Advice from a log: the rule, what it gains, how sure that is, and the action for each row."""

import os
import textwrap
import warnings
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from morl_agents.offline import wording
from morl_agents.offline.choice import Choice, Goal
from morl_agents.offline.improvement import Improver
from morl_agents.offline.rows import Column, as_floats, sums_by
from morl_agents.offline.rules import KEEP, Rule
from morl_agents.offline.wording import Vocabulary
from morl_envs._support.arrays import Floats, Ints, frozen
from morl_envs._support.text import canonical, label_text, listing, quoted
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.policies import PolicyArray
from morl_envs.tables.table import Feature, TableWarning, find_labels, plain_label

COLUMNS = ("advice_action", "advice_count", "advice_margin", "advice_reason")
NO_ADVICE = "no advice"
"""How the reason begins for a row that the rule does not cover."""
# A number this far beyond the logged ones, as a share of their range, is probably in other units.
_MOST_BEYOND = 0.5


class Decision(NamedTuple):
    """What the rule does in one state, or in one leaf of its tree.

    Attributes:
        state: its label, or the leaf's conditions.
        action: the rule's. Where the logged mix is kept, it is the commonest action in that mix,
            and for a state that has no rows it is None.
        changed: whether the rule departs from the logged behaviour. `Advice.status` says whether
            to follow it.
        count: the rows with this state and action.
        margin: the estimated gain of taking the action once, in place of the logged mix.
        reason: in words, beginning with "change", "unconfirmed", "keep" or "no advice".
    """

    state: Any
    action: Any
    changed: bool
    count: int  # type: ignore[assignment]
    margin: float | None
    reason: str


class _Part(NamedTuple):
    """One rule of the advice, with each group's rows and mean margin (groups, A) by action."""

    chance: float
    rule: Rule
    counts: Ints
    margins: Floats


class Advice:
    """A cautious rule, and its gain over the logged behaviour. `LogAgent.recommend` makes it.

    Its arrays are read-only. Where the log cannot tell, every estimate is None.

    Args:
        choice: the rule and its gain.
        improver: what chose it.
        words: the log's own words.
        question: the signed preference (d,), or the goal.
        delta: about the chance that `interval` misses.

    Attributes:
        status: "change" if held-out rows confirm the rule, "unconfirmed" if they do not, "keep" if
            the log supports no change, or "cannot tell".
        reason: why the log cannot tell, or None.
        preference: (d,), as it was given.
        gain: in expected return from the start, estimated on rows that did not choose the rule.
        interval: (lower, upper), which holds the true gain with a probability of about 1 - `delta`.
        effects: (d,), the gain's parts: the change in each objective, in its own units and sign.
        effect_intervals: (d, 2).
        returns: (d,), what the rule earns.
        return_intervals: (d, 2).
        counts: (S, A), the rows of each state, or leaf, and action.
        margins: (S, A), as in `Decision`; NaN where there is no estimate.
        notes: what the estimate assumes, and what it adjusts for.
    """

    def __init__(
        self,
        choice: Choice,
        improver: Improver,
        words: Vocabulary,
        question: Floats | Goal,
        delta: float,
    ) -> None:
        self._words, self._sample, self._choice = words, improver.sample, choice
        self._goal = question if isinstance(question, Goal) else None
        w = question.w if isinstance(question, Goal) else question
        self.preference, self.delta = frozen(w * words.model.signs + 0.0), delta
        self.status, gain = choice.status, choice.gain
        self.reason, self.notes = gain.doubt, wording.notes(improver.sample, words)

        def told(estimate: Any) -> Any:
            return None if gain.doubt else estimate

        self.gain: float | None = told(gain.value)
        self.interval: tuple[float, float] | None = told(gain.interval)
        self.effects: Floats | None = told(frozen(gain.effects))
        self.effect_intervals: Floats | None = told(frozen(gain.effect_intervals))
        self.returns: Floats | None = told(frozen(gain.returns))
        self.return_intervals: Floats | None = told(frozen(gain.return_intervals))
        self._parts = [_part(improver, *drawn, told(choice.margin)) for drawn in choice.mixture]
        self.counts, self.margins = frozen(self._parts[0].counts), frozen(self._parts[0].margins)

    @property
    def verdict(self) -> str:
        """What to do, in a sentence or two."""
        extent = None
        if not self._is_tree and len(self._parts) == 1:
            extent = len(self.changes), len(self.decisions)
        return wording.verdict(self._choice, extent)

    @property
    def rule(self) -> str:
        """The rule, a line for each case, such as "if severity >= 6.2: infusion"."""
        return "\n".join(self._sentences())

    @cached_property
    def decisions(self) -> tuple[Decision, ...]:
        """One for each state or leaf that has rows. Changes come first, the largest first."""
        return tuple(self._decision(part, group) for part, group in self._listed())

    @property
    def changes(self) -> tuple[Decision, ...]:
        """The decisions that depart from the logged behaviour."""
        return tuple(decision for decision in self.decisions if decision.changed)

    @cached_property
    def policy(self) -> Floats:
        """The rule as probabilities (S, A), for the states and actions of `agent.model()`."""
        model = self._words.model
        return frozen(PolicyArray(playable(self._chances_by_state, model), model))

    def decision(self, state: Any) -> Decision:
        """What the rule does in one state. Of several rules, this is the likeliest.

        Args:
            state: its label, such as "plus/3/0".

        Returns:
            The action, its count and its margin; or no action, and the reason.
        """
        (index,) = self._find_states([state])
        if index < 0:
            return Decision(state, None, False, 0, None, f"{NO_ADVICE}: {self._why_unknown(state)}")
        return self._decision(self._parts[0], index)

    def probabilities(self, state: Any) -> dict[Any, float]:
        """How the rule acts in a state.

        Args:
            state: its label, such as "plus/3/0".

        Returns:
            {action: probability}: one action, or the logged mix where no change is supported. It
            is empty for a state that has no rows.
        """
        (index,) = self._find_states([state])
        return self._shares(self._chances_by_state[index]) if index >= 0 else {}

    def apply(
        self,
        source: Any,
        out: str | os.PathLike[str] | None = None,
        *,
        unconfirmed: bool = False,
        decimal: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> Any:
        """Add the advice to each row of a table that has the columns which the rule asks about.

        The new columns are `advice_action`, `advice_count`, `advice_margin` and `advice_reason`.
        A row has an action only if it is to change and the gain is confirmed.

        Args:
            source: a data frame, a mapping of columns, or a file. It is left as it is.
            out: a CSV file to write, with the source's cells and then the new columns.
            unconfirmed: give the rule's changes in any case, marked as such, as for a trial.
            decimal: as in `fit`.
            encoding: as in `fit`.
            sheet: as in `fit`.

        Returns:
            For a pandas frame or a mapping, a copy with the new columns. For any other source,
            those columns alone, as a dict.

        Raises:
            ValueError: a column is missing, or the table has the new columns already.
        """
        # Loading an agent should not wait for pyarrow.
        from morl_envs.tables.applied import read_applied

        columns, asked = self._sample.rows.columns, self._asked_columns()
        table = read_applied(
            source,
            self._words.scheme,
            known=self._words.model.states,
            like=[Feature(columns[j].name, "before", None, columns[j].labels) for j in asked],
            decimal=decimal,
            encoding=encoding,
            sheet=sheet,
        )
        if taken := [name for name in COLUMNS if name in table.sheet.header]:
            raise ValueError(
                f"{table.sheet.name} has the column {listing(taken)} already; delete or rename it"
            )
        raw = np.zeros((len(table.state), len(columns)))
        for j, feature in zip(asked, table.features, strict=True):
            raw[:, j] = as_floats(feature)
        found = [0] * len(table.states) if self._is_tree else self._find_states(table.states)
        state = np.array([*found, -1])[table.state]

        added, refused = self._cells(state, raw, unconfirmed)
        for row in np.flatnonzero((state < 0) & (table.state >= 0)).tolist():
            refused[row] = self._why_unknown(table.states[table.state[row]])
        for row, cause in (refused | table.problems).items():
            for name, cell in zip(COLUMNS, (None, 0, np.nan, f"{NO_ADVICE}: {cause}"), strict=True):
                added[name][row] = cell
        if out is not None:
            table.write(out, added)
        for notice in table.sheet.notices:
            warnings.warn(TableWarning(notice), stacklevel=2)
        if isinstance(source, Mapping):
            return {**source, **added}
        return source.assign(**added) if hasattr(source, "assign") else added

    def to_dict(self) -> dict[str, Any]:
        """The advice as plain data.

        Returns:
            What `morl fit --json` gives under "advice".
        """
        words, columns = self._words, self._sample.rows.columns
        estimates = ("interval", "effects", "effect_intervals", "returns", "return_intervals")
        decisions = [
            self._decision(part, group)._asdict()
            | {
                "label": wording.group_label(part.rule, group, words, columns),
                "rows": int(part.counts[group].sum()),
                "mix": [list(share) for share in self._shares(part.counts[group]).items()],
            }
            for part, group in self._listed()
        ]
        trees = [
            {"chance": chance, "tree": wording.tree(rule, counts.sum(axis=1), words, columns)}
            for chance, rule, counts, _ in self._parts
            if self._is_tree
        ]
        return {
            "preference": self.preference.tolist(),
            "goal": self._goal.to_dict(words.model.objectives) if self._goal else None,
            "status": self.status,
            "verdict": self.verdict,
            "reason": self.reason,
            "gain": self.gain,
            **{name: np.asarray(getattr(self, name)).tolist() for name in estimates},
            "delta": self.delta,
            "gain_is_for": wording.gain_is_for(words),
            "unit": words.unit,
            "period": words.period,
            "one_decision": words.is_one_decision,
            "state_columns": list(words.scheme.columns),
            "adjusted_for": wording.adjusted_for(self._sample),
            "rule": {"sentences": self._sentences(), "trees": trees},
            "decisions": decisions,
            "changes": [decision._asdict() for decision in self.changes],
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        verdict = self.verdict
        if self.interval is not None and self.status != "keep":
            lower, upper = self.interval
            verdict += f" Estimated gain {self.gain:.4g} ({lower:.4g} to {upper:.4g})."
        return "\n".join(textwrap.fill(paragraph, 88) for paragraph in (verdict, *self.notes))

    @property
    def _is_tree(self) -> bool:
        return self._parts[0].rule.paths is not None

    @cached_property
    def _chances_by_state(self) -> Floats:
        self._require_states()
        mix = self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)
        one_hot, chances = np.eye(mix.shape[1]), np.zeros(mix.shape)
        for chance, (actions, _), _, _ in self._parts:
            chances += chance * np.where(actions[:, None] == KEEP, mix, one_hot[actions])
        return chances

    def _require_states(self) -> None:
        if self._is_tree:
            raise ValueError("this log has no state, so its rule is a tree; see rule, or use apply")

    def _listed(self) -> list[tuple[_Part, int]]:
        """Each rule's groups that have rows, in the order of `decisions`."""
        listed = []
        for part in self._parts:
            rows, actions = part.counts.sum(axis=1), part.rule.actions
            margin = np.nan_to_num(part.margins[np.arange(len(rows)), actions]) * (actions != KEEP)
            order = np.lexsort((-rows, -rows * margin, actions == KEEP))
            listed += [(part, group) for group in order.tolist() if rows[group]]
        return listed

    def _sentences(self) -> list[str]:
        rules = [(part.chance, part.rule, part.counts.sum(axis=1)) for part in self._parts]
        return wording.sentences(rules, self._words, self._sample.rows.columns)

    def _decision(self, part: _Part, group: int) -> Decision:
        model, counts = self._words.model, part.counts[group]
        changed = bool(part.rule.actions[group] != KEEP)
        action = int(part.rule.actions[group] if changed else counts.argmax())
        margin = float(f"{part.margins[group, action]:.6g}")
        label = wording.group_label(part.rule, group, self._words, self._sample.rows.columns)
        opening = "change from" if self.status == "change" else "unconfirmed change from"
        return Decision(
            state=label if self._is_tree else model.states[group],
            action=model.actions[action],
            changed=changed,
            count=int(counts[action]),
            margin=None if np.isnan(margin) else margin,
            reason=f"{opening if changed else 'keep'} {wording.logged_mix(self._shares(counts))}",
        )

    def _shares(self, weights: Floats | Ints) -> dict[Any, float]:
        actions = self._words.model.actions
        taken = [a for a in np.argsort(-weights, kind="stable").tolist() if weights[a]]
        return {actions[a]: float(weights[a] / weights.sum()) for a in taken}

    def _find_states(self, labels: Sequence[Any]) -> list[int]:
        """Each label's state, or -1 if the log has no rows in it."""
        self._require_states()
        found = find_labels(labels, self._words.model.states)
        return [state if state >= 0 and self.counts[state].any() else -1 for state in found]

    def _why_unknown(self, label: Any) -> str:
        if plain_label(label) in self._words.scheme.terminal:
            return f"state {quoted(label)} is terminal"
        alike = [x for x in self._spellings.get(canonical(label_text(label)), []) if x != label]
        hint = f", which has {listing(alike)}" if alike else ""
        return f"state {quoted(label)} is unseen in the log{hint}"

    @cached_property
    def _spellings(self) -> dict[str, list[Any]]:
        """The log's states, by their text without letter case or punctuation."""
        found: dict[str, list[Any]] = {}
        for label in self._words.model.states:
            found.setdefault(canonical(label_text(label)), []).append(label)
        return found

    def _asked_columns(self) -> list[int]:
        paths = [path for part in self._parts for path in part.rule.paths or ()]
        return sorted({condition.column for path in paths for condition, _ in path})

    def _cells(
        self, state: Ints, raw: Floats, unconfirmed: bool
    ) -> tuple[dict[str, Any], dict[int, str]]:
        """The new columns, and the reason for each row whose cells are like none in the log."""
        added = {
            name: np.zeros(len(state), kind)
            for name, kind in zip(COLUMNS, (object, np.int64, float, object), strict=True)
        }
        # The same table gets the same draws, and next month's gets others.
        rng = np.random.default_rng(zlib.crc32(state.tobytes() + raw.tobytes()))
        drawn = rng.choice(len(self._parts), len(state), p=[part.chance for part in self._parts])
        refused: dict[int, str] = {}
        for i, part in enumerate(self._parts):
            rows = np.flatnonzero((drawn == i) & (state >= 0))
            groups, group = np.unique(part.rule.groups(state[rows], raw[rows]), return_inverse=True)
            by_group = np.empty((len(groups), len(COLUMNS)), object)
            for j, index in enumerate(groups.tolist()):
                by_group[j] = self._group_cells(part, index, unconfirmed)
                if part.rule.paths is not None:
                    in_leaf = rows[group == j]
                    for condition, _ in part.rule.paths[index]:
                        column = self._sample.rows.columns[condition.column]
                        refused |= _unlike_the_log(column, raw[in_leaf, condition.column], in_leaf)
            for name, cells in zip(COLUMNS, by_group.T, strict=True):
                added[name][rows] = cells[group]
        return added, refused

    def _group_cells(self, part: _Part, group: int, unconfirmed: bool) -> list[Any]:
        """The new cells, as in `COLUMNS`, of every row that is in this state or leaf."""
        decision, counts = self._decision(part, group), part.counts[group]
        where = f" (where {decision.state})" if len(part.rule.paths or ()) > 1 else ""
        if decision.changed and (self.status == "change" or unconfirmed):
            margin = np.nan if decision.margin is None else decision.margin
            return [decision.action, decision.count, margin, decision.reason + where]
        reason = f"keep {wording.logged_mix(self._shares(counts))}{where}"
        if decision.changed:
            reason += f"; a change to {decision.action} is not confirmed"
        return [None, int(counts.sum()), 0.0, reason]


def _unlike_the_log(column: Column, cells: Floats, rows: Ints) -> dict[int, str]:
    """The reason for each of `rows` whose cell, in `cells`, is like none in the log's column."""
    causes = {}
    if not np.isnan(column.values).any():
        causes["the cell is empty"] = np.isnan(cells)
    if column.labels is not None:
        causes["the log has no such label"] = cells == len(column.labels)
    else:
        low, high = np.nanmin(column.values), np.nanmax(column.values)
        is_far = np.abs(cells - (low + high) / 2) > (0.5 + _MOST_BEYOND) * (high - low)
        causes[f"the number is far from the log's, which run from {low:g} to {high:g}"] = is_far
    return {
        row: f"column {quoted(column.name)}: {cause}"
        for cause, holds in causes.items()
        for row in rows[holds].tolist()
    }


def playable(policy: Floats | Ints, model: MOMDP) -> Floats:
    """Weights (S, A) as probabilities, with the model's stand-in action where a state has none."""
    policy = policy * model.allowed
    taken = np.where(policy.any(axis=1, keepdims=True), policy, model.allowed)
    shares: Floats = taken / taken.sum(axis=1, keepdims=True)
    return shares


def _part(improver: Improver, chance: float, rule: Rule, margin: Floats | None) -> _Part:
    """The rule, with the log's rows and `Choice.margin` summarised for each of its groups."""
    sample, rows = improver.sample, improver.sample.rows
    shape = len(rule.actions), sample.criterion.n_actions
    group = rule.groups(sample.here.state, sample.here.raw)
    pair = group.astype(np.int64) * shape[1] + rows.action
    counts, seen = (
        np.bincount(pair, x, shape[0] * shape[1]).reshape(shape)
        for x in (rows.count, sample.weight)
    )
    margins = np.full(shape, np.nan)
    if margin is not None:
        if improver.is_by_row:
            total = np.maximum(seen.sum(axis=1, keepdims=True), 1e-300)
            margin = sums_by(group, sample.weight[:, None] * margin, shape[0]) / total
        margins = np.where(seen > 0, margin, np.nan)
    return _Part(chance, rule, np.rint(counts).astype(np.int64), margins)
