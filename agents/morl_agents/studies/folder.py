"""A study's folder: its files, reading those of any release, and the results that they hold.

`study.json` lists the runs of the spec that was last run. Each run is a file in `runs/`, and each
environment one in `environments/`, named for all that decides its content.
"""

import hashlib
import json
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from morl_agents.evaluation import indicators
from morl_agents.runs.outputs import refuse_overwriting
from morl_envs._support.arrays import Floats
from morl_envs._support.files import write_atomically

FORMAT = 3
SPAN = 2.0
"""A run has reached a quality at n steps if it stays within it until SPAN × n."""
# The files that are made from the stored runs.
_DERIVED = (
    *("results.csv", "summary.csv", "summary.tex", "ranking.csv"),
    *("failures.csv", "search.csv", "agents.csv", "report.html"),
)
_OWN_FIGURES = re.compile(r"(overview|\d+-.*-(learning|fronts)(-[\w-]+)?)\.(pdf|png)")

Record = dict[str, Any]


def key_of(*parts: Any) -> str:
    """A name that changes whenever any of the parts does."""
    text = json.dumps([FORMAT, *parts], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Results:
    """What a folder holds of the spec that was last run in it, and nothing of earlier ones."""

    manifest: Record
    environments: dict[str, Record]
    runs: list[Record]
    """Each has `environment`, `agent`, `seed` and `budget`; then `rows`, `error` or neither."""

    @property
    def failures(self) -> list[Record]:
        return [run for run in self.runs if "error" in run]

    def finished(self, environment: str) -> list[Record]:
        return [run for run in self.runs if run["environment"] == environment and "rows" in run]

    def rows(self) -> list[Record]:
        """One for each checkpoint of each finished run."""
        rows = []
        for label, environment in self.environments.items():
            for run in self.finished(label):
                shared = {
                    k: run[k] for k in ("environment", "agent", "seed", "budget", "cut_short")
                }
                shared |= {"given": " and ".join(run["given"]), "published": run["published"]}
                rows += [shared | {"scored_on": environment["scored_on"]} | r for r in run["rows"]]
        return rows


class StudyFolder:
    """Plain JSON files, each written atomically."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    def read(self, name: str) -> Record | None:
        """None for a file that is missing or damaged, whose work is then done again."""
        try:
            content = json.loads((self.path / f"{name}.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return content if isinstance(content, dict) else None

    def write(self, name: str, content: Record, indent: int | None = None) -> None:
        self.write_bytes(f"{name}.json", json.dumps(content, indent=indent, default=str).encode())

    def write_bytes(self, name: str, content: bytes) -> None:
        with write_atomically(self.path / name) as file:
            file.write(content)

    def require_ours(self, spec: Path, text: str) -> None:
        """Refuse a folder in which the study would replace a file of the user's."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"out: {self.path} is a file; give a folder")
        manifest = self.read("study") or {}
        is_study = "runs" in manifest or any(self.path.glob("environments/*.json"))
        files = [self.path / name for name in (*_DERIVED, "study.json", "versions.json")]
        refuse_overwriting(files, lambda _: is_study, [spec])

        def is_our_copy(file: Path) -> bool:
            held = file.read_text("utf-8-sig", errors="replace")
            # A spec that lies beside it shows that the folder is the user's own.
            is_copy = manifest.get("copied_spec", not spec.resolve().parent.samefile(self.path))
            return held == text or (is_copy and held == manifest.get("spec"))

        refuse_overwriting([self.path / "spec.toml"], is_our_copy)

    def write_manifest(self, manifest: Record) -> None:
        """Record a spec and its runs, and delete what was derived from an earlier one."""
        earlier, copy = self.read("study") or {}, self.path / "spec.toml"
        is_there = copy.is_file() and copy.read_text("utf-8-sig") == manifest["spec"]
        is_copy = not is_there or earlier.get("copied_spec", False)
        manifest = {"format": FORMAT, "span": SPAN, **manifest, "copied_spec": is_copy}
        if earlier != manifest:
            figures = [f for f in self.path.glob("figures/*") if _OWN_FIGURES.fullmatch(f.name)]
            for file in [*(self.path / name for name in _DERIVED), *(figures if earlier else [])]:
                file.unlink(missing_ok=True)
        self.write("study", manifest, indent=1)
        self.write("versions", manifest["versions"], indent=1)
        if not is_there:
            self.write_bytes("spec.toml", manifest["spec"].encode())

    def results(self) -> Results:
        """All that is stored, with the scores that depend on the whole study."""
        manifest = self.read("study") or {}
        if manifest.get("format") not in (1, FORMAT):
            raise ValueError(
                f"{self.path / 'study.json'} is damaged, or from a later release; "
                "repeat `morl compare` to write it again, or upgrade"
            )
        environments = {}
        for label, key in manifest["environments"].items():
            if (description := self.read(f"environments/{key}")) is None:
                raise ValueError(
                    f"{self.path} lacks its description of {label}; repeat `morl compare`"
                )
            environments[label] = description | manifest["names"][label]
        runs = [(self.read(f"runs/{run['key']}") or {}) | run for run in manifest["runs"]]
        results = Results(manifest, environments, runs)
        if manifest["format"] == 1:
            _migrate(results)
        for label, environment in environments.items():
            if environment["scored_on"] == "episodes":
                _score_against_best(environment, results.finished(label))
            if environment["returns"]:
                add_indicators(environment, results.finished(label))
        return results


def add_indicators(environment: Record, runs: list[Record]) -> None:
    """Turn each row's `front` into its indicators. A run keeps the last one."""
    signs = np.array(environment["signs"])
    best = (environment["pareto"] or environment)["returns"] * signs

    def of(front: Floats) -> dict[str, float]:
        return {
            "igd": indicators.igd(front, best),
            "sparsity": indicators.sparsity(front),
            "cardinality": indicators.cardinality(front),
        }

    environment["optimal"] |= of(best)
    if environment["pareto"]:
        environment["optimal"]["hypervolume"] = environment["pareto"]["hypervolume"]
    for run in runs:
        for row in run["rows"]:
            if "front" in row:
                run["front"] = row.pop("front")
                row |= of(run["front"] * signs)


def _score_against_best(environment: Record, runs: list[Record]) -> None:
    """Without a model, the best returns of all rows take the place of the optimal ones."""
    environment |= {"n_states": None, "returns": [], "optimal_values": [], "optimal": {}}
    environment["corners_left_out"] = 0
    if not (rows := [row for run in runs for row in run["rows"]]):
        return
    preferences, n_uniform = np.array(environment["preferences"]), environment["n_uniform"]
    found = np.vstack([row[key] for row in rows for key in ("returns", "front")])
    front, best = indicators.non_dominated(found), (preferences @ found.T).max(axis=1)
    reference = np.array(environment["reference"] or indicators.point_below(front))
    for row in rows:
        utility = np.einsum("nd,nd->n", preferences, row.pop("returns"))
        row |= indicators.utility_scores(utility, best, n_uniform)
        row["hypervolume"] = indicators.volume(np.array(row["front"]), reference)
    optimal = indicators.utility_scores(best, best, n_uniform)
    environment |= {
        "returns": front.tolist(),
        "optimal_values": best.tolist(),
        "reference": reference.tolist(),
        "optimal": optimal | {"hypervolume": indicators.volume(front, reference)},
    }


def _migrate(results: Results) -> None:
    """Fill in what releases 0.1 and 0.2 did not store. Both wrote `"format": 1` in a study."""
    # They counted a quality as reached if it lasted to the end of the run.
    results.manifest.update({"search": [], "benchmark": None, "span": math.inf} | results.manifest)
    for environment in results.environments.values():
        scored_on = "sampled model" if environment.get("samples") else "true model"
        missing = {"scored_on": scored_on, "n_uniform": 256, "pareto": None, "sources": {}}
        environment.update(missing | {"continuous_actions": False} | environment)
    for run in results.runs:
        missing = {"pareto_method": False, "variant": None, "settings": None, "published": False}
        run.update(missing | run)
        if "rows" in run:
            signs = np.array(results.environments[run["environment"]]["signs"])
            run["front"] = (indicators.non_dominated(run["returns"] * signs) * signs).tolist()
