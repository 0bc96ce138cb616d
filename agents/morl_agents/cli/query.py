"""The command `morl query`: reading the question, and printing its answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from morl_agents.cli import options, policies, terminal
from morl_agents.cli.options import Many, option, repeated
from morl_agents.cli.terminal import wait_for
from morl_agents.runs.outputs import check_table
from morl_agents.runs.run import UNFINISHED_NOTES, Run, terms_of
from morl_envs.tables.write import write_csv

if TYPE_CHECKING:
    from morl_agents.cli.answers import Reply


def query(
    folder: options.SavedRun,
    preference: Annotated[
        str | None, option("W,W", "A weight for each objective, or NAME=W,NAME=W.")
    ] = None,
    willingness_to_pay: options.WillingnessToPay = None,
    maximize: Annotated[str | None, option("NAME", "Get the most of this.")] = None,
    minimize: Annotated[str | None, option("NAME", "Get the least of this.")] = None,
    at_least: Annotated[Many, repeated("NAME=X", "A floor on an expected return.")] = None,
    at_most: Annotated[Many, repeated("NAME=X", "A ceiling on an expected return.")] = None,
    utility: Annotated[
        str | None, option("NAME", "Maximise maximin, nash, gini or lexicographic.")
    ] = None,
    criterion: Annotated[
        str | None,
        option("ser|esr", "The utility of the expected return (ser), or of each episode's (esr)."),
    ] = None,
    threshold: Annotated[
        Many, repeated("NAME[=X]", "For lexicographic: an objective, and how much is enough.")
    ] = None,
    trade_off: Annotated[int | None, option("N", "The policy of this row of the list.")] = None,
    menu: Annotated[int | None, option("K", "The K trade-offs that lose least.")] = None,
    ask: Annotated[
        bool, typer.Option("--ask", help="Find your trade-off by answering 'this or that?'.")
    ] = False,
    policy: Annotated[Many, repeated("FILE", "Score this table of states and actions.")] = None,
    always: Annotated[Many, repeated("ACTION", "Score taking this action everywhere.")] = None,
    plan: options.Plan = False,
    env: Annotated[
        str | None, option("MODULE:ID", "Continuous: import this environment, to play in it.")
    ] = None,
    out: Annotated[Path | None, option("FILE", "Write the policy as CSV.")] = None,
    json: options.Json = False,
) -> None:
    """Find the best policy for a preference, within limits or for a utility; or score your own."""
    from morl_agents.cli.answers import answers_for, paying_weights, preference_weights
    from morl_agents.runs.files import open_run

    scoring = bool(policy or always)
    asked = {
        "--preference": preference is not None and not scoring,
        "--willingness-to-pay": willingness_to_pay is not None and not scoring,
        "--maximize or --minimize": (maximize, minimize) != (None, None),
        "--utility": utility is not None,
        "--trade-off": trade_off is not None,
        "--menu": menu is not None,
        "--ask": ask,
        "--policy or --always": scoring,
    }
    if sum(asked.values()) != 1 or None not in (preference, willingness_to_pay):
        raise ValueError(f"give either {', or '.join(asked)}; one question at a time")
    if (at_least or at_most) and not asked["--maximize or --minimize"]:
        raise ValueError("--at-least and --at-most go with either --maximize or --minimize")
    if (criterion or threshold) and utility is None:
        raise ValueError("--criterion and --threshold go with --utility")
    if out is not None and (scoring or menu is not None):
        raise ValueError("--out writes one policy; choose it with --preference or --trade-off")
    if out is not None:
        check_table(out, policies.is_policy_header)

    run = wait_for("Loading", lambda: open_run(folder))
    if (folder / UNFINISHED_NOTES).exists():
        terminal.note(
            f"{folder} also holds unfinished samples, which morl train --resume completes"
        )
    if env is not None:
        if run.kind != "measured":
            raise ValueError("--env is for the run of a continuous problem, which query plays")
        run.attach_environment(env)
    run.notes.plan |= plan or json or out is not None  # These hold a log's plan.
    answers, names = answers_for(run, folder), run.objectives
    weights = None
    if preference is not None:
        weights = preference_weights(run, options.preference(preference, names))
    elif willingness_to_pay is not None:
        weights = paying_weights(run, willingness_to_pay)

    def question() -> "Reply":
        if scoring:
            return answers.score(policy or [], always or [], weights)
        if weights is not None:
            return answers.for_preference(weights)
        if utility is not None:
            levels = _levels(utility, threshold, names)
            return answers.for_utility(utility, criterion or "ser", levels)
        if menu is not None:
            return answers.menu(menu)
        if trade_off is not None:
            return answers.trade_off(trade_off)
        return answers.within_limits(options.limits(names, maximize, minimize, at_least, at_most))

    reply = answers.ask() if ask else answers.work_out(question)
    if out is not None:
        _write(run, reply, out)
    if json:
        _print_json(run, reply)
    else:
        _print_text(run, reply, out)


def _levels(utility: str, given: Many, objectives: Sequence[str]) -> dict[Any, float | None] | None:
    """The objectives in their order of priority, each with the level that is enough."""
    if (utility == "lexicographic") != bool(given):
        raise ValueError(
            "--utility lexicographic and --threshold go together: give --threshold NAME=X for "
            "each objective in order of priority, and a bare NAME for one that is never enough"
        )
    levels: dict[Any, float | None] = {}
    for text in given or []:
        name, has_level, level = (part.strip() for part in text.partition("="))
        if (i := options.objective("--threshold", name, objectives)) in levels:
            raise ValueError(f"--threshold gives {name} twice")
        levels[i] = options.numbers("--threshold", level, 1)[0] if has_level else None
    return levels or None


def _write(run: Run, reply: "Reply", out: Path) -> None:
    if reply.table is None:
        raise ValueError("--out: this log has no plan to write; morl apply writes its advice")
    header, *rows = policies.csv_table(run, reply.table, reply.facts.get("weights", ()))
    write_csv(out, header, rows)


def _print_json(run: Run, reply: "Reply") -> None:
    facts = terminal.term_facts(terms_of(run)) | reply.facts
    if reply.table is not None:
        header, *rows = reply.table
        facts["policy"] = [dict(zip(header, row, strict=True)) for row in rows]
    terminal.print_json(facts)


def _print_text(run: Run, reply: "Reply", out: Path | None) -> None:
    lines = list(reply.lines)
    if reply.table is not None:
        lines += ["", *policies.policy_lines(run, reply.table)]
    lines += ["", *terminal.term_lines(terms_of(run))]
    if out is not None:
        is_advised = reply.facts.get("advice") is not None
        what = (
            "the plan, and not the advice (morl apply writes that)," if is_advised else "the policy"
        )
        lines.append(f"Wrote {what} to {out}")
    print(*lines, sep="\n")
