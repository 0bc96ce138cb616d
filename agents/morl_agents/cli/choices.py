"""The questions of `morl query` about the list of trade-offs, and policies scored beside it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import morl_envs as me
from morl_agents.cli.answers import Weights
from morl_agents.cli.fronts import front_heading, front_lines
from morl_agents.cli.output import Answer, named, return_line, table_lines, text_of
from morl_agents.cli.policies import policy_answer
from morl_agents.cli.waiting import wait_for
from morl_envs._support import checks
from morl_envs._support.arrays import Floats

if TYPE_CHECKING:
    from morl_agents.runs.run import Run


def trade_off(run: "Run", row: int) -> Answer:
    front = run.front
    j = checks.whole_number("--trade-off", row, 0, len(front) - 1)
    lines = [f"Trade-off {j} of 0 to {len(front) - 1}", return_line(run, front.returns[j])]
    facts = {"trade_off": j, "returns": front.returns[j]}
    return policy_answer(run, front.policies[j], facts, lines)


def menu(run: "Run", size: int) -> Answer:
    front = run.front
    few = front.menu(checks.whole_number("--menu", size))
    rows = [int((front.returns == returns).all(axis=1).argmax()) for returns in few.returns]
    estimated = "" if run.agent is None else ", as estimated"
    lines = [f"A menu of {len(rows)} from {front_heading(front)}{estimated}:", ""]
    lines += [*front_lines(front, only=rows), ""]
    if front.kind == "pareto":
        lines.append(f"One of these is within {few.gap:.4g} of any policy, in every objective.")
    else:
        lines.append(f"With only these, no preference loses more than {few.gap:.4g}.")
    lines.append("--trade-off N gives a row's policy.")
    return Answer({"trade_offs": rows, "front": few.returns, "gap": few.gap}, lines, [])


def ask(run: "Run") -> Answer:
    """Put pairs of returns to the user. The dialogue is on standard error, to allow --json."""

    def prefers(first: Floats, second: Floats) -> bool:
        names = run.model.objectives
        rows = [["", *names], ["1", *first.tolist()], ["2", *second.tolist()]]
        print("", *table_lines(rows), sep="\n", file=sys.stderr)
        while True:
            print("Which do you prefer? 1, 2, or q to stop: ", end="", file=sys.stderr, flush=True)
            reply = (sys.stdin.readline() or "q").strip().lower()
            if reply in ("1", "2", "a", "b"):
                return reply in ("1", "a")
            if reply == "q":
                raise StopIteration

    front = wait_for("Planning", lambda: run.front)
    found = me.elicit(front, prefers)
    print(file=sys.stderr)
    facts, lines, table = trade_off(run, found.index)
    count = f"{found.questions} answer{'s' * (found.questions != 1)}"
    claim = f"loses at most {found.regret:.4g}" if found.regret > 0 else "is the best"
    lines.insert(0, f"For every weighted sum that fits your {count}, this {claim}.")
    return Answer(facts | {"regret": found.regret, "questions": found.questions}, lines, table)


def score(run: "Run", files: list[str], actions: list[str], weights: Weights | None) -> Answer:
    """The user's own policies. On a log, the logged behaviour fills any states that they omit."""
    from morl_envs.tables.policies import constant_policy, read_policy

    model, front = run.model, run.front
    logged = run.log.logged_policy() if run.log else None
    tables = {file: read_policy(Path(file), model, default=logged) for file in files}
    tables |= {f"always {name}": constant_policy(name, model, default=logged) for name in actions}
    scored = {
        name: np.asarray(table.weights) @ [me.evaluate(model, policy) for policy in table.policies]
        for name, table in tables.items()
    }
    best = 0.0 if weights is None else me.solve(model, weights.used, tolerance=0).value
    lines, scores = [] if weights is None else [weights.line], []
    for name, returns in scored.items():
        better = _dominating(front, returns)
        entry: dict[str, Any] = {"name": name, "returns": returns, "dominated_by": better}
        lines.append(f"{text_of(name)}: {named(run, returns)}")
        lines.append(f"  {_verdict(front, returns, better)}")
        if weights is not None:
            value = float(weights.used @ (model.signs * returns))
            entry |= {"value": value, "loss": max(best - value, 0.0)}
            lines.append(f"  {weights.value_name}: {text_of(value)}; the best is {text_of(best)}.")
        scores.append(entry)
    if run.logged_returns is not None:
        scored["logged"] = run.logged_returns
    estimated = "" if run.agent is None else ", all as estimated"
    lines += ["", f"Beside the {front_heading(front)}{estimated}:", ""]
    lines += front_lines(front, beside=scored)
    facts = {"returns": scores[0]["returns"], "scores": scores, "front": front.returns}
    return Answer(facts, lines, [])


def _margins(front: "me.Front", returns: Floats) -> Floats:
    """(k, d): by how much each trade-off is better, with differences of rounding set to 0."""
    margins: Floats = (front.returns - returns) * front.signs
    return np.where(np.abs(margins) <= 1e-9 * np.abs(front.returns).max(axis=0), 0.0, margins)


def _dominating(front: "me.Front", returns: Floats) -> list[int]:
    margins = _margins(front, returns)
    return np.flatnonzero((margins >= 0).all(axis=1) & margins.any(axis=1)).tolist()


def _verdict(front: "me.Front", returns: Floats, better: list[int]) -> str:
    if len(equal := np.flatnonzero(~_margins(front, returns).any(axis=1))):
        return f"That is trade-off {equal[0]}."
    if better:
        return f"Trade-off {better[0]} is as good in every objective, and better in some."
    return "It is not in the list, and no single row is as good in every objective."
