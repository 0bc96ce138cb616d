"""SER, the most utility of the expected return, over mixtures of policies.

The returns of mixtures fill the convex hull of the deterministic policies' returns, and a concave
utility is the least of its cuts. So the optimum is the value of a game between policies and cuts.
Each round solves the game between those found so far, plans for the slope that the cuts' mixture
gives, and cuts the utility near the policies' mixture. That plan's value bounds the optimum.
"""

import contextlib

import numpy as np
from scipy.optimize import linprog, nnls

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import sample_preferences
from morl_envs.planning.constrained.mixture import Mixture
from morl_envs.planning.constrained.search import ColumnSearch, Limit
from morl_envs.planning.fronts.corners import natural_scale
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.policies import PolicyArray
from morl_envs.planning.solving import planner_for, solve
from morl_envs.planning.utilities.cuts import Cut, Tangents, looks_concave, random_mixtures
from morl_envs.planning.utilities.named import Utility

_MOST_ROUNDS = 300
_PATIENCE = 20
_MOST_MOVES = 100
_CUTS_AN_OBJECTIVE = 30
_SHARES = np.unique(np.concatenate([np.linspace(0, 1, 33), 0.7 ** np.arange(60)]))
_HIGHS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def solve_ser(model: MOMDP, utility: Utility) -> tuple[Mixture, float, bool]:
    """The best mixture found, an upper bound on the optimum, and whether the utility looks concave.

    If it does not, the bound is infinite and the mixture is the result of a local search.
    """
    search = _Search(model, utility)
    upper = search.play() if search.looks_concave() else np.inf
    concave = search.looks_concave()
    if not concave:
        search.climb()
    return search.mixture(), upper if concave else np.inf, concave


class _Search:
    """The policies and cuts found so far, and `best`, the best return of a mixture of them."""

    def __init__(self, model: MOMDP, utility: Utility) -> None:
        self.model, self.utility, self.rng = model, utility, np.random.default_rng(0)
        self.policies: list[Ints] = []
        self.points = np.zeros((0, model.n_objectives))
        self.cuts: list[Cut] = []
        self.refuted = False
        axes = np.diag(model.signs)
        extremes = self.plan(axes)
        self.scale = natural_scale(extremes)
        self.tangents = Tangents(utility, extremes, model.signs, self.rng)
        self.plan(sample_preferences(len(axes), 8, self.rng) * model.signs / self.scale)
        # The worst policies widen the test of concavity. With no discount there may be none.
        with contextlib.suppress(InfiniteReturnError):
            self.plan(-axes)
        self.best, self.value = self.points[0], -np.inf
        self.consider(random_mixtures(len(self.points), 1000, self.rng) @ self.points)

    def plan(self, directions: Floats) -> Floats:
        """Add the best policy for each of directions (n, d), and give their returns."""
        found = solve(self.model, directions * self.model.signs, tolerance=0)
        # A return of 0 that rounding made negative would have no root or logarithm.
        noise = 1e-14 * planner_for(self.model).problem.reward_scale
        returns = np.where(np.abs(found.returns) < noise, 0.0, found.returns)
        for policy, point in zip(found.policy, returns, strict=True):
            if not (self.points == point).all(axis=1).any():
                self.policies.append(policy)
                self.points = np.vstack([self.points, point])
        self.utility(returns)
        return returns

    def consider(self, returns: Floats) -> Floats:
        """Take the best of these returns of mixtures if it is better, and give their utilities."""
        values = self.utility(returns)
        if values.max() > self.value:
            self.best, self.value = returns[values.argmax()], float(values.max())
        return values

    def looks_concave(self) -> bool:
        if self.utility.rank_weights is None and not self.refuted:
            self.refuted = not looks_concave(self.utility, self.points, self.cuts, self.rng)
        return not self.refuted

    def play(self) -> float:
        """Solve the game between policies and cuts, and give the upper bound that was proven."""
        upper, places = np.inf, [self.best, self.points.mean(axis=0), *self.points[:8]]
        gaps: list[float] = []
        for _ in range(_MOST_ROUNDS):
            self.cuts += [cut for cut in map(self.tangents.near, places) if cut is not None]
            if not self.cuts or self.value == -np.inf:
                break
            levels, slopes, slacks = map(np.array, zip(*self.cuts, strict=True))
            payoffs = levels[:, None] + slopes @ self.points.T - self.value
            unit = float(np.abs(slopes[payoffs.max(axis=1).argmin()]) @ self.scale) or 1.0
            if (game := _solve_game(payoffs / unit)) is None:
                break
            on_policies, on_cuts = game
            slope, start, goal = on_cuts @ slopes, self.best, on_policies @ self.points
            reach = slope @ self.plan(slope[None])[0] if slope.any() else 0.0
            upper = min(upper, on_cuts @ levels + reach)

            line = (1 - _SHARES[:, None]) * start + _SHARES[:, None] * goal
            line = line[np.isfinite(self.consider(line))]
            gaps.append(upper - self.value)
            stalled = len(gaps) > _PATIENCE and gaps[-1] > 0.99 * gaps[-_PATIENCE]
            if stalled or gaps[-1] <= 1e-11 * unit + 1.5 * on_cuts @ slacks:
                self.refuted = upper < self.value - 1e-7 * (unit + abs(self.value))
                break
            places = [line[-1], (line[-1] + 3 * self.best) / 4, self.best]
            recent = len(self.cuts) - _CUTS_AN_OBJECTIVE * len(goal)
            self.cuts = [cut for i, cut in enumerate(self.cuts) if on_cuts[i] or i >= recent]
        return upper

    def climb(self) -> None:
        """A heuristic: ascend from the best of many mixtures, adding the policies it points to."""
        self.plan(search_front(self.model, 0.0, 200).weights * self.model.signs)
        count = len(self.points)
        mixtures = np.vstack([np.eye(count), random_mixtures(count, 5000, self.rng)])
        for weights in mixtures[np.argsort(-self.consider(mixtures @ self.points))[:3]]:
            value = np.nan
            for _ in range(_MOST_MOVES):
                here = weights @ self.points[: len(weights)]
                if (cut := self.tangents.near(here)) is not None and cut.slope.any():
                    with contextlib.suppress(InfiniteReturnError):
                        self.plan(cut.slope[None])
                weights = np.pad(weights, (0, len(self.points) - len(weights)))
                # Try moving each share of a policy's weight to each other policy.
                source = np.argsort(-weights)[: min(np.count_nonzero(weights), len(here) + 1)]
                amounts = weights[source, None] * _SHARES[::2]
                moves = amounts[:, :, None, None] * (self.points - self.points[source, None, None])
                moved = np.clip(here + moves, self.points.min(axis=0), self.points.max(axis=0))
                values = self.consider(moved.reshape(-1, len(here)))
                if values.max() == -np.inf or values.max() <= value + 1e-12 * abs(value):
                    break
                i, share, target = np.unravel_index(values.argmax(), moves.shape[:3])
                np.add.at(weights, [source[i], target], [-amounts[i, share], amounts[i, share]])
                value = values.max()

    def mixture(self) -> Mixture:
        """`best` as a mixture of at most d + 1 policies, and undominated if that is as good."""
        model, points, policies = self.model, self.points, self.policies
        offsets = (points - self.best) / self.scale
        weights = nnls(
            np.vstack([offsets.T, np.ones(len(points))]), np.eye(len(self.best) + 1)[-1]
        )[0]

        search = ColumnSearch(model)
        search.policies += policies
        search.points += list(points)
        floors = [Limit(i, int(model.signs[i]), level) for i, level in enumerate(self.best)]
        try:
            answer = search.optimum(model.signs / self.scale, floors)
        except ValueError:  # The solver cannot tell `best` from the frontier, so it is on it.
            answer = None
        if answer is not None:
            gain = ((answer.returns - self.best) * model.signs / self.scale).max()
            loss = self.value - float(self.utility(answer.returns[None])[0])
            if gain > 1e-6 and loss <= 1e-12 * abs(self.value):
                weights, points, policies = answer.weights, np.array(search.points), search.policies

        used = np.argsort(-weights, stable=True)[: np.count_nonzero(weights > 1e-14)]
        weights = weights[used] / weights[used].sum()
        tables = PolicyArray([policies[i] for i in used], model)
        return Mixture(weights @ points[used], weights, tables, points[used], {}, model.objectives)


def _solve_game(payoffs: Floats) -> tuple[Floats, Floats] | None:
    """Optimal mixtures of the columns, who want the payoff high, and of the rows."""
    n_rows, n_columns = payoffs.shape
    result = linprog(
        np.append(np.zeros(n_columns), -1.0),
        A_ub=np.column_stack([-payoffs, np.ones(n_rows)]),
        b_ub=np.zeros(n_rows),
        A_eq=[np.append(np.ones(n_columns), 0.0)],
        b_eq=[1.0],
        bounds=[(0, None)] * n_columns + [(None, None)],
        method="highs-ds",
        options=_HIGHS | {"presolve": False},
    )
    if not result.success:
        return None
    columns, rows = np.maximum(result.x[:-1], 0.0), np.maximum(-result.ineqlin.marginals, 0.0)
    return columns / columns.sum(), rows / rows.sum()
