"""The time and peak memory of advice from a large panel or log, and from a tenth of it.

python scripts/benchmark_logs.py [--rows 10000000] [--panel]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import morl_agents as ma

STATES, ACTIONS, SUCCESSORS, EPISODE_LENGTH = 1000, 5, 8, 50
EPISODES_AT_A_TIME = 4000
MONTHS = np.datetime64("2020-01") + np.arange(EPISODE_LENGTH)
PANEL = {"state": ["grade", "site", "load"], "bands": {"load": list(range(10, 100, 10))}}


def write_log(path: Path, rows: int, as_panel: bool) -> None:
    """Random play on a random model, with text labels and rewards that rarely repeat.

    A panel has dates, three columns for the state and no next state, and its rows are shuffled.
    """
    rng = np.random.default_rng(0)
    successors = rng.integers(STATES, size=(STATES, ACTIONS, SUCCESSORS))
    means = rng.uniform(1, 9, (STATES, ACTIONS, 2))
    state_names = pa.array([f"machine state {i}" for i in range(STATES)])
    action_names = pa.array([f"action {i}" for i in range(ACTIONS)])
    episodes = -(-rows // EPISODE_LENGTH)
    with path.open("wb") as file:
        for first in range(0, episodes, EPISODES_AT_A_TIME):
            count = min(EPISODES_AT_A_TIME, episodes - first)
            action = rng.integers(ACTIONS, size=(count, EPISODE_LENGTH))
            state = np.zeros((count, EPISODE_LENGTH + 1), np.int64)
            for step in range(EPISODE_LENGTH):
                drawn = rng.integers(SUCCESSORS, size=count)
                state[:, step + 1] = successors[state[:, step], action[:, step], drawn]
            reward = means[state[:, :-1], action].reshape(-1, 2)
            reward = (reward + rng.uniform(-1, 1, reward.shape)).round(6)
            columns = {
                "episode": np.repeat(first + np.arange(count), EPISODE_LENGTH),
                "state": state_names.take(state[:, :-1].ravel()),
                "action": action_names.take(action.ravel()),
                "next_state": state_names.take(state[:, 1:].ravel()),
                "output": reward[:, 0],
                "cost": reward[:, 1],
            }
            table = pa.table(columns)
            if as_panel:
                del columns["state"], columns["next_state"]
                columns["episode"] = np.char.add("unit ", columns["episode"].astype(str))
                columns["step"] = np.tile(MONTHS.astype("datetime64[D]"), count)
                grade, site, load = np.unravel_index(state[:, :-1].ravel(), (10, 10, 10))
                columns |= {
                    "grade": grade,
                    "site": site,
                    "load": 10 * load + reward[:, 0].round(2) % 9,
                }
                table = pa.table(columns).take(rng.permutation(len(reward)))
            options = pyarrow.csv.WriteOptions(include_header=first == 0)
            pyarrow.csv.write_csv(table, file, options)


def measure(path: Path, as_panel: bool) -> tuple[float, float]:
    """CPU seconds to read, fit and advise once, and the whole process's peak gigabytes."""
    # Imports and compiling take the same time for any log, so they are done beforehand.
    tiny = {"state": ["a"] * 10, "action": ["b"] * 10, "next_state": ["a"] * 10, "x": [1.0] * 10}
    ma.fit(tiny).recommend([1])
    began = time.process_time()
    ma.fit(path, gamma=0.95, minimize=["cost"], **(PANEL if as_panel else {})).recommend([1, 1])
    seconds = time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--panel", action="store_true", help="a raw panel, not a log")
    arguments = parser.parse_args()
    rows, as_panel = arguments.rows, arguments.panel
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        for size in (rows // 10, rows):
            write_log(path, size, as_panel)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                seconds, gigabytes = fresh.submit(measure, path, as_panel).result()
            megabytes = path.stat().st_size / 1e6
            print(f"{size:>11,} rows, {megabytes:4.0f} MB: {seconds:5.1f} s, {gigabytes:.2f} GB")
            results.append(seconds)
    print(f"ten times the rows took {results[1] / results[0]:.1f} times as long")


if __name__ == "__main__":
    main()
