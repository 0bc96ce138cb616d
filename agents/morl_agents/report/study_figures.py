"""A study's figures: learning curves, and the returns played beside the best ones.

Each is drawn as a grid for the page, and each of its plots again as a single panel for a paper.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from morl_agents.report.figures import Grid, shortened, write_pdf
from morl_agents.studies.summary import Series, interquartile_mean
from morl_envs._support.arrays import Floats

_BEST = "#b9c0cc"
_MOST_POINTS = 300
_NAMES = {
    "steps": "Steps",
    "cpu_seconds": "CPU seconds",
    "episodes": "Episodes",
    "mean_utility_loss": "Mean utility loss",
    "max_utility_loss": "Worst utility loss",
    "expected_utility": "Expected utility",
    "hypervolume": "Hypervolume",
    "regret": "Cumulative regret",
}
_LOSSES = ("mean_utility_loss", "max_utility_loss")
_GAINS = ("expected_utility", "hypervolume")


class Plot(NamedTuple):
    name: str
    """Ends the name of its own file."""
    title: str
    draw: Callable[[Axes], None]
    legend: list[Line2D]


def each_agent_once(groups: dict[str, list[Series]]) -> list[Series]:
    """The agents of all environments, in the spec's order."""
    everyone = {series.position: series for group in groups.values() for series in group}
    return [everyone[position] for position in sorted(everyone)]


def grid_of(plots: list[Plot], legend: Sequence[Line2D] = ()) -> Grid:
    grid = Grid([plot.title for plot in plots], legend)
    for axes, plot in zip(grid.axes, plots, strict=True):
        plot.draw(axes)
    return grid


def write_single_panel(plot: Plot, path: Path) -> None:
    """A PDF as wide as a paper's column, in a paper's type, with its own legend and no title."""
    with mpl.rc_context({"font.family": ["STIXGeneral", "DejaVu Sans"]}):
        write_pdf(grid_of([plot._replace(title="")], plot.legend).finished(), path)


def overview_plots(groups: dict[str, list[Series]]) -> list[Plot]:
    """The mean loss against steps, on every environment."""
    return [
        Plot("", label, partial(_curves, group=group, x="steps", y=_LOSSES[0]), legend_of(group))
        for label, group in groups.items()
    ]


def learning_plots(problem: dict[str, Any], group: list[Series]) -> list[Plot]:
    """The scores against steps, CPU time and episodes."""
    pairs = [("steps", y) for y in (*_LOSSES, *_GAINS)]
    pairs += [("cpu_seconds", "mean_utility_loss"), ("episodes", "regret")]
    style: dict[str, Any] = {"color": "#98a2b3", "linewidth": 0.8, "zorder": 1}
    best = Line2D([], [], label=_best_name(problem), **style)

    def draw(axes: Axes, x: str, y: str) -> None:
        _curves(axes, group, x, y)
        if y in _GAINS:
            axes.axhline(problem["optimal"][y], **style)
            bottom, top = axes.get_ylim()[0], max(problem["optimal"][y], axes.dataLim.ymax)
            axes.set_ylim(bottom, top + (top - bottom) / 20)

    plots = []
    for x, y in pairs:
        if drawn := [series for series in group if y in series.curves]:
            title = f"{_NAMES[y]} ({'higher' if y in _GAINS else 'lower'} is better)"
            legend = [*legend_of(drawn), *([best] if y in _GAINS else [])]
            plots.append(Plot(f"{y}-by-{x}", title, partial(draw, x=x, y=y), legend))
    return plots


def front_plot(problem: dict[str, Any], group: list[Series]) -> Plot:
    """The agents' returns: points for two objectives, and else a line for each return."""
    is_scatter = len(problem["objectives"]) == 2
    draw = partial(_scatter if is_scatter else _parallel, problem=problem, group=group)
    best = Line2D([], [], label=_best_name(problem), color=_BEST, marker="o", linewidth=2)
    legend = legend_of(group)
    for line in legend if is_scatter else ():
        line.set(linestyle="none", markersize=5, fillstyle="none" if len(group) > 1 else "full")
    return Plot("all", group[0].label, draw, [*legend, best])


def legend_of(group: Sequence[Series]) -> list[Line2D]:
    return [
        Line2D([], [], label=f"{shortened(series.name, 32)} {series.marks}", **_line_style(series))
        for series in group
    ]


def _curves(axes: Axes, group: Sequence[Series], x: str, y: str) -> None:
    drawn = []
    for series in (series for series in group if y in series.curves):
        across, (value, low, high) = series.curves[x].value, series.curves[y]
        style = _line_style(series)
        axes.fill_between(across, low, high, color=style["color"], alpha=0.12, linewidth=0)
        axes.plot(across, value, clip_on=y in _GAINS, markevery=_marked(series, across), **style)
        drawn.append(np.column_stack([across, value]))
        # A hollow marker shows where each of its smaller budgets ended.
        for runs in list(series.by_budget.values())[1:]:
            ends = np.array([[run["rows"][-1][x], run["rows"][-1][y]] for run in runs])
            style |= {"markersize": 6, "markerfacecolor": "white", "linestyle": "none"}
            axes.plot(*interquartile_mean(ends), clip_on=y in _GAINS, **style)
    across, values = np.vstack(drawn).T
    axes.set(xlabel=_NAMES[x], ylabel=_NAMES[y])
    if y != "regret" and across.max() > 25 * across.min() > 0:
        axes.set_xscale("log")
    if y in _LOSSES and values.max() > 30 * values.min():
        # Logarithmic for some decades, and then straight, so that 0 has a place.
        threshold = 10.0 ** (round(math.log10(values.max())) - (3 if len(values) > 20 else 2))
        axes.set_yscale("symlog", linthresh=threshold, linscale=0.6)
    if y in (*_LOSSES, "regret"):
        axes.set_ylim(bottom=0)
    if y in _GAINS:
        # A few dreadful early policies would flatten all the rest.
        floor = min(np.quantile(values, 0.2), *(curve[-1, 1] for curve in drawn))
        if (span := values.max() - floor) > 0 and floor - values.min() > span:
            axes.set_ylim(floor - span / 2, auto=None)


def _marked(series: Series, across: Floats) -> list[int]:
    """A few points of a curve, and other ones for each agent, so that markers do not pile up."""
    every = math.ceil(len(across) / 8)
    return [*range(series.position % every, len(across) - 1, every), len(across) - 1]


def _scatter(axes: Axes, problem: dict[str, Any], group: list[Series]) -> None:
    best = np.array(problem["returns"])
    if problem["pareto"]:
        hollow = _thinned(np.array(problem["pareto"]["returns"]))
        axes.plot(*hollow.T, "o", color=_BEST, markersize=7, fillstyle="none")
    # On a model, mixtures of neighbouring policies earn the returns on the line between them.
    style = "o" if problem["scored_on"] == "episodes" else "o-"
    axes.plot(*_thinned(best).T, style, color=_BEST, markersize=7, linewidth=1)
    marks: dict[str, Any] = {"linestyle": "none"}
    if len(group) > 1:  # Agents often earn the same returns, and hollow markers hide none.
        marks |= {"markersize": 5, "fillstyle": "none"}
    for series in group:
        axes.plot(*_played(series).T, **_line_style(series) | marks)
    across, up = (shortened(name, 32) for name in problem["objectives"])
    axes.set(xlabel=across, ylabel=up)
    _zoom(axes, best, np.vstack(list(map(_played, group))))


def _zoom(axes: Axes, best: Floats, points: Floats) -> None:
    """Keep the same frame for every agent, and count the returns that fall outside it."""
    low, high = _range_of(best)
    low, high = low - (high - low) / 4, high + (high - low) / 8
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    if outside := int(((points < low) | (points > high)).any(axis=1).sum()):
        axes.text(0.03, 0.03, f"{outside} off the chart", transform=axes.transAxes, fontsize=8)


def _parallel(axes: Axes, problem: dict[str, Any], group: list[Series]) -> None:
    """Each objective has an upright axis, with its best value on top and its ends written out."""
    signs, names = np.array(problem["signs"]), problem["objectives"]
    layers: list[tuple[Any, str, float, Any]] = [(problem["returns"], _BEST, 2.0, "-")]
    if problem["pareto"]:
        layers.insert(0, (problem["pareto"]["returns"], _BEST, 1.0, ":"))
    for series in group:
        dashes = series.dashes if len(group) > 1 else "-"
        layers.append((_played(series), series.colour, 0.8, dashes))
    low, high = _range_of(layers[0][0] * signs)
    for rows, shade, width, style in layers:
        heights = (_thinned(rows * signs) - low) / (high - low)
        if len(names) == 1:
            axes.plot(np.zeros(len(heights)), heights, "o", color=shade, markersize=4 * width)
        lines = [np.column_stack([np.arange(len(names)), row]) for row in heights]
        alpha = float(np.clip(4 / math.sqrt(len(lines)), 0.25, 1))
        axes.add_collection(LineCollection(lines, colors=shade, lw=width, ls=[style], alpha=alpha))
    axes.set(xlim=(-0.35, len(names) - 0.65), ylim=(-0.3, 1.15), yticks=[])
    axes.spines["left"].set_visible(False)
    text: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": min(8, 50 / len(names))}
    text["bbox"] = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    for place, ends in enumerate(np.column_stack([low, high]) * signs[:, None]):
        axes.plot([place, place], [0, 1], "_-", color="#667085", linewidth=0.8)
        for height, value in zip((-0.08, 1.08), ends, strict=True):
            axes.text(place, height, f"{value + 0:.3g}".replace("-", "−"), **text)
    ticks = [shortened(name, 13) for name in names]
    axes.set_xticks(range(len(names)), ticks, rotation=35, ha="right", fontsize=8)


def _played(series: Series) -> Floats:
    """The returns of the policies that the agent's median run ends with."""
    run = series.median_run()
    return np.array(run["front" if run["pareto_method"] else "returns"])


def _best_name(problem: dict[str, Any]) -> str:
    return "best found" if problem["scored_on"] == "episodes" else "optimal"


def _range_of(points: Floats) -> tuple[Floats, Floats]:
    """The lowest and highest value of each objective, moved apart where they are the same."""
    low, high = points.min(axis=0), points.max(axis=0)
    pad = np.where(high - low > 1e-9 * np.abs(high), 0.0, np.maximum(np.abs(high), 1.0))
    return low - pad, high


def _thinned(points: Floats) -> Floats:
    """About as many rows as a panel can show: evenly spaced ones, and each objective's extremes."""
    spaced = range(0, len(points), math.ceil(len(points) / _MOST_POINTS))
    return points[sorted({*spaced, *points.argmin(axis=0), *points.argmax(axis=0)})]


def _line_style(series: Series) -> dict[str, Any]:
    return {
        "color": series.colour,
        "marker": series.marker,
        "markersize": 3.5,
        "linewidth": 1.4,
        "linestyle": series.dashes,
    }
