"""Writing `report.html`, for a study or for one trained agent or solved model."""

import errno
import os
import re
import warnings
from pathlib import Path

import matplotlib as mpl

from morl_agents.report.figures import STYLE
from morl_agents.studies.store import Store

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
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        # The page shows such names in full, in the browser's own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        # Each kind is imported only when needed: a study's page does not wait for the planners.
        if (store.folder / "study.json").exists():
            from morl_agents.report.study_page import study_page

            page = study_page(store)
        else:
            from morl_agents.report.run_page import run_page

            page = run_page(store.folder)
    store.write_text("report.html", page)
    return store.folder / "report.html"


def remove_figures(folder: Path) -> None:
    """Delete a study's figures, since those of an earlier spec may not be overwritten."""
    for file in (folder / "figures").glob("*"):
        if _OWN_FIGURES.fullmatch(file.name):
            file.unlink()
