"""The discount, horizon, start and objectives of a result, each with where it came from."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

import morl_envs as me
from morl_envs._support.text import label_text

_MOST_STARTS = 4


class Term(NamedTuple):
    label: str
    text: str
    source: str


def terms_of(model: "me.MOMDP", sources: Mapping[str, str]) -> dict[str, Term]:
    """The terms by their keys in `sources`. What a caller gave is shown as the option for it."""
    names = (name + " (minimised)" * (name in model.minimize) for name in model.objectives)
    texts = {
        "gamma": ("discount", f"gamma {model.gamma:.10g}"),
        "horizon": ("horizon", f"{model.horizon:,} steps" if model.horizon else "none"),
        "start": ("start", _start_text(start_of(model))),
        "objectives": ("objectives", ", ".join(names)),
    }
    found = {key: sources.get(key, "not recorded") for key in texts}
    return {
        key: Term(label, text, f"--{key}" if found[key] == "given" else found[key])
        for key, (label, text) in texts.items()
    }


def start_of(model: "me.MOMDP") -> dict[str, float]:
    """The chance of each state in which an episode can start."""
    starts = np.flatnonzero(model.initial).tolist()
    return {label_text(model.states[state]): float(model.initial[state]) for state in starts}


def _start_text(chances: dict[str, float]) -> str:
    if len(chances) > _MOST_STARTS:
        return f"any of {len(chances):,} states"
    if len(chances) == 1:
        return next(iter(chances))
    return ", ".join(f"{state} {100 * chance:.3g}%" for state, chance in chances.items())
