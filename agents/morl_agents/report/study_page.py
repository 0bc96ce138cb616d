"""The page of a study, with its tables and figures."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from morl_agents.evaluation.indicators import utility_losses
from morl_agents.report import study_figures as figures
from morl_agents.report.figures import write_grid
from morl_agents.runs.result import Term
from morl_agents.runs.run import written_terms
from morl_agents.studies import summary
from morl_agents.studies.folder import StudyFolder
from morl_agents.studies.summary import Series
from morl_agents.studies.tables import settings_text, write_tables
from morl_envs._support.arrays import Floats, Ints

# Of the scored preferences, a page shows the agents at no more than this many.
_MOST_PREFERENCES = 600


def study_page(folder: Path) -> dict[str, Any]:
    """Write the study's tables and figures, and return the variables of `study.html`."""
    stored = StudyFolder(folder)
    results = stored.results()
    groups = {label: summary.series_of(results, label) for label in results.environments}
    ranking = summary.Ranking(results, groups)
    write_tables(stored, results, groups, ranking)
    drawn = {label: group for label, group in groups.items() if group}
    everyone, overview = figures.each_agent_once(drawn), None
    sections = [
        _section(folder, number, label, results.environments[label], group)
        | {"terms": _terms(results.environments[label], results.manifest["names"][label])}
        for number, (label, group) in enumerate(groups.items(), 1)
    ]
    if len(drawn) > 1:
        grid = figures.grid_of(figures.overview_plots(drawn), figures.legend_of(everyone))
        overview = write_grid(grid, folder, "overview")
    return {
        "title": results.manifest["title"],
        "manifest": results.manifest,
        "runs": results.runs,
        "failures": results.failures,
        "verdict": summary.verdict(ranking),
        "ranking": ranking,
        "sections": sections,
        "overview": overview,
        "everyone": everyone,
        "resamples": summary.RESAMPLES,
        "settings_text": settings_text,
        "data": {"explorers": [s["explorer"] for s in sections if "explorer" in s]},
    }


def _section(
    folder: Path, number: int, label: str, problem: dict[str, Any], group: list[Series]
) -> dict[str, Any]:
    """Write one environment's figures, and return what its part of the page shows."""
    section: dict[str, Any] = {"label": label, "problem": problem, "group": group}
    if not group:
        return section
    stem = f"{number}-{re.sub('[^A-Za-z0-9]+', '-', label).strip('-')[:60]}"
    curves = figures.learning_plots(problem, group)
    fronts = [figures.front_plot(problem, [series]) for series in group]
    singles = {f"learning-{plot.name}": plot for plot in curves}
    for name, plot in (singles | {"fronts-all": figures.front_plot(problem, group)}).items():
        figures.write_single_panel(plot, folder / "figures" / f"{stem}-{name}.pdf")
    legend = max((plot.legend for plot in curves), key=len)
    return section | {
        "targets": summary.targets(problem),
        "explorer": _explorer(problem, group),
        "learning": write_grid(figures.grid_of(curves, legend), folder, f"{stem}-learning"),
        "fronts": write_grid(figures.grid_of(fronts), folder, f"{stem}-fronts"),
    }


def _terms(problem: dict[str, Any], renamed: dict[str, list[str]]) -> dict[str, Term]:
    sources = problem["sources"] | dict.fromkeys(renamed, "the spec")
    start = "seeded" if problem["scored_on"] == "episodes" else "the environment's"
    objectives = zip(problem["objectives"], problem["signs"], strict=True)
    return written_terms(problem["gamma"], problem["horizon"], start, objectives, sources)


def _explorer(problem: dict[str, Any], group: list[Series]) -> dict[str, Any]:
    """What the page's script needs to show each agent at each scored preference."""
    count = len(problem["preferences"])
    kept = np.linspace(0, count - 1, min(count, _MOST_PREFERENCES)).round().astype(int)
    weights = np.array(problem["preferences"])[kept]
    best = np.array(problem["optimal_values"])[kept]
    scored = {
        "preferences": _rounded(weights),
        "best": "Best that any agent found" if problem["scored_on"] == "episodes" else "Optimal",
        "agents": [_played(series, kept, weights * problem["signs"], best) for series in group],
    }
    return {key: problem[key] for key in ("objectives", "signs", "returns")} | {"scored": scored}


def _played(series: Series, kept: Ints, signed: Floats, best: Floats) -> dict[str, Any]:
    """For each kept preference: an agent's mean return, and its mean loss with the interval."""
    returns = np.array([np.array(run["returns"])[run["played"]][kept] for run in series.runs])
    losses = utility_losses(np.einsum("snd,nd->sn", returns, signed), best)
    points, index = np.unique(returns.mean(axis=0), axis=0, return_inverse=True)
    return {
        "name": series.label,
        "colour": series.colour,
        "glyph": series.glyph,
        "returns": _rounded(points),
        "played": index.ravel().tolist(),
        "losses": _rounded(np.column_stack(summary.estimate(losses, np.mean)), 3),
    }


def _rounded(numbers: Any, digits: int = 7) -> Any:
    """Nested lists for a page's data, without the digits that it never shows."""
    array = np.asarray(numbers, float)
    short = [float(f"{number:.{digits}g}") for number in array.ravel().tolist()]
    return np.reshape(short, array.shape).tolist()
