"""The user's own policies, scored beside the front."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import morl_envs as me
from morl_agents.cli.answers import Weights
from morl_agents.cli.fronts import front_heading, front_lines
from morl_agents.cli.output import Answer, named, text_of
from morl_envs._support.arrays import Floats

if TYPE_CHECKING:
    from morl_agents.runs.run import Run

_ROUNDING = 1e-9


def score(run: "Run", files: list[str], actions: list[str], weights: Weights | None) -> Answer:
    """Score each table of `--policy` and each action of `--always`."""
    policies: dict[str, Path | str] = {file: Path(file) for file in files}
    policies |= {f"always {action}": action for action in actions}
    scores = [{"name": name} | _facts(run, policy, weights) for name, policy in policies.items()]
    lines = [] if weights is None else [weights.line]
    for facts in scores:
        lines += _lines(run, facts, weights)
    if files and any("gain" in facts for facts in scores):
        lines.append("The interval is too hopeful for a policy that was chosen on this same log.")
    beside = {facts["name"]: facts["returns"] for facts in scores}
    if run.logged_returns is not None:
        beside["logged"] = run.logged_returns
    remark = "" if run.agent is None else " (optimistic)" if run.log else ", as estimated"
    lines += ["", f"Beside the {front_heading(run.front)}{remark}:", ""]
    lines += front_lines(run.front, beside=beside)
    found = {"returns": scores[0]["returns"], "scores": scores, "front": run.front.returns}
    return Answer(found, lines, [])


def _facts(run: "Run", policy: Path | str, weights: Weights | None) -> dict[str, Any]:
    facts = _on_log(run, policy, weights) or {"returns": _returns(run, policy)}
    margins = _margins(run.front, facts["returns"])
    better = (margins >= 0).all(axis=1) & margins.any(axis=1)
    facts["dominated_by"] = np.flatnonzero(better).tolist()
    if weights is not None:
        facts["value"] = value = float(weights.used @ (run.model.signs * facts["returns"]))
        loss = me.solve(run.model, weights.used, tolerance=0).value - value
        is_rounding = loss <= _ROUNDING * np.abs(weights.used) @ np.abs(facts["returns"])
        facts["loss"] = 0.0 if is_rounding else loss
    return facts


def _on_log(run: "Run", policy: Path | str, weights: Weights | None) -> dict[str, Any] | None:
    """With the gain over the logged behaviour, where the log's agent can estimate that."""
    if run.log is not None:
        w = run.notes.preference if weights is None else weights.given
        try:
            found = run.log.score(policy, w, delta=run.notes.delta)
        except ValueError:
            # An agent of version 1 cannot, and `_returns` reports a faulty policy. But only the
            # agent knows states that are made of several columns or of bands.
            if isinstance(policy, Path) and (run.log.scheme.edges or run.log.scheme.columns[1:]):
                raise
            return None
        keys = ("returns", "preference", "gain", "interval", "unlogged_share")
        return {key: getattr(found, key) for key in keys}
    return None


def _returns(run: "Run", policy: Path | str) -> Floats:
    from morl_envs.tables.policies import constant_policy, read_policy

    read = read_policy if isinstance(policy, Path) else constant_policy
    tables, chances = read(policy, run.model, default=run.log.logged_policy() if run.log else None)
    returns: Floats = chances @ np.array([me.evaluate(run.model, table) for table in tables])
    return returns


def _lines(run: "Run", facts: dict[str, Any], weights: Weights | None) -> list[str]:
    equal = np.flatnonzero(~_margins(run.front, facts["returns"]).any(axis=1))
    verdict = "It is not in the list, and no single row is as good in every objective."
    if len(equal):
        verdict = f"That is trade-off {equal[0]}."
    elif better := facts["dominated_by"]:
        verdict = f"Trade-off {better[0]} is as good in every objective, and better in some."
    lines = [f"{text_of(facts['name'])}: {named(run, facts['returns'])}", f"  {verdict}"]
    if weights is not None:
        value, loss = text_of(facts["value"]), facts["loss"]
        lines.append(f"  {weights.value_name}: {value}, which is {loss:.7g} less than the best.")
    if "gain" in facts:
        (lower, upper), level = facts["interval"], 100 * (1 - run.notes.delta)
        lines.append(
            f"  Gain over the logged behaviour, for weights of {named(run, facts['preference'])}: "
            f"{facts['gain']:.4g} ({level:g}% interval {lower:.4g} to {upper:.4g})."
        )
    return lines


def _margins(front: "me.Front", returns: Floats) -> Floats:
    """(k, d): by how much each trade-off is better, with differences of rounding set to 0."""
    margins: Floats = (front.returns - returns) * front.signs
    return np.where(np.abs(margins) <= _ROUNDING * np.abs(front.returns).max(axis=0), 0.0, margins)
