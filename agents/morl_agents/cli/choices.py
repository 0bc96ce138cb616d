"""The questions of `morl query` about the list of trade-offs."""

import sys
from typing import TYPE_CHECKING

import morl_envs as me
from morl_agents.cli import played
from morl_agents.cli.fronts import front_heading, front_lines
from morl_agents.cli.output import Answer, return_line, table_lines
from morl_agents.cli.policies import policy_answer
from morl_agents.cli.waiting import wait_for
from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.text import counted

if TYPE_CHECKING:
    from morl_agents.runs.run import Run


def trade_off(run: "Run", row: int) -> Answer:
    front = run.front
    j = checks.whole_number("--trade-off", row, 0, len(front) - 1)
    lines = [f"Trade-off {j} of 0 to {len(front) - 1}", return_line(run, front.returns[j])]
    facts = {"trade_off": j, "returns": front.returns[j]}
    policy = front.policies[j]
    return played.beside(run, policy_answer(run, policy, facts, lines), policy)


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
        lines.append(f"With only these, no weights that sum to 1 lose more than {few.gap:.4g}.")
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
    facts, lines, table, _ = trade_off(run, found.index)
    count = counted(found.questions, "answer")
    claim = f"loses at most {found.regret:.4g}" if found.regret > 0 else "is the best"
    lines.insert(0, f"For every weighted sum that fits your {count}, this {claim}.")
    return Answer(facts | {"regret": found.regret, "questions": found.questions}, lines, table)
