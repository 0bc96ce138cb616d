"""The action of every policy in every state, packed small enough for a page.

Neighbouring policies mostly agree, and so do neighbouring steps. So each is written as runs,
`[value, start, value, start, value]`, where a start is the index at which the next value begins.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from morl_envs._support.arrays import Bools, Ints

MOST_CHARACTERS = 4_000_000
"""Of a page's table of states. The states that come later are left out, and the page says so."""
UNKNOWN = -1
_CHARACTERS_PER_NUMBER = 3


def pack(states: Sequence[str], actions: Ints, reached: Bools, total: int) -> dict[str, Any]:
    """Pack the actions (k, steps, S) of k policies, and where they go (k, S).

    Returns:
        `choices`, each of which is whether the state is reached and then the runs of actions over
        steps; for each of `states`, the `runs` of choices over policies; and the `total` of states.
    """
    changes = np.ones(reached.shape, np.bool_)
    changes[1:] = (actions[1:] != actions[:-1]).any(axis=1) | (reached[1:] != reached[:-1])
    numbers: dict[tuple[bool, bytes], int] = {}
    choices: list[list[int]] = []
    runs, size = [], 0
    for state, label in enumerate(states):
        row = []
        for policy in np.flatnonzero(changes[:, state]).tolist():
            by_step = actions[policy, :, state]
            if (key := (bool(reached[policy, state]), by_step.tobytes())) not in numbers:
                numbers[key] = len(choices)
                choices.append([int(key[0]), *_runs(by_step)])
                size += _CHARACTERS_PER_NUMBER * len(choices[-1])
            row += [policy, numbers[key]]
        runs.append(row[1:])
        if (size := size + len(label) + _CHARACTERS_PER_NUMBER * (len(row) + 1)) > MOST_CHARACTERS:
            break
    return {"states": list(states[: len(runs)]), "runs": runs, "choices": choices, "total": total}


def pack_first_release(problem: dict[str, Any]) -> dict[str, Any]:
    """A study of release 0.1 stored (step, state, action) only where each policy went first."""
    shape = len(problem["policies"]), problem["horizon"] or 1, len(problem["states"])
    actions = np.full(shape, UNKNOWN, np.int32)
    for table, policy in zip(actions, problem["policies"], strict=True):
        steps, states, taken = np.array(policy["rows"], int).reshape(-1, 3).T
        table[steps if problem["horizon"] else 0, states] = taken
    reached = (actions != UNKNOWN).any(axis=1)
    return pack(problem["states"], actions, reached, problem["n_states"]) | {"partial": True}


def _runs(values: Ints) -> list[int]:
    starts = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()]
    return [number for start in starts for number in (start, int(values[start]))][1:]
