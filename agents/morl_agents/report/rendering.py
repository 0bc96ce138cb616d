"""Filling a template, with the style and the scripts inside the page."""

import math
from importlib import resources
from typing import Any

import jinja2
import numpy as np

# Each may use those before it.
_SCRIPTS = ("dom", "table", "chart", "weights", "policy", "agents", "explorer", "main")


def render(template: str, **context: Any) -> str:
    """The page's text. The context's `data` goes to the scripts."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("morl_agents.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "figures": _figures,
        "whole": lambda value: f"{round(value):,}",
        "exactly": lambda value: f"{value:.15g}",
    }
    assets = resources.files("morl_agents.report") / "templates"
    style = (assets / "report.css").read_text("utf-8")
    script = "\n".join((assets / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    return environment.get_template(template).render(style=style, script=script, **context)


def rounded(numbers: Any, digits: int = 7) -> Any:
    """Nested lists for a page's data, without the digits that it never shows."""
    array = np.asarray(numbers, float)
    short = [float(f"{number:.{digits}g}") for number in array.ravel().tolist()]
    return np.reshape(short, array.shape).tolist()


def _figures(value: float, digits: int = 3) -> str:
    """A number for a table, to `digits` significant figures and with no needless exponent."""
    if float(value).is_integer() and abs(value) < 1e9:
        return f"{int(value):,}".replace("-", "−")
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits}g}".replace("-", "−", value < 0)
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    return f"{value:,.{decimals}f}".replace("-", "−")
