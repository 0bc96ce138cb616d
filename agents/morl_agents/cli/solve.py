"""The command `morl solve`."""

from pathlib import Path
from typing import Annotated

import typer

from morl_agents.cli import options, tables
from morl_agents.cli.environments import make_env
from morl_agents.cli.output import finish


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
    from morl_agents.runs.run import Run
    from morl_envs.model.momdp import MOMDP

    options.check_out(out)
    reading = tables.reading(objectives, columns, start, decimal, encoding, sheet)
    if Path(model).exists() or Path(model).suffix.lower() in (
        ".csv",
        ".tsv",
        ".txt",
        ".xlsx",
        ".xls",
        ".ods",
    ):
        from morl_envs.tables.models import read_model

        if env_arg:
            raise ValueError("--env-arg is for an environment, not for a table")
        discount = 1.0 if gamma is None else gamma
        known = read_model(
            model, gamma=discount, horizon=horizon, minimize=tables.names(minimize), **reading
        )
        finish(Run(known, Path(model).name, front_epsilon), out, json)
        return
    for name in [name for name, value in reading.items() if value is not None]:
        raise ValueError(f"--{name} is for a table, and there is no file {model}")
    known = getattr(make_env(model, env_arg, horizon).unwrapped, "model", None)  # type: ignore[assignment]
    if not isinstance(known, MOMDP):
        raise ValueError(f"{model} does not carry its model; learn it with morl train {model}")
    changes = {"gamma": gamma, "horizon": horizon, "minimize": tables.names(minimize) or None}
    known = known.replace(**{name: value for name, value in changes.items() if value is not None})
    finish(Run(known, model, front_epsilon), out, json)
