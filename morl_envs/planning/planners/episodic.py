"""Planning over a finite horizon."""

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import run_on_threads
from morl_envs.planning.kernels.induction import backward_induction, episodic_returns
from morl_envs.planning.planners.base import Optima, Planner, WarmStart


class EpisodicPlanner(Planner):
    """Backward induction, which is exact and needs neither a tolerance nor a warm start."""

    def optimize(
        self,
        weights: Floats,
        tolerance: Floats,
        warm: WarmStart | None = None,
        threshold: Floats | None = None,
    ) -> Optima:
        problem, values = self.problem, np.zeros(len(weights))
        policies = np.empty((len(weights), *problem.policy_shape), dtype=np.int32)

        def solve_rows(rows: slice) -> None:
            backward_induction(
                problem.dynamics, problem.choices, problem.initial, weights[rows],
                problem.tie_weights[None], values[rows], policies[rows],
            )  # fmt: skip

        run_on_threads(solve_rows, problem.tasks(range(len(weights)), 2 * problem.policy_shape[0]))
        return Optima(values, np.zeros(len(weights)), policies)

    def returns(self, policy: Ints) -> tuple[Floats, None]:
        return episodic_returns(self.problem.dynamics, policy, self.problem.initial), None
