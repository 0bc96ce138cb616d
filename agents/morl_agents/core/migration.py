"""Reading the saved agents of earlier format versions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from morl_agents.core.evidence import Evidence
from morl_envs._support.archive import Arrays
from morl_envs._support.arrays import offsets_of
from morl_envs.counts.transitions import UNSEEN

_CLASSES_IN_1 = {
    "evi": "ModelBasedEVI",
    "ucbvi": "MOUCBVI",
    "explorer": "PreferenceFreeExplorer",
    "psrl": "PosteriorSampling",
    "q-learning": "OptimisticQLearning",
    "best-fixed": "BestFixedPolicy",
    "log": "LogAgent",
}
_ATTRIBUTES_IN_1 = {
    **{name: f"_{name}" for name in ("seeded", "level", "q", "updates", "table")},
    "brought": "_env_brings_preferences",
}
_KEPT_FROM_1 = ("states", "actions", "offsets", "count", "allowed", "live", "reward_range")
# Version 1 stored a declared start as this many episodes.
_DECLARED_EPISODES = 1 << 44

Encode = Callable[[Any, Arrays], Any]


def upgraded(
    header: dict[str, Any], arrays: Mapping[str, NDArray[Any]], encode: Encode
) -> tuple[dict[str, Any], Mapping[str, NDArray[Any]]]:
    """A file's contents in today's format. `header["version"]` stays what it was."""
    if header["version"] < 2:
        header, arrays = _from_version_1(header, arrays, encode)
    if header["version"] < 3:
        header, arrays = _from_version_2(header, dict(arrays), encode)
    return header, arrays


def _from_version_2(
    header: dict[str, Any], arrays: Arrays, encode: Encode
) -> tuple[dict[str, Any], Arrays]:
    """Version 2 gave every agent counts, and counted endings that may have been a clock's."""
    own = dict(header["attributes"])
    if "_most_anchors" in own:  # A `ContinuousExplorer`, whose actions were those of its counts.
        own["_actions"] = {"index": [header["actions"], encode(arrays["actions"], arrays)]}
        own.pop("_unrecorded_steps", None)
        return header | {"attributes": own}, arrays
    clock = dict(own.pop("_clock_notes", {"dict": []})["dict"])
    only_last = [pair["tuple"] for pair in clock.get("only_last", {"set": []})["set"]]
    arrays |= _without_outcomes(arrays, only_last)
    if "episodes" in own:
        notes = Evidence.blank_notes(clock.get("may_terminate", True))
        notes["withheld"] = bool(only_last or clock.get("withheld"))
        own["_evidence_notes"] = encode(notes, arrays)
        own["_episode_length"] = header["horizon"]
    if "_history" in own:  # A `PreferenceFreeExplorer`, which kept its rule's memory itself.
        memory = [
            [name[1:], own.pop(name)] for name in ("_at_stake", "_next_review") if name in own
        ]
        own["_rule_memory"] = {"dict": memory}
    return header | {"attributes": own}, arrays


def _without_outcomes(arrays: Arrays, pairs: list[list[int]]) -> Arrays:
    """The counts, with these pairs marked as having ended on time in place of their outcomes."""
    ended = np.zeros_like(arrays["allowed"])
    for state, action in pairs:
        ended[state, action] = True
    lengths = np.diff(arrays["offsets"])
    is_kept = ~np.repeat(ended.ravel(), lengths)
    changed = {name: arrays[name][is_kept] for name in ("next_state", "terminated", "count")}
    changed |= {
        "ended_on_time": ended,
        "offsets": offsets_of(lengths * ~ended.ravel()),
        "visits": arrays["visits"] * ~ended,
    }
    if "distribution" in arrays:  # Its columns begin: step, state, action, next state, terminated.
        table = changed["distribution"] = arrays["distribution"].copy()
        table[ended[table[:, 1].astype(int), table[:, 2].astype(int)], 3:5] = UNSEEN, False
    return changed


def _from_version_1(
    header: dict[str, Any], old: Mapping[str, NDArray[Any]], encode: Encode
) -> tuple[dict[str, Any], Arrays]:
    """Version 1 had arrays by pair, and `2 * next_state + terminated` for an outcome."""
    names = (*_KEPT_FROM_1, "reward_bounds", "return_bounds")
    arrays = {name: old[name] for name in names if name in old}
    (n_states, n_actions), starts = arrays["allowed"].shape, old["starts"]
    for name in ("visits", "reward_count", "reward_mean", "reward_spread", "known_rewards"):
        if name in old:
            arrays[name] = old[name].reshape(n_states, n_actions, *old[name].shape[1:])
    declared, scalarized = starts.sum() >= _DECLARED_EPISODES, "agent.tally" in old
    arrays |= {
        "next_state": old["outcome"] // 2,
        "terminated": old["outcome"] % 2 == 1,
        "starts": starts * (not declared),
        "declared_start": declared * starts / max(starts.sum(), 1),
        "drew_nothing": np.zeros_like(arrays["allowed"]),
        "start_flags": np.array([declared, False]),
        "most_rewards": np.array(np.inf if scalarized else 0.0),
    }
    if scalarized:
        tally = old["agent.tally"].reshape(-1, len(header["objectives"]) + 3)
        state, action = np.divmod(tally[:, 0], n_actions)
        unknown = np.tile([UNSEEN, False], (len(tally), 1))
        arrays["distribution"] = np.column_stack(
            [tally[:, 1], state, action, unknown, tally[:, 2:]]
        )

    kind, rng = header["agent"], np.random.default_rng()
    rng.bit_generator.state = header["generator"]
    own = header["settings"] | {"rng": rng, "_unrecorded_steps": header["unrecorded_steps"]}
    own |= {n: old[f"agent.{n}"] for n in ("q", "updates", "table") if f"agent.{n}" in old}
    if kind == "evi":
        own["preferences"] = old.get("agent.preferences")
    if "printed" in own:
        own["planned_episodes"], own["delta"] = (printed := own.pop("printed")) or (None, 0.05)
        own["bonus"] = "paper" if printed else "variance" if kind == "ucbvi" else "practical"
    for name in own.pop("numbers", ()):
        header[name]["numbers"] = True
    if kind == "explorer":
        log = old.get("agent.log", np.zeros((0, 4)))
        columns = *np.divmod(log[:, 2], n_actions), *np.divmod(log[:, 3], 2)
        own["_history"] = [np.column_stack([log[:, :2], *columns, log[:, 4:]])] if len(log) else []
    return header | {
        "agent": _CLASSES_IN_1[kind],
        "module": "morl_agents",
        "sources": {},
        "attributes": {_ATTRIBUTES_IN_1.get(k, k): encode(v, arrays) for k, v in own.items()},
        "not_saved": ["scalarize"] * scalarized,
    }, arrays
