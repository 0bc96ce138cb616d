"""Writing `report.html`, for a study or for one trained agent or solved model."""

import errno
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl

from morl_agents.report.images import STYLE
from morl_envs._support.files import write_atomically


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
    path = Path(folder)
    if not path.is_dir():
        raise FileNotFoundError(
            errno.ENOENT,
            "no such folder; give the --out of compare, train, solve or fit",
            str(folder),
        )
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        # The page shows such names in full, in the browser's own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        # Each kind is imported only when needed: a study's page does not wait for the planners.
        if (path / "study.json").exists():
            if len(preferences) or plan:
                raise ValueError(f"{folder} holds a study, whose page takes no weights and no plan")
            from morl_agents.report.study_page import study_page

            page = study_page(path)
        else:
            from morl_agents.report.run_page import run_page

            page = run_page(path, preferences, plan)
    with write_atomically(path / "report.html") as file:
        file.write(page.encode())
    return path / "report.html"
