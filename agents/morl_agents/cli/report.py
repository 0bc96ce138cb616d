"""The command `morl report`."""

from typing import Annotated

import typer

import morl_agents as ma
from morl_agents.cli import options
from morl_agents.cli.options import Many, repeated
from morl_agents.cli.terminal import shown


def report(
    folder: options.RunFolder,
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
