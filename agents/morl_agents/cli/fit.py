"""The command `morl fit`."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

import typer

import morl_agents as ma
from morl_agents.cli import folders, options, tables
from morl_agents.cli.options import Many, option, repeated
from morl_agents.cli.summary import finish
from morl_agents.cli.terminal import note, wait_for
from morl_envs._support import checks
from morl_envs.model.preferences import check_preference

_MOST_LIKELY_BANDS = 10


def fit(
    logs: Annotated[
        list[Path], typer.Argument(metavar="LOG.csv...", help="Logs or panels of past decisions.")
    ],
    gamma: options.Gamma = None,
    horizon: options.Horizon = None,
    minimize: tables.Minimize = None,
    objectives: tables.Objectives = None,
    columns: tables.Columns = None,
    state: Annotated[Many, repeated("NAME,NAME", "The columns that make the state.")] = None,
    bands: Annotated[
        Many,
        repeated("NAME=X,X", "Cut a state's column at these edges; NAME=q4 cuts at its quartiles."),
    ] = None,
    before: Annotated[
        Many, repeated("NAME,NAME", "Columns known before the action; advice adjusts for them.")
    ] = None,
    after: Annotated[
        Many, repeated("NAME,NAME", "Columns that followed the action; they are left out.")
    ] = None,
    terminal_states: tables.TerminalStates = None,
    dropouts: Annotated[
        str | None, option("ended|censored", "What became of units whose rows stop early.")
    ] = None,
    period: Annotated[
        str | None, option("TIME", "The time between a panel's rows: month, '2 weeks', 5 or any.")
    ] = None,
    day_first: Annotated[
        bool | None,
        typer.Option("--day-first/--month-first", help="How to read 01/02/2024, if in doubt."),
    ] = None,
    start: tables.Start = None,
    decimal: tables.Decimal = None,
    encoding: tables.Encoding = None,
    sheet: tables.Sheet = None,
    preference: Annotated[
        str | None, option("W,W", "The weights to give advice for; by default, 1 each.")
    ] = None,
    delta: Annotated[
        float | None, option("D", "The chance that an interval is wrong; by default 0.05.")
    ] = None,
    deterministic: options.Deterministic = False,
    reward_bounds: options.RewardBounds = None,
    return_bounds: options.ReturnBounds = None,
    logged_actions_only: Annotated[
        bool,
        typer.Option(
            "--logged-actions-only", help="Declare that unlogged actions are not allowed."
        ),
    ] = False,
    front_epsilon: Annotated[float | None, option("E", options.FRONT_EPSILON_HELP)] = None,
    pareto: options.Pareto = False,
    plan: options.Plan = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Add the logs to the agent in --out.")
    ] = False,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Get advice from a log or a panel of past decisions."""
    from morl_agents.runs.run import Notes, Run

    reading = tables.reading(objectives, columns, start, decimal, encoding, sheet)
    reading |= {
        "minimize": tables.names(minimize),
        "state": tables.names(state) or None,
        "bands": {name: _bands(name, x) for name, x in options.mapping("--bands", bands).items()},
        "before": tables.names(before),
        "after": tables.names(after),
        "terminal_states": tables.names(terminal_states),
        "dropouts": dropouts,
        "period": period,
        "dayfirst": day_first,
    }
    with folders.writing(out) as folder:
        if resume:
            earlier = folders.resumed(folder)
            agent, notes = cast("ma.CountingAgent", earlier.agent), earlier.notes
            options.check_resumable(agent, gamma, horizon)
            wait_for("Reading", partial(ma.add_log, agent, logs, **reading))
        else:
            notes = Notes(title=logs[0].name)
            agent = wait_for(
                "Reading", partial(ma.fit, logs, gamma=gamma, horizon=horizon, **reading)
            )
        options.declare(agent, deterministic, reward_bounds, return_bounds)
        if preference is not None:
            weights = options.preference(preference, agent.objectives)
            notes.preference = check_preference(weights, len(weights)).tolist()
        if delta is not None:
            notes.delta = checks.number("--delta", delta, 0, 1, strict=True)
        if front_epsilon is not None:
            notes.epsilon = checks.number("--front-epsilon", front_epsilon, 0)
        notes.pareto |= pareto
        declared = deterministic or reward_bounds or return_bounds or logged_actions_only
        notes.plan |= bool(plan or pareto or declared or front_epsilon is not None)
        notes.logged_actions_only |= logged_actions_only
        finish(Run(agent, notes), folder, json)


def _bands(name: str, text: str) -> Any:
    """A list of edges, or for "q4" a number of bands."""
    if quantiles := re.fullmatch(r"[qQ]([0-9]+)", text):
        return int(quantiles[1])
    if text.isdecimal() and 2 <= int(text) <= _MOST_LIKELY_BANDS:
        note(f"--bands cuts {name} in two at {text}; for {text} equal bands, give {name}=q{text}")
    return options.numbers(f"--bands {name}=", text)
