"""From a spec to its list of runs, with every mistake named before any of them starts."""

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from morl_agents.experiments.contestant import Trial
from morl_agents.experiments.lookup import find_contestant, source_file
from morl_agents.experiments.run import quietly, versions_for
from morl_agents.experiments.scoring import Exam, set_exam
from morl_agents.experiments.spec import AgentSpec, EnvironmentSpec, Spec, naming
from morl_agents.experiments.store import Store, key_of
from morl_agents.experiments.task import make_environment, settle_task
from morl_agents.report.problem import describe_exam
from morl_envs.planning.fronts.coverage import search_front


@dataclass(frozen=True)
class Run:
    key: str
    environment: EnvironmentSpec
    agent: AgentSpec
    trial: Trial


def list_runs(spec: Spec) -> list[Run]:
    """Seed by seed, so that a study that is stopped early has a little of everything."""
    for entry in spec.environments:
        with naming(f"environment {entry.label}"):
            make_environment(entry).close()
    runs = []
    for entry in spec.environments:
        problem = environment_key(entry)
        for agent in spec.agents:
            if entry.label not in agent.environments:
                continue
            settings = agent.settings | agent.settings_on.get(entry.label, {})
            marks = spec.checkpoints_for(entry, agent)
            trials = [
                Trial(agent.name, settings, agent.known_rewards, seed, marks, agent.cpu_limit)
                for seed in spec.seeds
            ]
            with naming(f"agent {agent.label}"):
                find_contestant(agent.name).check(trials[0])
            code = versions_for(agent.name), _source_digest(agent.name)
            runs += [Run(key_of(problem, asdict(t), code), entry, agent, t) for t in trials]
    return sorted(runs, key=lambda run: run.trial.seed)


def environment_key(entry: EnvironmentSpec) -> str:
    """Names are left out, so changing one costs no run."""
    ignored = ("label", "steps", "objectives", "actions")
    terms = {name: value for name, value in asdict(entry).items() if name not in ignored}
    return key_of(terms, versions_for(""), _source_digest(entry.id))


def prepare_exams(
    spec: Spec, pending: list[Run], store: Store, say: Callable[[str], None]
) -> tuple[dict[str, Exam], dict[str, dict[str, Any]]]:
    """Solve the environments that have work left, and make each of their agents once.

    Returns the exams by label, and by file name what the report will need to know of them.
    """
    exams, descriptions = {}, {}
    for entry in spec.environments:
        name = f"environments/{environment_key(entry)}"
        runs = {run.agent.label: run for run in pending if run.environment is entry}
        if not runs and store.read(name):
            continue
        say(f"Solving {entry.label}")
        with naming(f"environment {entry.label}"):
            with contextlib.closing(make_environment(entry)) as env:
                task = settle_task(entry, env)
            front = search_front(task.model, 0.0, None)
            exams[entry.label] = exam = set_exam(entry, task, front)
        descriptions[name] = describe_exam(exam, front)
        for label, run in runs.items():
            with naming(f"agent {label} on {entry.label}"), quietly():
                _rehearse(exam, run.trial)
    return exams, descriptions


def own_modules(spec: Spec) -> list[Path]:
    """The single-file modules that the spec names and that lie beside it or in this folder."""
    names = [*(entry.id for entry in spec.environments), *(agent.name for agent in spec.agents)]
    files = filter(None, map(source_file, names))
    return sorted({file for file in files if file.parent in (spec.folder, Path.cwd().resolve())})


def _rehearse(exam: Exam, trial: Trial) -> None:
    try:
        find_contestant(trial.agent).rehearse(exam, trial)
    except (ValueError, TypeError):
        raise
    except Exception as error:
        raise ValueError(f"{type(error).__name__}: {error}; check its settings") from error


def _source_digest(name: str) -> str | None:
    """So that results of a user's module are not kept once it has been edited."""
    file = source_file(name)
    return hashlib.sha256(file.read_bytes()).hexdigest() if file else None
