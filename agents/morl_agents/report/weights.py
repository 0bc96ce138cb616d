"""The weights that a page shows for each policy."""

from typing import Any

import numpy as np

from morl_agents.runs.weights import short_preference
from morl_envs.planning.fronts.front import Front


def typed_weights(front: Front) -> list[str | None]:
    """For each policy, the short weights that `morl` prints for it, if any select it."""
    return [short_preference(front, j) if ok else None for j, ok in enumerate(front.supported)]


def typed_weights_of_stored(problem: dict[str, Any]) -> list[str | None]:
    """The same for a study that stored none: one of release 0.1, or one that has no model."""
    returns, signs = np.array(problem["returns"]), np.array(problem["signs"])
    if problem["scored_on"] == "episodes":
        from morl_envs.planning.fronts.corners import supporting_weights  # It is slow to import.

        weights = supporting_weights(returns * signs)
    else:
        weights = np.array(problem["weights"])
    return typed_weights(Front(returns, (), weights, 0.0, True, problem["objectives"], signs))
