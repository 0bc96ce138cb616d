"""Running a comparison from its spec to its report."""

import contextlib
import os
import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from morl_agents.report.page import remove_figures, write_report
from morl_agents.report.problem import describe_front
from morl_agents.studies import plan, search, workers
from morl_agents.studies.lookup import importing_from
from morl_agents.studies.model_scoring import ModelScorer
from morl_agents.studies.plan import PlannedRun
from morl_agents.studies.results import read_results
from morl_agents.studies.running import failure, is_pareto_method, run_trial, versions_for
from morl_agents.studies.scoring import Scorer
from morl_agents.studies.spec import EnvironmentSpec, Spec, read_spec
from morl_agents.studies.store import FORMAT, Store
from morl_envs._support import checks

# The files that are made from the stored runs.
_DERIVED = ("results.csv", "summary.csv", "failures.csv", "search.csv", "report.html")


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
    study, text = read_spec(Path(spec))
    store, folders = _open(out, Path(spec)), (Path(spec).resolve().parent, Path.cwd().resolve())
    say = progress or (lambda line: None)
    with importing_from(*folders), contextlib.ExitStack() as stack:
        plan.check_environments(study)
        runs, contests = plan.list_runs(study, {}), list(search.list_candidates(study))
        modules = plan.own_modules(study, folders)
        if not _keeps_earlier_release(store, text, modules, say):
            client = stack.enter_context(workers.connect(scheduler)) if scheduler else None
            session = _Session(store, jobs, client, modules, say)
            searched = session.run_search(contests, runs)
            chosen = {
                (r["environment"], r["agent"]): r["settings"] for r in searched if r["chosen"]
            }
            runs = plan.list_runs(study, chosen) if chosen else runs
            session.prepare(runs)
            session.describe(study, runs)
            _write_manifest(store, study, text, runs, searched)
            session.execute(runs, "runs")
    results = read_results(store)
    return Comparison(write_report(store.folder), results.rows(), results.failures)


@dataclass
class _Session:
    """One call of `compare`: where its runs go, and the scorers that it has made so far."""

    store: Store
    jobs: int
    client: Any
    modules: list[Path]
    say: Callable[[str], None]
    scorers: dict[str, Scorer] = field(default_factory=dict)

    def pending(self, runs: list[PlannedRun]) -> list[PlannedRun]:
        """Those not stored yet, each once: two labels may stand for the very same run."""
        return list({run.key: run for run in runs if not self.store.finished(run.key)}.values())

    def scorer(self, entry: EnvironmentSpec) -> Scorer:
        if entry.label not in self.scorers:
            self.say(f"Solving {entry.label}")
            self.scorers[entry.label] = plan.make_scorer(entry)
        return self.scorers[entry.label]

    def prepare(self, runs: list[PlannedRun]) -> None:
        """Make each pending run's scorer, and its agent once for each choice of settings."""
        pending = self.pending(runs)
        distinct = {
            (r.environment.label, r.agent.label, repr(r.trial.settings)): r for r in pending
        }
        for run in distinct.values():
            plan.dry_run(run, self.scorer(run.environment))

    def run_search(
        self, contests: list[list[search.Candidate]], later: list[PlannedRun]
    ) -> list[dict[str, Any]]:
        """Run and rank the candidates, once the `later` runs are known to have no mistake."""
        trials = [run for rivals in contests for candidate in rivals for run in candidate]
        if self.pending(trials):
            self.prepare([*trials, *later])
            self.execute(trials, "runs of the search")
        return [record for rivals in contests for record in search.rank(rivals, self.store)]

    def describe(self, spec: Spec, runs: list[PlannedRun]) -> None:
        """Store what the report needs to know of each environment that is new or has work left."""
        names = {
            entry.label: f"environments/{plan.environment_key(entry)}"
            for entry in spec.environments
        }
        for entry in spec.environments:
            if not self.store.read(names[entry.label]):
                self.scorer(entry)
        for label, scorer in self.scorers.items():
            description = scorer.description()
            if isinstance(scorer, ModelScorer):
                description |= describe_front(scorer.model, scorer.front)
                # With chance the Pareto front is huge, so it is sought only for a Pareto method.
                trials = [run.trial for run in runs if run.environment.label == label]
                if scorer.problem.deterministic or any(map(is_pareto_method, trials)):
                    description["pareto"] = scorer.pareto_description()
            self.store.write(names[label], description)

    def execute(self, runs: list[PlannedRun], noun: str) -> None:
        pending = self.pending(runs)
        self.say(f"{len(pending):,} of {len(runs):,} {noun} to do")
        work = [partial(run_trial, self.scorer(run.environment), run.trial) for run in pending]
        if self.client is None:
            finished = workers.on_processes(work, self.jobs)
        else:
            if work and not self.client.nthreads():
                self.say(f"Waiting for a worker to join {self.client.scheduler.address}")
            finished = workers.on_dask(work, self.client, self.modules)
        with contextlib.closing(finished):
            for count, (index, result) in enumerate(finished, len(runs) - len(pending) + 1):
                record = failure(result) if isinstance(result, BaseException) else result
                self.store.write(f"runs/{pending[index].key}", record)
                self.say(f"[{count}/{len(runs)}] {_outcome(pending[index], record)}")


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


def _keeps_earlier_release(
    store: Store, text: str, modules: list[Path], say: Callable[[str], None]
) -> bool:
    """Whether the folder holds this very study, finished by another release. It says so.

    A release can change an agent, so runs of two releases are never mixed in one study.
    """
    manifest = store.read("study") or {}
    now = versions_for("").get("morl-envs")
    if (then := manifest.get("versions", {}).get("morl-envs", now)) == now:
        return False
    runs = manifest["runs"]
    # A user's module may have been edited since, which only the runs' keys would show.
    if manifest["spec"] == text and not modules and all(store.finished(r["key"]) for r in runs):
        say(f"0 of {len(runs):,} runs to do: morl-envs {then} did them. For {now}, give a new out")
        return True
    say(
        f"The runs of morl-envs {then} are not mixed with those of {now}, so all are repeated. "
        "Their files stay in runs/"
    )
    return False


def _write_manifest(
    store: Store, spec: Spec, text: str, runs: list[PlannedRun], searched: list[dict[str, Any]]
) -> None:
    """Record the spec and its runs, and delete what was derived from an earlier spec."""
    environments = {entry.label: plan.environment_key(entry) for entry in spec.environments}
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
    manifest["search"] = searched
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
    score = f"expected utility {last['expected_utility']:.4g}"
    if "max_utility_loss" in last:
        score = f"worst loss {last['max_utility_loss']:.3g}"
    return (
        f"{name}: {score} after {last['steps']:,} steps and "
        f"{last['cpu_seconds']:.1f} s{' (cut short)' if record['cut_short'] else ''}"
    )
