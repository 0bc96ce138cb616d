"""A picture of a front, for any number of objectives."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from morl_envs._support.arrays import Floats
from morl_envs.planning.fronts.front import Front

_MOST_LABELS = 20
_TRIANGLE = np.array([[0.0, 0.0], [1.0, 0.0], [0.5, np.sqrt(0.75)]])


def plot_front(
    front: Front,
    *,
    title: str | None = None,
    marks: Mapping[str, Floats] | None = None,
    interval: Callable[[Floats], tuple[float, float]] | None = None,
) -> Figure:
    """The returns, and the best value for each preference. A policy keeps its colour and number.

    Args:
        marks: other returns to show, by name.
        interval: a certificate's `interval`, drawn as a band around the value.
    """
    d, marks = len(front.objectives), marks or {}
    # Users' names are text, even where they hold dollar signs.
    with matplotlib.rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    ):
        layouts: dict[int, list[list[Any]]] = {
            1: [["value"]],
            2: [[(0, 1), "value"]],
            3: [list(itertools.combinations(range(3), 2)), ["simplex", "value", "value"]],
        }
        layout = layouts.get(d, [["parallel"], ["value"]])
        layout = [[str(name) for name in row] for row in layout]
        figure = Figure(figsize=(11, 4.4 if d < 3 else 7.2), layout="constrained")
        panels = figure.subplot_mosaic(layout)
        colours = matplotlib.colormaps["turbo"](np.linspace(0.08, 0.92, len(front)))
        for pair in itertools.combinations(range(d if d < 4 else 0), 2):
            _pair(panels[str(pair)], front, pair, colours, marks)
        if d == 3:
            _simplex(panels["simplex"], front, colours)
        if d > 3:
            _parallel(panels["parallel"], front, colours, marks)
        _value(panels["value"], front, colours, interval)
        count = f"{len(front):,} optimal trade-off{'s' * (len(front) != 1)}"
        within = f", within {front.gap:.3g} of the model's best" if front.gap else ""
        figure.suptitle(f"{title}: {count}{within}" if title else count + within)
    return figure


def _name(front: Front, i: int) -> str:
    name = front.objectives[i]
    name = name if len(name) < 40 else name[:38] + "…"
    return name + " (less is better)" * bool(front.signs[i] < 0)


def _pair(
    axes: Axes, front: Front, pair: tuple[int, ...], colours: Any, marks: Mapping[str, Floats]
) -> None:
    x, y = front.returns[:, pair].T
    if len(front.objectives) == 2:
        axes.plot(x, y, color="0.7", linewidth=1, zorder=1)
    axes.scatter(x, y, c=colours, s=45 if len(front) <= _MOST_LABELS else 10, zorder=2)
    last = None
    for j in range(len(front) if len(front) <= _MOST_LABELS else 0):
        place = np.array([x[j] / (np.ptp(x) or 1), y[j] / (np.ptp(y) or 1)])
        if last is None or np.abs(place - last).max() > 0.03:
            axes.annotate(str(j), (x[j], y[j]), (4, 4), textcoords="offset points", fontsize=8)
            last = place
    for (name, point), marker in zip(marks.items(), itertools.cycle("X*P"), strict=False):
        axes.scatter(
            point[pair[0]], point[pair[1]], marker=marker, color="black", s=70, label=name, zorder=3
        )
    if marks:
        axes.legend()
    axes.set(xlabel=_name(front, pair[0]), ylabel=_name(front, pair[1]))
    axes.grid(alpha=0.25)


def _simplex(axes: Axes, front: Front, colours: Any) -> None:
    cells = []
    for j, region in enumerate(front.regions()):
        corners = region @ _TRIANGLE
        centre = front.weights[j] @ _TRIANGLE
        cells.append(corners[np.argsort(np.arctan2(*(corners - centre).T))])
        if len(front) <= _MOST_LABELS and len(corners) and np.ptp(corners, axis=0).min() > 0.05:
            axes.text(centre[0], centre[1], str(j), ha="center", va="center", fontsize=8)
    width = 0.6 if len(front) < 100 else 0.1
    axes.add_collection(
        PolyCollection(cells, facecolors=colours, edgecolors="white", linewidths=width)
    )
    for name, (x, y) in zip(front.objectives, _TRIANGLE, strict=True):
        axes.text(x, y + (0.03 if y else -0.08), name[:24], ha="center")
    axes.set(
        xlim=(-0.15, 1.15), ylim=(-0.12, 0.98), aspect="equal", title="Best policy by preference"
    )
    axes.set_axis_off()


def _parallel(axes: Axes, front: Front, colours: Any, marks: Mapping[str, Floats]) -> None:
    points = np.vstack([front.returns, *marks.values()])
    gains, places = points * front.signs, np.arange(points.shape[1])
    span = np.ptp(gains, axis=0)
    heights = np.where(span > 0, (gains - gains.min(axis=0)) / np.where(span > 0, span, 1), 0.5)
    lines = [np.column_stack([places, row]) for row in heights[: len(front)]]
    axes.add_collection(
        LineCollection(lines, colors=colours, linewidths=1, alpha=min(0.9, 0.15 + 25 / len(front)))
    )
    for name, row in zip(marks, heights[len(front) :], strict=True):
        axes.plot(places, row, "k--", label=name)
    for i in places.tolist():
        axes.axvline(i, color="0.6", linewidth=0.8, zorder=0)
        for height, row in ((-0.07, gains[:, i].argmin()), (1.04, gains[:, i].argmax())):
            axes.text(
                i, height, f"{points[row, i]:.3g}", ha="center", fontsize=8, backgroundcolor="white"
            )
    if marks:
        axes.legend()
    axes.set_xticks(
        places, [name[:24] for name in front.objectives], rotation=30 * (len(places) > 7)
    )
    axes.set(
        xlim=(-0.3, places[-1] + 0.3), ylim=(-0.12, 1.12), yticks=[], ylabel="return (up is better)"
    )


def _value(
    axes: Axes, front: Front, colours: Any, interval: Callable[[Floats], tuple[float, float]] | None
) -> None:
    """The best value along the simplex's edges from each objective to the next."""
    d = len(front.objectives)
    stops = [0, 0] if d == 1 else [1, 0] if d == 2 else [*range(d), 0]

    def along(count: int) -> tuple[Floats, Floats]:
        places = np.linspace(0, len(stops) - 1, count * (len(stops) - 1) + 1)
        columns = [np.interp(places, range(len(stops)), np.equal(stops, i)) for i in range(d)]
        return places, np.column_stack(columns)

    places, weights = along(400 // len(stops))
    best = front.best(weights)
    curve = np.column_stack([places, (weights * front.signs * front.returns[best]).sum(axis=1)])
    pieces = list(np.stack([curve[:-1], curve[1:]], axis=1))
    axes.add_collection(
        LineCollection(pieces, colors=colours[best[:-1]], linewidths=2.5, capstyle="round")
    )
    if interval is not None:
        places, weights = along(max(2, 40 // len(stops)))
        lower, upper = np.array([interval(w) for w in weights]).T
        axes.fill_between(places, lower, upper, color="0.85", zorder=0, label="certified interval")
        axes.legend()
    axes.autoscale()
    names = [("only " if d < 4 else "") + front.objectives[i][:24] for i in stops]
    axes.set_xticks(range(len(stops)), names, rotation=30 * (d > 7))
    axes.set(
        xlabel="preference" if d < 3 else "preference, from each objective to the next",
        ylabel="best value",
    )
    axes.grid(alpha=0.25)
