"""From a spec to its stored runs: list them, name every mistake, search for settings, and run.

The user's modules are imported only in worker processes. So a study always runs the code that is
on disk, even from a notebook, and knows which files each run has imported.
"""

import contextlib
import itertools
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from msgspec import structs

from morl_agents.studies import benchmarks, sources, workers
from morl_agents.studies.folder import FORMAT, Record, StudyFolder, key_of
from morl_agents.studies.learner import Learner
from morl_agents.studies.problem import define_problem
from morl_agents.studies.runner import (
    BASELINES,
    Run,
    Trial,
    check_agent_name,
    failure,
    find_learner,
    isolated,
    run_trial,
)
from morl_agents.studies.scoring import Scorer, make_scorer
from morl_agents.studies.sources import Sources
from morl_agents.studies.spec import AgentSpec, EnvironmentSpec, SearchSpec, Settings, Spec, naming
from morl_agents.studies.workers import Job
from morl_envs.simulation.workers import dask_client

# Renaming repeats no run, and a trial's checkpoints already hold the budget.
_NOT_KEYED = ("label", "objectives", "actions", "steps", "first_checkpoint")
_FIRST_SEARCH_SEED = 1_000_000


@dataclass(frozen=True)
class PlannedRun:
    key: str
    environment: EnvironmentSpec
    agent: AgentSpec
    trial: Trial
    keeps_agent: bool

    @property
    def packages(self) -> tuple[str, ...]:
        """The user's own that it names."""
        return sources.packages_in(self.environment.id, self.agent.name)


Candidate = list[PlannedRun]
"""The runs of one choice of settings, one for each of the search's seeds."""


class Study:
    """One call of `compare`.

    Args:
        spec: what to run.
        file: the spec's. Modules beside it, and in the working directory, can be imported.
        folder: where the runs are stored.
        say: is given lines of progress.
    """

    def __init__(
        self, spec: Spec, file: Path, folder: StudyFolder, say: Callable[[str], None]
    ) -> None:
        self._spec, self._folder, self._say = spec, folder, say
        self._home = file.resolve().parent
        self._module_folders = self._home, Path.cwd().resolve()
        self._scorers: dict[str, Scorer] = {}
        self._descriptions: dict[str, Record] = {}
        self._imported: Sources = {}
        self._tried: set[str] = set()

    def run(self, text: str, jobs: int, scheduler: str | None) -> None:
        """Do the runs that the folder lacks. `text` is the spec's."""
        for agent in self._spec.agents:
            with naming(f"agent {agent.label}"):
                check_agent_name(agent.name)
        if self._keeps_earlier_release(text):
            return
        with sources.importing_from(*self._module_folders), contextlib.ExitStack() as stack:
            self._processes = stack.enter_context(contextlib.closing(workers.Processes(jobs)))
            self._client = stack.enter_context(dask_client(scheduler)) if scheduler else None
            self._describe_environments()
            contests = list(self.candidates())
            searches = [run for rivals in contests for candidate in rivals for run in candidate]
            if self._pending(searches):
                self._try_building([*searches, *self.scored_runs([])])
                self._execute(searches, "runs of the search")
            searched = [record for rivals in contests for record in self._rank(rivals)]
            runs = self.scored_runs(searched)
            self._try_building(runs)
            self._write_manifest(text, runs, searched)
            self._execute(runs, "runs")

    def scored_runs(self, searched: list[Record]) -> list[PlannedRun]:
        """With the settings that the search chose."""
        chosen = {(r["environment"], r["agent"]): r["settings"] for r in searched if r["chosen"]}
        spec, runs = self._spec, []
        for entry, agent in spec.pairs():
            settings = chosen.get((entry.label, agent.label), agent.settings_for(entry))
            scheduled = BASELINES.get(agent.name, Learner).scheduled
            for budget in spec.budgets_for(entry, agent, scheduled):
                checkpoints = spec.checkpoints_for(entry, budget)
                runs += [
                    self._planned(entry, agent, settings, seed, checkpoints, spec.keep_agents)
                    for seed in spec.seeds_for(agent)
                ]
        return runs

    def candidates(self) -> Iterator[list[Candidate]]:
        """The rival candidates of each agent on each environment. The spec's own come first."""
        spec, search = self._spec, self._spec.search or SearchSpec()
        for entry, agent in spec.pairs():
            settings, scored = agent.settings_for(entry), set(spec.seeds_for(agent))
            if agent.search is not None:
                changed = [settings | change for change in agent.search]
            else:
                # A baseline's own alternatives never override what the spec sets.
                offered = BASELINES.get(agent.name, Learner).alternatives if spec.search else ()
                changed = [change | settings for change in offered]
            tried = [settings, *changed]
            distinct = [choice for i, choice in enumerate(tried) if choice not in tried[:i]]
            if len(distinct) == 1:
                continue
            unscored = (seed for seed in itertools.count(_FIRST_SEARCH_SEED) if seed not in scored)
            seeds = list(itertools.islice(unscored, search.seeds))
            budget = spec.budgets_for(entry, agent, False)[0]
            end = [min(budget, search.steps or budget)]
            yield [
                [self._planned(entry, agent, choice, seed, end, False) for seed in seeds]
                for choice in distinct
            ]

    def _planned(
        self,
        entry: EnvironmentSpec,
        agent: AgentSpec,
        settings: Settings,
        seed: int,
        checkpoints: list[int],
        keeps_agent: bool,
    ) -> PlannedRun:
        limit = agent.cpu_limit or self._spec.cpu_limit
        trial = Trial(
            agent.name, settings, seed, checkpoints, limit, agent.known_rewards, agent.pareto
        )
        # The optimum stands for the data that an environment reads, which no source shows.
        optimum = f"{self._optimum(entry.label) or 0:.6g}"
        code = sources.versions_for(agent.name)
        key = key_of(_environment_key(entry), optimum, asdict(trial), code)
        return PlannedRun(key, entry, agent, trial, keeps_agent)

    def _optimum(self, label: str) -> Any:
        return self._descriptions.get(label, {}).get("optimal", {}).get("expected_utility")

    def _rank(self, rivals: list[Candidate]) -> list[Record]:
        """A record of each candidate. The first with the highest expected utility is chosen."""
        records: list[Record] = []
        for runs in rivals:
            stored = [self._folder.read(f"runs/{run.key}") or {} for run in runs]
            utilities = [run["rows"][-1]["expected_utility"] for run in stored if "rows" in run]
            records.append(
                {
                    "environment": runs[0].environment.label,
                    "agent": runs[0].agent.label,
                    "settings": runs[0].trial.settings,
                    "seeds": [run.trial.seed for run in runs],
                    "steps": runs[0].trial.checkpoints[-1],
                    "expected_utility": fmean(utilities) if len(utilities) == len(runs) else None,
                    "error": next((run["error"] for run in stored if "error" in run), None),
                }
            )
        finished = [record for record in records if record["expected_utility"] is not None]
        best = max(finished, key=lambda record: record["expected_utility"], default=records[0])
        return [record | {"chosen": record is best} for record in records]

    def _describe_environments(self) -> None:
        """Solve each environment, unless it is a library's and its description is stored."""
        unsolved = []
        for entry in self._spec.environments:
            stored = self._folder.read(f"environments/{_environment_key(entry)}")
            lacks_front = stored and self._has_pareto_method(entry) and not stored["pareto"]
            if stored and not stored["is_users"] and not lacks_front:
                self._descriptions[entry.label] = stored
            else:
                unsolved.append(entry)
        self._solve(unsolved)

    def _solve(self, entries: Sequence[EnvironmentSpec]) -> None:
        jobs = []
        for entry in entries:
            self._say(f"Solving {entry.label}")
            # An id that only this process has registered goes to the worker with its recipe.
            work = partial(
                _solved, entry, gym.registry.get(entry.id), self._has_pareto_method(entry)
            )
            jobs.append(Job(work, sources.packages_in(entry.id)))
        for entry, (scorer, description, imported) in zip(entries, self._all(jobs), strict=True):
            self._scorers[entry.label], self._descriptions[entry.label] = scorer, description
            self._imported |= imported

    def _has_pareto_method(self, entry: EnvironmentSpec) -> bool:
        if self._spec.benchmark:  # Its published runs' IGD is against the front that it always has.
            return False
        agents = [agent for other, agent in self._spec.pairs() if other is entry]
        return any(a.pareto or BASELINES.get(a.name, Learner).pareto for a in agents)

    def _try_building(self, runs: list[PlannedRun]) -> None:
        """Make each pending run's agent once, so that a bad setting is named before any run."""
        pending = self._pending(runs)
        unsolved = {r.environment.label: r.environment for r in pending}
        self._solve([entry for label, entry in unsolved.items() if label not in self._scorers])
        jobs = []
        for run in pending:
            place = f"agent {run.agent.label} on {run.environment.label}"
            if (choice := f"{place} {run.trial.settings}") not in self._tried:
                self._tried.add(choice)
                work = partial(_built, self._scorers[run.environment.label], run, place)
                jobs.append(Job(work, run.packages))
        for imported in self._all(jobs):
            self._imported |= imported

    def _all(self, jobs: list[Job]) -> list[Any]:
        """The jobs' results in order, from local processes. An error is raised here."""
        results = {}
        with contextlib.closing(self._processes.run(jobs)) as finished:
            for index, result in finished:
                if isinstance(result, BaseException):
                    raise result
                results[index] = result
        return [results[index] for index in range(len(jobs))]

    def _pending(self, runs: list[PlannedRun]) -> list[PlannedRun]:
        """Those to do, each once: two labels may stand for the very same run.

        They go seed by seed, so that a study that is stopped early has a little of everything.
        """
        pending = {run.key: run for run in runs if not self._is_stored(run)}
        return sorted(pending.values(), key=lambda run: (run.packages, run.trial.seed))

    def _is_stored(self, run: PlannedRun) -> bool:
        stored = self._folder.read(f"runs/{run.key}") or {}
        has_agent = not run.keeps_agent or (self._folder.path / "agents" / run.key).is_dir()
        return (
            "rows" in stored and has_agent and sources.are_unchanged(stored["sources"], self._home)
        )

    def _execute(self, runs: list[PlannedRun], noun: str) -> None:
        pending = self._pending(runs)
        self._say(f"{len(pending):,} of {len(runs):,} {noun} to do")
        for run in pending:  # A run of code that has since changed must not outlast an interrupt.
            (self._folder.path / "runs" / f"{run.key}.json").unlink(missing_ok=True)
        jobs = [
            Job(partial(_trained, self._scorers[run.environment.label], run), run.packages)
            for run in pending
        ]
        if self._client is None:
            finished, sent = self._processes.run(jobs), None
        else:
            if jobs and not self._client.nthreads():
                self._say(f"Waiting for a worker to join {self._client.scheduler.address}")
            modules = sources.modules_in(self._imported, self._module_folders)
            finished = workers.on_dask(jobs, self._client, modules)
            # A worker's paths mean nothing here, so its runs depend on all that it was sent.
            files = [file for module in modules for file in module.rglob("*.py")]
            sent = {str(file): sources.digest_of(file) or "" for file in files} | self._imported
        with contextlib.closing(finished):
            for count, (index, result) in enumerate(finished, len(runs) - len(pending) + 1):
                run = pending[index]
                record = failure(result) if isinstance(result, BaseException) else result
                for name, content in record.pop("files", {}).items():
                    self._folder.write_bytes(f"agents/{run.key}/{name}", content)
                imported = record.get("sources", {}) if sent is None else sent
                record["sources"] = sources.relative_to(imported, self._home)
                self._folder.write(f"runs/{run.key}", record)
                self._say(f"[{count}/{len(runs)}] {_outcome(run, record)}")

    def _write_manifest(self, text: str, runs: list[PlannedRun], searched: list[Record]) -> None:
        spec, folder = self._spec, self._folder
        versions = {"python": platform.python_version()} | sources.versions_for()
        for agent in spec.agents:
            versions |= sources.versions_for(agent.name)
        keys = {entry.label: _environment_key(entry) for entry in spec.environments}
        manifest: Record = {
            "title": spec.title,
            "spec": text,
            "versions": versions,
            "benchmark": None,
            "environments": keys,
            "names": {entry.label: entry.names for entry in spec.environments},
            "agents": [agent.label for agent in spec.agents],
            "search": searched,
            "runs": list(map(_listed, runs)),
        }
        if spec.benchmark:
            optima = {label: self._optimum(label) for label in keys}
            added = benchmarks.copy_published(spec.benchmark, folder, optima, manifest["agents"])
            manifest |= {
                name: manifest[name] + added[name] for name in ("agents", "search", "runs")
            }
            manifest["benchmark"] = added["benchmark"]
        for label, key in keys.items():
            folder.write(f"environments/{key}", self._descriptions[label])
        folder.write_manifest(manifest)

    def _keeps_earlier_release(self, text: str) -> bool:
        """Whether the folder holds this very study, finished by another release. It says so.

        A release can change an agent, so runs of two releases are never mixed in one study.
        """
        manifest = self._folder.read("study")
        if manifest is None:
            return False
        now, then = sources.versions_for().get("morl-envs"), manifest["versions"].get("morl-envs")
        if manifest["format"] == FORMAT and then == now:
            return False
        runs = [self._folder.read(f"runs/{run['key']}") or {} for run in manifest["runs"]]
        names = [*(e.id for e in self._spec.environments), *(a.name for a in self._spec.agents)]
        # A user's module may have been edited since.
        is_same = manifest["spec"] == text and not sources.packages_in(*names)
        if is_same and all("rows" in run for run in runs):
            self._say(
                f"0 of {len(runs):,} runs to do: morl-envs {then} did them. "
                f"For {now}, give a new out"
            )
            return True
        self._say(
            f"The runs of morl-envs {then} are not mixed with those of {now}, so all are repeated. "
            "Their files stay in runs/"
        )
        return False


# The three jobs, as a worker does them.


def _solved(
    entry: EnvironmentSpec, recipe: EnvSpec | None, has_pareto_method: bool
) -> tuple[Scorer, Record, Sources]:
    with naming(f"environment {entry.label}"), isolated():
        scorer = make_scorer(entry, define_problem(entry, recipe))
        description = scorer.description(has_pareto_method)
    imported = sources.imported_sources(sources.packages_in(entry.id))
    is_library = entry.id.startswith("morl_envs/") or not (imported or recipe)
    return scorer, description | {"is_users": not is_library}, imported


def _built(scorer: Scorer, run: PlannedRun, place: str) -> Sources:
    with naming(place), isolated():
        try:
            trial = Run(scorer, run.trial)
            if run.keeps_agent and not trial.learner.can_save:
                raise ValueError("it has no save(path); give it one, or remove keep_agents")
            trial.try_building()
        except (ValueError, TypeError, ImportError):
            raise
        except Exception as error:
            raise ValueError(f"{type(error).__name__}: {error}; check its settings") from error
    return sources.imported_sources(run.packages)


def _trained(scorer: Scorer, run: PlannedRun) -> Record:
    if run.packages:  # Their text is noted now, since the user may edit them during the run.
        with isolated(), contextlib.closing(scorer.problem.make_env()):
            find_learner(run.trial.agent)
        sources.imported_sources(run.packages)
    record = run_trial(scorer, run.trial, run.keeps_agent)
    return record | {"sources": sources.imported_sources(run.packages)}


def _environment_key(entry: EnvironmentSpec) -> str:
    terms = {key: value for key, value in structs.asdict(entry).items() if key not in _NOT_KEYED}
    return key_of(terms, sources.versions_for())


def _listed(run: PlannedRun) -> Record:
    """A run as the manifest lists it."""
    return {
        "key": run.key,
        "environment": run.environment.label,
        "agent": run.agent.label,
        "seed": run.trial.seed,
        "budget": run.trial.checkpoints[-1],
        "cpu_limit": run.trial.cpu_limit,
        "settings": run.trial.settings,
        "published": False,
    }


def _outcome(run: PlannedRun, record: Record) -> str:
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
