"""What `train`, `solve` and `fit` print of a run."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import morl_agents as ma
from morl_agents.cli.output import MOST_ROWS, named, print_json, print_table, text_of
from morl_envs._support.progress import progress_bar

if TYPE_CHECKING:
    from morl_agents.runs.run import Run


def finish(run: "Run", out: Path | None, as_json: bool) -> None:
    """Write a run's files and print its summary."""
    with progress_bar(not as_json, "Planning (a first run compiles its kernels)"):
        front, model, certificate = run.front, run.model, run.certificate
        written = [] if out is None else run.write(out)
    if as_json:
        facts: dict[str, Any] = {"objectives": front.objectives, "front": front.returns}
        facts |= {key: getattr(front, key) for key in ("weights", "gap", "complete")}
        facts |= {key: getattr(model, key) for key in ("minimize", "gamma", "horizon")}
        if run.agent is not None:
            facts |= {"steps": run.agent.steps, "certificate": None}
        if isinstance(certificate, ma.Certificate) and math.isfinite(certificate.gap):
            keys = ("gap", "delta", "informative", "assumptions")
            facts["certificate"] = {key: getattr(certificate, key) for key in keys}
        if run.logged_returns is not None:
            facts["logged_returns"] = run.logged_returns
        print_json(facts)
        return
    horizon = f", horizon {model.horizon}" if model.horizon else ""
    samples = "" if run.agent is None else f", {run.agent.steps:,} samples"
    ends = f" ({model.terminal.sum():,} terminal)" * bool(model.terminal.any())
    size = f"{model.n_states:,} states{ends}, {model.n_actions:,} actions"
    print(f"{text_of(run.title)}: {size}, gamma {model.gamma:g}{horizon}{samples}")
    _print_front(run)
    if run.logged_returns is not None:
        print(f"The logged behaviour earns {named(run, run.logged_returns)}.")
    if certificate is not None:
        print(certificate_text(run))
    if written:
        print(f"Wrote {', '.join(written)} to {out}")


def certificate_text(run: "Run") -> str:
    """The certificate, or what is missing for one, with the options that would help."""
    certificate = run.certificate
    if isinstance(certificate, ValueError):
        cause, _, cure = str(certificate).rpartition("; ")
        option = "--return-bounds" if "return" in cure else "--reward-bounds"
        cure = f"give {option} NAME=LOW,HIGH" if "bounds" in cure else cure
        return f"No certificate: {cause}; {cure}."
    if certificate is None or certificate.informative:
        return str(certificate or "")
    more = "--logged-actions-only" if run.logged_returns is not None else "--epsilon"
    return f"{certificate}\n  options that help: {more}, --deterministic, --return-bounds"


def _print_front(run: "Run") -> None:
    front = run.front
    remark = "" if run.agent is None else ", as estimated"
    print(f"\n{len(front):,} optimal trade-off{'s' * (len(front) != 1)}{remark}:\n")
    count = len(front) if len(front) <= MOST_ROWS else 20
    shown = np.linspace(0, len(front) - 1, count).round().astype(int)
    if len(front.objectives) == 2:
        heading, regions = f"best for a weight on {front.objectives[0]} of", front.regions()
        served = [f"{regions[j][:, 0].min():.4f} to {regions[j][:, 0].max():.4f}" for j in shown]
    else:
        heading = "best around the preference"
        served = [",".join(f"{w:.3f}" for w in front.weights[j]) for j in shown]
    names = [name + " (min)" * (name in run.model.minimize) for name in front.objectives]
    rows = [[j, *front.returns[j].tolist(), text] for j, text in zip(shown, served, strict=True)]
    print_table([["#", *names, heading], *rows])
    if len(shown) < len(front):
        print(f"  ({len(shown)} of {len(front):,} shown; --out and --json give all)")
    print()
    if not front.complete:
        print(
            f"The search stopped at its limit, with a proven gap of {front.gap:.4g} on the "
            "model. morl query still answers any one preference exactly."
        )
    elif front.gap:
        print(f"The list's gap: no preference loses more than {front.gap:.4g} on the model.")
