"""A comparison's spec, read from TOML and checked key by key."""

import errno
import os
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from morl_agents.baselines.base import check_names
from morl_envs._support import checks

MAX_RUNS = 100_000
MAX_CHECKPOINTS = 1_000
_TOP_KEYS = ("title", "seeds", "steps", "checkpoints", "cpu_limit", "environments", "agents")
_KINDS = {str: "text", bool: "true or false", dict: "a table", list: "a list"}
_T = TypeVar("_T")


@dataclass(frozen=True)
class EnvironmentSpec:
    id: str
    label: str
    arguments: dict[str, Any]
    gamma: float | None
    horizon: int | None
    steps: int | None
    samples: int | None
    reference: list[float] | None
    show_step: bool | None
    objectives: list[str] | None
    actions: list[str] | None

    @property
    def names(self) -> dict[str, list[str]]:
        """What the report calls the objectives and the actions, where the spec says."""
        given = {"objectives": self.objectives, "actions": self.actions}
        return {key: names for key, names in given.items() if names is not None}


@dataclass(frozen=True)
class AgentSpec:
    name: str
    label: str
    settings: dict[str, Any]
    settings_on: dict[str, dict[str, Any]]
    environments: list[str]
    known_rewards: bool
    steps: int | None
    cpu_limit: float | None


@dataclass(frozen=True)
class Spec:
    title: str
    seeds: list[int]
    steps: int
    checkpoints: int | list[int]
    environments: list[EnvironmentSpec]
    agents: list[AgentSpec]
    text: str
    folder: Path
    """Where the user's own modules are looked for."""

    def checkpoints_for(self, environment: EnvironmentSpec, agent: AgentSpec) -> list[int]:
        """The step counts at which a run is scored. The last is its budget."""
        shared = environment.steps or self.steps
        budget = min(shared, agent.steps or shared)
        marks = self.checkpoints
        if isinstance(marks, int):
            marks = [shared * (i + 1) // marks for i in range(marks)]
        return sorted({budget, *(mark for mark in marks if 0 < mark < budget)})


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put the place in front of the message of a user's mistake."""
    try:
        yield
    except (ValueError, TypeError, ImportError) as error:
        kind = next(k for k in (ValueError, TypeError, ImportError) if isinstance(error, k))
        raise kind(f"{place}: {' '.join(str(error).split())}") from error


def read_spec(path: str | os.PathLike[str]) -> Spec:
    """Check everything that can be checked without making an environment or an agent."""
    file = Path(path)
    if not file.is_file():
        raise FileNotFoundError(errno.ENOENT, "no such spec; give a TOML file", str(file))
    with naming(file.name):
        try:
            text = file.read_text(encoding="utf-8-sig")
            table = tomllib.loads(text)
        except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
            raise ValueError(f"this is not TOML in UTF-8: {error}") from None
        check_names("key", table, _TOP_KEYS)
        if "steps" not in table:
            raise ValueError("steps is missing; put a budget such as steps = 20000 at the top")
        environments = []
        for number, entry in enumerate(_entries(table, "environments", "id"), 1):
            with naming(f"environment {number} ({entry['id']})"):
                environments.append(_environment(entry))
        labels = _distinct_labels("environments", environments)
        agents = []
        for number, entry in enumerate(_entries(table, "agents", "name"), 1):
            with naming(f"agent {number} ({entry['name']})"):
                agents.append(_agent(entry, labels, _cpu_limit(table)))
        _distinct_labels("agents", agents)
        return Spec(
            title=_typed(table, "title", str) or "Comparison of agents",
            seeds=_seeds(table.get("seeds", 5), sum(len(agent.environments) for agent in agents)),
            steps=checks.whole_number("steps", table["steps"]),
            checkpoints=_checkpoints(table.get("checkpoints", 10)),
            environments=environments,
            agents=agents,
            text=text,
            folder=file.resolve().parent,
        )


def _entries(table: Mapping[str, Any], key: str, needed: str) -> list[dict[str, Any]]:
    entries = table.get(key)
    if not (entries and isinstance(entries, list) and all(isinstance(e, dict) for e in entries)):
        raise ValueError(f'give one or more [[{key}]] tables, each with {needed} = "..."')
    for number, entry in enumerate(entries, 1):
        if not (isinstance(entry.get(needed), str) and entry[needed]):
            raise ValueError(f'{key[:-1]} {number} has no {needed}; add {needed} = "..."')
    return entries


def _check_keys(entry: Mapping[str, Any], kind: type, nested: str) -> None:
    for key in entry.keys() & {"seeds", "checkpoints", "title"}:
        raise ValueError(f"{key} is the same for all; move it above the first [[...]] table")
    try:
        check_names("key", entry, [field.name for field in fields(kind)])
    except ValueError as error:
        raise ValueError(f"{error} (its own go in {nested} = {{...}})") from None


def _environment(entry: Mapping[str, Any]) -> EnvironmentSpec:
    _check_keys(entry, EnvironmentSpec, "arguments")
    reference = _typed(entry, "reference", list)
    return EnvironmentSpec(
        id=entry["id"],
        label=_typed(entry, "label", str) or entry["id"],
        arguments=_typed(entry, "arguments", dict) or {},
        gamma=checks.number("gamma", entry["gamma"], 0, 1) if "gamma" in entry else None,
        horizon=_count(entry, "horizon"),
        steps=_count(entry, "steps"),
        samples=_count(entry, "samples"),
        reference=None if reference is None else [checks.number("reference", x) for x in reference],
        show_step=_typed(entry, "show_step", bool),
        objectives=_names(entry, "objectives"),
        actions=_names(entry, "actions"),
    )


def _agent(entry: Mapping[str, Any], labels: list[str], cpu_limit: float | None) -> AgentSpec:
    _check_keys(entry, AgentSpec, "settings")
    chosen = _typed(entry, "environments", list)
    if chosen == []:
        raise ValueError("environments is empty; list some, or leave it out to run on all")
    special = _typed(entry, "settings_on", dict) or {}
    check_names("environment", map(str, [*(chosen or ()), *special]), labels)
    return AgentSpec(
        name=entry["name"],
        label=_typed(entry, "label", str) or entry["name"],
        settings=_typed(entry, "settings", dict) or {},
        settings_on={label: _typed(special, label, dict) or {} for label in special},
        environments=[label for label in labels if chosen is None or label in chosen],
        known_rewards=bool(_typed(entry, "known_rewards", bool)),
        steps=_count(entry, "steps"),
        cpu_limit=_cpu_limit(entry) or cpu_limit,
    )


def _distinct_labels(key: str, entries: list[EnvironmentSpec] | list[AgentSpec]) -> list[str]:
    labels = [entry.label for entry in entries]
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise ValueError(f'{count} {key} are called {label!r}; give each its own label = "..."')
    return labels


def _seeds(seeds: Any, runs_per_seed: int) -> list[int]:
    count = len(seeds) if isinstance(seeds, list) else checks.whole_number("seeds", seeds)
    if count * runs_per_seed > MAX_RUNS:
        raise ValueError(
            f"seeds: {count * runs_per_seed:,} runs are past the limit of {MAX_RUNS:,}; "
            "use fewer seeds, or split the study"
        )
    if not isinstance(seeds, list):
        return list(range(count))
    listed = [checks.whole_number("a seed", seed, 0, 2**32 - 1) for seed in seeds]
    if not listed or len(set(listed)) < count:
        raise ValueError(f"seeds must be a count, or a list of distinct numbers, not {seeds}")
    return listed


def _checkpoints(marks: Any) -> int | list[int]:
    if not isinstance(marks, list):
        return checks.whole_number("checkpoints", marks, 1, MAX_CHECKPOINTS)
    checks.whole_number("the number of checkpoints", len(marks), 1, MAX_CHECKPOINTS)
    return [checks.whole_number("a checkpoint", mark) for mark in marks]


def _cpu_limit(table: Mapping[str, Any]) -> float | None:
    if "cpu_limit" not in table:
        return None
    return checks.number("cpu_limit", table["cpu_limit"], 0, strict=True)


def _names(table: Mapping[str, Any], key: str) -> list[str] | None:
    names = _typed(table, key, list)
    return None if names is None else list(map(str, names))


def _count(table: Mapping[str, Any], key: str) -> int | None:
    return checks.whole_number(key, table[key]) if key in table else None


def _typed(table: Mapping[str, Any], key: str, kind: type[_T]) -> _T | None:
    value = table.get(key)
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{key} must be {_KINDS[kind]}, not {value!r}")
    return value
