"""The command `morl fit`."""

from pathlib import Path
from typing import Annotated

import typer

from morl_agents.cli import options, tables
from morl_agents.cli.output import finish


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
    from morl_agents.offline import logs as logged
    from morl_agents.runs.run import Run, open_run

    options.check_out(out)
    reading = tables.reading(objectives, columns, start, decimal, encoding, sheet)
    if resume:
        if out is None or (earlier := open_run(out)).agent is None:
            raise ValueError("--resume needs the --out of an earlier morl fit or morl train")
        agent, title, labels = earlier.agent, earlier.title, earlier.labels
        logged_actions_only |= earlier.logged_actions_only
        options.check_resumable(agent, gamma, horizon)
        reading["minimize"] = tables.names(minimize)
    else:
        title, labels = logs[0].name, {}
        agent = logged.fit(
            logs.pop(0), gamma=gamma, horizon=horizon, minimize=tables.names(minimize), **reading
        )
    for log in logs:
        logged.add_log(agent, log, **reading)
    options.declare(agent, deterministic, reward_bounds, return_bounds)
    finish(Run(agent, title, front_epsilon, delta, logged_actions_only, labels), out, json)
