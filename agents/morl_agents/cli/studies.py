"""The commands `morl compare` and `morl report`."""

from pathlib import Path
from typing import Annotated

import typer


def compare(
    spec: Annotated[Path, typer.Argument(help="A TOML file of environments, agents and seeds.")],
    out: Annotated[Path, typer.Option(help="The study's folder. Finished runs in it are kept.")],
    jobs: Annotated[int, typer.Option(help="How many processes to run on.")] = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
) -> None:
    """Compare agents and baselines over seeds, with exact scores and a report."""
    from morl_agents.experiments import study

    found = study.compare(spec, out, jobs=jobs, scheduler=scheduler, progress=typer.echo)
    typer.echo(f"Wrote {out / 'results.csv'} and {found.report}")
    if found.failures:
        typer.echo(
            f"{len(found.failures)} run(s) failed; see {out / 'failures.csv'}. "
            "The same command tries them again.",
            err=True,
        )
        raise typer.Exit(1)


def report(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The --out of compare, train, solve or fit.")
    ],
) -> None:
    """Write report.html, one file that works offline, and its figures."""
    from morl_agents.report.page import write_report
    from morl_envs._support.progress import progress_bar

    with progress_bar(True, "Drawing"):
        page = write_report(folder)
    typer.echo(f"Wrote {page}")
