"""Planning over a finite horizon."""

import numpy as np

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.compiled import run_on_threads
from morl_envs.planning.kernels.induction import backward_induction, episodic_returns
from morl_envs.planning.kernels.lanes import LANES, aligned, in_blocks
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
            by_step = aligned(2, 2 * problem.n_states, LANES)
            options = aligned(2 * problem.n_actions, LANES)
            chosen = aligned(problem.n_states, LANES)
            for index, block in enumerate(in_blocks(weights[rows])):
                first = rows.start + LANES * index
                by_step[:], chosen[:], part = 0.0, 0.0, policies[first : first + LANES]
                backward_induction(
                    problem.dynamics, problem.choices, block, problem.tie_weights, by_step,
                    options, chosen, part,
                )  # fmt: skip
                values[first : first + LANES] = problem.initial @ by_step[0, ::2, : len(part)]

        run_on_threads(solve_rows, problem.tasks(range(len(weights)), 2 * problem.policy_shape[0]))
        return Optima(values, np.zeros(len(weights)), policies)

    def returns(self, policy: Ints) -> Floats:
        problem, returns = self.problem, np.zeros(len(self.problem.objectives))
        mass = np.array([problem.initial, np.zeros(problem.n_states)])
        episodic_returns(problem.dynamics, policy, mass, returns)
        return returns
