"""Measure the two papers' claims, print the figures, and draw docs/images/claims.png."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import morl_agents as ma
import morl_envs as me
from morl_envs.envs.random_momdp import random_momdp

SEEDS = range(5)
GAMMA = 0.9


def draw(axes: Axes, x, runs, label: str, fitted: slice | None = None) -> None:
    """The mean over seeds with their range, and the log-log slope over the `fitted` points."""
    x, runs = np.asarray(x), np.asarray(runs)
    mean, remark = runs.mean(axis=0), ""
    if fitted is not None:
        remark = f", slope {np.polyfit(np.log(x[fitted]), np.log(mean[fitted]), 1)[0]:.2f}"
    axes.plot(x, mean, "o-" if len(x) < 20 else "-", markersize=3, label=label + remark)
    if len(x) < 7 and x[-1] < 100:
        axes.set_xticks(x, map(str, x))
        axes.set_xticks([], minor=True)
    axes.fill_between(x, runs.min(axis=0), runs.max(axis=0), alpha=0.15)
    print(
        f"{axes.get_title()}: {label}: {mean[0]:.3g} at {x[0]} to {mean[-1]:.3g} at {x[-1]}{remark}"
    )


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


def evi_claims(panels) -> None:
    every = slice(None)
    for axes, (name, title, values, fixed, fitted) in zip(
        panels,
        [
            ("samples", "EVI against samples N", 10 ** np.arange(1, 8), {}, every),
            ("sweeps", "EVI against sweeps T", np.arange(0, 130, 10), {"samples": 10**6}, None),
            ("d", "EVI against objectives d", 2 ** np.arange(1, 7), {}, every),
            ("count", "EVI against the number of preferences", 4 ** np.arange(6), {}, every),
        ],
        strict=True,
    ):
        axes.set(
            title=title, yscale="log", xscale="log" if fitted else "linear", ylabel="error of Q"
        )
        runs = [[evi_error(seed, **fixed, **{name: int(v)}) for v in values] for seed in SEEDS]
        draw(axes, values, runs, "largest error", fitted)
        if name in ("d", "count"):
            axes.set_ylim(3e-3, 1)


def regret(kind, seed: int, episodes: int, d: int = 15, **options) -> np.ndarray:
    model = random_momdp(20, 5, d, seed=seed)
    draws = np.random.default_rng(seed).random((episodes, d))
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


def regret_claims(against_episodes: Axes, by_objectives: Axes) -> None:
    episodes = 3000
    agents = {
        "MO-UCBVI": (ma.MOUCBVI, {}),
        "best fixed policy": (ma.BestFixedPolicy, {}),
        "Q-learning": (ma.OptimisticQLearning, {}),
        "printed bonus": (ma.MOUCBVI, {"bonus": "paper", "planned_episodes": episodes}),
    }
    against_episodes.set(
        title="Regret against episodes K", xscale="log", yscale="log", ylabel="regret"
    )
    checkpoints = np.unique(np.geomspace(10, episodes, 30).astype(int))
    for label, (kind, options) in agents.items():
        runs = [regret(kind, seed, episodes, **options)[checkpoints - 1] for seed in SEEDS]
        draw(against_episodes, checkpoints, runs, label, slice(-7, None))
    by_objectives.set(title="MO-UCBVI's regret against K, for d objectives", ylabel="regret")
    checkpoints = np.linspace(1, episodes, 60).astype(int)
    for d in (1, 5, 15, 20, 30):
        runs = [regret(ma.MOUCBVI, seed, episodes, d)[checkpoints - 1] for seed in SEEDS]
        draw(by_objectives, checkpoints, runs, f"d = {d}")


def explorer_claims(axes: Axes, certified: Axes) -> None:
    axes.set(title="Explorer's loss against episodes K", xscale="log", yscale="log", ylabel="loss")
    certified.set(title="Explorer's certified gap against K", xscale="log", yscale="log")
    checkpoints, curves = [30, 100, 300, 1000, 3000], {"default": [], "printed": [], "gap": []}
    for seed in SEEDS:
        model = random_momdp(20, 5, 3, successors=3, seed=seed)
        W = me.sample_preferences(3, 40, seed)
        optimal = me.solve(model, W).value
        ours, printed = (
            ma.PreferenceFreeExplorer(
                me.TabularEnv(model), rewards=model.rewards, seed=seed, **options
            )
            for options in ({}, {"bonus": "paper", "planned_episodes": checkpoints[-1]})
        )
        for curve in curves.values():
            curve.append([])
        for more in np.diff(checkpoints, prepend=0):
            curves["default"][-1].append(ma.utility_loss(ours.learn(more), model, W).mean)
            curves["gap"][-1].append(ours.certificate().gap)
            printed.learn(more)
            played = [me.evaluate(model, printed.mixture_policy(w).on(model)) @ w for w in W]
            curves["printed"][-1].append(np.mean(optimal - played))
    draw(axes, checkpoints, curves["default"], "default", slice(None))
    draw(axes, checkpoints, curves["printed"], "Algorithms 3 and 4", slice(None))
    draw(certified, checkpoints, curves["gap"], "default", slice(-3, None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path(__file__).parents[1] / "docs/images/claims.png"
    )
    out = parser.parse_args().out
    figure = Figure(figsize=(10, 13), layout="constrained")
    panels = figure.subplots(4, 2).ravel()
    evi_claims(panels[:4])
    regret_claims(*panels[4:6])
    explorer_claims(*panels[6:])
    for axes, label in zip(panels, ["N", "T", "d", "preferences", "K", "K", "K", "K"], strict=True):
        axes.set_xlabel(label)
        axes.legend(fontsize=8)
        axes.grid(alpha=0.25)
    figure.savefig(out, dpi=85)


if __name__ == "__main__":
    main()
