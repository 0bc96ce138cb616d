"""Column generation: a linear programme over known policies, and the planner that adds more.

With neither a discount nor a horizon, a loop may gain for ever under some weights although the
constrained answer is finite. Such a loop is a ray of the set of returns: it enters the programme as
a column with no upper bound, which keeps later weights away from it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import InfiniteReturnError, Message
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.evaluation import evaluate
from morl_envs.planning.planners import graphs
from morl_envs.planning.planners.flat_model import ROUNDING
from morl_envs.planning.planners.linear import solve_chain
from morl_envs.planning.planners.policy_evaluation import DISCOUNT_OR_HORIZON
from morl_envs.planning.planners.undiscounted import refuse_infinite
from morl_envs.planning.solving import planner_for, solve

# Both are relative, so that no objective's units matter.
_LIMIT_TOLERANCE = 1e-9
_GAIN_TOLERANCE = 1e-11
_HIGHS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
_UNBOUNDED = 3


class Limit(NamedTuple):
    """`side * (returns[objective] - value) >= 0`."""

    objective: int
    side: int
    value: float


class Loop(NamedTuple):
    """Pairs that can be repeated for ever, their shares of the steps, and the mean reward."""

    pairs: Ints
    shares: Floats
    gain: Floats


class MasterSolution(NamedTuple):
    """The best mixture of the policies and loops that are known so far."""

    weights: Floats
    laps: Floats
    """The expected steps spent in each loop."""
    returns: Floats
    shortfall: float
    """By how much the worst limit is missed, relative to its size."""
    duals: Floats
    """What loosening each limit by one unit gains."""
    direction: Floats
    """A policy improves the mixture exactly if its return is better for these weights."""


class ColumnSearch:
    """The policies found for a model so far, which later questions start from."""

    def __init__(self, model: MOMDP) -> None:
        self._flat = planner_for(model).flat
        self._reward_scale = self._flat.reward_scale
        self.model = model
        self.policies: list[Ints] = []
        self.points: list[Floats] = []
        self.loops: list[Loop] = []

    def seed(self, direction: Floats) -> None:
        """Find a first policy."""
        try:
            policy, point = self._plan(direction)
        except InfiniteReturnError:
            policy = shortest_best_policy(self.model, 0 * direction)
            point = evaluate(self.model, policy)
        self.policies.append(policy)
        self.points.append(point)

    def closest(self, limits: Sequence[Limit]) -> MasterSolution:
        """A mixture that meets the limits, or else the one whose worst shortfall is least."""
        while True:
            answer = self._master(None, limits, np.inf)
            if answer.shortfall == 0 or not self._improve(answer):
                return answer

    def optimum(self, goal: Floats | None, limits: Sequence[Limit]) -> MasterSolution | None:
        """The mixture that is best for `goal` within the limits; None if none is within them."""
        answer = self.closest(limits)
        if answer.shortfall > _LIMIT_TOLERANCE and not self._within_rounding(answer, limits):
            return None
        if goal is None:
            return answer
        # A shortfall within rounding is removed by moving the limit to what was reached.
        limits = list(limits)
        for i, limit in enumerate(limits):
            reached = float(answer.returns[limit.objective])
            if limit.side * (reached - limit.value) < 0:
                limits[i] = limit._replace(value=reached)
        while True:
            answer = self._master(goal, limits, 0.0, answer.returns)
            if not self._improve(answer):
                return answer

    def _within_rounding(self, answer: MasterSolution, limits: Sequence[Limit]) -> bool:
        """Each step can add to a return's rounding, so a long future widens what counts as met."""
        model = self.model
        steps = model.horizon or (1 / (1 - model.gamma) if model.gamma < 1 else 1)
        rounding = ROUNDING * steps * np.abs(self.points).max(axis=0)
        return all(
            side * (value - answer.returns[objective]) <= rounding[objective]
            for objective, side, value in limits
        )

    def _improve(self, answer: MasterSolution) -> bool:
        """Add the column that is best for the answer's duals, if it is better than those known."""
        direction = answer.direction
        if not direction.any():
            return False
        direction = direction / (np.abs(direction * self._reward_scale).max() or 1.0)
        try:
            policy, point = self._plan(direction)
        except InfiniteReturnError:
            loop = _best_loop(self.model, direction)
            if loop is None or any(np.array_equal(loop.gain, known.gain) for known in self.loops):
                raise
            self.loops.append(loop)
            return True
        gain = ((point - np.array(self.points)) @ direction).min()
        if gain <= _GAIN_TOLERANCE * np.abs(point * direction).sum():
            return False
        self.policies.append(policy)
        self.points.append(point)
        self._flat.require_comparable(np.array(self.points))
        return True

    def _plan(self, direction: Floats) -> tuple[Ints, Floats]:
        try:
            best = solve(self.model, direction * self.model.signs, tolerance=0.0)
            return best.policy, best.returns
        except InfiniteReturnError:
            policy = shortest_best_policy(self.model, direction)
            return policy, evaluate(self.model, policy)

    def _master(
        self,
        goal: Floats | None,
        limits: Sequence[Limit],
        most_shortfall: float,
        near: Floats | None = None,
    ) -> MasterSolution:
        """Solve the master programme, over the policies and loops found so far.

        Its variables are the policies' weights, the loops' laps, and one shortfall for all limits.
        With no goal, the shortfall is minimised. `near` is a return close to the answer, from
        which the goal is measured.
        """
        points, size = np.array(self.points), self.model.n_objectives
        gains = np.array([loop.gain for loop in self.loops]).reshape(-1, size)
        rows = np.zeros((len(limits) + 1, size))
        levels = np.zeros(len(limits) + 1)
        for i, limit in enumerate(limits):
            rows[i, limit.objective], levels[i] = limit.side, limit.side * limit.value
        if goal is not None and near is not None:
            rows[-1], levels[-1] = goal, goal @ near
        units = self._units(rows, levels, points, gains)
        per_lap = rows @ gains.T / units[:, None]
        lap_units = np.abs(per_lap).max(axis=0, initial=1e-300)
        table = np.hstack(
            [(rows @ points.T - levels[:, None]) / units[:, None], per_lap / lap_units]
        )
        result = linprog(
            np.append(-table[-1], float(goal is None)),
            A_ub=-np.column_stack([table[:-1], np.ones(len(limits))]),
            b_ub=np.zeros(len(limits)),
            A_eq=[np.arange(table.shape[1] + 1) < len(points)],
            b_eq=[1.0],
            bounds=[(0, None)] * table.shape[1] + [(0, most_shortfall)],
            method="highs-ds",
            options=_HIGHS | {"presolve": False},
        )
        if result.status == _UNBOUNDED:
            objective = self.model.objectives[int(np.abs(rows[-1]).argmax())]
            refuse_infinite(objective, "a policy can collect it for ever within the limits")
        if not result.success:
            raise ValueError(
                f"the limits are too close to what can be reached to be told apart from it "
                f"({result.message}); loosen them a little"
            )
        amounts = np.where(result.x > 1e-15, result.x, 0.0)
        weights = amounts[: len(points)] / amounts[: len(points)].sum()
        laps = amounts[len(points) : -1] / lap_units
        duals = np.maximum(-result.ineqlin.marginals, 0.0) * units[-1] / units[:-1]
        direction = rows[-1] + duals @ rows[:-1]
        # A limit on the goal itself cancels it, and what is left of that weight is rounding.
        direction[np.abs(direction) < 1e-12 * np.abs(rows[-1])] = 0.0
        returns = weights @ points + laps @ gains
        return MasterSolution(weights, laps, returns, float(amounts[-1]), duals, direction)

    def _units(self, rows: Floats, levels: Floats, points: Floats, gains: Floats) -> Floats:
        """A unit for each row in which the solver's absolute tolerances are relative ones.

        It is the size of the row's level, or the returns' spread about it where that is smaller,
        but never so small that rounding would count.
        """
        values = rows @ points.T
        spread = np.abs(values - levels[:, None]).max(axis=1)
        spread = np.maximum(spread, np.abs(rows @ gains.T).max(axis=1, initial=0.0))
        noise = np.maximum(np.abs(values).max(axis=1), 1e-3 * np.abs(rows) @ self._reward_scale)
        units = np.maximum(np.minimum(spread, np.abs(levels)), 1e-4 * np.maximum(noise, spread))
        return np.where(units > 0, units, 1.0)


def shortest_best_policy(model: MOMDP, direction: Floats) -> Ints:
    """A best policy for `direction` that avoids the loops which tie with it.

    `solve` breaks ties toward more of every objective, which such a loop makes infinite.
    """
    sizes = np.abs(model.rewards)
    scalar_rewards = model.rewards @ direction
    scalar_rewards[np.abs(scalar_rewards) < 1e-12 * (sizes @ np.abs(direction))] = 0.0
    rewards = np.stack([scalar_rewards, -sizes @ _per_unit(model)], axis=-1)
    shortest = model.replace(rewards=rewards, objectives=None, minimize=())
    return solve(shortest, [1.0, 0.0], tolerance=0.0).policy


def _best_loop(model: MOMDP, direction: Floats) -> Loop | None:
    """The loop within reach of the start that gains most a step for `direction`, if any gains."""
    flat = planner_for(model).flat
    continuation = flat.continuation
    endless = model.playable & ~flat.ending & flat.reachable[:, None]
    pairs = np.flatnonzero(graphs.end_components(continuation, endless)[0])
    rewards = model.rewards.reshape(-1, model.n_objectives)[pairs]
    scalar_rewards = rewards @ direction
    if not (scalar_rewards > 0).any():
        return None
    leaving = sparse.csr_array(
        (np.ones(len(pairs)), (np.arange(len(pairs)), pairs // model.n_actions)),
        shape=(len(pairs), model.n_states),
    )
    balance = sparse.vstack([(leaving - continuation[pairs]).T, np.ones((1, len(pairs)))])
    total = np.append(np.zeros(model.n_states), 1.0)
    result = linprog(
        -scalar_rewards / np.abs(scalar_rewards).max(), A_eq=balance, b_eq=total, method="highs-ds"
    )
    if not result.success or result.fun >= 0:
        return None
    used = result.x > 1e-13
    gain = result.x[used] @ rewards[used]
    gain[np.abs(gain) < 1e-12 * (result.x[used] @ np.abs(rewards[used]))] = 0.0
    return Loop(pairs[used], result.x[used], gain)


def with_loops(
    model: MOMDP,
    policies: Ints,
    weights: Floats,
    returns: Floats,
    loops: Sequence[Loop],
    laps: Floats,
) -> tuple[Floats, Floats]:
    """Randomised policies (k, S, A) that also spend `laps` steps in each loop, and their returns.

    A loop's visits are added to those of a policy that passes through it. Playing each action in
    proportion to its visits then has exactly those visits.
    """
    chosen = np.eye(model.n_actions)[policies]
    passing = np.array([_passing_visits(model, policy) for policy in policies])
    visits, expected = chosen * passing[:, :, None], returns.copy()
    for loop, steps in zip(loops, laps, strict=True):
        states, actions = np.divmod(loop.pairs, model.n_actions)
        host = int((weights * passing[:, states].sum(axis=1)).argmax())
        visits[host, states, actions] += loop.shares * steps / weights[host]
        expected[host] += loop.gain * steps / weights[host]
    totals = visits.sum(axis=2, keepdims=True)
    chances = np.divide(visits, totals, out=chosen, where=totals > 0)
    try:
        reached = np.array([evaluate(model, policy) for policy in chances])
        if np.allclose(reached * _per_unit(model), expected * _per_unit(model), 1e-6, 1e-8):
            return chances, reached
    except InfiniteReturnError:
        pass
    raise InfiniteReturnError(
        Message(
            "the best answer circles a loop for a limited time and then stops, which no policy "
            "that sees only the state was found to do; give ",
            DISCOUNT_OR_HORIZON,
        )
    )


def _passing_visits(model: MOMDP, policy: Ints) -> Floats:
    """The expected visits to each state, with 0 where the policy comes to rest."""
    flat = planner_for(model).flat
    pairs = flat.first_pair + policy
    chain = flat.continuation[pairs]
    can_end = model.terminal | flat.ending.ravel()[pairs]
    reached = graphs.reached_from(chain, model.initial > 0)
    passing = np.flatnonzero(reached & (graphs.closed_classes(chain, can_end) < 0))
    visits = np.zeros(model.n_states)
    backward = chain[passing][:, passing].T.tocsr()
    visits[passing] = solve_chain(backward, model.initial[passing, None])[:, 0]
    return visits


def _per_unit(model: MOMDP) -> Floats:
    return np.abs(planner_for(model).flat.tie_weights)
