"""The discount, horizon, start and objectives of a result, each with where it came from."""

from collections.abc import Iterable, Mapping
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
    objectives = zip(model.objectives, model.signs, strict=True)
    return written_terms(model.gamma, model.horizon, start_text(model), objectives, sources)


def written_terms(
    gamma: float,
    horizon: int | None,
    start: str,
    objectives: Iterable[tuple[str, float]],
    sources: Mapping[str, str],
) -> dict[str, Term]:
    """The same without a model. Each objective is its name and its sign."""
    names = (name + " (minimised)" * bool(sign < 0) for name, sign in objectives)
    texts = {
        "gamma": ("discount", f"gamma {gamma:.10g}"),
        "horizon": ("horizon", f"{horizon:,} steps" if horizon else "none"),
        "start": ("start", start),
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


def start_text(model: "me.MOMDP") -> str:
    chances = start_of(model)
    if len(chances) > _MOST_STARTS:
        return f"any of {len(chances):,} states"
    if len(chances) == 1:
        return next(iter(chances))
    return ", ".join(f"{state} {100 * chance:.3g}%" for state, chance in chances.items())
