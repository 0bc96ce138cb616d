"""Choosing each agent's settings on seeds that are not scored."""

import itertools
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from morl_agents.studies import plan
from morl_agents.studies.lookup import find_runner
from morl_agents.studies.plan import PlannedRun
from morl_agents.studies.spec import SearchSpec, Spec, naming
from morl_agents.studies.store import Store

_FIRST_SEED = 1_000_000

Candidate = list[PlannedRun]
"""The runs of one choice of settings, one for each of the search's seeds."""


def list_candidates(spec: Spec) -> Iterator[list[Candidate]]:
    """The rival candidates of each agent on each environment. The spec's own settings are first."""
    search, scored = spec.search or SearchSpec(), set(spec.seed_list)
    unscored = (seed for seed in itertools.count(_FIRST_SEED) if seed not in scored)
    seeds = list(itertools.islice(unscored, search.seeds))
    for entry, agent in spec.pairs():
        settings = agent.settings_for(entry)
        if agent.search is not None:
            changed = [settings | change for change in agent.search]
        else:
            # A baseline's own alternatives never override what the spec sets.
            with naming(f"agent {agent.label}"):
                offered = find_runner(agent.name).alternatives if spec.search else ()
            changed = [change | settings for change in offered]
        tried = [settings, *changed]
        distinct = [choice for i, choice in enumerate(tried) if choice not in tried[:i]]
        if len(distinct) > 1:
            budget = spec.checkpoints_for(entry, agent)[-1]
            end = [min(budget, search.steps or budget)]
            yield [plan.runs_of(spec, entry, agent, choice, seeds, end) for choice in distinct]


def rank(rivals: list[Candidate], store: Store) -> list[dict[str, Any]]:
    """A record of each candidate. The first with the highest mean expected utility is chosen."""
    records: list[dict[str, Any]] = []
    for runs in rivals:
        stored = [store.read(f"runs/{run.key}") or {} for run in runs]
        utilities = [run["rows"][-1]["expected_utility"] for run in stored if "rows" in run]
        records.append(
            {
                "environment": runs[0].environment.label,
                "agent": runs[0].agent.label,
                "settings": runs[0].trial.settings,
                "seeds": [run.trial.seed for run in runs],
                "steps": runs[0].trial.checkpoints[-1],
                "expected_utility": fmean(utilities) if len(utilities) == len(runs) else None,
                "error": next((run["error"] for run in stored if "error" in run), None),
            }
        )
    finished = [record for record in records if record["expected_utility"] is not None]
    best = max(finished, key=lambda record: record["expected_utility"], default=records[0])
    return [record | {"chosen": record is best} for record in records]
