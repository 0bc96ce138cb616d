"""From a spec to its list of runs, with every mistake named before any of them starts."""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from msgspec import structs

from morl_agents.studies.episode_scoring import episode_scorer
from morl_agents.studies.lookup import find_runner, source_file
from morl_agents.studies.model_scoring import model_scorer
from morl_agents.studies.problem import define_problem, make_environment
from morl_agents.studies.running import isolated, versions_for
from morl_agents.studies.scoring import Scorer
from morl_agents.studies.spec import AgentSpec, EnvironmentSpec, Settings, Spec, naming
from morl_agents.studies.store import key_of
from morl_agents.studies.trial import Trial

# Renaming repeats no run, and a trial's checkpoints already hold the budget.
_NOT_KEYED = ("label", "objectives", "actions", "steps")


@dataclass(frozen=True)
class PlannedRun:
    key: str
    environment: EnvironmentSpec
    agent: AgentSpec
    trial: Trial


def list_runs(spec: Spec, chosen: Mapping[tuple[str, str], Settings]) -> list[PlannedRun]:
    """Seed by seed, so that a study that is stopped early has a little of everything.

    `chosen` holds the settings that a search chose, by the labels of environment and agent.
    """
    runs = []
    for entry, agent in spec.pairs():
        settings = chosen.get((entry.label, agent.label), agent.settings_for(entry))
        checkpoints = spec.checkpoints_for(entry, agent)
        runs += runs_of(spec, entry, agent, settings, spec.seed_list, checkpoints)
    return sorted(runs, key=lambda run: run.trial.seed)


def runs_of(
    spec: Spec,
    entry: EnvironmentSpec,
    agent: AgentSpec,
    settings: Settings,
    seeds: list[int],
    checkpoints: list[int],
) -> list[PlannedRun]:
    limit = agent.cpu_limit or spec.cpu_limit
    trials = [
        Trial(agent.name, settings, agent.known_rewards, seed, checkpoints, limit, agent.pareto)
        for seed in seeds
    ]
    with naming(f"agent {agent.label}"):
        find_runner(agent.name).check(trials[0])
    problem = environment_key(entry)
    code = versions_for(agent.name), _source_digest(agent.name)
    return [PlannedRun(key_of(problem, asdict(t), code), entry, agent, t) for t in trials]


def check_environments(spec: Spec) -> None:
    """Make each once. That also imports the modules whose files are part of the keys."""
    for entry in spec.environments:
        with naming(f"environment {entry.label}"):
            make_environment(entry).close()


def environment_key(entry: EnvironmentSpec) -> str:
    terms = {key: value for key, value in structs.asdict(entry).items() if key not in _NOT_KEYED}
    return key_of(terms, versions_for(""), _source_digest(entry.id))


def make_scorer(entry: EnvironmentSpec) -> Scorer:
    with naming(f"environment {entry.label}"), closing(make_environment(entry)) as env:
        problem = define_problem(entry, env)
        if problem.model is None:
            return episode_scorer(entry, problem)
        return model_scorer(entry, problem, problem.model)


def dry_run(run: PlannedRun, scorer: Scorer) -> None:
    """Make the run's agent, so that a bad setting is named before anything runs."""
    with naming(f"agent {run.agent.label} on {run.environment.label}"), isolated():
        try:
            find_runner(run.trial.agent).dry_run(scorer, run.trial)
        except (ValueError, TypeError):
            raise
        except Exception as error:
            raise ValueError(f"{type(error).__name__}: {error}; check its settings") from error


def own_modules(spec: Spec, folders: Collection[Path]) -> list[Path]:
    """The single-file modules that the spec names and that lie in these folders."""
    names = [*(entry.id for entry in spec.environments), *(agent.name for agent in spec.agents)]
    files = filter(None, map(source_file, names))
    return sorted({file for file in files if file.parent in folders})


def _source_digest(name: str) -> str | None:
    """Part of a run's key, so that editing a user's module repeats its runs."""
    file = source_file(name)
    return hashlib.sha256(file.read_bytes()).hexdigest() if file else None
