"""A study's stored runs, gathered into its tables."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from morl_agents.evaluation.indicators import cardinality, igd, non_dominated, sparsity
from morl_agents.studies.measures import UNIFORM_PREFERENCES, score_against_best
from morl_agents.studies.store import FORMAT, Store
from morl_envs._support.arrays import Floats
from morl_envs.tables.write import write_csv

COLUMNS = (
    *("environment", "agent", "seed", "checkpoint", "steps", "evaluation_steps", "cpu_seconds"),
    *("max_utility_loss", "mean_utility_loss", "expected_utility", "hypervolume"),
    *("regret", "episodes", "given", "scored_on", "cut_short"),
    *("igd", "sparsity", "cardinality", "expected_utility_margin"),
)
_SEARCH_COLUMNS = (
    "environment",
    "agent",
    "settings",
    "steps",
    "expected_utility",
    "chosen",
    "error",
)


@dataclass(frozen=True)
class Results:
    """What a folder holds of the spec that was last run in it, and nothing of earlier ones."""

    manifest: dict[str, Any]
    environments: dict[str, dict[str, Any]]
    runs: list[dict[str, Any]]
    """Each has `environment`, `agent` and `seed`, then `rows` or `error`, or neither if not run."""

    @property
    def failures(self) -> list[dict[str, Any]]:
        return [run for run in self.runs if "error" in run]

    def rows(self) -> list[dict[str, Any]]:
        """One for each checkpoint of each finished run."""
        rows = []
        for run in self.runs:
            if "rows" not in run:
                continue
            shared = {name: run[name] for name in ("environment", "agent", "seed", "cut_short")}
            shared["given"] = " and ".join(run["given"])
            shared["scored_on"] = self.environments[run["environment"]]["scored_on"]
            rows += [shared | row for row in run["rows"]]
        return rows


def read_results(store: Store) -> Results:
    manifest = store.read("study")
    if manifest is None or manifest.get("format") != FORMAT:
        raise ValueError(
            f"{store.folder / 'study.json'} is damaged, or from another version; "
            "repeat `morl compare` to write it again"
        )
    environments = {}
    for label, key in manifest["environments"].items():
        if (description := store.read(f"environments/{key}")) is None:
            raise ValueError(
                f"{store.folder} lacks its description of {label}; repeat `morl compare`"
            )
        environments[label] = description | manifest["names"][label]
    runs = [(store.read(f"runs/{run['key']}") or {}) | run for run in manifest["runs"]]
    for label, environment in environments.items():
        _complete(environment, [r for r in runs if r["environment"] == label and "rows" in r])
    return Results({"search": []} | manifest, environments, runs)


def write_tables(store: Store, results: Results) -> None:
    rows = ([row.get(name) for name in COLUMNS] for row in results.rows())
    write_csv(store.folder / "results.csv", COLUMNS, rows)
    header = ("environment", "agent", "seed", "error")
    failures = [[*(r[name] for name in header), f"runs/{r['key']}.json"] for r in results.failures]
    if failures:
        write_csv(store.folder / "failures.csv", (*header, "traceback_in"), failures)
    else:
        (store.folder / "failures.csv").unlink(missing_ok=True)
    if searched := results.manifest["search"]:
        cells = [record | {"settings": json.dumps(record["settings"])} for record in searched]
        rows = ([row[name] for name in _SEARCH_COLUMNS] for row in cells)
        write_csv(store.folder / "search.csv", _SEARCH_COLUMNS, rows)


def _complete(environment: dict[str, Any], runs: list[dict[str, Any]]) -> None:
    """Add the scores that depend on the rest of the study, and what older folders lack."""
    environment.setdefault("pareto", None)
    environment.setdefault("n_uniform", UNIFORM_PREFERENCES)
    environment.setdefault(
        "scored_on", "sampled model" if environment.get("samples") else "true model"
    )
    if environment["scored_on"] == "episodes":
        score_against_best(environment, [row for run in runs for row in run["rows"]])
    if not environment["returns"]:
        return
    signs = np.array(environment["signs"])
    best = (environment["pareto"] or environment)["returns"] * signs

    def indicators(front: Floats) -> dict[str, float]:
        return {
            "igd": igd(front, best),
            "sparsity": sparsity(front),
            "cardinality": cardinality(front),
        }

    environment["optimal"] |= indicators(best)
    if environment["pareto"]:
        environment["optimal"]["hypervolume"] = environment["pareto"]["hypervolume"]
    for run in runs:
        run.setdefault("pareto_method", False)
        run["front"] = (non_dominated(run["returns"] * signs) * signs).tolist()
        for row in run["rows"]:
            if "front" in row:
                run["front"] = row.pop("front")
                row |= indicators(run["front"] * signs)
