"""A picture of a front, for any number of objectives."""

from collections.abc import Callable, Mapping
from itertools import combinations, cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from morl_envs._support.arrays import Floats
from morl_envs._support.text import counted
from morl_envs.planning.fronts.front import Front

Marks = Mapping[str, Floats]
Interval = Callable[[Floats], tuple[float, float]]
_MOST_LABELS = 20
_TRIANGLE = np.array([[0.0, 0.0], [1.0, 0.0], [0.5, np.sqrt(0.75)]])
_STYLE: Any = {
    "text.parse_math": False,  # Users' names are text, even where they hold dollar signs.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 6),  # So that tick labels fit the fixed margins.
}
# A letter for each panel: value, simplex, parallel coordinates, and a to c for pairs of objectives.
_LAYOUTS = {1: "V", 2: "aV", 3: "abc;SVV"}


def plot_front(
    front: Front,
    *,
    title: str | None = None,
    marks: Marks | None = None,
    interval: Interval | None = None,
) -> Figure:
    """The returns, and the best value for each preference. A policy keeps its colour and number.

    On a Pareto front, the policies that no weights make best are hollow, or dotted lines. With up
    to three objectives, the `intervals` of a measured front are drawn as error bars.

    Args:
        front: what to draw.
        title: text to put before the count of trade-offs.
        marks: other returns (d,) to show, by name.
        interval: a certificate's `interval`, drawn as a band around the value.

    Returns:
        A Matplotlib figure that belongs to no window; `savefig` writes it.
    """
    d, marks = len(front.objectives), marks or {}
    colours = matplotlib.colormaps["turbo"](np.linspace(0.08, 0.92, len(front)))
    with matplotlib.rc_context(_STYLE):
        height = 4.4 if d < 3 else 7.6
        figure = Figure(figsize=(11, height))
        # Fixed margins, since a layout engine would double the time that drawing takes.
        margins = {"left": 0.09, "right": 0.92, "wspace": 0.14 * d, "hspace": 0.32}
        margins |= {"bottom": (0.8 if d < 8 else 1.3) / height, "top": 1 - 0.6 / height}
        panels = figure.subplot_mosaic(_LAYOUTS.get(d, "P;V"), gridspec_kw=margins)
        if d > 3:
            _parallel_coordinates(panels["P"], front, colours, marks)
        else:
            for letter, pair in zip("abc", combinations(range(d), 2), strict=False):
                _scatter(panels[letter], front, list(pair), colours, marks)
        if d == 3:
            _simplex(panels["S"], front, colours)
        _best_value(panels["V"], front, colours, interval)
        _legend(figure.axes[0], front)
        figure.suptitle(f"{title}: {_caption(front)}" if title else _caption(front))
    return figure


def _caption(front: Front) -> str:
    if np.isnan(front.gap):  # Nothing is known of what better policies would earn.
        return f"{counted(len(front), 'trade-off')}, measured in play"
    within = f", within {front.gap:.3g} of the model's best" if front.gap else ""
    if front.kind == "pareto":
        return counted(len(front), f"{'' if front.gap else 'Pareto-optimal '}trade-off") + within
    return f"{counted(len(front), 'optimal trade-off')} for weighted sums{within}"


def _legend(axes: Axes, front: Front) -> None:
    """Name the marks, and the two kinds of point on a Pareto front."""
    handles = axes.get_legend_handles_labels()[0]
    if not front.supported.all():
        reached = int(front.supported.sum())
        lines = len(front.objectives) > 3
        for label, style, face in (
            (f"best for some weights ({reached:,})", "-", "0.3"),
            (f"best for no weights ({len(front) - reached:,})", ":", "white"),
        ):
            look: Any = {"ls": style} if lines else {"ls": "", "marker": "o", "mfc": face}
            handles.append(Line2D([], [], color="0.3", label=label, **look))
    if handles:
        axes.legend(handles=handles, fontsize=9)


def _shortened(name: str, width: int = 18) -> str:
    return name if len(name) <= width else name[: width - 1] + "…"


def _axis_label(front: Front, i: int) -> str:
    name = _shortened(front.objectives[i], 40 if len(front.objectives) == 2 else 24)
    return f"{name}\n(less is better)" if front.signs[i] < 0 else name


def _scatter(axes: Axes, front: Front, pair: list[int], colours: Any, marks: Marks) -> None:
    """The returns in two of the objectives."""
    points, few = front.returns[:, pair], len(front) <= _MOST_LABELS
    if len(front.objectives) == 2:
        axes.plot(*points[front.supported].T, color="0.7", linewidth=1, zorder=1)
    faces = np.where(front.supported[:, None], colours, 1.0)
    order = front.supported.argsort(stable=True)  # The solid points go on top.
    sizes = np.where(few, 45, np.where(front.supported, 10 if front.supported.all() else 40, 8))
    x, y = points[order].T
    axes.scatter(x, y, sizes[order], faces[order], edgecolors=colours[order], zorder=2)
    if (intervals := getattr(front, "intervals", None)) is not None:
        x_error, y_error = np.abs(intervals[:, pair] - points[..., None]).transpose(1, 2, 0)
        axes.errorbar(
            points[:, 0], points[:, 1], y_error, x_error, fmt="none", ecolor="0.5", lw=1, zorder=1
        )
    axes.locator_params(axis="x", nbins=6 if len(front.objectives) == 2 else 4)
    if few:
        _number_points(axes, points)
    for (name, point), marker in zip(marks.items(), cycle("X*P"), strict=False):
        axes.plot(*np.take(point, pair), "k" + marker, markersize=8, label=name, zorder=3)
    axes.set(xlabel=_axis_label(front, pair[0]), ylabel=_axis_label(front, pair[1]))
    axes.grid(alpha=0.25)


def _number_points(axes: Axes, points: Floats) -> None:
    """Write each policy's number beside its point, unless it would overlap the last one."""
    last = np.inf
    for j, point in enumerate(points):
        if (np.abs(point - last) > 0.03 * np.ptp(points, axis=0)).any():
            axes.annotate(str(j), point, (4, 4), textcoords="offset points", fontsize=8)
            last = point


def _simplex(axes: Axes, front: Front, colours: Any) -> None:
    """The triangle of preferences over three objectives, coloured by the best policy."""
    cells = []
    for j, region in enumerate(front.regions()):
        corners = region @ _TRIANGLE
        centre = corners.sum(axis=0) / max(len(corners), 1)
        cells.append(corners[np.argsort(np.arctan2(*(corners - centre).T))])
        x, y = (cells[-1] - centre).T
        area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
        if len(front) <= _MOST_LABELS and area > 0.003:
            axes.text(centre[0], centre[1], str(j), ha="center", va="center", fontsize=8)
    width = 0.6 if len(front) < 100 else 0.1
    axes.add_collection(PolyCollection(cells, facecolors=colours, edgecolors="white", lw=width))
    for name, (x, y) in zip(front.objectives, _TRIANGLE, strict=True):
        axes.text(x, y + (0.03 if y else -0.08), _shortened(name), ha="center")
    axes.set(xlim=(-0.15, 1.15), ylim=(-0.12, 0.98), aspect=1, title="Best policy by preference")
    axes.set_axis_off()


def _parallel_coordinates(axes: Axes, front: Front, colours: Any, marks: Marks) -> None:
    """A line for each policy, across a vertical axis for each objective."""
    points = np.vstack([front.returns, *marks.values()])
    gains, d = points * front.signs, len(front.objectives)
    span = np.ptp(gains, axis=0)
    heights = np.where(span > 0, (gains - gains.min(axis=0)) / np.where(span > 0, span, 1), 0.5)
    lines = [np.column_stack([range(d), row]) for row in heights[: len(front)]]
    alpha = min(0.9, 0.15 + 25 / len(front))
    styles = np.where(front.supported, "-", ":").tolist()
    axes.add_collection(LineCollection(lines, colors=colours, linestyles=styles, alpha=alpha, lw=1))
    for name, row in zip(marks, heights[len(front) :], strict=True):
        axes.plot(row, "k--", label=name)
    for i in range(d):
        axes.axvline(i, color="0.6", linewidth=0.8, zorder=0)
        for y, row in ((-0.07, gains[:, i].argmin()), (1.04, gains[:, i].argmax())):
            axes.text(i, y, f"{points[row, i]:.3g}", ha="center", fontsize=8, backgroundcolor="w")
    axes.set_xticks(range(d), list(map(_shortened, front.objectives)), rotation=30 if d > 7 else 0)
    axes.set(xlim=(-0.3, d - 0.7), ylim=(-0.12, 1.12), yticks=[], ylabel="return (up is better)")


def _best_value(axes: Axes, front: Front, colours: Any, interval: Interval | None) -> None:
    """The best value along the simplex's edges from each objective to the next."""
    d = len(front.objectives)
    stops = [1, 0] if d == 2 else [*range(d), 0]

    def along_edges(count: int) -> tuple[Floats, Floats]:
        places = np.linspace(0, len(stops) - 1, count * (len(stops) - 1) + 1)
        columns = [np.interp(places, range(len(stops)), np.equal(stops, i)) for i in range(d)]
        return places, np.column_stack(columns)

    places, weights = along_edges(400 // len(stops))
    best = front.best(weights)
    curve = np.column_stack([places, (weights * front.signs * front.returns[best]).sum(axis=1)])
    pieces = list(np.stack([curve[:-1], curve[1:]], axis=1))
    axes.add_collection(LineCollection(pieces, colors=colours[best[:-1]], lw=2.5, capstyle="round"))
    if interval is not None:
        places, weights = along_edges(max(2, 40 // len(stops)))
        lower, upper = np.array([interval(w) for w in weights]).T
        axes.fill_between(places, lower, upper, color="0.85", zorder=0, label="certified interval")
        axes.legend(fontsize=9)
    axes.autoscale()
    names = [("only " if d < 4 else "") + _shortened(front.objectives[i]) for i in stops]
    axes.set_xticks(range(len(stops)), names, rotation=30 if d > 7 else 0)
    along = "preference, from each objective to the next" if d > 2 else "preference"
    axes.set(xlabel=along, ylabel="measured value" if np.isnan(front.gap) else "best value")
    axes.grid(alpha=0.25)
