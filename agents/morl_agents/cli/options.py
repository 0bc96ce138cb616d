"""Options that several commands share, and the reading of their values."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import morl_agents as ma
from morl_envs._support import checks


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def repeated(metavar: str, text: str) -> Any:
    return option(metavar, f"{text} Repeatable.")


Many = list[str] | None
Gamma = Annotated[float | None, option("G", "The discount.")]
Horizon = Annotated[int | None, option("H", "The most steps in an episode.")]
Out = Annotated[Path | None, option("DIR", "Write the results to this folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
EnvArg = Annotated[Many, repeated("KEY=VALUE", "A keyword argument of the environment.")]
Delta = Annotated[float, option("D", "The chance that the certificate is wrong.")]
FrontEpsilon = Annotated[float, option("E", "List fewer trade-offs, which lose at most this much.")]
Deterministic = Annotated[
    bool, typer.Option("--deterministic", help="Declare that nothing is left to chance.")
]
RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The --out of an earlier command.")]
RewardBounds = Annotated[Many, repeated("[NAME=]LOW,HIGH", "Declare what one step can pay.")]
ReturnBounds = Annotated[Many, repeated("[NAME=]LOW,HIGH", "Declare what any policy can earn.")]


def assignments(option: str, given: Many) -> list[tuple[str, str]]:
    pairs = []
    for text in given or []:
        name, sign, value = text.partition("=")
        if not sign or not name.strip():
            raise ValueError(f"{option} takes NAME=VALUE, not {text!r}")
        pairs.append((name.strip(), value.strip()))
    return pairs


def numbers(option: str, text: str, count: int | None = None) -> list[float]:
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = []
    if not values or len(values) != (count or len(values)):
        wanted = "a number" if count == 1 else f"{count or 'some'} numbers with commas between them"
        raise ValueError(f"{option} takes {wanted}, not {text!r}")
    return values


def literal(text: str) -> Any:
    """A number, truth value, None or list if `text` spells one, and otherwise the text."""
    try:
        return ast.literal_eval(
            text.capitalize() if text.lower() in ("true", "false", "none") else text
        )
    except (ValueError, SyntaxError):
        return text


def objective(option: str, name: str, objectives: Sequence[str]) -> int:
    """The objective with this name or, failing that, this position."""
    by_position = name.isdigit() and name not in objectives
    return checks.objective_index(option, int(name) if by_position else name, objectives)


def preference(text: str, objectives: Sequence[str]) -> list[float]:
    """The weights of `--preference`, given in order or by name."""
    weights = [0.0] * len(objectives) if "=" in text else numbers("--preference", text)
    for name, weight in assignments("--preference", text.split(",") if "=" in text else []):
        (weights[objective("--preference", name, objectives)],) = numbers("--preference", weight, 1)
    if len(weights) != len(objectives):
        raise ValueError(
            f"--preference needs {len(objectives)} weights, for {', '.join(objectives)}, "
            f"and has {len(weights)}"
        )
    return weights


def declare(
    agent: "ma.Agent", deterministic: bool, reward_bounds: Many, return_bounds: Many
) -> None:
    """Add the declarations of the command line to those that the agent has."""

    def updated(option: str, given: Many, known: Any) -> Any:
        if not given:
            return None
        unbounded = np.outer([-np.inf, np.inf], np.ones(len(agent.objectives)))
        bounds = unbounded if known is None else known.copy()
        for text in given:
            name, _, ends = text.rpartition("=")
            column = [objective(option, name, agent.objectives)] if name else slice(None)
            bounds[:, column] = np.array(numbers(option, ends, 2))[:, None]
        return bounds

    agent.assume(
        deterministic=deterministic or None,
        reward_bounds=updated("--reward-bounds", reward_bounds, agent.assumptions.reward_bounds),
        return_bounds=updated("--return-bounds", return_bounds, agent.assumptions.return_bounds),
    )


def check_resumable(agent: "ma.Agent", gamma: float | None, horizon: int | None) -> None:
    if gamma not in (None, agent.gamma) or horizon not in (None, agent.horizon):
        raise ValueError(
            f"the saved agent has gamma {agent.gamma} and horizon {agent.horizon}; "
            "leave out --gamma and --horizon to resume"
        )
