"""The command `morl query`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from morl_agents.cli import answers, choices, folders, options, output, policies, scores
from morl_agents.cli.options import Many, option, repeated
from morl_agents.cli.waiting import wait_for
from morl_agents.runs.notes import UNFINISHED_NOTES
from morl_envs.tables.write import write_csv

if TYPE_CHECKING:
    from morl_agents.runs.run import Run


def query(
    folder: options.RunFolder,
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
    out: Annotated[Path | None, option("FILE", "Write the policy as CSV.")] = None,
    json: options.Json = False,
) -> None:
    """Find the best policy for a preference, within limits or for a utility; or score your own."""
    scoring = bool(policy or always)
    weighted = (preference, willingness_to_pay) != (None, None)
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
    run = _open(folder, out)
    weights = answers.weights_of(run, preference, willingness_to_pay) if weighted else None

    def find_answer() -> output.Answer:
        if scoring:
            return scores.score(run, policy or [], always or [], weights)
        if weights is not None:
            return answers.by_preference(run, weights)
        if utility is not None:
            return answers.by_utility(run, utility, criterion or "ser", threshold)
        if menu is not None:
            return choices.menu(run, menu)
        if trade_off is not None:
            return choices.trade_off(run, trade_off)
        return answers.within_limits(run, maximize, minimize, at_least, at_most)

    answer = choices.ask(run) if ask else wait_for("Planning", find_answer)
    if out is not None and not answer.table:
        raise ValueError(
            "--out: this log has no finite plan to write; morl apply writes its advice"
        )
    if out is not None:
        header, *rows = policies.csv_table(run, answer)
        write_csv(out, header, rows)
    _print(run, answer, out, json)


def _open(folder: Path, out: Path | None) -> "Run":
    from morl_agents.runs.run import open_run

    if out is not None:
        folders.check_table_name(out, folder)
    run = wait_for("Loading", lambda: open_run(folder))
    if (folder / UNFINISHED_NOTES).exists():
        output.note(f"{folder} also holds unfinished samples, which morl train --resume completes")
    return run


def _print(run: "Run", answer: output.Answer, out: Path | None, as_json: bool) -> None:
    facts: dict[str, Any] = output.term_facts(run) | answer.facts
    if as_json:
        if answer.table:
            header, *rows = answer.table
            facts["policy"] = [dict(zip(header, row, strict=True)) for row in rows]
        output.print_json(facts)
        return
    table = []
    if answer.table and run.heuristic:
        table = ["The policy has an action for each anchor of the model; --out FILE writes them."]
        table.append(run.heuristic.caveat)
    elif answer.table:
        table = ["", *policies.policy_lines(run, answer.shown or answer.table)]
    what = "the plan, and not the advice (morl apply writes that)," if run.log else "the policy"
    written = [] if out is None else [f"Wrote {what} to {out}"]
    print(*answer.lines, *table, "", *output.term_lines(run), *written, sep="\n")
