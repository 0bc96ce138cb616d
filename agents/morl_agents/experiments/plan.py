"""From a spec to its list of runs, with every mistake named before any of them starts."""

import hashlib
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from msgspec import structs

from morl_agents.experiments.lookup import find_runner, source_file
from morl_agents.experiments.problem import define_problem, make_environment
from morl_agents.experiments.running import isolated, versions_for
from morl_agents.experiments.scoring import ModelScorer, model_scorer
from morl_agents.experiments.spec import AgentSpec, EnvironmentSpec, Spec, naming
from morl_agents.experiments.store import Store, key_of
from morl_agents.experiments.trial import Trial


@dataclass(frozen=True)
class PlannedRun:
    key: str
    environment: EnvironmentSpec
    agent: AgentSpec
    trial: Trial


def list_runs(spec: Spec) -> list[PlannedRun]:
    """Seed by seed, so that a study that is stopped early has a little of everything."""
    runs = []
    for entry in spec.environments:
        with naming(f"environment {entry.label}"):
            make_environment(entry).close()
        problem = environment_key(entry)
        for agent in spec.agents:
            if entry.label not in agent.environments:
                continue
            settings = agent.settings | agent.settings_on.get(entry.label, {})
            marks = spec.checkpoints_for(entry, agent)
            cpu_limit = agent.cpu_limit or spec.cpu_limit
            trials = [
                Trial(agent.name, settings, agent.known_rewards, seed, marks, cpu_limit)
                for seed in spec.seed_list
            ]
            with naming(f"agent {agent.label}"):
                find_runner(agent.name).check(trials[0])
            code = versions_for(agent.name), _source_digest(agent.name)
            runs += [PlannedRun(key_of(problem, asdict(t), code), entry, agent, t) for t in trials]
    return sorted(runs, key=lambda run: run.trial.seed)


def environment_key(entry: EnvironmentSpec) -> str:
    """Names are left out of the key, so that renaming repeats no run."""
    ignored = ("label", "steps", "objectives", "actions")
    terms = {key: value for key, value in structs.asdict(entry).items() if key not in ignored}
    return key_of(terms, versions_for(""), _source_digest(entry.id))


def prepare_scorers(
    spec: Spec, pending: list[PlannedRun], store: Store, say: Callable[[str], None]
) -> dict[str, ModelScorer]:
    """By label, for the environments that have work left. Each of their agents is made once."""
    scorers = {}
    for entry in spec.environments:
        runs = {run.agent.label: run for run in pending if run.environment is entry}
        if not runs and store.read(f"environments/{environment_key(entry)}"):
            continue
        say(f"Solving {entry.label}")
        with naming(f"environment {entry.label}"), closing(make_environment(entry)) as env:
            scorers[entry.label] = scorer = model_scorer(entry, define_problem(entry, env))
        for label, run in runs.items():
            with naming(f"agent {label} on {entry.label}"), isolated():
                _dry_run(scorer, run.trial)
    return scorers


def own_modules(spec: Spec, folders: Collection[Path]) -> list[Path]:
    """The single-file modules that the spec names and that lie in these folders."""
    names = [*(entry.id for entry in spec.environments), *(agent.name for agent in spec.agents)]
    files = filter(None, map(source_file, names))
    return sorted({file for file in files if file.parent in folders})


def _dry_run(scorer: ModelScorer, trial: Trial) -> None:
    try:
        find_runner(trial.agent).dry_run(scorer, trial)
    except (ValueError, TypeError):
        raise
    except Exception as error:
        raise ValueError(f"{type(error).__name__}: {error}; check its settings") from error


def _source_digest(name: str) -> str | None:
    """Part of a run's key, so that editing a user's module repeats its runs."""
    file = source_file(name)
    return hashlib.sha256(file.read_bytes()).hexdigest() if file else None
