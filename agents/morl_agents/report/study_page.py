"""The page of a study, with its tables and figures."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from morl_agents.report import figures
from morl_agents.report.images import save_figure
from morl_agents.report.packing import pack_first_release
from morl_agents.report.rendering import render, rounded
from morl_agents.report.summary import (
    RESAMPLES,
    Series,
    intervals,
    series_of,
    summary_table,
    targets,
)
from morl_agents.report.weights import typed_weights_of_stored
from morl_agents.runs.terms import Term, written_terms
from morl_agents.studies.measures import MOST_EXACT_OBJECTIVES, UNIFORM_PREFERENCES
from morl_agents.studies.results import read_results, write_tables
from morl_agents.studies.store import Store
from morl_envs._support.arrays import Floats, Ints
from morl_envs.tables.write import write_csv

# Of the scored preferences, a page shows the agents at no more than this many.
_MOST_PREFERENCES = 600
_EXPLORER_KEYS = (
    *("objectives", "signs", "returns", "actions", "horizon"),
    *("typed", "tie_weights", "ties", "decisions"),
)


def study_page(store: Store) -> str:
    """Write the study's tables and figures, and return its page."""
    results, folder = read_results(store), store.folder
    groups = {label: series_of(results, label) for label in results.environments}
    write_tables(store, results)
    write_csv(folder / "summary.csv", *summary_table(results, groups))
    sections = [
        _section(folder, number, label, results.environments[label], group)
        | {"terms": _terms(results.environments[label], results.manifest["names"][label])}
        for number, (label, group) in enumerate(groups.items(), 1)
    ]
    drawn = {label: group for label, group in groups.items() if group}
    overview = len(drawn) > 1 and save_figure(*figures.overview_figure(drawn), folder, "overview")
    return render(
        "study.html",
        title=results.manifest["title"],
        manifest=results.manifest,
        runs=results.runs,
        failures=results.failures,
        sections=sections,
        overview=overview,
        everyone=figures.each_agent_once(drawn),
        uniform=UNIFORM_PREFERENCES,
        most_exact=MOST_EXACT_OBJECTIVES,
        resamples=RESAMPLES,
        data={"explorers": [s["explorer"] for s in sections if "explorer" in s]},
    )


def _section(
    folder: Path, number: int, label: str, problem: dict[str, Any], group: list[Series]
) -> dict[str, Any]:
    section: dict[str, Any] = {"label": label, "problem": problem, "group": group}
    if problem["returns"]:
        section["explorer"] = _explorer(problem, group)
    if group:
        section["targets"] = targets(problem)
        stem = f"{number}-{re.sub('[^A-Za-z0-9]+', '-', label).strip('-')[:60]}"
        for name, draw in (
            ("learning", figures.learning_figure),
            ("fronts", figures.fronts_figure),
        ):
            section[name] = save_figure(*draw(problem, group), folder, f"{stem}-{name}")
    return section


def _terms(problem: dict[str, Any], renamed: dict[str, list[str]]) -> dict[str, Term]:
    sources = problem.get("sources", {}) | dict.fromkeys(renamed, "the spec")
    start = "seeded" if problem["scored_on"] == "episodes" else problem.get("start", "its own")
    objectives = zip(problem["objectives"], problem["signs"], strict=True)
    return written_terms(problem["gamma"], problem["horizon"], start, objectives, sources)


def _explorer(problem: dict[str, Any], group: list[Series]) -> dict[str, Any]:
    data = {key: problem.get(key) for key in _EXPLORER_KEYS}
    on_model = problem["scored_on"] != "episodes"
    if data["typed"] is None:
        data["typed"] = typed_weights_of_stored(problem)
    if on_model and data["decisions"] is None:
        data["decisions"] = pack_first_release(problem)
    if group:
        count = len(problem["preferences"])
        kept = np.linspace(0, count - 1, min(count, _MOST_PREFERENCES)).round().astype(int)
        weights = np.array(problem["preferences"])[kept]
        best = np.array(problem["optimal_values"])[kept]
        data["scored"] = {
            "preferences": rounded(weights),
            "best": "Optimal" if on_model else "Best that any agent found",
            "agents": [_played(s, kept, weights * problem["signs"], best) for s in group],
        }
    return data


def _played(series: Series, kept: Ints, signed: Floats, best: Floats) -> dict[str, Any]:
    """For each kept preference: an agent's mean return, and its loss with the interval."""
    returns = np.array([np.array(run["returns"])[run["played"]][kept] for run in series.runs])
    losses = best - np.einsum("snd,nd->sn", returns, signed)
    losses[losses <= 1e-9 * np.abs(best).max()] = 0.0
    points, index = np.unique(returns.mean(axis=0), axis=0, return_inverse=True)
    return {
        "name": series.label,
        "colour": series.colour,
        "glyph": series.glyph,
        "returns": rounded(points),
        "played": index.ravel().tolist(),
        "losses": rounded(np.column_stack([losses.mean(axis=0), *intervals(losses)]), 3),
    }
