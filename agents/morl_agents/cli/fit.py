"""The command `morl fit`."""

from pathlib import Path
from typing import Annotated, cast

import typer

import morl_agents as ma
from morl_agents.cli import folders, options, tables
from morl_agents.cli.summary import finish


def fit(
    logs: Annotated[
        list[Path], typer.Argument(metavar="LOG.csv...", help="Tables of past decisions.")
    ],
    gamma: options.Gamma = None,
    horizon: options.Horizon = None,
    minimize: tables.Minimize = None,
    objectives: tables.Objectives = None,
    columns: tables.Columns = None,
    start: tables.Start = None,
    decimal: tables.Decimal = None,
    encoding: tables.Encoding = None,
    sheet: tables.Sheet = None,
    delta: options.Delta = 0.05,
    deterministic: options.Deterministic = False,
    reward_bounds: options.RewardBounds = None,
    return_bounds: options.ReturnBounds = None,
    logged_actions_only: Annotated[
        bool,
        typer.Option(
            "--logged-actions-only", help="Declare that unlogged actions are not allowed."
        ),
    ] = False,
    front_epsilon: options.FrontEpsilon = 0.0,
    resume: Annotated[
        bool, typer.Option("--resume", help="Add the logs to the agent in --out.")
    ] = False,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Find the trade-offs that a log of past decisions supports."""
    from morl_agents.runs.run import Notes, Run

    reading = tables.reading(objectives, columns, start, decimal, encoding, sheet)
    reading["minimize"] = tables.names(minimize)
    with folders.writing(out) as folder:
        if resume:
            earlier = folders.resumed(folder)
            agent, notes = cast("ma.Agent", earlier.agent), earlier.notes
            options.check_resumable(agent, gamma, horizon)
        else:
            notes = Notes(title=logs[0].name)
            agent = ma.fit(logs.pop(0), gamma=gamma, horizon=horizon, **reading)
        for log in logs:
            ma.add_log(agent, log, **reading)
        options.declare(agent, deterministic, reward_bounds, return_bounds)
        notes.epsilon, notes.delta = front_epsilon, delta
        notes.logged_actions_only |= logged_actions_only
        finish(Run(agent, notes), folder, json)
