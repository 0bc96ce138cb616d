"""The schema of a comparison's spec, and reading one from TOML."""

import errno
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from morl_agents.studies.baselines.base import check_names

MAX_RUNS = 100_000
MAX_CHECKPOINTS = MAX_EPISODES = MAX_PREFERENCES = 1_000

Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]
Finite = Annotated[float, Meta(ge=-1e300, le=1e300)]
Seeds = Annotated[list[Annotated[int, Meta(ge=0, lt=2**32)]], Meta(min_length=1)]
Checkpoints = Annotated[list[Count], Meta(min_length=1, max_length=MAX_CHECKPOINTS)]
Preferences = Annotated[list[list[Finite]], Meta(min_length=1, max_length=MAX_PREFERENCES)]
Settings = dict[str, Any]
_Table = TypeVar("_Table", bound=Struct)
_TYPE_NAMES = {"int": "a whole number", "float": "a number", "str": "text", "array": "a list"}
_TYPE_NAMES |= {"bool": "true or false", "object": "a table", " | null": "", " | ": " or ", "`": ""}


class EnvironmentSpec(Struct):
    id: str
    label: str = ""
    arguments: Settings = {}
    gamma: Annotated[float, Meta(ge=0, le=1)] | None = None
    horizon: Count | None = None
    steps: Count | None = None
    samples: Count | None = None
    reference: list[Finite] | None = None
    show_step: bool | None = None
    objectives: list[Any] | None = None
    actions: list[Any] | None = None
    score_on: str | None = None
    episodes: Annotated[int, Meta(ge=1, le=MAX_EPISODES)] | None = None
    preferences: Annotated[int, Meta(ge=1, le=MAX_PREFERENCES)] | Preferences | None = None

    def __post_init__(self) -> None:
        if self.score_on is not None:
            check_names("score_on", [self.score_on], ("model", "episodes"))

    @property
    def names(self) -> dict[str, list[str]]:
        """What the report calls the objectives and the actions, where the spec says."""
        given = {"objectives": self.objectives, "actions": self.actions}
        return {key: list(map(str, names)) for key, names in given.items() if names is not None}


class AgentSpec(Struct):
    name: str
    label: str = ""
    settings: Settings = {}
    settings_on: dict[str, Settings] = {}
    environments: Annotated[list[Any], Meta(min_length=1)] = []
    known_rewards: bool = False
    steps: Count | None = None
    cpu_limit: Seconds | None = None
    pareto: bool = False
    search: list[Settings] | None = None

    def settings_for(self, environment: EnvironmentSpec) -> Settings:
        return self.settings | self.settings_on.get(environment.label, {})


class SearchSpec(Struct):
    seeds: Annotated[int, Meta(ge=1, le=100)] = 1
    steps: Count | None = None


class Spec(Struct):
    environments: list[EnvironmentSpec]
    agents: list[AgentSpec]
    steps: Count
    title: str = ""
    seeds: Count | Seeds = 5
    checkpoints: Annotated[int, Meta(ge=1, le=MAX_CHECKPOINTS)] | Checkpoints = 10
    cpu_limit: Seconds | None = None
    search: SearchSpec | None = None

    def __post_init__(self) -> None:
        self.title = self.title or "Comparison of agents"
        labels = [entry.label for entry in self.environments]
        for number, agent in enumerate(self.agents, 1):
            agent.environments = list(map(str, agent.environments)) or labels
            with naming(f"agent {number} ({agent.name})"):
                check_names("environment", [*agent.environments, *agent.settings_on], labels)
        count = self.seeds if isinstance(self.seeds, int) else len(self.seeds)
        if (runs := count * len(self.pairs())) > MAX_RUNS:
            raise ValueError(
                f"seeds: {runs:,} runs are past the limit of {MAX_RUNS:,}; "
                "use fewer seeds, or split the study"
            )
        if len(set(self.seed_list)) < count:
            raise ValueError(f"seeds must be a count, or a list of distinct ones, not {self.seeds}")

    @property
    def seed_list(self) -> list[int]:
        return list(range(self.seeds)) if isinstance(self.seeds, int) else self.seeds

    def pairs(self) -> list[tuple[EnvironmentSpec, AgentSpec]]:
        """Each environment with each agent that runs on it."""
        return [(e, a) for e in self.environments for a in self.agents if e.label in a.environments]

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


def read_spec(file: Path) -> tuple[Spec, str]:
    """The spec and its text, checked as far as can be without making an environment or agent."""
    if not file.is_file():
        raise FileNotFoundError(errno.ENOENT, "no such spec; give a TOML file", str(file))
    with naming(file.name):
        try:
            text = file.read_text(encoding="utf-8-sig")
            table = tomllib.loads(text)
        except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
            raise ValueError(f"this is not TOML in UTF-8: {error}") from None
        check_names("key", table, Spec.__struct_fields__)
        if "steps" not in table:
            raise ValueError("steps is missing; put a budget such as steps = 20000 at the top")
        table["environments"] = _entries(table, "environments", EnvironmentSpec)
        table["agents"] = _entries(table, "agents", AgentSpec)
        if isinstance(search := table.get("search"), dict):
            with naming("search"):
                check_names("key", search, SearchSpec.__struct_fields__)
                table["search"] = _converted(search, SearchSpec)
        return Spec(**_converted(table, Spec)), text


def _entries(table: Settings, key: str, schema: type[_Table]) -> list[_Table]:
    """The [[key]] tables. A schema's first field names the entry, and its third is free-form."""
    required, _, free_form = schema.__struct_fields__[:3]
    given = table.get(key)
    if not (given and isinstance(given, list) and all(isinstance(e, dict) for e in given)):
        raise ValueError(f'give one or more [[{key}]] tables, each with {required} = "..."')
    entries = []
    for number, entry in enumerate(given, 1):
        if not entry.get(required):
            raise ValueError(f'{key[:-1]} {number} has no {required}; add {required} = "..."')
        entry["label"] = entry.get("label") or entry[required]
        with naming(f"{key[:-1]} {number} ({entry[required]})"):
            for name in entry.keys() & {"seeds", "checkpoints", "title"}:
                raise ValueError(f"{name} is the same for all; move it above the first [[...]]")
            hint = f" (its own go in {free_form} = {{...}})"
            check_names("key", entry, schema.__struct_fields__, hint)
            entries.append(schema(**_converted(entry, schema)))
    label, count = Counter(entry["label"] for entry in given).most_common(1)[0]
    if count > 1:
        raise ValueError(f'{count} {key} are called {label!r}; give each its own label = "..."')
    return entries


def _converted(table: Settings, schema: type[Struct]) -> Settings:
    """Each value as its field's type. msgspec's complaints are put in TOML's words."""
    types = {field.name: field.type for field in msgspec.structs.fields(schema)}
    values = {}
    for key, value in table.items():
        try:
            values[key] = msgspec.convert(value, types[key], strict=False)
        except msgspec.ValidationError as error:
            wanted = re.split(", got| - at", str(error).removeprefix("Expected "))[0]
            for term, words in _TYPE_NAMES.items():
                wanted = wanted.replace(term, words)
            subject = f"each entry of {key}" if " - at" in str(error) else key
            kind = TypeError if ", got" in str(error) else ValueError
            raise kind(f"{subject} must be {wanted}, not {value!r}") from None
    return values
