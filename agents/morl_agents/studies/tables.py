"""A study's tables: CSV for programs, LaTeX for a paper, and text for a terminal."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from morl_agents.studies.folder import Record, Results, StudyFolder
from morl_agents.studies.summary import (
    METRICS,
    PERCENTS,
    Ranking,
    Series,
    estimate,
    interquartile_mean,
    series_of,
    targets,
)
from morl_envs.tables.write import write_csv

_COLUMNS = (
    *("environment", "agent", "seed", "checkpoint", "steps", "evaluation_steps", "cpu_seconds"),
    *("max_utility_loss", "mean_utility_loss", "expected_utility", "hypervolume"),
    *("regret", "episodes", "given", "scored_on", "cut_short"),
    *("igd", "sparsity", "cardinality", "expected_utility_margin", "budget", "published"),
)
_SEARCH = ("environment", "agent", "settings", "steps", "expected_utility", "chosen", "error")
_ENDS = ("", "_low", "_high")
_LATEX_SCORES = {"mean_utility_loss": "Mean loss", "max_utility_loss": "Worst loss"}
_LATEX_SCORES |= {"expected_utility": "Expected utility", "hypervolume": "Hypervolume"}
_LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
    **{"†": r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}", "*": "{*}", "\n": " ", "\r": " "},
}


def write_tables(
    folder: StudyFolder, results: Results, groups: dict[str, list[Series]], ranking: Ranking
) -> None:
    """Write each table that has rows, and delete the others' earlier files."""

    def write(name: str, header: Iterable[str], rows: list[Record]) -> None:
        if rows or name in ("results", "summary"):
            cells = ([row.get(column) for column in header] for row in rows)
            write_csv(folder.path / f"{name}.csv", list(header), cells)
        else:
            (folder.path / f"{name}.csv").unlink(missing_ok=True)

    write("results", _COLUMNS, results.rows())
    summaries = [_summary(results, label, s) for label, group in groups.items() for s in group]
    write("summary", summaries[0] if summaries else ("environment", "agent"), summaries)
    contests = [
        c._asdict() | {f"improvement{end}": x for end, x in zip(_ENDS, c.improvement, strict=True)}
        for c in ranking.contests
    ]
    write(
        "ranking", ["agent", "rival", "environments", *(f"improvement{e}" for e in _ENDS)], contests
    )
    failures = [run | {"traceback_in": f"runs/{run['key']}.json"} for run in results.failures]
    write("failures", ("environment", "agent", "seed", "error", "traceback_in"), failures)
    searched = [r | {"settings": json.dumps(r["settings"])} for r in results.manifest["search"]]
    write("search", _SEARCH, searched)
    kept = [run | {"folder": f"agents/{run['key']}"} for run in results.runs]
    kept = [run for run in kept if (folder.path / run["folder"]).is_dir()]
    write("agents", ("environment", "agent", "seed", "budget", "folder"), kept)
    folder.write_bytes("summary.tex", _latex(results, groups).encode())


def steps_table(results: Results) -> str:
    """The steps to each quality as text, in Markdown's form."""
    qualities = [f"Within {percent}%" for percent in PERCENTS]
    rows = [["Environment", "Agent", "Seeds", *qualities, "Steps", "CPU s", "Final mean loss"]]
    for label, problem in results.environments.items():
        for number, series in enumerate(series_of(results, label)):
            ends = [run["rows"][-1] for run in series.runs]
            finals = [[end["steps"], end["cpu_seconds"], end["mean_utility_loss"]] for end in ends]
            steps, seconds, loss = interquartile_mean(np.array(finals))
            row = ["" if number else label, series.label, str(len(ends))]
            row += _steps_to_qualities(problem, series, "-")
            rows.append([*row, f"{steps:,.0f}", f"{seconds:,.1f}", f"{loss:.3g}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def settings_text(settings: Record | None) -> str:
    """As a spec would give them. They are None where an earlier release did not store them."""
    if settings is None:
        return "not recorded"
    return ", ".join(f"{name} = {json.dumps(x)}" for name, x in settings.items()) or "defaults"


def _summary(results: Results, environment: str, series: Series) -> Record:
    """A row of `summary.csv`."""
    last = [run["rows"][-1] for run in series.runs]
    row = {"environment": environment, "agent": series.agent, "seeds": len(last)}
    row |= {"cut_short": series.cut_short, "given": " and ".join(series.given)}
    row |= {name: np.mean([each[name] for each in last]) for name in ("steps", "cpu_seconds")}
    scored = [name for name in METRICS if name in series.final]
    means = estimate([[each[name] for name in scored] for each in last], np.mean)
    by_name = dict(zip(scored, zip(*means, strict=True), strict=True))
    for name in METRICS:
        row |= zip((name + end for end in _ENDS), by_name.get(name, [None] * 3), strict=True)
    losses = targets(results.environments[environment])
    costs = {percent: series.cost_to_reach(loss) for percent, loss in losses.items()}
    for percent, cost in costs.items():
        parts = {"loss": losses[percent], "steps": cost.steps, "cpu_seconds": cost.cpu_seconds}
        row |= {
            f"{name}_within_{percent}": x for name, x in (parts | {"seeds": cost.seeds}).items()
        }
    row |= {f"budget_within_{percent}": cost.budget for percent, cost in costs.items()}
    for name in METRICS:
        names = (f"{name}_iqm{end}" for end in _ENDS)
        row |= zip(names, series.final.get(name, [None] * 3), strict=True)
    settings = series.runs[0]["settings"]
    row["settings"] = None if settings is None else json.dumps(settings)
    return row | {"variant": series.runs[0]["variant"], "published": series.runs[0]["published"]}


def _latex(results: Results, groups: dict[str, list[Series]]) -> str:
    """Three tables: the steps to each quality, the final scores, and the settings."""

    def steps(label: str, series: Series) -> list[str]:
        return _steps_to_qualities(results.environments[label], series, "--")

    def scores(label: str, series: Series) -> list[str]:
        cells = [f"{len(series.runs)}", f"{series.final['steps'].value:,.0f}"]
        for name in _LATEX_SCORES:
            value, low, high = map(_latex_number, series.final[name])
            cells.append(f"${value}$" if low == high else f"${value}_{{{low}}}^{{{high}}}$")
        return cells

    def settings(label: str, series: Series) -> list[str]:
        return [_escaped(settings_text(series.runs[0]["settings"]))]

    tables = [
        ("Median steps from which the mean loss stays within a share of the best utility.",
         "rrr", [f"Within {percent}\\%" for percent in PERCENTS], steps),
        ("Final scores: interquartile means over seeds, with their 95% bootstrap intervals.",
         "rrrrrr", ["Seeds", "Steps", *_LATEX_SCORES.values()], scores),
        ("The settings that the spec gave or the search chose.", "p{0.5\\linewidth}", ["Settings"],
         settings),
    ]  # fmt: skip
    lines = ["% Each table needs \\usepackage{booktabs}."]
    for caption, columns, header, cells_of in tables:
        lines += ["", f"% {caption}", f"\\begin{{tabular}}{{ll{columns}}}", "\\toprule"]
        lines.append(" & ".join(["Environment", "Agent", *header]) + r" \\")
        for label, group in groups.items():
            for number, series in enumerate(group):
                names = ["" if number else _escaped(label), _escaped(series.label)]
                row = " & ".join([*names, *cells_of(label, series)]) + r" \\"
                lines += [row] if number else ["\\midrule", row]
        lines += ["\\bottomrule", "\\end{tabular}"]
    return "\n".join(lines) + "\n"


def _steps_to_qualities(problem: Record, series: Series, never: str) -> list[str]:
    costs = map(series.cost_to_reach, targets(problem).values())
    return [never if cost.steps is None else f"{cost.steps:,}" for cost in costs]


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in text)


def _latex_number(value: Any) -> str:
    """Four significant figures, for math mode."""
    if 1e4 <= abs(value) < 1e9:  # Whole, since large hypervolumes share their first figures.
        return f"{value:.0f}"
    if value == 0 or 1e-4 <= abs(value) < 1e4:
        return np.format_float_positional(value, 4, fractional=False, trim="-")
    power = math.floor(math.log10(abs(value)))
    return f"{{{value / 10**power:.3g} \\cdot 10^{{{power}}}}}"
