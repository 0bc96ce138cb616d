"""`morl report` on a model of 5,000 states, as a share of the CPU time of `morl solve`."""

import csv
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import duration, show
from benchmarks.startup import Installation

STATES, ACTIONS, CHANCES = 5_000, 3, (0.5, 0.3, 0.2)


def write_model(path: Path, reach: int) -> None:
    """Random rewards, and successors that are at most `reach` states away."""
    rng = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["state", "action", "next_state", "probability", "gain", "cost"])
        for state, action in np.ndindex(STATES, ACTIONS):
            rewards = rng.random(2).round(3)
            moves = rng.choice(2 * reach, len(CHANCES), replace=False) - reach
            for move, chance in zip(moves, CHANCES, strict=True):
                table.writerow([state, action, (state + move) % STATES, chance, *rewards])


def run() -> None:
    with tempfile.TemporaryDirectory() as home:
        new = Installation(Path(home), writable=True)
        solve = "solve model.csv --gamma 0.9 --minimize cost --start 0 --out run"
        write_model(Path(home, "model.csv"), 3)
        new.morl(solve)  # This one compiles.
        for name, reach in (("nearby successors", 3), ("successors anywhere", STATES // 2)):
            write_model(Path(home, "model.csv"), reach)
            solving, reporting = new.morl(solve), new.morl("report run")
            times = f"{duration(reporting):>8} over {duration(solving)}"
            show(name, f"{times}: {reporting / solving:5.2f}×")
