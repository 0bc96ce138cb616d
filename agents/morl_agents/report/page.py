"""Writing `report.html`, for a study or for one trained agent or solved model."""

import base64
import errno
import io
import os
import re
import warnings
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from morl_agents.certificates.certificate import Certificate
from morl_agents.experiments.results import Results, read_results, write_tables
from morl_agents.experiments.scoring import MOST_EXACT_OBJECTIVES, UNIFORM_PREFERENCES
from morl_agents.experiments.store import Store
from morl_agents.report import figures
from morl_agents.report.problem import describe_front
from morl_agents.report.summary import RESAMPLES, Series, series_of, summary_table
from morl_agents.runs.run import open_run
from morl_envs._support.files import write_atomically
from morl_envs.plots.front import plot_front
from morl_envs.tables.writing import write_csv

_EXPLORER_KEYS = (
    *("objectives", "signs", "returns", "weights"),
    *("policies", "states", "actions", "horizon"),
)
_OWN_FIGURES = re.compile(r"(overview|\d+-.*-(learning|fronts))\.(pdf|png)")


def write_report(folder: str | os.PathLike[str]) -> Path:
    """Write `report.html` and `figures/` in a folder of `compare`, `train`, `solve` or `fit`.

    Args:
        folder: the `--out` of that command. A study need not have finished.

    Returns:
        The path of the page.

    Raises:
        FileNotFoundError: if there is no such folder.
        ValueError: if the folder holds no run or study, or a damaged one.
    """
    store = Store(folder)
    if not store.folder.is_dir():
        raise FileNotFoundError(
            errno.ENOENT,
            "no such folder; give the --out of compare, train, solve or fit",
            str(folder),
        )
    with mpl.rc_context(figures.STYLE), warnings.catch_warnings():
        # The page shows such names in full, in the browser's own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        is_study = (store.folder / "study.json").exists()
        page = _study_page(store) if is_study else _single_page(store.folder)
    store.write_text("report.html", page)
    return store.folder / "report.html"


def remove_figures(folder: Path) -> None:
    """Delete a study's figures, since those of an earlier spec may not be overwritten."""
    for file in (folder / "figures").glob("*"):
        if _OWN_FIGURES.fullmatch(file.name):
            file.unlink()


def _study_page(store: Store) -> str:
    results = read_results(store)
    groups = {label: series_of(results, label) for label in results.environments}
    write_tables(store, results)
    write_csv(store.folder / "summary.csv", *summary_table(groups))
    sections = [
        _section(store.folder, results, number, label, group)
        for number, (label, group) in enumerate(groups.items(), 1)
    ]
    drawn = {label: group for label, group in groups.items() if group}
    overview = len(drawn) > 1 and _saved(figures.overview_figure(drawn), store.folder, "overview")
    return _render(
        "study.html",
        title=results.manifest["title"],
        manifest=results.manifest,
        runs=results.runs,
        failures=results.failures,
        sections=sections,
        overview=overview,
        explorers=[section["explorer"] for section in sections if section["problem"]["returns"]],
        uniform=UNIFORM_PREFERENCES,
        most_exact=MOST_EXACT_OBJECTIVES,
        resamples=RESAMPLES,
    )


def _section(
    folder: Path, results: Results, number: int, label: str, group: list[Series]
) -> dict[str, Any]:
    problem = results.environments[label]
    section = {"label": label, "problem": problem, "group": group}
    section["explorer"] = {key: problem[key] for key in _EXPLORER_KEYS} | {
        "preferences": _compact(problem["preferences"]),
        "optimal": _compact(problem["optimal_values"]),
        "agents": [_played(series) for series in group],
    }
    if group:
        stem = f"{number}-{re.sub('[^A-Za-z0-9]+', '-', label).strip('-')[:60]}"
        for name, draw in (
            ("learning", figures.learning_figure),
            ("fronts", figures.fronts_figure),
        ):
            section[name] = _saved(draw(problem, group), folder, f"{stem}-{name}")
    return section


def _played(series: Series) -> dict[str, Any]:
    """The mean over seeds of the return that was played for each preference."""
    returns = np.mean([np.array(run["returns"])[run["played"]] for run in series.runs], axis=0)
    points, index = np.unique(returns, axis=0, return_inverse=True)
    return {
        "name": series.label,
        "colour": figures.colour_of(series),
        "returns": _compact(points),
        "played": index.ravel().tolist(),
    }


def _single_page(folder: Path) -> str:
    run = open_run(folder)
    problem, logged = describe_front(run.model, run.front), run.logged_returns
    marks = None if logged is None else {"logged behaviour": logged}
    return _render(
        "single.html",
        title=run.title,
        problem=problem,
        agent=run.agent,
        run=run,
        certified=isinstance(run.certificate, Certificate),
        figure=_saved(plot_front(run.front, marks=marks), folder, "front"),
        explorers=[{key: problem[key] for key in _EXPLORER_KEYS} | {"agents": []}],
    )


def _saved(figure: Figure, folder: Path, name: str) -> dict[str, Any]:
    """Save a figure for papers, and return it as an image that a page can hold."""
    for suffix, options in (("png", {"dpi": 160}), ("pdf", {"metadata": {"CreationDate": None}})):
        with write_atomically(folder / "figures" / f"{name}.{suffix}") as file:
            figure.savefig(file, format=suffix, **options)
        # The layout is the slow part, and it is the same in every format.
        figure.set_layout_engine("none")
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return {"name": name, "source": source, "width": round(figure.get_figwidth() * 104)}


def _compact(numbers: Any) -> Any:
    """Seven digits are more than a page shows, at half the size."""
    return np.char.mod("%.7g", np.asarray(numbers, float)).astype(float).tolist()


def _figures_of(value: float, digits: int = 3) -> str:
    """A number for a table, to `digits` significant figures and with no needless exponent."""
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value + 0.0:.{digits}g}".replace("-", "−", value < 0)
    decimals = max(0, digits - 1 - int(np.floor(np.log10(abs(value)))))
    return f"{value:,.{decimals}f}".replace("-", "−")


def _render(template: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("morl_agents.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "figures": _figures_of,
        "whole": lambda value: f"{round(value):,}",
        "colour": figures.colour_of,
    }
    assets = resources.files("morl_agents.report") / "templates"
    style, script = ((assets / name).read_text("utf-8") for name in ("report.css", "explorer.js"))
    return environment.get_template(template).render(style=style, script=script, **context)
