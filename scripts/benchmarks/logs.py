"""`fit` on a million rows of CSV, against `pyarrow.csv.read_csv` of the same file."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

import morl_agents as ma
import morl_envs as me
from benchmarks.measuring import best_in_turns, duration, show, timed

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


def fit(path: Path, as_panel: bool) -> Any:
    with warnings.catch_warnings(action="ignore", category=me.TableWarning):
        return ma.fit(path, gamma=0.95, minimize=["cost"], **(PANEL if as_panel else {}))


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        for work, as_panel in (("a log of transitions", False), ("a shuffled panel", True)):
            write_log(path, 1_000_000, as_panel)
            (ours, _), (parsing, _) = best_in_turns(
                lambda as_panel=as_panel: timed(fit, path, as_panel),
                lambda: timed(pyarrow.csv.read_csv, path),
            )
            show(
                work, f"{duration(ours)}, {ours / parsing:.1f} times read_csv's {duration(parsing)}"
            )
