"""The command `morl apply`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import morl_agents as ma
from morl_agents.cli import options, tables, terminal
from morl_agents.cli.advice import headline_lines
from morl_agents.cli.options import Many, option, repeated
from morl_agents.cli.terminal import wait_for
from morl_agents.runs.outputs import check_table
from morl_agents.runs.run import terms_of
from morl_agents.runs.wording import text_of


def apply(
    folder: options.SavedRun,
    table: Annotated[
        Path,
        typer.Argument(
            metavar="TODAY.csv", help="A table with the columns that the rule asks about."
        ),
    ],
    out: Annotated[Path, option("FILE", "Write the table here, with the advice added.")],
    preference: Annotated[
        str | None, option("W,W", "A weight for each objective; by default, as in morl fit.")
    ] = None,
    willingness_to_pay: options.WillingnessToPay = None,
    maximize: Annotated[
        str | None, option("NAME", "In place of weights, the objective to have the most of.")
    ] = None,
    minimize: Annotated[str | None, option("NAME", "Or the one to have the least of.")] = None,
    at_least: Annotated[Many, repeated("NAME=X", "A lower limit on an expected return.")] = None,
    at_most: Annotated[Many, repeated("NAME=X", "An upper limit on an expected return.")] = None,
    unconfirmed: Annotated[
        bool, typer.Option("--unconfirmed", help="Write the rule's changes even if not confirmed.")
    ] = False,
    decimal: tables.Decimal = None,
    encoding: tables.Encoding = None,
    sheet: tables.Sheet = None,
    json: options.Json = False,
) -> None:
    """Add a log's advised action, its count and its margin to each row of a table."""
    from morl_agents.cli.answers import paying_weights
    from morl_agents.offline.advice import NO_ADVICE
    from morl_agents.runs.files import open_run

    check_table(out, lambda header: "advice_action" in header, [table])
    run = open_run(folder)
    if not isinstance(agent := run.agent, ma.LogAgent):
        raise ValueError(
            f"{folder} is not the --out of morl fit; for its policy, use morl query --out FILE"
        )
    question: dict[str, Any] = {"w": run.notes.preference or [1.0] * len(run.objectives)}
    has_goal = bool(maximize or minimize or at_least or at_most)
    if (preference is not None) + (willingness_to_pay is not None) + has_goal > 1:
        raise ValueError(
            "give only one of --preference, --willingness-to-pay, and --maximize or --minimize"
        )
    if preference is not None:
        question = {"w": options.preference(preference, run.objectives)}
    elif willingness_to_pay is not None:
        question = {"w": paying_weights(run, willingness_to_pay).given}
    elif has_goal:
        question = options.limits(run.objectives, maximize, minimize, at_least, at_most)._asdict()
    advice = wait_for("Advising", lambda: agent.recommend(**question, delta=run.notes.delta))
    reading = {"decimal": decimal, "encoding": encoding, "sheet": sheet}
    added = wait_for(
        "Applying", lambda: advice.apply(table, out, unconfirmed=unconfirmed, **reading)
    )

    changed = sum(action is not None for action in added["advice_action"])
    no_advice = sum(reason.startswith(NO_ADVICE) for reason in added["advice_reason"])
    kept = len(added["advice_action"]) - changed - no_advice
    if json:
        rows = {"changed": changed, "kept": kept, "no_advice": no_advice}
        facts = terminal.term_facts(terms_of(run)) | {"advice": advice.to_dict(), "rows": rows}
        terminal.print_json(facts)
        return
    print(*headline_lines(advice.to_dict(), run.objectives), sep="\n")
    print(*(f"  {text_of(note)}" for note in advice.notes), "", sep="\n")
    print(*terminal.term_lines(terms_of(run)), sep="\n")
    change = "a change" if advice.status == "change" or not changed else "an unconfirmed change"
    print(
        f"Wrote {changed + kept + no_advice:,} rows to {out}: {changed:,} with {change}, {kept:,} "
        f"that keep the logged behaviour, and {no_advice:,} with no advice"
    )
    if advice.changes and advice.status != "change" and not unconfirmed:
        print("To try the rule on some units, --unconfirmed writes its changes.")
