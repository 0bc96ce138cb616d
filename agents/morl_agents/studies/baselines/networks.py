"""What the baselines built on PyTorch share."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from morl_agents.studies.baselines.base import require
from morl_envs._support.arrays import Floats, Ints

_ENTRIES_PER_BATCH = 1_000_000


@cache
def load_torch(extra: str) -> Any:
    """PyTorch on one thread, so that results and CPU times do not depend on the machine's cores."""
    torch = require("torch", extra)
    torch.set_num_threads(1)
    # The first optimiser spends seconds on imports, which no agent should be charged for.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()
    return torch


def for_each_pair(
    choose: Callable[[Any, Any], Any], observations: Sequence[Any], preferences: Floats
) -> Ints:
    """Actions (n, m) from a function of two float32 arrays, with one row for each pair."""
    seen, weights = np.array(observations, np.float32), preferences.astype(np.float32)
    actions = np.empty(len(weights) * len(seen), np.int64)
    size = max(1, _ENTRIES_PER_BATCH // max(seen.shape[1], 256))
    for first in range(0, len(actions), size):
        row, column = np.divmod(np.arange(first, min(first + size, len(actions))), len(seen))
        actions[first : first + size] = choose(seen[column], weights[row])
    return actions.reshape(len(weights), len(seen))
