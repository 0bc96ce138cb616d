"""One run, as a worker does it: from a scorer and a trial to a record of plain data."""

import contextlib
import io
import threading
import traceback
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import numpy as np

from morl_agents.studies.baselines.registry import BASELINES
from morl_agents.studies.budget import global_generators_kept
from morl_agents.studies.lookup import find_runner
from morl_agents.studies.scoring import Scorer
from morl_agents.studies.trial import LearningCurve, Trial

_PACKAGES = ("morl-envs", "gymnasium", "mo-gymnasium", "numpy", "scipy", "numba")
_PACKAGES_OF = {
    "sb3": ("torch", "stable-baselines3"),
    "morl-baselines": ("torch", "morl-baselines"),
}
# Runs use the process's random generators and CPU clock, which a Dask worker's threads share.
_one_at_a_time = threading.Lock()


def run_trial(scorer: Scorer, trial: Trial) -> dict[str, Any]:
    """The run's scores, or its error. Nothing that an agent raises escapes."""
    with _one_at_a_time, isolated():
        try:
            runner = find_runner(trial.agent)
            curve = LearningCurve(scorer, trial)
            runner.run(scorer, trial, curve)
        except (Exception, SystemExit) as error:
            return failure(error)
    points, played = np.unique(curve.returns, axis=0, return_inverse=True)
    return runner.remarks(scorer, trial) | {
        "rows": curve.rows,
        "cut_short": curve.rows[-1]["checkpoint"] < trial.checkpoints[-1],
        "returns": points.tolist(),
        "played": played.ravel()[: len(played) - scorer.n_corners].tolist(),
        "pareto_method": is_pareto_method(trial),
        "versions": versions_for(trial.agent),
    }


def is_pareto_method(trial: Trial) -> bool:
    """Whether it is scored on a front of its own, beyond the policies for the preferences."""
    return trial.pareto or (trial.agent in BASELINES and BASELINES[trial.agent].pareto)


def failure(error: BaseException) -> dict[str, Any]:
    return {
        "error": f"{type(error).__name__}: {' '.join(str(error).split())}",
        "traceback": "".join(traceback.format_exception(error)),
    }


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Keep an agent from printing, as morl-baselines does, and from moving global generators."""
    with contextlib.redirect_stdout(io.StringIO()), global_generators_kept():
        yield


def versions_for(agent: str) -> dict[str, str]:
    """The versions of the packages that decide this agent's results."""
    found = {}
    for package in (*_PACKAGES, *_PACKAGES_OF.get(agent.partition("/")[0], ())):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
