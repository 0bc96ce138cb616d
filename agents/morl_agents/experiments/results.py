"""A study's stored runs, gathered into its tables."""

from dataclasses import dataclass
from typing import Any

from morl_agents.experiments.store import FORMAT, Store
from morl_envs.tables.writing import write_csv

COLUMNS = (
    *("environment", "agent", "seed", "checkpoint", "steps", "evaluation_steps", "cpu_seconds"),
    *("max_utility_loss", "mean_utility_loss", "expected_utility", "hypervolume"),
    *("regret", "episodes", "given", "scored_on", "cut_short"),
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
            sampled = self.environments[run["environment"]]["samples"]
            shared["scored_on"] = "sampled model" if sampled else "true model"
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
    return Results(manifest, environments, runs)


def write_tables(store: Store, results: Results) -> None:
    rows = ([row.get(name) for name in COLUMNS] for row in results.rows())
    write_csv(store.folder / "results.csv", COLUMNS, rows)
    header = ("environment", "agent", "seed", "error")
    failures = [[*(r[name] for name in header), f"runs/{r['key']}.json"] for r in results.failures]
    if failures:
        write_csv(store.folder / "failures.csv", (*header, "traceback_in"), failures)
    else:
        (store.folder / "failures.csv").unlink(missing_ok=True)
