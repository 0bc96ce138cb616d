"""Measure the two papers' claims, and write each panel's figure and numbers.

python scripts/paper_claims.py                     # all, and docs/images/claims.png
python scripts/paper_claims.py regret --out claims # claims/regret.pdf and claims/regret.csv
"""

import argparse
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import morl_agents as ma
import morl_envs as me
from morl_envs.envs.random_momdp import random_momdp
from morl_envs.tables.write import write_csv

SEEDS = range(5)
GAMMA = 0.9
EPISODES = 3000


class Curve(NamedTuple):
    label: str
    x: np.ndarray
    runs: np.ndarray
    """(seeds, points)."""
    fitted: slice | None = None
    """The points that the log-log slope is fitted to."""


class Panel(NamedTuple):
    title: str
    across: str
    up: str
    measure: Callable[[], list[Curve]]
    scales: tuple[str, str] = ("log", "log")
    limits: tuple[float, float] | None = None


def evi_error(seed: int, samples=1000, sweeps=200, d=3, count=32) -> float:
    """The largest error of w·Q over the pairs and `count` preferences."""
    model = random_momdp(
        20, 5, d, successors=3, horizon=None, gamma=GAMMA, step_rewards=False, seed=seed
    )
    W = me.sample_preferences(d, count, seed)
    options = {"rewards": model.rewards, "preferences": W, "iterations": sweeps, "seed": seed}
    agent = ma.ModelBasedEVI(me.TabularEnv(model), **options).learn(samples)
    exact = me.envelope_value_iteration(model, W, iterations=400)
    return float(np.abs(np.einsum("sand,nd->san", agent.Q - exact, W)).max())


def evi_against(name: str, values, fitted: slice | None = slice(None), **fixed) -> list[Curve]:
    runs = [[evi_error(seed, **fixed, **{name: int(v)}) for v in values] for seed in SEEDS]
    return [Curve("largest error", values, np.array(runs), fitted)]


@cache
def regret(kind, seed: int, d: int, **options) -> np.ndarray:
    model = random_momdp(20, 5, d, seed=seed)
    draws = np.random.default_rng(seed).random((EPISODES, d))
    W, meter, env = (
        draws / draws.sum(axis=1, keepdims=True),
        ma.RegretMeter(model),
        me.TabularEnv(model),
    )
    if kind is ma.BestFixedPolicy:
        agent = kind(env, model, W, seed=seed)
    else:
        agent = kind(env, rewards=model.rewards, seed=seed, **options)
    agent.learn(preferences=W, callback=meter)
    return meter.regrets.cumsum()


def regret_by_agent() -> list[Curve]:
    agents = {
        "MO-UCBVI": (ma.MOUCBVI, {}),
        "best fixed policy": (ma.BestFixedPolicy, {}),
        "Q-learning": (ma.OptimisticQLearning, {}),
        "printed bonus": (ma.MOUCBVI, {"bonus": "paper", "planned_episodes": EPISODES}),
    }
    at, curves = np.unique(np.geomspace(10, EPISODES, 30).astype(int)), []
    for label, (kind, options) in agents.items():
        runs = [regret(kind, seed, 15, **options)[at - 1] for seed in SEEDS]
        curves.append(Curve(label, at, np.array(runs), slice(-7, None)))
    return curves


def regret_by_objectives() -> list[Curve]:
    at = np.linspace(1, EPISODES, 60).astype(int)
    return [
        Curve(f"d = {d}", at, np.array([regret(ma.MOUCBVI, seed, d)[at - 1] for seed in SEEDS]))
        for d in (1, 5, 15, 20, 30)
    ]


@cache
def explorer_curves() -> list[Curve]:
    """The default rule's loss, that of the printed algorithms, and the default's certified gap."""
    at, runs = np.array([30, 100, 300, 1000, 3000]), []
    for seed in SEEDS:
        model = random_momdp(20, 5, 3, successors=3, seed=seed)
        W = me.sample_preferences(3, 40, seed)
        optimal = me.solve(model, W).value
        ours, printed = (
            ma.PreferenceFreeExplorer(
                me.TabularEnv(model), rewards=model.rewards, seed=seed, **options
            )
            for options in ({}, {"bonus": "paper", "planned_episodes": int(at[-1])})
        )
        points = []
        for more in np.diff(at, prepend=0):
            loss = ma.utility_loss(ours.learn(more), model, W).mean
            printed.learn(more)
            played = [me.evaluate(model, printed.mixture_policy(w).on(model)) @ w for w in W]
            points.append([loss, np.mean(optimal - played), ours.certificate().gap])
        runs.append(points)
    default, algorithms, gap = np.moveaxis(np.array(runs), 2, 0)
    return [
        Curve("default", at, default, slice(None)),
        Curve("Algorithms 3 and 4", at, algorithms, slice(None)),
        Curve("default", at, gap, slice(-3, None)),
    ]


PANELS = {
    "evi-samples": Panel(
        "EVI against samples N", "N", "error of Q",
        lambda: evi_against("samples", 10 ** np.arange(1, 8)),
    ),
    "evi-sweeps": Panel(
        "EVI against sweeps T", "T", "error of Q",
        lambda: evi_against("sweeps", np.arange(0, 130, 10), None, samples=10**6),
        scales=("linear", "log"),
    ),
    "evi-objectives": Panel(
        "EVI against objectives d", "d", "error of Q",
        lambda: evi_against("d", 2 ** np.arange(1, 7)), limits=(3e-3, 1),
    ),
    "evi-preferences": Panel(
        "EVI against the number of preferences", "preferences", "error of Q",
        lambda: evi_against("count", 4 ** np.arange(6)), limits=(3e-3, 1),
    ),
    "regret": Panel("Regret against episodes K", "K", "regret", regret_by_agent),
    "regret-objectives": Panel(
        "MO-UCBVI's regret against K, for d objectives", "K", "regret", regret_by_objectives,
        scales=("linear", "linear"),
    ),
    "explorer-loss": Panel(
        "Explorer's loss against episodes K", "K", "loss", lambda: explorer_curves()[:2]
    ),
    "explorer-gap": Panel(
        "Explorer's certified gap against K", "K", "gap", lambda: explorer_curves()[2:]
    ),
}  # fmt: skip


def slope_of(curve: Curve) -> str:
    if curve.fitted is None:
        return ""
    x, mean = curve.x[curve.fitted], curve.runs.mean(axis=0)[curve.fitted]
    return f", slope {np.polyfit(np.log(x), np.log(mean), 1)[0]:.2f}"


def draw(axes: Axes, panel: Panel, curves: list[Curve]) -> None:
    """The mean over seeds, with their range."""
    axes.set(title=panel.title, xlabel=panel.across, ylabel=panel.up)
    axes.set(xscale=panel.scales[0], yscale=panel.scales[1])
    for curve in curves:
        x, runs, label = curve.x, curve.runs, curve.label + slope_of(curve)
        axes.plot(x, runs.mean(axis=0), "o-" if len(x) < 20 else "-", markersize=3, label=label)
        axes.fill_between(x, runs.min(axis=0), runs.max(axis=0), alpha=0.15)
        if len(x) < 7 and x[-1] < 100:
            axes.set_xticks(x, map(str, x))
            axes.set_xticks([], minor=True)
    if panel.limits:
        axes.set_ylim(*panel.limits)
    axes.legend(fontsize=8)
    axes.grid(alpha=0.25)


def write_panel(name: str, folder: Path) -> list[Curve]:
    """Measure a panel, print its ends, and write its figure and each point of each seed."""
    panel, rows = PANELS[name], []
    curves = panel.measure()
    for curve in curves:
        x, mean = curve.x, curve.runs.mean(axis=0)
        ends = f"{mean[0]:.3g} at {x[0]} to {mean[-1]:.3g} at {x[-1]}"
        print(f"{panel.title}: {curve.label}: {ends}{slope_of(curve)}", flush=True)
        for seed, run in zip(SEEDS, curve.runs.tolist(), strict=True):
            rows += [[curve.label, seed, *point] for point in zip(x.tolist(), run, strict=True)]
    write_csv(folder / f"{name}.csv", ["curve", "seed", panel.across, panel.up], rows)
    figure = Figure(figsize=(5, 3.4), layout="constrained")
    draw(figure.subplots(), panel, curves)
    figure.savefig(folder / f"{name}.pdf")
    return curves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("panels", nargs="*", help=f"any of {', '.join(PANELS)}; all by default")
    parser.add_argument("--out", type=Path, default=Path("runs/claims"), help="a folder")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.panels if name not in PANELS]:
        parser.error(f"there is no panel {unknown[0]!r}; choose from {', '.join(PANELS)}")
    measured = {name: write_panel(name, arguments.out) for name in arguments.panels or PANELS}
    if not arguments.panels:
        figure = Figure(figsize=(10, 13), layout="constrained")
        for axes, (name, curves) in zip(figure.subplots(4, 2).flat, measured.items(), strict=True):
            draw(axes, PANELS[name], curves)
        figure.savefig(Path(__file__).parents[1] / "docs/images/claims.png", dpi=85)


if __name__ == "__main__":
    main()
