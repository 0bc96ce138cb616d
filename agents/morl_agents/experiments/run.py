"""One run, as a worker does it: from an exam and a trial to a record of plain data."""

import contextlib
import io
import threading
import traceback
from importlib import metadata
from typing import Any

import numpy as np

from morl_agents.experiments.contestant import Log, Trial
from morl_agents.experiments.lookup import find_contestant
from morl_agents.experiments.meter import global_generators_kept
from morl_agents.experiments.scoring import Exam

_PACKAGES = ("morl-envs", "gymnasium", "mo-gymnasium", "numpy", "scipy", "numba")
_PACKAGES_OF = {
    "sb3": ("torch", "stable-baselines3"),
    "morl-baselines": ("torch", "morl-baselines"),
}
# Runs use the process's random generators and CPU clock, which a Dask worker's threads share.
_one_at_a_time = threading.Lock()


def run_trial(exam: Exam, trial: Trial) -> dict[str, Any]:
    """The run's scores, or its error. Nothing that an agent raises escapes."""
    with _one_at_a_time, quietly():
        try:
            contestant = find_contestant(trial.agent)
            with global_generators_kept():
                log = Log(exam, trial)
                contestant.run(exam, trial, log)
        except (Exception, SystemExit) as error:
            return failure(error)
    assert log.returns is not None, "every run ends with a score"
    points, played = np.unique(log.returns, axis=0, return_inverse=True)
    return contestant.remarks(exam, trial) | {
        "rows": log.rows,
        "cut_short": log.rows[-1]["checkpoint"] < trial.checkpoints[-1],
        "returns": points.tolist(),
        "played": played.ravel()[: len(played) - exam.n_corners].tolist(),
        "versions": versions_for(trial.agent),
    }


def failure(error: BaseException) -> dict[str, Any]:
    return {
        "error": f"{type(error).__name__}: {' '.join(str(error).split())}",
        "traceback": "".join(traceback.format_exception(error)),
    }


def quietly() -> contextlib.AbstractContextManager[Any]:
    """morl-baselines prints its every decision, whatever it is told."""
    return contextlib.redirect_stdout(io.StringIO())


def versions_for(agent: str) -> dict[str, str]:
    """The versions of the packages that decide this agent's results."""
    found = {}
    for package in (*_PACKAGES, *_PACKAGES_OF.get(agent.partition("/")[0], ())):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
