"""Planning over a finite horizon."""

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import run_on_threads
from morl_envs.planning.kernels.induction import episodic_returns, induct_blocks
from morl_envs.planning.planners.base import Optima, Planner, WarmStart


class EpisodicPlanner(Planner):
    """Backward induction, which is exact and needs neither a tolerance nor a warm start."""

    def optimize(
        self,
        weights: Floats,
        tolerance: Floats,
        warm: WarmStart | None = None,
        bar: Floats | None = None,
    ) -> Optima:
        summary = np.zeros((len(weights), 2))
        policies = np.empty((len(weights), *self.policy_shape), dtype=np.int32)

        def induct(rows: slice) -> None:
            induct_blocks(
                self.dynamics, self.choices, self.initial, weights[rows], self.tie_weights[None],
                summary[rows], policies[rows],
            )  # fmt: skip

        run_on_threads(induct, self._tasks(range(len(weights)), 2 * self.policy_shape[0]))
        return Optima(summary[:, 0], summary[:, 1], policies)

    def returns(self, policy: Ints) -> tuple[Floats, None]:
        return episodic_returns(self.dynamics, policy, self.initial), None
