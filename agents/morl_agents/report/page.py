"""Writing `report.html`, for a study or for one trained agent or solved model."""

import errno
import math
import os
import warnings
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl

from morl_agents.report.figures import STYLE
from morl_agents.runs.run import STUDY_FILE
from morl_envs._support.files import write_atomically

# Each may use those before it.
_SCRIPTS = ("dom", "table", "chart", "weights", "policy", "agents", "explorer", "main")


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
        if (path / STUDY_FILE).exists():
            if len(preferences) or plan:
                raise ValueError(f"{folder} holds a study, whose page takes no weights and no plan")
            from morl_agents.report.study_page import study_page

            page = _render("study.html", study_page(path))
        else:
            from morl_agents.report.run_page import run_page

            page = _render("run.html", run_page(path, preferences, plan))
    with write_atomically(path / "report.html") as file:
        file.write(page.encode())
    return path / "report.html"


def _render(template: str, variables: dict[str, Any]) -> str:
    """The page, with its style and scripts inside it. The variable `data` goes to the scripts."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("morl_agents.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "figures": _significant,
        "whole": lambda value: f"{round(value):,}",
        "exactly": lambda value: f"{value:.15g}",
    }
    assets = resources.files("morl_agents.report") / "templates"
    style = (assets / "report.css").read_text("utf-8")
    script = "\n".join((assets / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    return environment.get_template(template).render(style=style, script=script, **variables)


def _significant(value: float, digits: int = 3) -> str:
    """A number for a table, to `digits` significant figures and with no needless exponent."""
    if float(value).is_integer() and abs(value) < 1e9:
        return f"{int(value):,}".replace("-", "−")
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits}g}".replace("-", "−", value < 0)
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    return f"{value:,.{decimals}f}".replace("-", "−")
