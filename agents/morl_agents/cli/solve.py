"""The command `morl solve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import morl_envs as me
from morl_agents.cli import folders, options, tables
from morl_agents.cli.environments import make_env
from morl_agents.cli.summary import finish

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")


def solve(
    model: Annotated[
        str, typer.Argument(metavar="MODEL.csv|ENV", help="A table, or an id of the suite.")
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
    front_epsilon: options.FrontEpsilon = 0.0,
    env_arg: options.EnvArg = None,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Find every optimal trade-off of a known model, exactly."""
    from morl_agents.runs.run import Notes, Run

    reading = tables.reading(objectives, columns, start, decimal, encoding, sheet)
    given = {"gamma": gamma, "horizon": horizon, "minimize": tables.names(minimize) or None}
    task: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if Path(model).exists() or Path(model).suffix.lower() in _TABLE_SUFFIXES:
        if env_arg:
            raise ValueError("--env-arg is for an environment, not for a table")
        known, title = me.read_model(model, **task, **reading), Path(model).name
    elif stray := [name for name, value in reading.items() if value is not None]:
        raise ValueError(f"--{stray[0]} is for a table, and there is no file {model}")
    else:
        carried = getattr(make_env(model, env_arg, horizon).unwrapped, "model", None)
        if not isinstance(carried, me.MOMDP):
            raise ValueError(f"{model} does not carry its model; learn it with morl train {model}")
        known, title = carried.replace(**task), model
    with folders.writing(out) as folder:
        finish(Run(known, Notes(title=title, epsilon=front_epsilon)), folder, json)
