"""A study's figures: learning curves, regret, and the returns played beside the optimal ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from morl_agents.report.grid import Grid, shortened
from morl_agents.report.images import Panel
from morl_agents.report.summary import Series
from morl_envs._support.arrays import Floats

STYLE: dict[Any, Any] = {
    # Names are text, dollar signs and all.
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#667085",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eaecf0",
    "pdf.fonttype": 42,
}
_BEST = "#b9c0cc"
_MOST_POINTS = 300
_TITLES = {
    "max_utility_loss": "Worst utility loss (lower is better)",
    "expected_utility": "Expected utility (higher is better)",
    "hypervolume": "Hypervolume (higher is better)",
    "regret": "Cumulative regret (lower is better)",
}
_AXIS_NAMES = {"steps": "Steps", "cpu_seconds": "CPU seconds", "episodes": "Episodes"}


def each_agent_once(groups: dict[str, list[Series]]) -> list[Series]:
    """The agents of all environments, in the spec's order."""
    everyone = {series.position: series for group in groups.values() for series in group}
    return [everyone[position] for position in sorted(everyone)]


def overview_figure(groups: dict[str, list[Series]]) -> tuple[Figure, list[Panel]]:
    """The worst loss against steps, on every environment."""
    grid = Grid(list(groups), _legend(each_agent_once(groups)))
    for axes, group in zip(grid.axes, groups.values(), strict=True):
        _curves(axes, group, "steps", "max_utility_loss")
        axes.set_ylabel("Worst utility loss")
    return grid.finished()


def learning_figure(problem: dict[str, Any], group: list[Series]) -> tuple[Figure, list[Panel]]:
    """The scores against steps, CPU time and episodes."""
    plots = [("steps", name) for name in ("max_utility_loss", "expected_utility", "hypervolume")]
    plots += [("cpu_seconds", "max_utility_loss"), ("episodes", "regret")]
    plots = [(x, y) for x, y in plots if any(y in series.points[-1] for series in group)]
    best: dict[str, Any] = {"color": "#98a2b3", "linestyle": ":", "zorder": 1}
    name = "best found" if problem["scored_on"] == "episodes" else "optimal"
    legend = [*_legend(group), Line2D([], [], label=name, **best)]
    grid = Grid([_TITLES[y] for _, y in plots], legend)
    for axes, (x, y) in zip(grid.axes, plots, strict=True):
        _curves(axes, group, x, y)
        if y in ("expected_utility", "hypervolume"):
            axes.axhline(problem["optimal"][y], **best)
            bottom, top = axes.get_ylim()[0], max(problem["optimal"][y], axes.dataLim.ymax)
            axes.set_ylim(bottom, top + (top - bottom) / 20)
    return grid.finished()


def fronts_figure(problem: dict[str, Any], group: list[Series]) -> tuple[Figure, list[Panel]]:
    """A panel for each agent: points for two objectives, and else a line for each return."""
    names, grid = problem["objectives"], Grid([series.label for series in group])
    for axes, series in zip(grid.axes, group, strict=True):
        run = series.median_run()
        points = np.array(run["front" if run["pareto_method"] else "returns"])
        if len(names) == 2:
            _scatter(axes, problem, points, series.colour)
        else:
            _parallel(axes, problem, points, series.colour)
    return grid.finished()


def _curves(axes: Axes, group: Sequence[Series], x: str, y: str) -> None:
    drawn = []
    for series in group:
        points = [point for point in series.points if y in point]
        if points:
            across = [point[x].mean for point in points]
            mean, low, high = np.array([point[y] for point in points]).T
            axes.fill_between(across, low, high, color=series.colour, alpha=0.12, linewidth=0)
            axes.plot(across, mean, clip_on=y == "expected_utility", **_line_style(series))
            drawn.append(np.column_stack([across, mean]))
    across, means = np.vstack(drawn).T
    axes.set_xlabel(_AXIS_NAMES[x])
    if y != "regret" and across.max() > 25 * across.min() > 0:
        axes.set_xscale("log")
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


def _scatter(axes: Axes, problem: dict[str, Any], points: Floats, colour: str) -> None:
    best = np.array(problem["returns"])
    if problem["pareto"]:
        hollow = _thinned(np.array(problem["pareto"]["returns"]))
        axes.plot(*hollow.T, "o", color=_BEST, markersize=7, fillstyle="none")
    # On a model, mixtures of neighbouring policies earn the returns on the line between them.
    style = "o" if problem["scored_on"] == "episodes" else "o-"
    axes.plot(*_thinned(best).T, style, color=_BEST, markersize=7, linewidth=1)
    axes.plot(*points.T, "o", color=colour, markersize=3.5)
    across, up = (shortened(name, 32) for name in problem["objectives"])
    axes.set(xlabel=across, ylabel=up)
    _zoom(axes, best, points)


def _zoom(axes: Axes, best: Floats, points: Floats) -> None:
    """Keep the same frame for every agent, and count the returns that fall outside it."""
    low, high = _range_of(best)
    low, high = low - (high - low) / 4, high + (high - low) / 8
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    if outside := int(((points < low) | (points > high)).any(axis=1).sum()):
        axes.text(0.03, 0.03, f"{outside} off the chart", transform=axes.transAxes, fontsize=8)


def _parallel(axes: Axes, problem: dict[str, Any], points: Floats, colour: str) -> None:
    signs, names = np.array(problem["signs"]), problem["objectives"]
    layers = [(problem["returns"], _BEST, 2.0, "-"), (points, colour, 0.8, "-")]
    if problem["pareto"]:
        layers.insert(0, (problem["pareto"]["returns"], _BEST, 1.0, ":"))
    low, high = _range_of(layers[0][0] * signs)
    for rows, shade, width, style in layers:
        heights = (_thinned(rows * signs) - low) / (high - low)
        if len(names) == 1:
            axes.plot(np.zeros(len(heights)), heights, "o", color=shade, markersize=4 * width)
        lines = [np.column_stack([np.arange(len(names)), row]) for row in heights]
        alpha = float(np.clip(4 / math.sqrt(len(lines)), 0.25, 1))
        axes.add_collection(LineCollection(lines, colors=shade, lw=width, ls=style, alpha=alpha))
    axes.set(xlim=(-0.2, len(names) - 0.8), ylim=(-0.3, 1.08))
    axes.set_yticks([0, 1], ["worst", "best"], fontsize=8)
    ticks = [shortened(name, 13) for name in names]
    axes.set_xticks(range(len(names)), ticks, rotation=35, ha="right", fontsize=8)


def _range_of(points: Floats) -> tuple[Floats, Floats]:
    low, high = points.min(axis=0), points.max(axis=0)
    pad = np.where(high - low > 1e-9 * np.abs(high), 0.0, np.maximum(np.abs(high), 1.0))
    return low - pad, high


def _thinned(points: Floats) -> Floats:
    """Evenly spaced rows, at most as many as a panel can show."""
    return points[:: math.ceil(len(points) / _MOST_POINTS)]


def _legend(group: Sequence[Series]) -> list[Line2D]:
    return [
        Line2D([], [], label=f"{shortened(series.agent, 32)} {series.marks}", **_line_style(series))
        for series in group
    ]


def _line_style(series: Series) -> dict[str, Any]:
    """Agents with an advantage are dashed."""
    return {
        "color": series.colour,
        "marker": series.marker,
        "markersize": 3.5,
        "linewidth": 1.4,
        "linestyle": "--" if series.given else "-",
    }
