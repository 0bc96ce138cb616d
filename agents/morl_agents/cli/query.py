"""The command `morl query`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

import morl_agents as ma
import morl_envs as me
from morl_agents.cli import options, output, summary
from morl_agents.cli.options import Many, option, repeated
from morl_agents.cli.output import MOST_ROWS, Answer, named, text_of
from morl_envs._support.text import label_text
from morl_envs.model.preferences import check_preference
from morl_envs.tables.writing import write_csv

if TYPE_CHECKING:
    from morl_agents.runs.run import Run


def query(
    folder: options.RunFolder,
    preference: Annotated[
        str | None, option("W,W", "A weight for each objective, or NAME=W,NAME=W.")
    ] = None,
    maximize: Annotated[str | None, option("NAME", "Get the most of this.")] = None,
    minimize: Annotated[str | None, option("NAME", "Get the least of this.")] = None,
    at_least: Annotated[Many, repeated("NAME=X", "A floor on an expected return.")] = None,
    at_most: Annotated[Many, repeated("NAME=X", "A ceiling on an expected return.")] = None,
    out: Annotated[Path | None, option("FILE", "Write the policy as CSV.")] = None,
    json: options.Json = False,
) -> None:
    """The best policy for one preference, or within limits."""
    constrained = (maximize, minimize) != (None, None)
    if (preference is not None) == constrained or (not constrained and (at_least or at_most)):
        raise ValueError("give either --preference, or --maximize or --minimize with any limits")
    from morl_agents.runs.run import open_run

    run = open_run(folder)
    if preference is not None:
        facts, lines, (header, *rows) = _by_preference(run, preference)
    else:
        facts, lines, (header, *rows) = _within_limits(run, maximize, minimize, at_least, at_most)
    if out is not None:
        titles = list(header)
        if len(chances := facts.get("weights", ())) > 1:  # A mixture needs its probabilities.
            for j, chance in enumerate(chances, -len(chances)):
                titles[j] += f" (probability {chance:.9g})"
        write_csv(out, titles, rows)
    if json:
        policy = [dict(zip(header, row, strict=True)) for row in rows]
        output.print_json({"objectives": run.model.objectives} | facts | {"policy": policy})
        return
    print(*lines, "", sep="\n")
    output.print_table([header, *rows[:MOST_ROWS]], left=True)
    if len(rows) > MOST_ROWS:
        print(f"  ({MOST_ROWS} of {len(rows):,} rows; --out FILE writes all)")


def _by_preference(run: "Run", text: str) -> Answer:
    model = run.model
    w = check_preference(options.preference(text, model.objectives), model.n_objectives)
    w /= np.abs(w).sum()
    best = me.solve(model, w, tolerance=0)
    facts = {"preference": w, "returns": best.returns, "value": best.value}
    lines = [
        f"Preference: {named(run, w)}",
        f"Return: {named(run, best.returns)}",
        f"Value: {text_of(best.value)}",
    ]
    for i in np.flatnonzero((w < 0) & (model.signs < 0))[:1]:
        name = text_of(model.objectives[i])
        lines.append(f"A negative weight seeks more {name}; a positive one seeks less.")
    if isinstance(certificate := run.certificate, ma.Certificate):
        facts["interval"] = lower, upper = certificate.interval(w, policy=best.policy)
        lines.append(
            f"Certified interval: {text_of(lower)} to {text_of(upper)} holds the true value of "
            f"this policy and of the best one, with probability {1 - certificate.delta:g}."
        )
    if certificate is not None:
        lines.append(summary.certificate_text(run))
    return Answer(facts, lines, _policy_table(run, [best.policy], ["action"]))


def _within_limits(
    run: "Run", maximize: str | None, minimize: str | None, at_least: Many, at_most: Many
) -> Answer:
    def find(option: str, name: str | None) -> int | None:
        return None if name is None else options.objective(option, name, run.model.objectives)

    def limits(option: str, given: Many, tightest: Any) -> dict[Any, float]:
        found: dict[Any, float] = {}
        for name, text in options.assignments(option, given):
            index, value = find(option, name), options.numbers(option, text, 1)[0]
            found[index] = tightest(value, found.get(index, value))
        return found

    mixture = me.solve_constrained(
        run.model,
        find("--maximize", maximize),
        minimize=find("--minimize", minimize),
        at_least=limits("--at-least", at_least, max),
        at_most=limits("--at-most", at_most, min),
    )
    keys = ("returns", "weights", "policy_returns", "prices")
    lines = [f"{'Estimated' if run.agent else 'Expected'} return: {named(run, mixture.returns)}"]
    lines += [
        f"Price of {text_of(name)}: {text_of(maximize or minimize)} changes by {text_of(price)} "
        "for each unit that the limit rises"
        if price
        else f"Price of {text_of(name)}: 0, so its limit holds nothing back"
        for name, price in mixture.prices.items()
    ]
    names = [f"policy {j}" for j in range(len(mixture.weights))]
    if len(names) > 1:
        lines.append("Draw one policy at the start of each episode, and follow it to the end:")
        for name, chance, returns in zip(
            names, mixture.weights, mixture.policy_returns, strict=True
        ):
            lines.append(f"  {name}, with probability {chance:.6g}: {named(run, returns)}")
    table = _policy_table(run, list(mixture.policies), names if len(names) > 1 else ["action"])
    return Answer({key: getattr(mixture, key) for key in keys}, lines, table)


def _policy_table(run: "Run", policies: list[Any], names: list[str]) -> list[list[Any]]:
    """A row for each live state, and for each step where the step matters."""
    model = run.model
    states = np.flatnonzero(~model.terminal)
    actions = [label_text(action) for action in model.actions]

    def cell(choice: Any) -> str:
        if np.ndim(choice) == 0:
            return actions[int(choice)]
        return ", ".join(f"{actions[a]} {p:.4g}" for a, p in enumerate(choice) if p > 0)

    by_step = model.horizon is not None and any((policy != policy[0]).any() for policy in policies)
    labels = [label_text(model.states[state]) for state in states.tolist()]
    table: list[list[Any]] = [[*["step"] * by_step, "state", *names]]
    for step in range(model.horizon if by_step and model.horizon else 1):
        rows = [(policy[step] if model.horizon else policy)[states] for policy in policies]
        table += [
            [*[step] * by_step, label, *map(cell, row)]
            for label, *row in zip(labels, *rows, strict=True)
        ]
    return table
