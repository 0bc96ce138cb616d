"""A study's figures: learning curves, regret, and the returns played beside the optimal ones."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from morl_agents.report.summary import Series
from morl_envs._support.arrays import Floats

STYLE: dict[Any, Any] = {
    # Names are text, dollar signs and all.
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#667085",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eaecf0",
    "pdf.fonttype": 42,
    "svg.hashsalt": "report",
}
_COLOURS = (
    *("#0072b2", "#009e73", "#56b4e9", "#332288", "#d55e00", "#e69f00"),
    *("#cc79a7", "#882255", "#8a8a1f", "#444444", "#44aa99", "#a0522d"),
)
_MARKERS = "os^DvP<X>hp"
_OPTIMAL = "#c3c9d4"
_WIDTH = 10.5
_TITLES = {
    "max_utility_loss": "Worst utility loss (lower is better)",
    "expected_utility": "Expected utility (higher is better)",
    "hypervolume": "Hypervolume (higher is better)",
    "regret": "Cumulative regret (lower is better)",
}
_AXIS_NAMES = {"steps": "Steps", "cpu_seconds": "CPU seconds", "episodes": "Episodes"}


def colour_of(series: Series) -> str:
    return _COLOURS[series.position % len(_COLOURS)]


def overview_figure(groups: dict[str, list[Series]]) -> Figure:
    """The worst loss against steps, on every environment."""
    figure, panels = _grid(len(groups), 3, 2.9)
    for axes, (environment, group) in zip(panels, groups.items(), strict=True):
        _curves(axes, group, "steps", "max_utility_loss")
        axes.set(title=_short(environment, 40), ylabel="Worst utility loss")
    everyone = {series.position: series for group in groups.values() for series in group}
    _legend(figure, [everyone[position] for position in sorted(everyone)])
    return figure


def learning_figure(problem: dict[str, Any], group: list[Series]) -> Figure:
    plots = [("steps", name) for name in ("max_utility_loss", "expected_utility", "hypervolume")]
    plots += [("cpu_seconds", "max_utility_loss"), ("episodes", "regret")]
    plots = [(x, y) for x, y in plots if any(y in series.points[-1] for series in group)]
    figure, panels = _grid(len(plots), 2 if len(plots) == 4 else 3, 2.9)
    for axes, (x, y) in zip(panels, plots, strict=True):
        _curves(axes, group, x, y)
        axes.set_title(_TITLES[y])
        if y in ("expected_utility", "hypervolume"):
            axes.axhline(problem["optimal"][y], color="#98a2b3", linestyle=":", zorder=1)
            bottom, best = axes.get_ylim()[0], max(problem["optimal"][y], axes.dataLim.ymax)
            axes.set_ylim(bottom, best + (best - bottom) / 20)
    _legend(figure, group, "best found" if problem["scored_on"] == "episodes" else "optimal")
    return figure


def fronts_figure(problem: dict[str, Any], group: list[Series]) -> Figure:
    """A panel for each agent: points for two objectives, and else a line for each return."""
    optimal, names = np.array(problem["returns"]), problem["objectives"]
    runs = [series.median_run() for series in group]
    played = [np.array(run["front" if run["pareto_method"] else "returns"]) for run in runs]
    pareto = np.array((problem["pareto"] or problem)["returns"])
    figure, panels = _grid(len(group), 5 if len(group) in (5, 9, 10) else 4, 2.2)
    for axes, series, points in zip(panels, group, played, strict=True):
        if len(names) == 2:
            axes.plot(*pareto.T, "o", color=_OPTIMAL, markersize=7, fillstyle="none")
            line = "" if problem["scored_on"] == "episodes" else "-"
            axes.plot(*optimal.T, f"o{line}", color=_OPTIMAL, markersize=7, linewidth=1)
            axes.plot(*points.T, "o", color=colour_of(series), markersize=3.5)
            axes.set(xlabel=_short(names[0], 24), ylabel=_short(names[1], 24))
            _zoom(axes, optimal, points)
        else:
            _parallel(axes, problem, points, colour_of(series))
        axes.set_title(_short(series.agent, 20) + f" {series.marks}", fontsize=9)
    return figure


def _curves(axes: Axes, group: Sequence[Series], x: str, y: str) -> None:
    drawn = []
    for series in group:
        points = [point for point in series.points if y in point]
        if points:
            across = [point[x].mean for point in points]
            mean, low, high = np.array([point[y] for point in points]).T
            axes.fill_between(across, low, high, color=colour_of(series), alpha=0.12, linewidth=0)
            axes.plot(across, mean, clip_on=y == "expected_utility", **_line_style(series))
            drawn.append(np.column_stack([across, mean]))
    across, means = np.vstack(drawn).T
    axes.set_xlabel(_AXIS_NAMES[x])
    if y != "regret" and across.max() > 25 * across.min() > 0:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    if y == "max_utility_loss" and means.max() > 30 * means.min():
        # Logarithmic for two decades or so, and then straight, so that 0 has a place.
        threshold = 10.0 ** (round(math.log10(means.max())) - 2)
        axes.set_yscale("symlog", linthresh=threshold, linscale=0.6)
    if y in ("max_utility_loss", "regret"):
        axes.set_ylim(bottom=0)
    if y == "expected_utility":
        # A few dreadful early policies would flatten all the rest.
        floor = min(np.quantile(means, 0.2), *(curve[-1, 1] for curve in drawn))
        if (span := means.max() - floor) > 0 and floor - means.min() > span:
            axes.set_ylim(floor - span / 2, auto=None)
    axes.xaxis.set_major_formatter(ticker.FuncFormatter(_tick))
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(_tick))


def _zoom(axes: Axes, optimal: Floats, points: Floats) -> None:
    """Keep the same frame for every agent, and count the returns that fall outside it."""
    low, high = _range_of(optimal)
    low, high = low - (high - low) / 4, high + (high - low) / 8
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    if outside := int(((points < low) | (points > high)).any(axis=1).sum()):
        axes.text(0.03, 0.03, f"{outside} off the chart", transform=axes.transAxes, fontsize=7)


def _parallel(axes: Axes, problem: dict[str, Any], points: Floats, colour: str) -> None:
    signs, names = np.array(problem["signs"]), problem["objectives"]
    optimal = np.array(problem["returns"]) * signs
    low, high = _range_of(optimal)
    for rows, shade, width in ((optimal, _OPTIMAL, 2.0), (points * signs, colour, 0.8)):
        heights = (rows[:: 1 + len(rows) // 300] - low) / (high - low)
        if len(names) == 1:
            axes.plot(np.zeros(len(heights)), heights, "o", color=shade, markersize=4 * width)
        lines = [np.column_stack([np.arange(len(names)), row]) for row in heights]
        alpha = float(np.clip(8 / math.sqrt(len(lines)) / 2, 0.25, 1))
        axes.add_collection(LineCollection(lines, colors=shade, linewidths=width, alpha=alpha))
    axes.set(xlim=(-0.2, len(names) - 0.8), ylim=(-0.3, 1.08))
    axes.set_yticks([0, 1], ["worst", "best"], fontsize=7)
    ticks = [_short(name, 14) for name in names]
    axes.set_xticks(range(len(names)), ticks, rotation=35, ha="right", fontsize=7)


def _range_of(points: Floats) -> tuple[Floats, Floats]:
    low, high = points.min(axis=0), points.max(axis=0)
    pad = np.where(high - low > 1e-9 * np.abs(high), 0.0, np.maximum(np.abs(high), 1.0))
    return low - pad, high


def _grid(count: int, most_columns: int, height: float) -> tuple[Figure, list[Axes]]:
    columns = min(count, most_columns)
    rows = math.ceil(count / columns)
    width = min(_WIDTH, _WIDTH / most_columns * columns * 1.4)
    figure = Figure(figsize=(width, height * rows))
    figure.set_layout_engine("constrained", hspace=0.07)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _legend(figure: Figure, group: Sequence[Series], optimum: str = "") -> None:
    handles = [Line2D([], [], **_line_style(series)) for series in group]
    labels = [f"{_short(series.agent, 32)} {series.marks}" for series in group]
    if optimum:
        handles.append(Line2D([], [], color="#98a2b3", linestyle=":"))
        labels.append(optimum)
    rows, columns, *_ = figure.axes[0].get_subplotspec().get_geometry()  # type: ignore[union-attr]
    if len(figure.axes) < rows * columns and len(labels) <= 13:
        spare = figure.add_subplot(rows, columns, rows * columns)
        spare.axis("off")
        spare.legend(handles, labels, loc="center left", frameon=False)
        return
    across = max(1, int(figure.get_figwidth() / 2.5))
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(labels) / across))
    figure.legend(handles, labels, loc="outside lower center", ncols=across, frameon=False)


def _line_style(series: Series) -> dict[str, Any]:
    """Agents with an advantage are dashed."""
    return {
        "color": colour_of(series),
        "marker": _MARKERS[series.position % len(_MARKERS)],
        "markersize": 3.5,
        "linewidth": 1.4,
        "linestyle": "--" if series.given else "-",
    }


def _tick(value: float, position: int | None = None) -> str:
    text = f"{value:,.6g}" if abs(value) < 1e6 else f"{value:.3g}"
    return "0" if abs(value) < 1e-14 else text.replace("-", "−")


def _short(name: str, width: int) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in name)
    return "\n".join(textwrap.wrap(printable, width, max_lines=2, placeholder="…"))
