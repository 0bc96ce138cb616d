"""The command `morl apply`."""

from pathlib import Path
from typing import Annotated

import typer

import morl_agents as ma
from morl_agents.cli import options, output, tables
from morl_agents.cli.advice import headline_lines
from morl_agents.cli.options import option
from morl_agents.cli.waiting import wait_for
from morl_agents.runs.outputs import check_table
from morl_agents.runs.terms import terms_of
from morl_agents.runs.wording import text_of


def apply(
    folder: options.RunFolder,
    table: Annotated[
        Path, typer.Argument(metavar="TODAY.csv", help="A table with the log's state columns.")
    ],
    out: Annotated[Path, option("FILE", "Write the table here, with the advice added.")],
    preference: Annotated[
        str | None, option("W,W", "A weight for each objective; by default, as in morl fit.")
    ] = None,
    willingness_to_pay: options.WillingnessToPay = None,
    decimal: tables.Decimal = None,
    encoding: tables.Encoding = None,
    sheet: tables.Sheet = None,
    json: options.Json = False,
) -> None:
    """Add a log's advised action, its count and its margin to each row of a table."""
    from morl_agents.cli.answers import paying_weights
    from morl_agents.runs.files import open_run

    check_table(out, lambda header: "advice_action" in header, [table])
    run = open_run(folder)
    if not isinstance(agent := run.agent, ma.LogAgent):
        raise ValueError(
            f"{folder} is not the --out of morl fit; for its policy, use morl query --out FILE"
        )
    w = run.notes.preference or [1.0] * len(agent.objectives)
    w = w if preference is None else options.preference(preference, agent.objectives)
    if willingness_to_pay is not None:
        if preference is not None:
            raise ValueError("give either --preference or --willingness-to-pay")
        w = paying_weights(run, willingness_to_pay).given.tolist()
    advice = wait_for("Advising", lambda: agent.recommend(w, delta=run.notes.delta))
    added = wait_for(
        "Applying",
        lambda: advice.apply(table, out, decimal=decimal, encoding=encoding, sheet=sheet),
    )
    reasons = added["advice_reason"]
    changed, kept = (sum(text.startswith(word) for text in reasons) for word in ("change", "keep"))
    rows = {"changed": changed, "kept": kept, "no_advice": len(reasons) - changed - kept}
    if json:
        output.print_json(
            output.term_facts(terms_of(run)) | {"advice": advice.to_dict(), "rows": rows}
        )
        return
    notes = [f"  {text_of(note)}" for note in advice.notes]
    print(
        *headline_lines(advice.to_dict(), run.objectives),
        *notes,
        "",
        *output.term_lines(terms_of(run)),
        sep="\n",
    )
    print(
        f"Wrote {len(reasons):,} rows to {out}: {changed:,} with a change, {kept:,} that keep the "
        f"logged behaviour, and {rows['no_advice']:,} with no advice"
    )
