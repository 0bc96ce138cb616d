"""Saving a figure for papers, and cutting it into panels that a narrow page can stack."""

import base64
import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image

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
    "pdf.fonttype": 42,
}
_DPI = 180
# More points make a PDF slow to write and to open, so they become an image within it.
_MOST_VECTOR_POINTS = 1_000


class Panel(NamedTuple):
    title: str
    box: Bbox
    """The part of the figure that it takes, in inches from the lower left."""


def write_figure(figure: Figure, folder: Path, name: str) -> Image.Image:
    """Write the PDF and the PNG, and return the picture."""
    for points in figure.findobj(PathCollection):
        points.set_rasterized(len(np.asarray(points.get_offsets())) > _MOST_VECTOR_POINTS)
    with write_atomically(folder / "figures" / f"{name}.pdf") as file:
        figure.savefig(file, format="pdf", dpi=2 * _DPI, metadata={"CreationDate": None})
    figure.set_dpi(_DPI)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    picture = Image.frombytes("RGBA", size, pixels).convert("RGB")
    with write_atomically(folder / "figures" / f"{name}.png") as file:
        picture.save(file, "png", compress_level=2, dpi=(_DPI, _DPI))
    return picture


def save_figure(figure: Figure, panels: list[Panel], folder: Path, name: str) -> dict[str, Any]:
    """Write a figure's files, and return its panels as images that a page can hold."""
    picture = write_figure(figure, folder, name)
    images = [
        {"title": title, "inches": float(box.width), "source": _cut_out(picture, box)}
        for title, box in panels
    ]
    return {"name": name, "panels": images}


def _cut_out(picture: Image.Image, box: Bbox) -> str:
    left, bottom, right, top = (round(edge * _DPI) for edge in box.extents)
    part = picture.crop((left, picture.height - top, right, picture.height - bottom))
    # A palette makes the page a third of the size.
    part.quantize(method=Image.Quantize.MAXCOVERAGE).save(file := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
