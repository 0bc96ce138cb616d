"""A page's figures: laying out equal panels, and saving them for the page and for papers."""

import base64
import functools
import io
import math
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from fontTools import subset
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import Bbox
from PIL import Image

from morl_envs._support.arrays import Floats
from morl_envs._support.files import write_atomically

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
    # TrueType, as publishers ask. Matplotlib 3.11 reads the second setting for a PDF too, and
    # without it embeds a font twice wherever a character such as † is used.
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
}
_DPI = 180
# More points make a PDF slow to write and to open, so they become an image within it.
_MOST_VECTOR_POINTS = 1_000
# In inches. A panel fits a phone at about its true size.
_WIDTH, _HEIGHT, _TITLE, _LEGEND_ROW = 3.5, 2.6, 0.25, 0.18
_LETTER, _AXIS_LABEL, _PAD = 0.085, 0.22, 0.12
_LEGEND_LINE, _LEGEND_LETTER = 0.55, 0.062
_COLUMNS = 3
_COMMON_CHARACTERS = bytes(range(32, 127)).decode() + "−†‡§…"


class Panel(NamedTuple):
    title: str
    box: Bbox
    """The part of the figure that it takes, in inches from the lower left."""


class Grid:
    """A figure of equal panels. Draw on each of `axes`, and then call `finished`.

    Panels and labels are placed by rule, since a layout engine would draw everything twice.
    """

    def __init__(self, titles: list[str], legend: Sequence[Line2D] = ()) -> None:
        columns = 2 if len(titles) == 4 else min(len(titles), _COLUMNS)
        cell = _HEIGHT + (_TITLE if any(titles) else 0)
        labels = [str(line.get_label()) for line in legend]
        entry = _LEGEND_LINE + _LEGEND_LETTER * max(map(len, labels), default=0)
        legend_columns = max(1, int(_WIDTH * columns / entry))
        height = cell * math.ceil(len(titles) / columns)
        height += _LEGEND_ROW * (math.ceil(len(legend) / legend_columns) + bool(legend) / 2)
        self._figure = figure = Figure(figsize=(_WIDTH * columns, height))
        self.panels = []
        for index, title in enumerate(titles):
            row, column = divmod(index, columns)
            box = Bbox.from_bounds(_WIDTH * column, height - cell * (row + 1), _WIDTH, _HEIGHT)
            self.panels.append(Panel(title, box))
            # The title is outside the panel's box, as a page shows it in its own text.
            place = (box.x0 + _PAD) / figure.get_figwidth(), (box.y1 + 0.06) / height
            figure.text(*place, shortened(title, 42), fontsize=10)
        self.axes = [figure.add_axes((0, 0, 1, 1)) for _ in titles]
        if legend:
            figure.legend(
                legend, labels, loc="lower center", ncols=legend_columns, frameon=False,
                fontsize=8, handlelength=3, columnspacing=1,
            )  # fmt: skip

    def finished(self) -> Figure:
        """The figure, in which each plot leaves the room that its ticks need."""
        inches = self._figure.dpi_scale_trans
        for axes, (_, box) in zip(self.axes, self.panels, strict=True):
            plot = Bbox.from_extents(*box.extents + _margins(axes) * [1, 1, -1, -1])
            axes.set_position(plot.transformed(inches - self._figure.transFigure))
            across, up = plot.get_points().mean(axis=0)
            axes.xaxis.set_label_coords(across, box.y0 + _AXIS_LABEL, inches)
            axes.yaxis.set_label_coords(box.x0 + _AXIS_LABEL - 0.02, up, inches)
        for text in self._figure.findobj(Text):
            if set(text.get_text()).issubset(_COMMON_CHARACTERS):
                font = text.get_fontproperties()
                font.set_file(_small_font(font_manager.findfont(font.copy())))
        return self._figure


def write_pdf(figure: Figure, path: Path) -> None:
    for points in figure.findobj(PathCollection):
        points.set_rasterized(len(np.asarray(points.get_offsets())) > _MOST_VECTOR_POINTS)
    with write_atomically(path) as file:
        figure.savefig(file, format="pdf", dpi=2 * _DPI, metadata={"CreationDate": None})


def write_figure(figure: Figure, folder: Path, name: str) -> Image.Image:
    """Write the PDF and the PNG, and return the picture."""
    write_pdf(figure, folder / "figures" / f"{name}.pdf")
    figure.set_dpi(_DPI)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    picture = Image.frombytes("RGBA", size, pixels).convert("RGB")
    with write_atomically(folder / "figures" / f"{name}.png") as file:
        picture.save(file, "png", compress_level=2, dpi=(_DPI, _DPI))
    return picture


def write_grid(grid: Grid, folder: Path, name: str) -> dict[str, Any]:
    """Write a grid's files, and return its panels as images that a narrow page can stack."""
    picture = write_figure(grid.finished(), folder, name)
    images = [
        {"title": title, "inches": float(box.width), "source": _cut_out(picture, box)}
        for title, box in grid.panels
    ]
    return {"name": name, "panels": images}


def shortened(name: str, width: int) -> str:
    """A name on one line of at most `width` letters."""
    line = "".join(letter if letter.isprintable() else " " for letter in name)
    return line if len(line) <= width else line[: width - 1] + "…"


def _margins(axes: Axes) -> Floats:
    """Fix the ticks, and return the room for them: left, bottom, right and top, in inches."""
    left = _LETTER * _fix_ticks(axes.yaxis, lambda _: 6) + _PAD
    left += _AXIS_LABEL * bool(axes.get_ylabel())
    room = _WIDTH - left - 2 * _PAD
    across = _LETTER * _fix_ticks(axes.xaxis, lambda letters: int(room / _LETTER / (letters + 2)))
    if axes.get_xlabel():
        return np.array([max(left, across / 2), 2 * _AXIS_LABEL + 0.05, across / 2 + 0.04, _PAD])
    # The objectives' names slant down and to the left.
    return np.array([max(left, 0.8 * across), 0.55 * across + 2 * _PAD, _PAD, _PAD])


def _fix_ticks(axis: Axis, most_for: Callable[[int], int]) -> int:
    """Label as many ticks as fit, and return the number of letters in the longest label.

    Args:
        most_for: how many labels fit, given the letters in each.
    """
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
    """Tick labels, with the digits that tell neighbours apart."""
    step = places[1] - places[0] if linear and len(places) > 1 else 0.0
    labels = []
    for place in places:
        digits = 2 + math.ceil(math.log10(abs(place) / step + 1)) if step else 6
        text = f"{place:.{digits}g}"
        if 1 <= abs(place) < 1e7:
            text = f"{float(text):,.15g}"
        labels.append("0" if abs(place) <= 1e-6 * step else text.replace("-", "−"))
    return labels


@functools.cache
def _small_font(file: str) -> Path:
    """A copy of a font with only the common characters, which is kept in Matplotlib's cache.

    Every PDF embeds a part of its font. Taking that from the whole font is slower than drawing.
    """
    whole = Path(file).read_bytes()
    name = f"{zlib.crc32(whole + _COMMON_CHARACTERS.encode()):08x}.ttf"
    path = Path(mpl.get_cachedir(), "morl-envs", name)
    if not path.is_file():
        options = subset.Options(layout_features=[], legacy_kern=True, font_number=0)
        options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
        font, subsetter = subset.load_font(io.BytesIO(whole), options), subset.Subsetter(options)
        subsetter.populate(text=_COMMON_CHARACTERS)
        subsetter.subset(font)
        with write_atomically(path) as small:
            font.save(small)
    return path


def _cut_out(picture: Image.Image, box: Bbox) -> str:
    """One panel of the picture, as the address of an image within the page."""
    left, bottom, right, top = (round(edge * _DPI) for edge in box.extents)
    part = picture.crop((left, picture.height - top, right, picture.height - bottom))
    # A palette makes the page a third of the size.
    part.quantize(method=Image.Quantize.MAXCOVERAGE).save(file := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
