"""Advice from a log: what to change, what that gains, and the action for each row of a table."""

import os
import textwrap
import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from morl_agents.offline.gain import Gain, cross_fitted_gain
from morl_agents.offline.improvement import Improvement, improve
from morl_agents.offline.sample import Sample
from morl_agents.offline.shrinkage import label_features
from morl_envs._support.arrays import Floats, Ints, frozen
from morl_envs._support.text import canonical, label_text, listing, quoted
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.policies import PolicyArray
from morl_envs.tables.table import StateScheme, TableWarning, find_labels, plain_label

COLUMNS = ("advice_action", "advice_count", "advice_margin", "advice_reason")
_ASSUMPTION = (
    "The interval is approximate, and no certificate. It assumes that the state holds all that "
    "drove the logged actions and all that decides what follows."
)
_MOST_NAMED_ACTIONS = 4


class Decision(NamedTuple):
    """The advice for one state.

    Attributes:
        state: its label.
        action: the advised one. Where the logged mix is kept, it is the commonest action in that
            mix, and for a state that has no rows it is None.
        changed: whether the advice departs from the logged behaviour.
        count: the rows with this state and action.
        margin: the estimated gain of taking the action once, in place of the logged mix.
        reason: in words, beginning with "change", "keep" or "no advice".
    """

    state: Any
    action: Any
    changed: bool
    count: int  # type: ignore[assignment]
    margin: float | None
    reason: str


class Advice:
    """A cautious policy, and its gain over the logged behaviour. `LogAgent.recommend` makes it.

    Args:
        sample: the log's rows, and what is asked of them.
        model: the log's empirical model, whose labels the advice uses.
        delta: about the chance that `interval` misses.
        scheme: how the states were made.
        caveats: doubts about the logs.

    Attributes:
        preference: (d,), as it was given.
        gain: in expected return from the start, estimated on rows that did not choose the policy.
        interval: (lower, upper), which holds the true gain with a probability of about 1 - `delta`.
        effects: (d,), the gain's parts: the change in each objective, in its own units and sign.
        policy: (S, A), probabilities for the states and actions of `agent.model()`.
        counts: (S, A), the rows of each pair.
        margins: (S, A), as in `Decision`; NaN where no transition was logged.
        notes: what the estimate assumes, and what the logs put in doubt.
    """

    def __init__(
        self,
        sample: Sample,
        model: MOMDP,
        delta: float,
        scheme: StateScheme,
        caveats: tuple[str, ...],
    ) -> None:
        self._model, self._scheme, self.delta = model, scheme, delta
        self.preference, self.notes = sample.question.w * model.signs, (*caveats, _ASSUMPTION)
        chosen, gain = _choose_and_judge(sample, label_features(model.states), delta)
        self.effects, self.gain, self.interval = gain
        self.counts = frozen(sample.rows.astype(np.int64))
        self.margins = frozen(np.where(sample.mix > 0, chosen.margin, np.nan))
        self.policy = frozen(PolicyArray(playable(chosen.policy, model), model))
        self._changed = chosen.changed
        visits = sample.occupancy(sample.mix).sum(axis=(0, 2))
        self._stakes = visits * (chosen.policy * chosen.margin).sum(axis=1) * chosen.changed

    @cached_property
    def decisions(self) -> tuple[Decision, ...]:
        """One for each state that has rows. Changes come first, with the largest effect first."""
        rows = self.counts.sum(axis=1)
        order = np.lexsort((-rows, -self._stakes, ~self._changed))
        return tuple(self._decision(state) for state in order.tolist() if rows[state])

    @property
    def changes(self) -> tuple[Decision, ...]:
        """The decisions that depart from the logged behaviour."""
        return self.decisions[: self._changed.sum()]

    @property
    def verdict(self) -> str:
        """What to do, in a sentence."""
        if not self._changed.any():
            return "The log supports no change: keep the logged behaviour."
        what = f"the action in {len(self.changes):,} of {len(self.decisions):,} states"
        if self.interval[0] > 0:
            others = len(self.changes) < len(self.decisions)
            return f"Change {what}{', and keep the logged behaviour in the rest' * others}."
        return (
            f"The log favours changing {what}, but does not confirm a gain: keep the logged "
            "behaviour, or try the changes on some units first."
        )

    def decision(self, state: Any) -> Decision:
        """The advice for one state.

        Args:
            state: its label, such as "plus/3/0".

        Returns:
            The action, its count and its margin; or no action, and the reason.
        """
        return self._decisions_for([state])[0]

    def probabilities(self, state: Any) -> dict[Any, float]:
        """How to act in a state.

        Args:
            state: its label, such as "plus/3/0".

        Returns:
            {action: probability}: one action, or the logged mix where no change is supported. It
            is empty for a state that has no rows.
        """
        (index,) = find_labels([state], self._model.states)
        return self._shares(index, self._changed[index]) if index >= 0 else {}

    def apply(
        self,
        source: Any,
        out: str | os.PathLike[str] | None = None,
        *,
        decimal: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> Any:
        """Add the advice to each row of a table that has the log's state columns.

        The new columns are `advice_action`, `advice_count`, `advice_margin` and `advice_reason`,
        as in `Decision`. A row whose state is unseen or incomplete gets no action, and the reason.

        Args:
            source: a data frame, a mapping of columns, or a file. It is left as it is.
            out: a CSV file to write, with the source's cells and then the new columns.
            decimal: as in `fit`.
            encoding: as in `fit`.
            sheet: as in `fit`.

        Returns:
            For a pandas frame or a mapping, a copy with the new columns. For any other source,
            those columns alone, as a dict.

        Raises:
            ValueError: a state column is missing, or the table has the new columns already.
        """
        from morl_envs.tables.rows import read_rows  # Loading an agent should not wait for pyarrow.

        options = {"decimal": decimal, "encoding": encoding, "sheet": sheet}
        rows = read_rows(source, self._scheme, known=self._model.states, **options)
        if taken := [name for name in COLUMNS if name in rows.header]:
            raise ValueError(
                f"{rows.name} has the column {listing(taken)} already; delete or rename it"
            )
        decisions = [*self._decisions_for(rows.states), _no_advice(None, "")]
        _, action, _, count, margin, reason = zip(*decisions, strict=True)
        values = np.array(action, object), np.array(count), np.array(margin, float)
        by_state = zip(COLUMNS, (*values, np.array(reason, object)), strict=True)
        added: dict[str, Any] = {name: column[rows.state] for name, column in by_state}
        for row, problem in rows.problems.items():
            added["advice_reason"][row] += problem
        if out is not None:
            rows.write(out, added)
        for notice in rows.notices:
            warnings.warn(notice, TableWarning, stacklevel=2)
        if isinstance(source, Mapping):
            return {**source, **added}
        return source.assign(**added) if hasattr(source, "assign") else added

    def to_dict(self) -> dict[str, Any]:
        """The advice as plain data.

        Returns:
            What `morl fit --json` gives under "advice".
        """
        status = "change" if self.interval[0] > 0 else "unconfirmed"
        decisions = []
        for decision in self.decisions:
            state = self._model.states.index(decision.state)
            mix = [list(share) for share in self._shares(state, changed=False).items()]
            more = {"label": str(decision.state), "rows": int(self.counts[state].sum()), "mix": mix}
            decisions.append(decision._asdict() | more)
        sentences = [f"if {change.state}: {change.action}" for change in self.changes]
        return {
            **dict.fromkeys(["goal", "reason", "effect_intervals", "returns", "return_intervals"]),
            **{"unit": None, "period": None, "one_decision": False, "adjusted_for": []},
            "status": status if self.changes else "keep",
            "gain_is_for": "each episode",
            "state_columns": list(self._scheme.columns),
            "rule": {"sentences": [*sentences, "otherwise: as before"], "trees": []},
            "decisions": decisions,
            "preference": self.preference.tolist(),
            "gain": self.gain,
            "interval": list(self.interval),
            "delta": self.delta,
            "effects": self.effects.tolist(),
            "verdict": self.verdict,
            "notes": list(self.notes),
            "changes": [decision._asdict() for decision in self.changes],
        }

    def __repr__(self) -> str:
        lower, upper = self.interval
        gain = f"Estimated gain {self.gain:.4g} ({lower:.4g} to {upper:.4g})."
        paragraphs = " ".join([self.verdict, *[gain] * bool(self.changes)]), *self.notes
        return "\n".join(textwrap.fill(paragraph, 88) for paragraph in paragraphs)

    def _decisions_for(self, labels: Any) -> list[Decision]:
        decisions = []
        for label, state in zip(labels, find_labels(labels, self._model.states), strict=True):
            if state >= 0 and self.counts[state].any():
                decisions.append(self._decision(state))
            elif plain_label(label) in self._scheme.terminal:
                decisions.append(_no_advice(label, f"state {quoted(label)} is terminal"))
            else:
                alike = self._spellings.get(canonical(label_text(label)), []) if state < 0 else []
                hint = f", which has {listing(alike)}" if alike else ""
                cause = f"state {quoted(label)} is unseen in the log{hint}"
                decisions.append(_no_advice(label, cause))
        return decisions

    @cached_property
    def _spellings(self) -> dict[str, list[Any]]:
        """The log's states, by their text without letter case or punctuation."""
        found: dict[str, list[Any]] = {}
        for label in self._model.states:
            found.setdefault(canonical(label_text(label)), []).append(label)
        return found

    def _decision(self, state: int) -> Decision:
        changed, logged = bool(self._changed[state]), self._shares(state, changed=False)
        action = int((self.policy if changed else self.counts)[state].argmax())
        shares = [f"{name} {share:.0%}" for name, share in logged.items()]
        mix = ", ".join(
            shares[:_MOST_NAMED_ACTIONS] + ["..."] * (len(shares) > _MOST_NAMED_ACTIONS)
        )
        margin = float(f"{self.margins[state, action]:.6g}")
        return Decision(
            self._model.states[state],
            self._model.actions[action],
            changed,
            int(self.counts[state, action]),
            None if np.isnan(margin) else margin,
            f"{'change from' if changed else 'keep'} the logged mix: {mix}",
        )

    def _shares(self, state: int, changed: bool) -> dict[Any, float]:
        weights = (self.policy if changed else self.counts)[state]
        taken = [a for a in np.argsort(-weights, kind="stable").tolist() if weights[a]]
        return {self._model.actions[a]: float(weights[a] / weights.sum()) for a in taken}


def playable(policy: Floats | Ints, model: MOMDP) -> Floats:
    """Weights (S, A) as probabilities, with the model's stand-in action where a state has none."""
    taken = np.where(policy.any(axis=1, keepdims=True), policy, model.allowed)
    shares: Floats = taken / taken.sum(axis=1, keepdims=True)
    return shares


def _choose_and_judge(sample: Sample, features: Floats, delta: float) -> tuple[Improvement, Gain]:
    chosen = improve(sample, features)
    gain = cross_fitted_gain(sample, chosen, features, delta)
    if gain.interval[1] < 0:  # Changes that the held-out rows show to lose are withdrawn.
        chosen = chosen._replace(policy=sample.mix, changed=np.zeros_like(chosen.changed))
        gain = cross_fitted_gain(sample, chosen, features, delta)
    return chosen, gain


def _no_advice(state: Any, cause: str) -> Decision:
    return Decision(state, None, False, 0, None, f"no advice: {cause}")
