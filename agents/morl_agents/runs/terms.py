"""The discount, horizon, start and objectives of a result, each with where it came from."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

import morl_envs as me
from morl_agents.runs.result import Term, Terms
from morl_envs._support.text import counted, label_text

if TYPE_CHECKING:
    from morl_agents.runs.run import Run

__all__ = ["Term", "start_text", "terms_of", "written_terms"]

_MOST_STARTS = 4
_RESETS = "the environment's resets"
_GIVEN = ("given", "the start option", "the objectives option")


def terms_of(run: "Run") -> Terms:
    """The problem that a run is for."""
    source, sources = run.source, run.sources
    if run.kind == "measured":
        start, start_words = {}, "any that it draws"
        sources["start"] = _RESETS
    else:
        start, start_words = _start_of(run.model), start_text(run.model)
        if run.kind == "counts" and not run.agent.experience.start_is_declared:
            sources["start"] = _RESETS
    objectives = list(zip(source.objectives, source.signs, strict=True))
    described = written_terms(source.gamma, source.horizon, start_words, objectives, sources)
    minimize = [name for name, sign in objectives if sign < 0]
    return Terms(list(source.objectives), minimize, source.gamma, source.horizon, start, described)


def written_terms(
    gamma: float,
    horizon: int | None,
    start: str,
    objectives: Iterable[tuple[str, float]],
    sources: Mapping[str, str],
) -> dict[str, Term]:
    """The terms in words, by their keys in `sources`. Each objective is its name and its sign.

    What the user gave is shown as the option for it.
    """
    names = (f"{name} (minimised)" if sign < 0 else name for name, sign in objectives)
    texts = {
        "gamma": ("discount", f"gamma {gamma:.10g}"),
        "horizon": ("horizon", counted(horizon, "step") if horizon else "none"),
        "start": ("start", start),
        "objectives": ("objectives", ", ".join(names)),
    }
    found = {key: sources.get(key, "not recorded") for key in texts}
    return {
        key: Term(label, text, f"--{key}" if found[key] in _GIVEN else found[key])
        for key, (label, text) in texts.items()
    }


def start_text(model: "me.MOMDP") -> str:
    chances = _start_of(model)
    if len(chances) > _MOST_STARTS:
        return f"any of {len(chances):,} states"
    if len(chances) == 1:
        return next(iter(chances))
    return ", ".join(f"{state} {100 * chance:.3g}%" for state, chance in chances.items())


def _start_of(model: "me.MOMDP") -> dict[str, float]:
    starts = np.flatnonzero(model.initial).tolist()
    return {label_text(model.states[state]): float(model.initial[state]) for state in starts}
