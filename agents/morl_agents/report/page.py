"""Writing `report.html`, for a study or for one trained agent or solved model."""

import errno
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl

from morl_agents.report.figures import STYLE
from morl_agents.studies.store import Store

_OWN_FIGURES = re.compile(r"(overview|\d+-.*-(learning|fronts))\.(pdf|png)")


def write_report(
    folder: str | os.PathLike[str],
    *,
    preferences: Sequence[Sequence[float]] = (),
    plan: bool = False,
) -> Path:
    """Write `report.html` and `figures/` in a folder of `compare`, `train`, `solve` or `fit`.

    Args:
        folder: the `--out` of that command. A study need not have finished.
        preferences: weights that a run's page must be able to show. It opens at the first.
        plan: on the page of a log, also show the front that is planned on its frequencies.

    Returns:
        The path of the page.

    Raises:
        FileNotFoundError: if there is no such folder.
        ValueError: if the folder holds no run or study, or a damaged one; or if `preferences`
            do not suit it.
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
            if len(preferences) or plan:
                raise ValueError(f"{folder} holds a study, whose page takes no weights and no plan")
            from morl_agents.report.study_page import study_page

            page = study_page(store)
        else:
            from morl_agents.report.run_page import run_page

            page = run_page(store.folder, preferences, plan)
    store.write_text("report.html", page)
    return store.folder / "report.html"


def remove_figures(folder: Path) -> None:
    """Delete a study's figures, since those of an earlier spec may not be overwritten."""
    for file in (folder / "figures").glob("*"):
        if _OWN_FIGURES.fullmatch(file.name):
            file.unlink()
