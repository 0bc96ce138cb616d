"""Running a comparison from its spec to its report."""

import contextlib
import os
import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from morl_agents.experiments import plan, workers
from morl_agents.experiments.lookup import importing_from
from morl_agents.experiments.plan import PlannedRun
from morl_agents.experiments.results import read_results
from morl_agents.experiments.running import failure, run_trial, versions_for
from morl_agents.experiments.scoring import ModelScorer
from morl_agents.experiments.spec import Spec, read_spec
from morl_agents.experiments.store import FORMAT, Store
from morl_agents.report.page import remove_figures, write_report
from morl_agents.report.problem import describe_front
from morl_envs._support import checks

# The files that are made from the stored runs.
_DERIVED = ("results.csv", "summary.csv", "failures.csv", "report.html")


@dataclass(frozen=True)
class Comparison:
    """What `compare` found.

    Attributes:
        report: the path of `report.html`.
        rows: the rows of `results.csv`, as `pandas.DataFrame` takes them.
        failures: the `environment`, `agent`, `seed`, `error` and `traceback` of each failed run.
    """

    report: Path
    rows: list[dict[str, Any]] = field(repr=False)
    failures: list[dict[str, Any]] = field(repr=False)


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
        ValueError, TypeError: for a mistake in the spec or the arguments, before anything runs.
        ImportError: if a baseline's library, or a module that the spec names, is missing.
        OSError: if the spec cannot be read, or the scheduler does not answer.
    """
    jobs = checks.whole_number("jobs", jobs)
    (study, text), say = read_spec(Path(spec)), progress or (lambda line: None)
    store = _open(out, Path(spec))
    folders = Path(spec).resolve().parent, Path.cwd().resolve()
    with contextlib.ExitStack() as stack:
        stack.enter_context(importing_from(*folders))
        runs = plan.list_runs(study)
        # Two labels may stand for the very same run.
        pending = list({run.key: run for run in runs if not store.finished(run.key)}.values())
        client = stack.enter_context(workers.connect(scheduler)) if scheduler else None
        scorers = plan.prepare_scorers(study, pending, store, say)
        _begin(store, study, text, runs, scorers)
        say(f"{len(pending):,} of {len(runs):,} runs to do")

        work = [partial(run_trial, scorers[run.environment.label], run.trial) for run in pending]
        if client is None:
            finished = workers.on_processes(work, jobs)
        else:
            if work and not client.nthreads():
                say(f"Waiting for a worker to join {scheduler}")
            finished = workers.on_dask(work, client, plan.own_modules(study, folders))
        stack.callback(finished.close)
        for count, (index, result) in enumerate(finished, len(runs) - len(pending) + 1):
            run = pending[index]
            record = failure(result) if isinstance(result, BaseException) else result
            store.write(f"runs/{run.key}", record)
            say(f"[{count}/{len(runs)}] {_outcome(run, record)}")
    results = read_results(store)
    return Comparison(write_report(store.folder), results.rows(), results.failures)


def _open(out: str | os.PathLike[str], spec: Path) -> Store:
    store = Store(out)
    if store.folder.exists() and not store.folder.is_dir():
        raise ValueError(f"out: {store.folder} is a file; give a folder")
    if not (store.folder / "study.json").exists():
        for name in (*_DERIVED, "spec.toml", "versions.json"):
            if (file := store.folder / name).exists() and not file.samefile(spec):
                raise ValueError(
                    f"out: {store.folder} holds a {name} that is not a study's; give another folder"
                )
    return store


def _begin(
    store: Store,
    spec: Spec,
    text: str,
    runs: list[PlannedRun],
    scorers: dict[str, ModelScorer],
) -> None:
    """Record the spec and its runs, and delete what was derived from an earlier spec."""
    environments = {entry.label: plan.environment_key(entry) for entry in spec.environments}
    for label, scorer in scorers.items():
        front = describe_front(scorer.problem.model, scorer.front)
        store.write(f"environments/{environments[label]}", front | scorer.description())
    versions = {"python": platform.python_version()}
    for agent in spec.agents:
        versions |= versions_for(agent.name)
    labels, agents = list(environments), [agent.label for agent in spec.agents]
    listed = [
        {"key": r.key, "environment": r.environment.label, "agent": r.agent.label}
        | {"seed": r.trial.seed, "budget": r.trial.checkpoints[-1], "cpu_limit": r.trial.cpu_limit}
        for r in sorted(
            runs, key=lambda r: (labels.index(r.environment.label), agents.index(r.agent.label))
        )
    ]
    manifest = {"format": FORMAT, "title": spec.title, "spec": text, "versions": versions}
    manifest |= {"environments": environments, "agents": agents, "runs": listed}
    manifest["names"] = {entry.label: entry.names for entry in spec.environments}
    if store.read("study") != manifest:
        for name in _DERIVED:
            (store.folder / name).unlink(missing_ok=True)
        remove_figures(store.folder)
    store.write("study", manifest, indent=1)
    store.write("versions", versions, indent=1)
    store.write_text("spec.toml", text)


def _outcome(run: PlannedRun, record: dict[str, Any]) -> str:
    name = f"{run.agent.label} on {run.environment.label}, seed {run.trial.seed}"
    if "error" in record:
        return f"{name} failed: {record['error']}"
    last = record["rows"][-1]
    return (
        f"{name}: worst loss {last['max_utility_loss']:.3g} after {last['steps']:,} steps and "
        f"{last['cpu_seconds']:.1f} s{' (cut short)' if record['cut_short'] else ''}"
    )
