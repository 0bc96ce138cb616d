"""Redraw the pictures of docs/environments.md, and count the points on each exact front.

python scripts/draw_environments.py [--out docs/images/fronts]
"""

import argparse
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imsave

import morl_envs as me
from morl_envs.envs import SUITE

# At its default of 15 objectives this front can be neither listed nor drawn.
ARGUMENTS: dict[str, dict[str, Any]] = {"RandomMOMDP": {"n_objectives": 2}}
# On a plot, the policies of these fronts hide one another.
TABULATED = ("HardBasic", "HardTree")


def plot_table(front: me.Front) -> Figure:
    """A row for each policy and a column for each objective."""
    rows, columns = front.returns.shape
    figure = Figure(figsize=(2 + 0.8 * columns, 1.6 + 0.3 * rows), layout="constrained")
    axes = figure.subplots()
    axes.imshow(front.returns, cmap="Blues", aspect="auto", vmin=0, alpha=0.6)
    for (row, column), value in np.ndenumerate(front.returns):
        axes.text(column, row, f"{value:.3f}", ha="center", va="center")
    axes.set(
        xticks=range(columns), xticklabels=front.objectives, yticks=range(rows), ylabel="policy"
    )
    return figure


def draw(env_id: str, folder: Path) -> None:
    name = gym.spec(env_id).name
    arguments = ARGUMENTS.get(name, {})
    env = gym.make(env_id, **arguments)
    front = me.coverage_set(env.get_wrapper_attr("model"))
    print(f"{name}: {len(front.returns)} points, gap {front.gap:g}")
    title = ", ".join([name, *(f"{key}={value}" for key, value in arguments.items())])
    if name in TABULATED:
        figure = plot_table(front)
        figure.suptitle(f"{title}\nreturns of {len(front.returns)} policies; higher is better")
    else:
        figure = me.plot_front(front, title=title)
    figure.savefig(folder / f"{name}.png", dpi=80)
    if "rgb_array" in env.metadata["render_modes"]:
        env = gym.make(env_id, render_mode="rgb_array")
        env.reset(seed=0)
        imsave(folder / f"{name}-frame.png", np.asarray(env.render()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path(__file__).parents[1] / "docs/images/fronts"
    )
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)
    for env_id in SUITE:
        draw(env_id, folder)


if __name__ == "__main__":
    main()
