"""A small study from start to report, in CPU time and as a multiple of its own training."""

import csv
import tempfile
from pathlib import Path

from benchmarks.measuring import duration, show
from benchmarks.startup import Installation

SPEC = """
seeds = 3
steps = 3000
checkpoints = 4
[[environments]]
id = "deep-sea-treasure-v0"
gamma = 0.99
[[environments]]
id = "morl_envs/Inventory-v0"
[[agents]]
name = "explorer"
"""


def run() -> None:
    with tempfile.TemporaryDirectory() as home:
        installation = Installation(Path(home), writable=True)
        Path(home, "study.toml").write_text(SPEC)
        # The first call compiles the kernels. The command's time includes that of its workers.
        _, whole = (installation.morl("compare study.toml --out out") for _ in range(2))
        with Path(home, "out", "results.csv").open(encoding="utf-8-sig") as file:
            ends = [row for row in csv.DictReader(file) if row["checkpoint"] == row["budget"]]
    training = sum(float(row["cpu_seconds"]) for row in ends)
    ratio = f"{duration(whole):>8} over {duration(training)}: {whole / training:5.1f}×"
    show("the explorer, 2 environments, 3 seeds", ratio)
