"""The page of one trained agent, fitted log or solved model."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg

from morl_agents.certificates.certificate import Certificate
from morl_agents.report.bounds import loss_bounds
from morl_agents.report.decisions import memory_tables, state_tables
from morl_agents.report.images import Panel, save_figure
from morl_agents.report.old_run import Run, open_run
from morl_agents.report.packing import MOST_CHARACTERS
from morl_agents.report.problem import (
    describe_points,
    describe_ties,
    queried_policies,
    same_returns,
)
from morl_agents.report.rendering import render, rounded
from morl_agents.runs.weights import cost_of, ratio_name
from morl_envs._support.arrays import Floats
from morl_envs._support.text import label_text
from morl_envs.plots.front import plot_front

if TYPE_CHECKING:
    from morl_agents.offline.advice import Advice

# A row of the advice takes about this many characters.
_MOST_ADVICE_ROWS = MOST_CHARACTERS // 80


def run_page(folder: Path) -> str:
    """Write the run's figure, and return its page."""
    run = open_run(folder)
    advice, no_advice = _advice(run)
    certificate = None if run.why_no_front else run.observed_certificate or run.certificate
    marks = {} if run.logged_returns is None else {"logged behaviour": run.logged_returns}
    if marks and advice is not None and advice.changes:
        marks["advice"] = marks["logged behaviour"] + advice.effects
    explorers = [] if run.why_no_front else [_explorer(run, marks)]
    return render(
        "run.html",
        title=run.title,
        run=run,
        advice=advice,
        no_advice=no_advice,
        certificate=certificate if isinstance(certificate, Certificate) else None,
        figure=None if run.why_no_front else _figure(run, marks, folder),
        data={"explorers": explorers, "advice": advice and _advice_rows(advice)},
    )


def _explorer(run: Run, marks: dict[str, Floats]) -> dict[str, Any]:
    """The data behind the sliders, the chart and the tables."""
    first = _first_preference(run)
    data: dict[str, Any] = describe_points(run.model, run.front) | {
        "first": first.tolist(),
        "increments": _increments(run),
        "marks": {name: returns.tolist() for name, returns in marks.items()},
        "played": {},
    }
    if len(meanings := run.notes.action_names) == run.model.n_actions:
        names = zip(meanings, data["actions"], strict=True)
        data["actions"] = [f"{meaning} ({action})" for meaning, action in names]
    if run.heuristic:  # It looks ahead from each observation, so no table is what it plays.
        return data | {"decisions": None}
    return data | describe_ties(run.model, run.front) | _policies(run, first)


def _advice(run: Run) -> tuple["Advice | None", str]:
    """A log's advice, or the reason that it has none."""
    if run.log is None:
        return None, ""
    preference = run.notes.preference or np.ones(run.model.n_objectives)
    try:
        return run.log.recommend(preference, delta=run.notes.delta), ""
    except ValueError as reason:
        return None, str(reason)


def _advice_rows(advice: "Advice") -> dict[str, Any]:
    rows = [
        [label_text(d.state), label_text(d.action), d.changed, d.count, d.margin, d.reason]
        for d in advice.decisions[:_MOST_ADVICE_ROWS]
    ]
    return {"rows": rows, "total": len(advice.decisions)}


def _first_preference(run: Run) -> Floats:
    """Where the sliders start: at the run's own preference, if the front covers it."""
    given = np.array(run.notes.preference or np.ones(run.model.n_objectives), float)
    return given if (given >= 0).all() else np.ones(len(given))


def _policies(run: Run, first: Floats) -> dict[str, Any]:
    """The policies' tables and bounds. Row j of the front has those of number `table_of[j]`."""
    model, coverage, front = run.model, run.coverage, run.front
    policies = queried_policies(model, coverage)
    visits = None if run.agent is None or run.heuristic else run.agent.experience.visits
    found: dict[str, Any] = {"decisions": state_tables(model, policies, visits)}
    if front.kind == "pareto":
        nearest = coverage.best(np.nan_to_num(front.weights, nan=1.0))
        same = front.supported & same_returns(coverage.returns[nearest], front.returns)
        found["table_of"] = [int(j) if ok else None for j, ok in zip(nearest, same, strict=True)]
        found["memory"] = memory_tables(front)
    certificates = [
        certificate
        for certificate in (run.certificate, run.assuming_observed)
        if isinstance(certificate, Certificate)
    ]
    if certificates:
        found["bounds"] = {
            "chance": 1 - run.notes.delta,
            "assumes": [c.observed_note if c.observed else "" for c in certificates],
            "policies": loss_bounds(certificates, coverage, policies, first),
        }
    return found


def _increments(run: Run) -> dict[str, Any] | None:
    """For two objectives, the ICER of the step that leads to each policy."""
    front = run.front
    if len(front.objectives) != 2 or front.supported.sum() < 2 or run.heuristic:
        return None
    return {
        "name": ratio_name(front),
        "steps": {
            step.end: {"start": step.start, "ratio": rounded(step.ratio)}
            for step in front.incremental_ratios(cost_of(front.signs))
        },
    }


def _figure(run: Run, marks: dict[str, Floats], folder: Path) -> dict[str, Any]:
    figure = plot_front(run.front, marks=marks)
    renderer = FigureCanvasAgg(figure).get_renderer()  # type: ignore[no-untyped-call]
    boxes = (axes.get_tightbbox(renderer) for axes in figure.axes)
    to_inches = figure.dpi_scale_trans.inverted()
    panels = [Panel("", box.transformed(to_inches).padded(0.04)) for box in boxes if box]
    return save_figure(figure, panels, folder, "front")
