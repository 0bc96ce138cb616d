"""The questions of `morl query` that one plan answers: a preference, limits or a utility."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import morl_envs as me
from morl_agents.cli import advice, options, played, quality
from morl_agents.cli.options import Many
from morl_agents.cli.output import Answer, named, return_line, text_of
from morl_agents.cli.policies import policy_answer
from morl_agents.runs.weights import cost_of
from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs.model.preferences import check_preference

if TYPE_CHECKING:
    from morl_agents.runs.run import Run


class Weights(NamedTuple):
    """A preference, and the words for it."""

    given: Floats
    used: Floats
    """Normalised, unless they come from a willingness to pay, which gives values their unit."""
    line: str
    value_name: str


def weights_of(run: "Run", preference: str | None, willingness_to_pay: float | None) -> Weights:
    model = run.model
    if preference is not None:
        w = check_preference(options.preference(preference, model.objectives), model.n_objectives)
        share = w / np.abs(w).sum()
        return Weights(w, share, f"Preference: {named(run, share)}", "Value")
    if model.n_objectives != 2:
        raise ValueError(
            f"--willingness-to-pay is for two objectives, and this run has {model.n_objectives}; "
            "give --preference with the price of each"
        )
    w, cost = np.ones(2), cost_of(model.signs)
    w[1 - cost] = price = checks.number("--willingness-to-pay", willingness_to_pay, 0)
    gain_name, cost_name = (text_of(model.objectives[i]) for i in (1 - cost, cost))
    line = f"Willingness to pay: {text_of(price)} {cost_name} per {gain_name}"
    return Weights(w, w, line, f"Net benefit, in units of {cost_name}")


def by_preference(run: "Run", weights: Weights) -> Answer:
    model, w = run.model, weights.used
    try:
        best = me.solve(model, w, tolerance=0)
    except me.InfiniteReturnError as reason:
        advised = advice.advise(run, weights.given.tolist())
        if advised is None or not advised.table:
            raise
        lines = [*advised.lines, "", f"No plan: on the logged frequencies, {reason}."]
        return Answer({"preference": w} | advised.facts, lines, [])
    facts = {"preference": w, "returns": best.returns, "value": best.value}
    lines = [weights.line, return_line(run, best.returns)]
    lines.append(f"{weights.value_name}: {text_of(best.value)}")
    for i in np.flatnonzero((w < 0) & (model.signs < 0))[:1]:
        name = text_of(model.objectives[i])
        lines.append(f"A negative weight seeks more {name}; a positive one seeks less.")
    if run.agent is not None and not run.heuristic:
        bounds, claims = quality.of_preference(run, w, best.policy)
        facts, lines = facts | bounds, lines + claims
    plan = played.beside(run, policy_answer(run, best.policy, facts, lines), best.policy, w)
    return plan if run.log is None else _after_advice(run, weights, plan)


def _after_advice(run: "Run", weights: Weights, plan: Answer) -> Answer:
    """On a log the cautious advice comes first, and the plan is shown beside it."""
    advised = advice.advise(run, weights.given.tolist())
    assert advised is not None
    heading = "The plan on the logged frequencies, which favours actions that were lucky:"
    lines = [*advised.lines, "", heading, *(f"  {line}" for line in plan.lines)]
    (*place, _), *rows = plan.table
    actions = {
        str(state): action if reason.startswith("change") else "as logged"
        for state, action, *_, reason in advised.table[1:]
    }
    shown = [[*where, actions.get(where[-1], "none"), action] for *where, action in rows]
    table = [[*place, "advice", "plan"], *shown] if advised.table else None
    return Answer(plan.facts | advised.facts, lines, plan.table, table)


def within_limits(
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

    most, least = find("--maximize", maximize), find("--minimize", minimize)
    mixture = me.solve_constrained(
        run.model,
        most,
        minimize=least,
        at_least=limits("--at-least", at_least, max),
        at_most=limits("--at-most", at_most, min),
    )
    lines, goal = [return_line(run, mixture.returns)], run.model.objectives[most or least or 0]
    lines += [
        f"Price of {text_of(name)}: {text_of(goal)} changes by {text_of(price)} "
        "for each unit that the limit rises"
        if price
        else f"Price of {text_of(name)}: 0, so its limit holds nothing back"
        for name, price in mixture.prices.items()
    ]
    facts = {"returns": mixture.returns, "prices": mixture.prices}
    return played.beside(run, policy_answer(run, mixture, facts, lines), mixture)


def by_utility(run: "Run", name: str, criterion: str, thresholds: Many) -> Answer:
    best = me.solve_utility(run.model, name, criterion, thresholds=_levels(run, name, thresholds))
    facts = {key: getattr(best, key) for key in ("value", "returns", "gap", "criterion")}
    of = "the expected return" if criterion == "ser" else "each episode's return, on average"
    lines = [f"Utility: {text_of(best.value)} ({name}, of {of})", return_line(run, best.returns)]
    if best.gap > 1e-9 * abs(best.value):
        lines.append(f"Proven gap: no policy has more than {best.gap:.3g} more, on the model.")
    answer = policy_answer(run, best.policy, {"utility": name} | facts, lines)
    return played.beside(run, answer, best.policy)


def _levels(run: "Run", utility: str, thresholds: Many) -> dict[Any, float | None] | None:
    """The objectives in their order of priority, each with the level that is enough."""
    if (utility == "lexicographic") != bool(thresholds):
        raise ValueError(
            "--utility lexicographic and --threshold go together: give --threshold NAME=X for "
            "each objective in order of priority, and a bare NAME for one that is never enough"
        )
    levels: dict[Any, float | None] = {}
    for text in thresholds or []:
        name, given, level = (part.strip() for part in text.partition("="))
        if (i := options.objective("--threshold", name, run.model.objectives)) in levels:
            raise ValueError(f"--threshold gives {name} twice")
        levels[i] = options.numbers("--threshold", level, 1)[0] if given else None
    return levels or None
