"""Planning with a discount: value iteration where it is quick, and else policy iteration."""

import numpy as np

from morl_envs._support.arrays import Floats
from morl_envs.planning.planners.base import Optima, Planner, WarmStart
from morl_envs.planning.planners.policy_evaluation import Evaluation, evaluate_policy
from morl_envs.planning.planners.policy_iteration import make_exact, solve_exactly
from morl_envs.planning.planners.value_iteration import value_iteration


class DiscountedPlanner(Planner):
    """Policy iteration finishes the preferences that did not converge, or may have a tie."""

    def optimize(
        self,
        weights: Floats,
        tolerance: Floats,
        warm: WarmStart | None = None,
        threshold: Floats | None = None,
    ) -> Optima:
        problem = self.problem
        optima, lead = value_iteration(problem, problem.choices, weights, tolerance, warm)
        failed = np.isinf(optima.error)
        may_tie = problem.ignores_an_objective(weights)
        may_tie &= lead <= 4 * optima.error + 1e-9 * np.abs(optima.values)
        if threshold is not None:
            may_tie &= optima.values >= threshold

        def solve_row(row: int, neighbour: Evaluation | None) -> Evaluation:
            if failed[row] and warm is not None:
                start = Evaluation(
                    warm.policies[warm.nearest[row]], warm.returns[warm.nearest[row]]
                )
            elif failed[row] and neighbour is not None:
                start = neighbour
            else:
                start = evaluate_policy(problem, optima.policies[row])
            return solve_exactly(problem, problem.choices, weights[row], start, screen=None)

        make_exact(problem, weights, optima, np.flatnonzero(failed | may_tie), solve_row)
        return optima
