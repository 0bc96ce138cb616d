"""The command `morl solve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import morl_envs as me
from morl_agents.cli import folders, options, tables
from morl_agents.cli.options import option
from morl_agents.cli.summary import finish
from morl_agents.cli.terminal import wait_for
from morl_agents.runs.run import Environment, Notes, Run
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
    front_epsilon: options.FrontEpsilon = None,
    pareto: options.Pareto = False,
    env_arg: options.EnvArg = None,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Find every optimal trade-off of a known model, exactly."""
    reading = tables.reading(objectives, columns, start, decimal, encoding, sheet)
    reading |= {"rewards": rewards, "terminal_states": tables.names(terminal_states) or None}
    reading = {name: value for name, value in reading.items() if value is not None}
    minimized: dict[str, Any] = {"minimize": tables.names(minimize)} if minimize else {}
    notes = Notes(title=model, pareto=pareto)
    if front_epsilon is not None:
        notes.epsilon = checks.number("--front-epsilon", front_epsilon, 0)
    with folders.writing(out) as folder:
        if Path(model).exists() or Path(model).suffix.lower() in _TABLE_SUFFIXES:
            if env_arg:
                raise ValueError("--env-arg is for an environment, not for a table")
            given = {"gamma": gamma, "horizon": options.finite(horizon)}
            task: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
            known = wait_for(
                "Reading", lambda: me.read_model(model, **task, **minimized, **reading)
            )
            notes.title = Path(model).resolve().name
            notes.sources = {
                "gamma": "the default" if gamma is None else "given",
                "horizon": "the default" if horizon is None else "given",
            }
        elif reading:
            flag = next(iter(reading)).replace("_", "-")
            raise ValueError(f"--{flag} is for a table, and there is no file {model}")
        else:
            arguments = options.mapping("--env-arg", env_arg)
            notes.environment = Environment(model, arguments, options.finite(horizon))
            known, notes.sources = _carried_model(notes.environment, gamma, horizon)
            known = known.replace(**minimized)
        finish(Run(known, notes), folder, json)


def _carried_model(
    environment: Environment, gamma: float | None, horizon: float | None
) -> tuple["me.MOMDP", dict[str, str]]:
    """The model of the episode that the environment plays, and where its terms came from."""
    from morl_envs.simulation.generative import plain_tabular_env
    from morl_envs.wrappers.declarations import task_of

    env, name = environment.make(), environment.name
    if (tabular := plain_tabular_env(env)) is None:
        raise ValueError(f"{name} does not carry its model; learn it with morl train {name}")
    task = task_of(env, tabular.model.n_objectives, gamma, horizon)
    model = me.model_of(env).replace(gamma=task.gamma, horizon=task.horizon)
    return model, {**task.sources, "start": "the environment's own"}
