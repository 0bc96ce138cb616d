"""The user's own policies, scored beside the list of trade-offs: `--policy` and `--always`."""

from pathlib import Path
from typing import Any

import numpy as np

import morl_envs as me
from morl_agents.cli.answers import Answer, ModelAnswers, Weights
from morl_agents.cli.summary import front_lines
from morl_agents.runs import wording
from morl_agents.runs.run import Run
from morl_agents.runs.wording import named, text_of
from morl_envs._support.arrays import Floats

_ROUNDING = 1e-9


def score(
    answers: ModelAnswers, files: list[str], actions: list[str], weights: Weights | None
) -> Answer:
    """Score each table of `--policy` and each action of `--always`."""
    run, front, result = answers.run, answers.front, answers.findings.result
    policies: dict[str, Path | str] = {file: Path(file) for file in files}
    policies |= {f"always {action}": action for action in actions}
    scores, lines = [], [] if weights is None else [weights.line]
    for name, policy in policies.items():
        facts = {"name": name} | _evaluate(run, policy, weights)
        facts |= _compared(run, front, facts["returns"], weights)
        scores.append(facts)
        lines += _lines(run, front, facts, weights)
    if files and any("gain" in facts for facts in scores):
        lines.append("The interval is too hopeful for a policy that was chosen on this same log.")
    beside = {facts["name"]: facts["returns"].tolist() for facts in scores}
    if result.logged_returns is not None:
        beside["logged"] = result.logged_returns
    lines += ["", f"Beside the {wording.front_heading(result)}:", ""]
    lines += front_lines(result, beside=beside)
    return Answer(
        {"returns": scores[0]["returns"], "scores": scores, "front": front.returns}, lines
    )


def _evaluate(run: Run, policy: Path | str, weights: Weights | None) -> dict[str, Any]:
    """The policy's returns and, on a log, its gain over the logged behaviour."""
    if run.kind != "log":
        return {"returns": _returns(run.model, policy, None)}
    agent, w = run.agent, run.notes.preference if weights is None else weights.given
    try:
        found = agent.score(policy, w, delta=run.notes.delta)
    except ValueError:
        # An agent of version 1 cannot, and `_returns` reports a faulty policy. But only the
        # agent knows states that are made of several columns or of bands.
        if isinstance(policy, Path) and (agent.scheme.edges or agent.scheme.columns[1:]):
            raise
        return {"returns": _returns(run.model, policy, agent.logged_policy())}
    keys = ("returns", "preference", "gain", "interval", "unlogged_share")
    return {key: getattr(found, key) for key in keys}


def _returns(model: "me.MOMDP", policy: Path | str, default: Floats | None) -> Floats:
    from morl_envs.tables.policies import constant_policy, read_policy

    read = read_policy if isinstance(policy, Path) else constant_policy
    tables, chances = read(policy, model, default=default)
    returns: Floats = chances @ np.array([me.evaluate(model, table) for table in tables])
    return returns


def _compared(
    run: Run, front: "me.Front", returns: Floats, weights: Weights | None
) -> dict[str, Any]:
    """The rows that dominate these returns, and what they lose for the preference."""
    margins = _margins(front, returns)
    better = (margins >= 0).all(axis=1) & margins.any(axis=1)
    facts: dict[str, Any] = {"dominated_by": np.flatnonzero(better).tolist()}
    if weights is not None:
        facts["value"] = value = float(weights.used @ (run.signs * returns))
        loss = me.solve(run.model, weights.used, tolerance=0).value - value
        is_rounding = loss <= _ROUNDING * np.abs(weights.used) @ np.abs(returns)
        facts["loss"] = 0.0 if is_rounding else loss
    return facts


def _lines(
    run: Run, front: "me.Front", facts: dict[str, Any], weights: Weights | None
) -> list[str]:
    equal = np.flatnonzero(~_margins(front, facts["returns"]).any(axis=1))
    verdict = "It is not in the list, and no single row is as good in every objective."
    if len(equal):
        verdict = f"That is trade-off {equal[0]}."
    elif better := facts["dominated_by"]:
        verdict = f"Trade-off {better[0]} is as good in every objective, and better in some."
    lines = [f"{text_of(facts['name'])}: {named(run.objectives, facts['returns'])}", f"  {verdict}"]
    if weights is not None:
        value, loss = text_of(facts["value"]), facts["loss"]
        lines.append(f"  {weights.value_name}: {value}, which is {loss:.7g} less than the best.")
    if "gain" in facts:
        (lower, upper), level = facts["interval"], 100 * (1 - run.notes.delta)
        lines.append(
            "  Gain over the logged behaviour, for weights of "
            f"{named(run.objectives, facts['preference'])}: {facts['gain']:.4g} "
            f"({level:g}% interval {lower:.4g} to {upper:.4g})."
        )
    return lines


def _margins(front: "me.Front", returns: Floats) -> Floats:
    """(k, d): by how much each trade-off is better, with differences of rounding set to 0."""
    margins: Floats = (front.returns - returns) * front.signs
    return np.where(np.abs(margins) <= _ROUNDING * np.abs(front.returns).max(axis=0), 0.0, margins)
