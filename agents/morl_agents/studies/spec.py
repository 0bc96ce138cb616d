"""The schema of a study's spec, the protocol that it implies, and reading one from TOML."""

import difflib
import errno
import math
import tomllib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from morl_envs._support.errors import Option, worded

PUBLISHED = Path(__file__).with_name("published")
"""Each benchmark's spec, `NAME.toml`, and the runs that it gave."""
BENCHMARKS = ("finite", "continuous")
MAX_RUNS = 100_000
MAX_CHECKPOINTS = MAX_EPISODES = MAX_PREFERENCES = 1_000
# Ten round numbers to a decade, of which neighbours are at most 1.28 apart.
_DECADE = (100, 125, 160, 200, 250, 315, 400, 500, 630, 800)
# An agent whose schedules follow its budget also runs with these fractions of it.
_SMALLER_BUDGETS = (1 / 3, 1 / 10)

Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]
Finite = Annotated[float, Meta(ge=-1e300, le=1e300)]
Seeds = Annotated[list[Annotated[int, Meta(ge=0, lt=2**32)]], Meta(min_length=1)]
Checkpoints = Annotated[list[Count], Meta(min_length=1, max_length=MAX_CHECKPOINTS)]
Preferences = Annotated[list[list[Finite]], Meta(min_length=1, max_length=MAX_PREFERENCES)]
Settings = dict[str, Any]
_Table = TypeVar("_Table", bound=Struct)


class EnvironmentSpec(Struct):
    id: str
    label: str = ""
    arguments: Settings = {}
    gamma: Annotated[float, Meta(ge=0, le=1)] | None = None
    horizon: Annotated[float, Meta(ge=1)] | None = None
    steps: Count | None = None
    first_checkpoint: Count = 100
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
        if self.horizon is not None and self.horizon != math.inf:
            if self.horizon % 1:
                raise ValueError(f"horizon must be a whole number or inf, not {self.horizon}")
            self.horizon = int(self.horizon)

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
    seeds: Count | Seeds | None = None
    steps: Count | dict[str, Count] | None = None
    budgets: Annotated[list[Count], Meta(max_length=20)] | None = None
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
    benchmark: str | None = None
    seeds: Count | Seeds = 5
    checkpoints: Annotated[int, Meta(ge=1, le=MAX_CHECKPOINTS)] | Checkpoints | None = None
    cpu_limit: Seconds | None = None
    search: SearchSpec | None = None
    keep_agents: bool = False

    def __post_init__(self) -> None:
        self.title = self.title or "Comparison of agents"
        labels, runs = [entry.label for entry in self.environments], 0
        for number, agent in enumerate(self.agents, 1):
            agent.environments = list(map(str, agent.environments)) or labels
            by_label = agent.steps if isinstance(agent.steps, dict) else {}
            with naming(f"agent {number} ({agent.name})"):
                named = [*agent.environments, *agent.settings_on, *by_label]
                check_names("environment", named, labels)
            seeds = agent.seeds or self.seeds
            if isinstance(seeds, list) and len(set(seeds)) < len(seeds):
                raise ValueError(f"seeds must be a count, or a list of distinct ones, not {seeds}")
            runs += (seeds if isinstance(seeds, int) else len(seeds)) * len(agent.environments)
        if runs > MAX_RUNS:
            raise ValueError(
                f"seeds: {runs:,} runs are past the limit of {MAX_RUNS:,}; "
                "use fewer seeds, or split the study"
            )

    def pairs(self) -> list[tuple[EnvironmentSpec, AgentSpec]]:
        """Each environment with each agent that runs on it."""
        return [(e, a) for e in self.environments for a in self.agents if e.label in a.environments]

    def seeds_for(self, agent: AgentSpec) -> list[int]:
        seeds = agent.seeds or self.seeds
        return list(range(seeds)) if isinstance(seeds, int) else seeds

    def budgets_for(self, entry: EnvironmentSpec, agent: AgentSpec, scheduled: bool) -> list[int]:
        """The steps of an agent's runs, largest first.

        A `scheduled` agent spreads its exploration over its budget, so a long run would hide how
        soon it can learn. Unless the spec lists its `budgets`, it gets two smaller ones.
        """
        shared = entry.steps or self.steps
        own = agent.steps.get(entry.label) if isinstance(agent.steps, dict) else agent.steps
        full = min(shared, own or shared)
        smaller = agent.budgets or []
        if agent.budgets is None and scheduled:
            marks = geometric_steps(entry.first_checkpoint, full)
            smaller = [
                min(marks, key=lambda mark: abs(mark - full * share))
                for share in _SMALLER_BUDGETS
                if full * share >= marks[0]
            ]
        return sorted({full, *(steps for steps in smaller if steps < full)}, reverse=True)

    def checkpoints_for(self, entry: EnvironmentSpec, budget: int) -> list[int]:
        """The step counts at which a run is scored. The last is its budget."""
        marks, shared = self.checkpoints, entry.steps or self.steps
        if marks is None:
            return geometric_steps(entry.first_checkpoint, budget)
        if isinstance(marks, int):
            marks = [shared * (i + 1) // marks for i in range(marks)]
        return sorted({budget, *(mark for mark in marks if 0 < mark < budget)})


def geometric_steps(first: int, last: int) -> list[int]:
    """Round numbers from `first` on, each at most 1.3 times the one before, and then `last`."""
    marks = {mark * 10**power // 100 for power in range(len(str(last))) for mark in _DECADE}
    return [*sorted(mark for mark in marks if first <= mark < last), last]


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
        if "benchmark" in table:
            table = _with_benchmark(table)
        if "steps" not in table:
            raise ValueError("steps is missing; put a budget such as steps = 20000 at the top")
        if isinstance(search := table.get("search"), dict):
            check_names("key of search", search, SearchSpec.__struct_fields__)
        environments = _entries(table, "environments", EnvironmentSpec)
        agents = _entries(table, "agents", AgentSpec)
        return _converted(table | {"environments": environments, "agents": agents}, Spec), text


def _with_benchmark(table: Settings) -> Settings:
    """The benchmark's environments and protocol, with the user's agents in place of its own."""
    check_names("benchmark", [str(table["benchmark"])], BENCHMARKS)
    for key in ("environments", "checkpoints"):
        if key in table:
            raise ValueError(f"the benchmark fixes the {key}; remove them, or remove benchmark")
    if "steps" in table:
        raise ValueError("the benchmark fixes the steps; for fewer, give steps under [[agents]]")
    fixed = tomllib.loads((PUBLISHED / f"{table['benchmark']}.toml").read_text("utf-8"))
    return fixed | {"agents": None} | table


def _entries(table: Settings, key: str, schema: type[_Table]) -> list[_Table]:
    """The [[key]] tables. A schema's first field names the entry, and its third is free-form."""
    required, _, free_form = schema.__struct_fields__[:3]
    given = table.get(key)
    if given is None and table.get("benchmark"):  # The published runs alone.
        return []
    if not (given and isinstance(given, list) and all(isinstance(e, dict) for e in given)):
        raise ValueError(f'give one or more [[{key}]] tables, each with {required} = "..."')
    entries = []
    for number, entry in enumerate(given, 1):
        if not entry.get(required):
            raise ValueError(f'{key[:-1]} {number} has no {required}; add {required} = "..."')
        entry["label"] = entry.get("label") or entry[required]
        with naming(f"{key[:-1]} {number} ({entry[required]})"):
            shared = set(Spec.__struct_fields__).difference(schema.__struct_fields__)
            if misplaced := sorted(shared & entry.keys()):
                raise ValueError(
                    f"{misplaced[0]} is the same for all; move it above the first [[...]]"
                )
            hint = f" (its own go in {free_form} = {{...}})"
            check_names("key", entry, schema.__struct_fields__, hint)
            entries.append(_converted(entry, schema))
    label, count = Counter(entry["label"] for entry in given).most_common(1)[0]
    if count > 1:
        raise ValueError(f'{count} {key} are called {label!r}; give each its own label = "..."')
    return entries


def _converted(table: Settings, schema: type[_Table]) -> _Table:
    try:
        return msgspec.convert(table, schema, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put the place in front of a user's mistake, and spell its options as a spec's keys."""
    try:
        yield
    except (ValueError, TypeError, ImportError) as error:
        kind = next(k for k in (ValueError, TypeError, ImportError) if isinstance(error, k))
        raise kind(f"{place}: {' '.join(worded(error, _as_key).split())}") from error


def _as_key(option: Option) -> str:
    return option.name if option.value in (None, ...) else f"{option.name} = {option.value}"


def check_names(kind: str, given: Iterable[str], known: Collection[str], hint: str = "") -> None:
    """Refuse the first name that is not known, with the nearest one or else all of them."""
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
            cure = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}"
            raise ValueError(f"there is no {kind} {name!r}; {cure if known else 'remove it'}{hint}")
