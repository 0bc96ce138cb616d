"""Options that several commands share, and the reading of their values."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

import morl_agents as ma
from morl_agents.cli.terminal import note
from morl_envs._support import checks

FRONT_EPSILON_HELP = "List fewer trade-offs, which lose at most this much."
PARETO_HELP = "Also list the trade-offs that no weighted sum selects."
_HIGHEST_RATE = 0.2


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def repeated(metavar: str, text: str) -> Any:
    return option(metavar, f"{text} Repeatable.")


def _checked_gamma(gamma: float | None) -> float | None:
    """Economists give a discount rate, such as 0.03 or 3, where this takes a factor."""
    if gamma is not None and 0 < gamma <= _HIGHEST_RATE:
        note(
            f"--gamma {gamma:g} is a factor, so the next step counts for only {100 * gamma:g}% of "
            f"this one; if you mean a discount rate, give --gamma {1 / (1 + gamma):.7g}"
        )
    if gamma is not None and not 0 <= gamma <= 1:
        raise ValueError(
            f"--gamma must be from 0 to 1, not {gamma:g}; for a discount rate r give 1/(1+r), "
            "which is 0.9708738 for 3% a step"
        )
    return gamma


def _horizon(text: str) -> float:
    if text.lower() in ("inf", "infinity"):
        return math.inf
    if not text.isdecimal() or int(text) == 0:
        raise typer.BadParameter(f"it takes a whole number of steps, or inf, not {text!r}")
    return int(text)


def finite(horizon: float | None) -> int | None:
    """The value of `--horizon`, with None for inf."""
    return None if horizon is None or horizon == math.inf else int(horizon)


Many = list[str] | None
Gamma = Annotated[
    float | None,
    typer.Option(metavar="G", help="The discount factor, such as 0.97.", callback=_checked_gamma),
]
Horizon = Annotated[
    float | None,
    typer.Option(
        metavar="H|inf",
        parser=_horizon,
        help="The most steps in an episode; by default the time limit. inf: the problem goes on.",
    ),
]
Out = Annotated[Path | None, option("DIR", "Write the results to this folder.")]
WillingnessToPay = Annotated[
    float | None, option("X", "Of two objectives: the most cost that a unit gained is worth.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
EnvArg = Annotated[Many, repeated("KEY=VALUE", "A keyword argument of the environment.")]
FrontEpsilon = Annotated[float | None, option("E", FRONT_EPSILON_HELP)]
Pareto = Annotated[bool, typer.Option("--pareto", help=PARETO_HELP)]
Plan = Annotated[
    bool,
    typer.Option("--plan", help="Of a log: also show the optimistic plan on its frequencies."),
]
Deterministic = Annotated[
    bool, typer.Option("--deterministic", help="Declare that nothing is left to chance.")
]
SavedRun = Annotated[Path, typer.Argument(metavar="DIR", help="The --out of an earlier command.")]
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


def mapping(option: str, given: Many) -> dict[str, str]:
    """NAME=VALUE pairs. A name with two values is refused."""
    found: dict[str, str] = {}
    for name, value in assignments(option, given):
        if found.setdefault(name, value) != value:
            raise ValueError(f"{option} gives {name} twice, as {found[name]!r} and {value!r}")
    return found


def by_objective(option: str, given: Many, objectives: Sequence[str]) -> dict[int, str]:
    """NAME=VALUE pairs by the position of the objective, however each name is spelt."""
    pairs = assignments(option, given)
    found = {objective(option, name, objectives): value for name, value in pairs}
    for name, value in pairs:
        if (other := found[objective(option, name, objectives)]) != value:
            raise ValueError(f"{option} gives {name} twice, as {value!r} and {other!r}")
    return found


def numbers(option: str, text: str, count: int | None = None) -> list[float]:
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = []
    if not values or len(values) != (count or len(values)):
        wanted = "a number" if count == 1 else f"{count or 'some'} numbers with commas between them"
        raise ValueError(f"{option} takes {wanted}, not {text!r}")
    return values


def objective(option: str, name: str, objectives: Sequence[str]) -> int:
    """The objective with this name or, failing that, this position."""
    by_position = name.isdecimal() and name not in objectives
    return checks.objective_index(option, int(name) if by_position else name, objectives)


def preference(text: str, objectives: Sequence[str]) -> list[float]:
    """The weights of `--preference`, given in order or by name."""
    if "=" in text:
        given = by_objective("--preference", text.split(","), objectives)
        return [numbers("--preference", given.get(i, "0"), 1)[0] for i in range(len(objectives))]
    weights = numbers("--preference", text)
    if len(weights) != len(objectives):
        raise ValueError(
            f"--preference needs {len(objectives)} weights, for {', '.join(objectives)}, "
            f"and has {len(weights)}"
        )
    return weights


class Limits(NamedTuple):
    """The arguments of `solve_constrained`, with objectives by position."""

    maximize: int | None
    minimize: int | None
    at_least: dict[Any, float]
    at_most: dict[Any, float]


def limits(
    objectives: Sequence[str],
    maximize: str | None,
    minimize: str | None,
    at_least: Many,
    at_most: Many,
) -> Limits:
    """The four options of these names. Of two limits on one objective the tighter holds."""

    def tightest(flag: str, given: Many, tighter: Callable[..., float]) -> dict[int, float]:
        found: dict[int, float] = {}
        for name, text in assignments(flag, given):
            i = objective(flag, name, objectives)
            value = checks.number(f"{flag} {name}", numbers(flag, text, 1)[0])
            found[i] = tighter(value, found.get(i, value))
        return found

    if maximize is not None and minimize is not None:
        raise ValueError("give --maximize or --minimize, and limit the other objectives")
    return Limits(
        None if maximize is None else objective("--maximize", maximize, objectives),
        None if minimize is None else objective("--minimize", minimize, objectives),
        tightest("--at-least", at_least, max),
        tightest("--at-most", at_most, min),
    )


def declare(
    agent: "ma.CountingAgent", deterministic: bool, reward_bounds: Many, return_bounds: Many
) -> None:
    """Add the declarations of the command line to those that the agent has."""

    def updated(option: str, given: Many, known: Any) -> Any:
        if not given:
            return None
        unbounded = np.outer([-np.inf, np.inf], np.ones(len(agent.objectives)))
        bounds = unbounded if known is None else known.copy()
        if len(for_all := {text for text in given if "=" not in text}) > 1:
            raise ValueError(f"{option} is given twice for all objectives; use NAME=LOW,HIGH")
        for ends in for_all:
            bounds[:] = np.array(numbers(option, ends, 2))[:, None]
        by_name = [text for text in given if "=" in text]
        for i, ends in by_objective(option, by_name, agent.objectives).items():
            bounds[:, i] = numbers(option, ends, 2)
        return bounds

    if not (deterministic or reward_bounds or return_bounds):
        return
    agent.assume(
        deterministic=deterministic or None,
        reward_bounds=updated("--reward-bounds", reward_bounds, agent.assumptions.reward_bounds),
        return_bounds=updated("--return-bounds", return_bounds, agent.assumptions.return_bounds),
    )


def check_resumable(agent: "ma.Agent", gamma: float | None, horizon: float | None) -> None:
    if gamma not in (None, agent.gamma) or horizon not in (None, agent.horizon or math.inf):
        raise ValueError(
            f"the saved agent has gamma {agent.gamma} and horizon {agent.horizon}; "
            "leave out --gamma and --horizon to resume"
        )
