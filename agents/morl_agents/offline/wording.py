"""Advice in words: the verdict, the rule as sentences or a labelled tree, and the notes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from morl_agents.offline import confounding
from morl_agents.offline.choice import Choice
from morl_agents.offline.rows import Column
from morl_agents.offline.rules import KEEP, Answers, Rule
from morl_agents.offline.sample import Sample
from morl_envs._support.arrays import Ints
from morl_envs._support.text import counted
from morl_envs.model.momdp import MOMDP
from morl_envs.tables.table import SEPARATOR, StateScheme, band_labels

_AS_BEFORE = "as before"
_MOST_NAMED_ACTIONS = 4


class Vocabulary(NamedTuple):
    """A log's own words.

    Attributes:
        model: its empirical model, for the labels and the terms.
        scheme: how its states were made.
        unit: the header of its units, such as "customer".
        period: the time between a panel's rows.
        is_one_decision: whether nothing follows a row.
        lacks_columns: whether some rows were saved as counts, without their raw numbers.
    """

    model: MOMDP
    scheme: StateScheme
    unit: str | None
    period: str | None
    is_one_decision: bool
    lacks_columns: bool


def verdict(choice: Choice, extent: tuple[int, int] | None) -> str:
    """`extent` is how many states change, and of how many; None for a tree or a mixture."""
    if choice.status == "keep":
        return "The log supports no change: keep the logged behaviour."
    if choice.status == "cannot tell":
        return (
            f"Cannot tell: the log favours a change, but {choice.gain.doubt}. Keep the logged "
            "behaviour, or try the change on some units first."
        )
    what = "the actions as the rule says"
    if extent is not None:
        what = f"the action in {extent[0]:,} of {extent[1]:,} states"
    if choice.status == "change":
        if choice.is_needed:
            return f"The logged behaviour breaks a limit. Change {what}."
        if extent is not None and extent[0] < extent[1]:
            return f"Change {what}, and keep the logged behaviour in the rest."
        return f"Change {what}."
    lacking = "that this keeps to the limits" if choice.breaks_a_limit else "a gain"
    return (
        f"The log favours changing {what}, but does not confirm {lacking}: keep the logged "
        "behaviour, or try the changes on some units first."
    )


def gain_is_for(words: Vocabulary) -> str:
    """Such as "each customer, from its first row on, discounted by 0.97 a step"."""
    model = words.model
    if words.is_one_decision:
        return "each decision"
    unit = words.unit or "episode"
    span = "from its start on"
    if model.horizon:
        span = f"over its first {counted(model.horizon, 'step')}"
    discount = f", discounted by {model.gamma:g} a step" if model.gamma < 1 else ""
    return f"each {unit}, {span}{discount}"


def adjusted_for(sample: Sample) -> list[str]:
    return [column.name for column in sample.rows.columns if column.name != confounding.STATE]


def notes(sample: Sample, words: Vocabulary) -> tuple[str, ...]:
    """What was adjusted for, and then what is assumed."""
    names, found = adjusted_for(sample), []
    if confounding.PREVIOUS_STATE in names:
        found.append(
            "The state is too coarse: the previous one still predicts what follows. A column "
            "that shows what it hides would give better advice."
        )
    if names:
        found.append(f"Adjusted for {', '.join(names)}.")
    if confounding.CALENDAR in names:
        found.append("Practice changed over time, so the gain is over that of the latest period.")
    if (used := sample.rows.count.sum()) < 0.999 * sample.logged_rows:
        found.append(f"It uses {used:,.0f} of the {sample.logged_rows:,.0f} rows, drawn by unit.")
    if words.lacks_columns:
        found.append(
            "An earlier release saved these rows in bands, without their numbers; fit the logs "
            "again to adjust for those."
        )
    has_propensities, held = sample.rows.propensity is not None, []
    if not has_propensities:
        held.append("all that drove the logged actions")
    if not words.is_one_decision:
        held.append("all that decides what follows")
    assumed = ["the logged propensities are right"] if has_propensities else []
    if held:
        known = "the columns hold" if sample.is_adjusted else "the state holds"
        assumed.append(f"{known} {' and '.join(held)}")
    ending = ", and that ".join(assumed)
    return (*found, f"This is an estimate, and no certificate. It assumes that {ending}.")


def logged_mix(shares: Mapping[Any, float]) -> str:
    """Such as "the logged mix: none 70%, call 30%"."""
    named = [f"{action} {share:.0%}" for action, share in shares.items()]
    if len(named) > _MOST_NAMED_ACTIONS:
        named[_MOST_NAMED_ACTIONS:] = ["..."]
    return f"the logged mix: {', '.join(named)}"


def sentences(
    rules: Sequence[tuple[float, Rule, Ints]], words: Vocabulary, columns: Sequence[Column]
) -> list[str]:
    """A line for each case. `rules` has each one's chance, itself, and its groups' rows."""
    lines = []
    for chance, rule, rows in rules:
        own = _rule_sentences(rule, rows, words, columns)
        if len(rules) > 1:
            own = [f"for {100 * chance:.3g}% of decisions, at random:", *(f"  {x}" for x in own)]
        lines += own
    return lines


def _rule_sentences(
    rule: Rule, rows: Ints, words: Vocabulary, columns: Sequence[Column]
) -> list[str]:
    def said(action: int) -> str:
        return _AS_BEFORE if action == KEEP else str(words.model.actions[action])

    groups = np.flatnonzero(rows)
    actions, n_groups = np.unique(rule.actions[groups], return_counts=True)
    if len(actions) == 1:
        return [f"always: {said(actions[0])}"]
    usual = KEEP if KEEP in actions else actions[n_groups.argmax()]
    cases = [
        f"if {group_label(rule, group, words, columns)}: {said(rule.actions[group])}"
        for group in groups.tolist()
        if rule.actions[group] != usual
    ]
    return [*cases, f"otherwise: {said(usual)}"]


def tree(rule: Rule, rows: Ints, words: Vocabulary, columns: Sequence[Column]) -> dict[str, Any]:
    """Nested {"if": condition, "yes": ..., "no": ...}, which end in {"action": ..., "rows": n}."""
    paths = rule.paths or ()

    def node(leaves: list[int], depth: int) -> dict[str, Any]:
        if len(leaves) == 1:
            action = rule.actions[leaves[0]]
            label = None if action == KEEP else words.model.actions[action]
            return {"action": label, "rows": int(rows[leaves[0]])}
        condition, _ = paths[leaves[0]][depth]
        return {
            "if": _path_text(((condition, True),), columns),
            "yes": node([leaf for leaf in leaves if paths[leaf][depth][1]], depth + 1),
            "no": node([leaf for leaf in leaves if not paths[leaf][depth][1]], depth + 1),
        }

    return node(list(range(len(paths))), 0)


def group_label(rule: Rule, group: int, words: Vocabulary, columns: Sequence[Column]) -> str:
    """A state or a leaf, with its columns named: "plan = plus and hours < 10"."""
    if rule.paths is not None:
        return _path_text(rule.paths[group], columns)
    scheme, label = words.scheme, str(words.model.states[group])
    cells = [label] if len(scheme.columns) == 1 else label.split(SEPARATOR)
    if len(cells) != len(scheme.columns):  # A cell holds the separator.
        return f"{SEPARATOR.join(scheme.columns)} = {label}"
    parts = []
    for name, cell in zip(scheme.columns, cells, strict=True):
        edges = scheme.edges.get(name, ())
        if edges and cell in (bands := band_labels(edges)):
            bounds = [None, *edges, None]
            parts.append(_range_text(name, *bounds[bands.index(cell) :][:2]))
        else:
            parts.append(f"{name} = {cell}")
    return " and ".join(parts)


def _path_text(path: Answers, columns: Sequence[Column]) -> str:
    """Conditions on one column are joined."""
    parts = []
    for j in dict.fromkeys(condition.column for condition, _ in path):
        own = [(condition.value, answer) for condition, answer in path if condition.column == j]
        parts.append(_column_text(columns[j], own))
    return " and ".join(parts) or "always"


def _column_text(column: Column, answers: list[tuple[float, bool]]) -> str:
    name, labels = column.name, column.labels
    is_empty = next((answer for value, answer in answers if np.isnan(value)), None)
    yes = [value for value, answer in answers if answer and not np.isnan(value)]
    no = [value for value, answer in answers if not answer and not np.isnan(value)]
    if is_empty or not (yes or no):
        return f"{name} is empty" if is_empty else f"{name} is not empty"
    if labels is not None:
        if yes:
            return f"{name} = {labels[int(yes[0])]}"
        excluded = [labels[int(label)] for label in no]
        if len(excluded) == len(labels) - 1 and not np.isnan(column.values).any():
            return f"{name} = {next(label for label in labels if label not in excluded)}"
        if is_empty is not None:
            excluded.append("empty")
        return f"{name} is not {' or '.join(excluded)}"
    text = _range_text(name, max(yes, default=None), min(no, default=None))
    may_be_empty = not yes and is_empty is None and np.isnan(column.values).any()
    return f"({text} or empty)" if may_be_empty else text


def _range_text(name: str, low: float | None, high: float | None) -> str:
    if high is None:
        return f"{name} >= {low:.15g}"
    return f"{name} < {high:.15g}" if low is None else f"{low:.15g} <= {name} < {high:.15g}"
