"""The commands that write a page: `morl compare` and `morl report`."""

from pathlib import Path
from typing import Annotated

import typer

import morl_agents as ma
from morl_agents.cli import options
from morl_agents.cli.options import Many, option, repeated
from morl_agents.cli.terminal import shown
from morl_agents.runs.run import NOTES_FILE


def compare(
    spec: Annotated[Path, typer.Argument(help="A TOML file of environments, agents and seeds.")],
    out: Annotated[Path, typer.Option(help="The study's folder. Finished runs in it are kept.")],
    jobs: Annotated[int, typer.Option(help="How many processes to run on.")] = 1,
    scheduler: Annotated[
        str | None, option("ADDRESS", "Run on this Dask scheduler's workers.")
    ] = None,
) -> None:
    """Compare agents and baselines over seeds, with scores and a report."""
    if (out / NOTES_FILE).exists():
        raise ValueError(f"--out: {out} holds a run of train, solve or fit; choose another folder")
    found = ma.compare(spec, out, jobs=jobs, scheduler=scheduler, progress=typer.echo)
    typer.echo(
        f"\nSteps until the mean loss stays within a share of the best utility:\n\n{found.table}\n"
    )
    typer.echo(f"Wrote {out / 'results.csv'} and {found.report}")
    if found.failures:
        typer.echo(
            f"{len(found.failures)} run(s) failed; see {out / 'failures.csv'}. "
            "The same command tries them again.",
            err=True,
        )
        raise typer.Exit(1)


def report(
    folder: options.SavedRun,
    preference: Annotated[Many, repeated("W,W", "Weights that the page must offer.")] = None,
    plan: options.Plan = False,
) -> None:
    """Write report.html, one file that works offline, and its figures."""
    preferences = []
    if preference:
        from morl_agents.runs.files import open_run

        objectives = open_run(folder).objectives
        preferences = [options.preference(text, objectives) for text in preference]
    with shown("Writing the page"):
        page = ma.write_report(folder, preferences=preferences, plan=plan)
    typer.echo(f"Wrote {page}")
