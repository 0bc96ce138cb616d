"""The published runs of a named benchmark: packing them, and copying them into a study."""

import gzip
import json
import math
from collections.abc import Collection, Sequence
from typing import Any

from morl_agents.studies.folder import Record, StudyFolder, add_indicators, key_of
from morl_agents.studies.spec import PUBLISHED, read_spec

_LISTED = ("environment", "agent", "seed", "budget", "cpu_limit", "settings")
_DIGITS = 6


def copy_published(
    name: str, folder: StudyFolder, optima: dict[str, float | None], taken: Collection[str]
) -> Record:
    """Store a benchmark's runs in a study, which then opens whatever a later release publishes.

    Args:
        name: the benchmark's.
        folder: the study's.
        optima: each environment's optimal expected utility, as found here, where it has a model.
        taken: the labels of the user's agents.

    Returns:
        What the manifest gains: `runs`, `agents`, `search` and `benchmark`.

    Raises:
        ValueError: an environment is no longer the one on which the runs were made.
    """
    published = json.loads(gzip.decompress((PUBLISHED / f"{name}.json.gz").read_bytes()))
    for label, then in published["optima"].items():
        if not math.isclose(optima[label] or 0, then or 0, rel_tol=1e-4):
            release = published["versions"]["mo-gymnasium"]
            raise ValueError(
                f"{label} has changed since the published runs, so they cannot be compared; "
                f"install mo-gymnasium=={release}, or run {PUBLISHED / name}.toml yourself"
            )
    labels = {a: f"{a} (published)" if a in taken else a for a in published["agents"]}
    listed = []
    for run in published["runs"]:
        key = f"published-{key_of(run)}"
        if folder.read(f"runs/{key}") is None:
            folder.write(f"runs/{key}", {k: v for k, v in run.items() if k not in _LISTED})
        entry = {k: run[k] for k in _LISTED} | {"agent": labels[run["agent"]]}
        listed.append(entry | {"key": key, "published": True})
    return {
        "runs": listed,
        "agents": list(labels.values()),
        "search": [record | {"agent": labels[record["agent"]]} for record in published["search"]],
        "benchmark": {"name": name, "versions": published["versions"]},
    }


def publish(name: str, folders: Sequence[StudyFolder]) -> int:
    """Pack the finished runs of studies of a benchmark's spec or its parts, and count them."""
    order = [agent.label for agent in read_spec(PUBLISHED / f"{name}.toml")[0].agents]
    runs, optima = {}, {}
    searches: dict[str, Record] = {}
    versions: dict[str, str] = {}
    for folder in folders:
        manifest = folder.results().manifest
        versions |= manifest["versions"]
        searches |= {
            key_of(r["environment"], r["agent"], r["settings"]): r for r in manifest["search"]
        }
        for listed in manifest["runs"]:
            run = (folder.read(f"runs/{listed['key']}") or {}) | {k: listed[k] for k in _LISTED}
            if "rows" not in run:
                continue
            label = run["environment"]
            environment = folder.read(f"environments/{manifest['environments'][label]}") or {}
            optima[label] = environment.get("optimal", {}).get("expected_utility")
            if (
                optima[label] is not None
            ):  # The fronts of all checkpoints would be most of the file.
                add_indicators(environment, [run])
            runs[order.index(run["agent"]), label, -run["budget"], run["seed"]] = run
    kept = [{k: v for k, v in runs[key].items() if k != "sources"} for key in sorted(runs)]
    content = {
        "agents": list(dict.fromkeys(run["agent"] for run in kept)),
        "runs": _shortened(kept),
        "search": list(searches.values()),
        "optima": optima,
        "versions": versions,
    }
    text = json.dumps(content, separators=(",", ":"))
    (PUBLISHED / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    return len(kept)


def _shortened(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _shortened(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_shortened, data))
    return float(f"{data:.{_DIGITS}g}") if isinstance(data, float) else data
