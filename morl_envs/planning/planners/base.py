"""What every planner offers."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import run_on_threads
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.planners.flat_model import WORK_PER_TASK, FlatModel
from morl_envs.planning.planners.policy_evaluation import return_from_the_start


class Optima(NamedTuple):
    """For each preference: the optimal value within `error`, and a policy as pairs."""

    values: Floats
    error: Floats
    policies: Ints


class WarmStart(NamedTuple):
    """Policies (k, S), their returns (k, S, d), and the one from which each preference starts."""

    policies: Ints
    returns: Floats
    nearest: Ints

    def values(self, rows: Ints, weights: Floats) -> Floats:
        """The values (rows, S) from which these rows of `weights` start."""
        values: Floats = (self.returns[self.nearest[rows]] @ weights[rows, :, None])[..., 0]
        return values


class Planner(ABC):
    """Optimal policies and exact returns of one model. Policies hold pairs, as in `FlatModel`."""

    def __init__(self, model: MOMDP) -> None:
        self.flat = FlatModel(model)
        self.idle_actions = model.allowed.argmax(axis=1).astype(np.int32)
        """What a policy plays in a state where it holds the end pair."""

    @property
    def continuation(self) -> Any:
        """The outcomes after which the episode goes on, as a CSR array (S * A + 1, S)."""
        return self.flat.continuation

    @abstractmethod
    def optimize(
        self,
        weights: Floats,
        tolerance: Floats,
        warm: WarmStart | None = None,
        threshold: Floats | None = None,
    ) -> Optima:
        """Solve for n preferences.

        Args:
            weights: (n, d), with the model's signs applied.
            tolerance: (n,), the error allowed in each value.
            warm: known policies to start from.
            threshold: (n,). A preference whose optimum is below this needs only its value, so its
                policy may be a poor one. The search for a front saves much work by that.
        """

    def returns(self, policy: Ints) -> Floats:
        """The return (d,) from the start."""
        return return_from_the_start(self.flat, policy)

    def actions(self, policies: Ints) -> Ints:
        """Policies of pairs as policies of actions."""
        actions, end = np.empty_like(policies), self.flat.end

        def convert(rows: slice) -> None:
            pairs, part = policies[rows], actions[rows]
            np.subtract(pairs, self.flat.first_pair, out=part)
            if pairs.max() == end:
                np.copyto(part, self.idle_actions, where=pairs == end, casting="same_kind")

        size = max(1, WORK_PER_TASK // policies[0].size) if policies.ndim > 1 else len(policies)
        run_on_threads(convert, [slice(i, i + size) for i in range(0, len(policies), size)])
        return actions
