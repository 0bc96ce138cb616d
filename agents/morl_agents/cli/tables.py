"""The commands `morl solve` and `morl fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from morl_agents.cli import options
from morl_agents.cli.environments import make_env
from morl_agents.cli.options import Many, repeated
from morl_agents.cli.output import finish

Minimize = Annotated[Many, repeated("NAME", "An objective of which less is better.")]
Objectives = Annotated[Many, repeated("NAME,NAME", "The columns to use as objectives.")]
Columns = Annotated[
    Many, repeated("ROLE=HEADER", "The table's own name for a column, as state=from.")
]
Start = Annotated[
    str | None, typer.Option(metavar="STATE", help="The state that episodes start in.")
]
Decimal = Annotated[str | None, typer.Option(metavar=".|,", help="The decimal mark, if in doubt.")]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="The text encoding, if in doubt.")
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")]


def solve(
    model: Annotated[
        str, typer.Argument(metavar="MODEL.csv|ENV", help="A table, or an id of the suite.")
    ],
    gamma: options.Gamma = None,
    horizon: options.Horizon = None,
    minimize: Minimize = None,
    objectives: Objectives = None,
    columns: Columns = None,
    start: Start = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    front_epsilon: options.FrontEpsilon = 0.0,
    env_arg: options.EnvArg = None,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Find every optimal trade-off of a known model, exactly."""
    from morl_agents.runs.run import Run
    from morl_envs.model.momdp import MOMDP

    options.check_out(out)
    reading = _reading(objectives, columns, start, decimal, encoding, sheet)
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
            model, gamma=discount, horizon=horizon, minimize=_names(minimize), **reading
        )
        finish(Run(known, Path(model).name, front_epsilon), out, json)
        return
    for name in [name for name, value in reading.items() if value is not None]:
        raise ValueError(f"--{name} is for a table, and there is no file {model}")
    known = getattr(make_env(model, env_arg, horizon).unwrapped, "model", None)  # type: ignore[assignment]
    if not isinstance(known, MOMDP):
        raise ValueError(f"{model} does not carry its model; learn it with morl train {model}")
    changes = {"gamma": gamma, "horizon": horizon, "minimize": _names(minimize) or None}
    known = known.replace(**{name: value for name, value in changes.items() if value is not None})
    finish(Run(known, model, front_epsilon), out, json)


def fit(
    logs: Annotated[
        list[Path], typer.Argument(metavar="LOG.csv...", help="Tables of past decisions.")
    ],
    gamma: options.Gamma = None,
    horizon: options.Horizon = None,
    minimize: Minimize = None,
    objectives: Objectives = None,
    columns: Columns = None,
    start: Start = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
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
    reading = _reading(objectives, columns, start, decimal, encoding, sheet)
    if resume:
        if out is None or (earlier := open_run(out)).agent is None:
            raise ValueError("--resume needs the --out of an earlier morl fit or morl train")
        agent, title, labels = earlier.agent, earlier.title, earlier.labels
        logged_actions_only |= earlier.logged_actions_only
        options.check_resumable(agent, gamma, horizon)
        reading["minimize"] = _names(minimize)
    else:
        title, labels = logs[0].name, {}
        agent = logged.fit(
            logs.pop(0), gamma=gamma, horizon=horizon, minimize=_names(minimize), **reading
        )
    for log in logs:
        logged.add_log(agent, log, **reading)
    options.declare(agent, deterministic, reward_bounds, return_bounds)
    finish(Run(agent, title, front_epsilon, delta, logged_actions_only, labels), out, json)


def _names(given: Many) -> list[str]:
    """Names with commas between them; one that holds a comma goes in double quotes."""
    import csv

    return [name.strip() for row in csv.reader(given or [], skipinitialspace=True) for name in row]


def _reading(
    objectives: Many,
    columns: Many,
    start: str | None,
    decimal: str | None,
    encoding: str | None,
    sheet: str | None,
) -> dict[str, Any]:
    mapped = {
        role: header or None for role, header in options.assignments("--columns", _names(columns))
    }
    return {
        "objectives": _names(objectives) or None, "columns": mapped or None, "start": start,
        "decimal": decimal, "encoding": encoding, "sheet": sheet,
    }  # fmt: skip
