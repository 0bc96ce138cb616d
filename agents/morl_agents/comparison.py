"""`compare`: run a study, and write its report."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from morl_agents.report.page import write_report
from morl_agents.runs.outputs import locked
from morl_agents.runs.run import STUDY_FILE
from morl_agents.studies.folder import StudyFolder
from morl_agents.studies.spec import read_spec
from morl_agents.studies.study import Study
from morl_agents.studies.tables import steps_table
from morl_envs._support import checks


@dataclass(frozen=True)
class Comparison:
    """What `compare` found.

    Attributes:
        report: the path of `report.html`.
        rows: the rows of `results.csv`, as `pandas.DataFrame` takes them.
        failures: the `environment`, `agent`, `seed`, `error` and `traceback` of each failed run.
        table: each agent's steps to each quality, as text.
    """

    report: Path
    rows: list[dict[str, Any]] = field(repr=False)
    failures: list[dict[str, Any]] = field(repr=False)
    table: str = field(repr=False)


def compare(
    spec: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Comparison:
    """Run every agent of a TOML spec on every environment and seed, and write the report.

    Runs that `out` already holds are kept, and those that failed are tried again.

    Args:
        spec: the path of the spec.
        out: the study's folder.
        jobs: how many processes to run on.
        scheduler: the address of a Dask scheduler to run on instead.
        progress: is given a line of text after each run.

    Returns:
        The report's path, the scores, and the runs that failed.

    Raises:
        ValueError, TypeError: for a mistake in the spec or the arguments, before anything runs;
            or if another command is writing to `out`.
        ImportError: if a baseline's library, or a module that the spec names, is missing.
        OSError: if the spec cannot be read, or the scheduler does not answer.
    """
    jobs = checks.whole_number("jobs", jobs)
    file, folder = Path(spec), StudyFolder(out)
    study, text = read_spec(file)
    folder.require_ours(file, text)
    before = _last_written(folder)
    with locked(folder.path):
        if _last_written(folder) != before and (folder.read("study") or {}).get("spec") != text:
            raise ValueError(
                f"another command has just written its study to {folder.path}; choose another out"
            )
        Study(study, file, folder, progress or (lambda line: None)).run(text, jobs, scheduler)
        report, results = write_report(folder.path), folder.results()
    return Comparison(report, results.rows(), results.failures, steps_table(results))


def _last_written(folder: StudyFolder) -> list[int]:
    """When a command last began and last finished a study here."""
    files = folder.path / STUDY_FILE, folder.path / "report.html"
    return [file.stat().st_mtime_ns for file in files if file.exists()]
