"""The command `morl solve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import morl_envs as me
from morl_agents.cli import folders, options, tables
from morl_agents.cli.environments import make_env
from morl_agents.cli.options import option
from morl_agents.cli.summary import finish
from morl_agents.cli.waiting import wait_for
from morl_envs._support import checks

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet", ".gz")


def solve(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL.csv|ENV",
            help="A table, a folder or workbook of matrices, or an id of the suite.",
        ),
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
    rewards: Annotated[Path | None, option("FILE", "The table of rewards, for matrices.")] = None,
    terminal_states: tables.TerminalStates = None,
    front_epsilon: options.FrontEpsilon = 0.0,
    pareto: options.Pareto = False,
    env_arg: options.EnvArg = None,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Find every optimal trade-off of a known model, exactly."""
    from morl_agents.runs.run import Environment, Notes, Run

    reading = tables.reading(objectives, columns, start, decimal, encoding, sheet)
    reading |= {"rewards": rewards, "terminal_states": tables.names(terminal_states) or None}
    reading = {name: value for name, value in reading.items() if value is not None}
    given = {"gamma": gamma, "horizon": horizon, "minimize": tables.names(minimize) or None}
    task: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    epsilon = checks.number("--front-epsilon", front_epsilon, 0)
    notes = Notes(title=model, epsilon=epsilon, pareto=pareto)
    with folders.writing(out) as folder:
        if Path(model).exists() or Path(model).suffix.lower() in _TABLE_SUFFIXES:
            if env_arg:
                raise ValueError("--env-arg is for an environment, not for a table")
            known = wait_for("Reading", lambda: me.read_model(model, **task, **reading))
            notes.title, source = Path(model).resolve().name, "the default"
        elif reading:
            flag = next(iter(reading)).replace("_", "-")
            raise ValueError(f"--{flag} is for a table, and there is no file {model}")
        else:
            arguments = options.mapping("--env-arg", env_arg)
            known = _carried_model(model, arguments, horizon)
            notes.environment = Environment(model, arguments, horizon)
            known, source = known.replace(**task), "the environment"
            notes.sources = {"start": source, "objectives": source}
        notes.sources |= {key: "given" if key in task else source for key in ("gamma", "horizon")}
        finish(Run(known, notes), folder, json)


def _carried_model(name: str, env_args: dict[str, str], horizon: int | None) -> "me.MOMDP":
    model = getattr(make_env(name, env_args, horizon).unwrapped, "model", None)
    if not isinstance(model, me.MOMDP):
        raise ValueError(f"{name} does not carry its model; learn it with morl train {name}")
    return model
