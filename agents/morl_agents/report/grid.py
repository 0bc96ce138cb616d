"""A figure of equal panels. They are placed by rule, since a layout engine would draw twice."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from morl_agents.report.images import Panel
from morl_envs._support.arrays import Floats

# In inches. A panel fits a phone at about its true size.
_WIDTH, _HEIGHT, _TITLE, _LEGEND_ROW = 3.5, 2.6, 0.25, 0.18
_LETTER, _AXIS_LABEL, _PAD = 0.085, 0.22, 0.12
_LEGEND_LINE, _LEGEND_LETTER = 0.55, 0.062
_COLUMNS = 3


class Grid:
    """Draw on each of `axes`, and then call `finished`."""

    def __init__(self, titles: list[str], legend: Sequence[Line2D] = ()) -> None:
        columns = 2 if len(titles) == 4 else min(len(titles), _COLUMNS)
        cell = _HEIGHT + (_TITLE if any(titles) else 0)
        labels = [str(line.get_label()) for line in legend]
        entry = _LEGEND_LINE + _LEGEND_LETTER * max(map(len, labels), default=0)
        legend_columns = max(1, int(_WIDTH * columns / entry))
        height = cell * math.ceil(len(titles) / columns)
        height += _LEGEND_ROW * (math.ceil(len(legend) / legend_columns) + bool(legend) / 2)
        self._figure = figure = Figure(figsize=(_WIDTH * columns, height))
        self._panels = []
        for index, title in enumerate(titles):
            row, column = divmod(index, columns)
            box = Bbox.from_bounds(_WIDTH * column, height - cell * (row + 1), _WIDTH, _HEIGHT)
            self._panels.append(Panel(title, box))
            # The title is outside the panel's box, as a page shows it in its own text.
            place = (box.x0 + _PAD) / figure.get_figwidth(), (box.y1 + 0.06) / height
            figure.text(*place, shortened(title, 42), fontsize=10)
        self.axes = [figure.add_axes((0, 0, 1, 1)) for _ in titles]
        if legend:
            figure.legend(
                legend, labels, loc="lower center", ncols=legend_columns, frameon=False,
                fontsize=8, handlelength=3, columnspacing=1,
            )  # fmt: skip

    def finished(self) -> tuple[Figure, list[Panel]]:
        """The figure and its panels, each with the room that its ticks need."""
        for axes, panel in zip(self.axes, self._panels, strict=True):
            plot = Bbox.from_extents(*panel.box.extents + _margins(axes) * [1, 1, -1, -1])
            axes.set_position(
                plot.transformed(self._figure.dpi_scale_trans - self._figure.transFigure)
            )
        return self._figure, self._panels


def shortened(name: str, width: int) -> str:
    """A name on one line of at most `width` letters."""
    line = "".join(letter if letter.isprintable() else " " for letter in name)
    return line if len(line) <= width else line[: width - 1] + "…"


def _margins(axes: Axes) -> Floats:
    """Left, bottom, right and top."""
    left = _LETTER * _fix_ticks(axes.yaxis, lambda _: 6) + _PAD
    left += _AXIS_LABEL * bool(axes.get_ylabel())
    room = _WIDTH - left - 2 * _PAD
    across = _LETTER * _fix_ticks(axes.xaxis, lambda letters: int(room / _LETTER / (letters + 2)))
    if axes.get_xlabel():
        return np.array([max(left, across / 2), 2 * _AXIS_LABEL + 0.05, across / 2 + 0.04, _PAD])
    # The objectives' names slant down and to the left.
    return np.array([max(left, 0.8 * across), 0.55 * across + 2 * _PAD, _PAD, _PAD])


def _fix_ticks(axis: Axis, most_for: Callable[[int], int]) -> int:
    """Label as many ticks as fit, and return the number of letters in the longest label."""
    axis.set_minor_locator(ticker.NullLocator())
    if isinstance(axis.get_major_locator(), ticker.FixedLocator):
        return max((len(label.get_text()) for label in axis.get_ticklabels()), default=0)
    low, high = axis.get_view_interval()
    if axis.get_scale() == "linear":
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    elif axis.get_scale() == "log" and high < 300 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    places = [float(place) for place in axis.get_majorticklocs() if low <= place <= high]
    labels = _labels(places, linear=axis.get_scale() == "linear")
    letters = max(map(len, labels), default=1)
    every = math.ceil(len(places) / max(most_for(letters), 1)) or 1
    axis.set_ticks(places[::every], labels[::every])
    return letters


def _labels(places: list[float], linear: bool) -> list[str]:
    """With the digits that tell neighbours apart."""
    step = places[1] - places[0] if linear and len(places) > 1 else 0.0
    labels = []
    for place in places:
        digits = 2 + math.ceil(math.log10(abs(place) / step + 1)) if step else 6
        text = f"{place:.{digits}g}"
        if 1 <= abs(place) < 1e7:
            text = f"{float(text):,.15g}"
        labels.append("0" if abs(place) <= 1e-6 * step else text.replace("-", "−"))
    return labels
