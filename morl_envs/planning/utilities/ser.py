"""SER, the most utility of the expected return, over mixtures of policies.

The returns of mixtures fill the convex hull of the deterministic policies' returns, and a concave
utility is the least of its cuts. So the optimum is the value of a game between policies and cuts.
Each round solves the game between those found so far, plans for the slope that the cuts' mixture
gives, and cuts the utility near the policies' mixture. That plan's value bounds the optimum.

For a utility that is not known to be concave the game proves nothing. Its answer is then one start
of a local search.
"""

import contextlib
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog, nnls

from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import sample_preferences
from morl_envs.planning.constrained.mixture import Mixture
from morl_envs.planning.constrained.search import ColumnSearch, Limit
from morl_envs.planning.fronts.corners import natural_scale, on_simplex
from morl_envs.planning.fronts.coverage import search_front
from morl_envs.planning.policies import PolicyArray
from morl_envs.planning.solving import planner_for, solve
from morl_envs.planning.utilities.named import Utility, utility_of

# The game stops after so many rounds, or once its gap has hardly fallen for `_PATIENCE` of them.
_MOST_ROUNDS, _PATIENCE = 300, 20
_CUTS_AN_OBJECTIVE = 30  # The latest cuts, which are kept even if they are not in use.
_MOST_MOVES = 100  # Of each ascent of the local search.
# The places at which a line between two returns is tried.
_SHARES = np.unique(np.concatenate([np.linspace(0, 1, 33), 0.7 ** np.arange(60)]))
_HIGHS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
# The steps of difference quotients, and how far a cut is moved off a kink, as shares of the range.
_STEPS = np.geomspace(1e-9, 1e-2, 8)
_JITTER = 1e-5
# As shares of the range: a gap that counts as closed, and a move that stays beside a return.
_SMALL_GAP, _SMALL_MOVE = 1e-5, 2e-3


class Cut(NamedTuple):
    """u(v) ≤ level + slope·v for every return v, if u is concave."""

    level: float
    slope: Floats
    slack: float
    """How far `level` was raised to cover the error of the slope."""


def solve_ser(model: MOMDP, utility: Utility) -> tuple[Mixture, float]:
    """The best mixture found, and an upper bound on the optimum: infinite unless it is concave."""
    search = _MixtureSearch(model, utility)
    if utility.rank_weights is None:
        # Random mixtures seldom do well on every objective at once, as a utility may demand.
        fairest = _MixtureSearch(model, utility_of("maximin", model))
        fairest.play()
        search.add(fairest.policies, fairest.points)
        search.consider(fairest.best[None])
    upper = search.play()
    if not utility.concave:
        search.climb()
        upper = np.inf
    if not (utility.concave and search.settled) and search.is_at_a_wall():
        raise ValueError(
            f"{utility.name} falls to -inf right beside the best return found, "
            f"{search.best.tolist()}, and the search cannot follow such a wall; give limits on "
            "expected returns to solve_constrained, or subtract a steep penalty beyond them"
        )
    if utility.concave and search.contradicted:
        raise ValueError(
            f"{utility.name} is not concave: it is {search.value:.9g} at {search.best.tolist()}, "
            f"and its tangents allow at most {upper:.9g}; leave out concave=True"
        )
    return search.mixture(), upper


class _MixtureSearch:
    """The policies found so far with their returns, `points`, and the best mixture of them.

    That mixture's return is `best`, and its utility is `value`.
    """

    def __init__(self, model: MOMDP, utility: Utility) -> None:
        self.model, self.utility, self.rng = model, utility, np.random.default_rng(0)
        self.policies: list[Ints] = []
        self.points = np.zeros((0, model.n_objectives))
        self.settled = False
        """Whether the game closed its gap."""
        self.contradicted = False
        """Whether a mixture beat the bound that concavity implies."""
        extremes = self.plan(np.diag(model.signs))
        self.scale = natural_scale(extremes)
        self.tangents = _Tangents(utility, extremes, model.signs, self.rng)
        self.plan(sample_preferences(len(extremes), 8, self.rng) * model.signs / self.scale)
        self.best, self.value = self.points[0], -np.inf
        self.consider(_random_mixtures(len(self.points), 1000, self.rng) @ self.points)

    def plan(self, directions: Floats) -> Floats:
        """Add the best policy for each of directions (n, d), and give their returns."""
        found = solve(self.model, directions * self.model.signs, tolerance=0)
        # A return of 0 that rounding made negative would have no root or logarithm.
        noise = 1e-14 * planner_for(self.model).flat.reward_scale
        returns = np.where(np.abs(found.returns) < noise, 0.0, found.returns)
        self.add(list(found.policy), returns)
        return returns

    def add(self, policies: list[Ints], returns: Floats) -> None:
        for policy, point in zip(policies, returns, strict=True):
            if not (self.points == point).all(axis=1).any():
                self.policies.append(policy)
                self.points = np.vstack([self.points, point])
        planner_for(self.model).flat.require_comparable(self.points)
        self.utility(returns)  # It refuses a utility that is not defined for them.

    def consider(self, returns: Floats) -> Floats:
        """Take the best of these returns of mixtures if it is better, and give their utilities."""
        values = self.utility(returns)
        if values.max() > self.value:
            self.best, self.value = returns[values.argmax()], float(values.max())
        return values

    def play(self) -> float:
        """Solve the game between policies and cuts, and give the upper bound that was proven."""
        upper, places = np.inf, [self.best, self.points.mean(axis=0), *self.points[:8]]
        cuts: list[Cut] = []
        gaps: list[float] = []
        for _ in range(_MOST_ROUNDS):
            cuts += [cut for cut in map(self.tangents.near, places) if cut is not None]
            if not cuts or self.value == -np.inf:
                break
            levels, slopes, slacks = map(np.array, zip(*cuts, strict=True))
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
            self.settled = gaps[-1] <= _SMALL_GAP * unit
            if stalled or gaps[-1] <= 1e-11 * unit + 1.5 * on_cuts @ slacks:
                self.contradicted = upper < self.value - 1e-7 * (unit + abs(self.value))
                break
            places = [line[-1], (line[-1] + 3 * self.best) / 4, self.best]
            recent = len(cuts) - _CUTS_AN_OBJECTIVE * len(goal)
            cuts = [cut for i, cut in enumerate(cuts) if on_cuts[i] or i >= recent]
        return upper

    def climb(self) -> None:
        """A heuristic: ascend from the best of many mixtures, adding the policies it points to."""
        self.plan(search_front(self.model, 0.0, 200).weights * self.model.signs)
        count = len(self.points)
        random = _random_mixtures(count, 5000, self.rng)
        mixtures = np.vstack([self._weights_of_best(), np.eye(count), random])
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

    def is_at_a_wall(self) -> bool:
        """Whether a small move from `best` toward some policy is ruled out."""
        nearby = self.best + _SMALL_MOVE * (self.points - self.best)
        return self.value > -np.inf and bool((self.utility(nearby) == -np.inf).any())

    def _weights_of_best(self) -> Floats:
        """Weights on at most d + 1 of the policies whose mixture has the return `best`."""
        offsets = (self.points - self.best) / self.scale
        system = np.vstack([offsets.T, np.ones(len(offsets))])
        weights: Floats = nnls(system, np.eye(len(system))[-1])[0]
        return weights

    def mixture(self) -> Mixture:
        """`best` as a mixture of at most d + 1 policies, and undominated if that is as good."""
        model, points, policies = self.model, self.points, self.policies
        weights = self._weights_of_best()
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


class _Tangents:
    """Cuts of a utility, given the returns (d, d) of the best policy for each objective alone."""

    def __init__(
        self, utility: Utility, extremes: Floats, signs: Floats, rng: np.random.Generator
    ) -> None:
        self._utility, self._signs, self._rng = utility, signs, rng
        self._ideal, self._nadir = extremes.diagonal(), (extremes * signs).min(axis=0) * signs
        self._steps = _STEPS[:, None, None] * np.diag(natural_scale(extremes) * signs)

    def near(self, point: Floats) -> Cut | None:
        """A cut that nearly touches the utility at `point`, unless it is not finite around there.

        Concavity puts each slope between the difference quotients on either side. The cut takes
        the one toward the better side, and is raised by the most that this can fall short.
        """
        signs, d = self._signs, len(point)
        if (weights := self._utility.rank_weights) is not None:
            return Cut(0.0, signs * weights[(point * signs).argsort().argsort()], 0.0)
        # An optimum often lies on a kink, where the two sides disagree. A random point does not.
        inside = self._nadir + self._rng.uniform(0.2, 0.8, d) * (self._ideal - self._nadir)
        point = point + _JITTER * (inside - point)
        better, worse = point + self._steps, point - self._steps
        values = self._utility.anywhere(np.vstack([point, *better, *worse]))
        here, (at_better, at_worse) = values[0], values[1:].reshape(2, len(_STEPS), d)
        room = np.maximum((self._ideal - point) * signs, 0.0)
        with np.errstate(all="ignore"):
            ahead = (at_better - here) / np.abs(better.diagonal(0, 1, 2) - point)
            behind = (here - at_worse) / np.abs(worse.diagonal(0, 1, 2) - point)
            slacks = np.where(room > 0, np.abs(behind - ahead) * room, 0.0).sum(axis=1)
            slacks += np.finfo(float).eps * (abs(here) + np.abs(ahead * point).sum(1)) * d / _STEPS
        if not np.isfinite(slacks).any():
            return None
        # Short steps suffer from rounding and long ones from curvature, so take the best.
        slope, slack = ahead[np.nanargmin(slacks)] * signs, float(np.nanmin(slacks))
        return Cut(float(here - slope @ point + slack), slope, slack)


def _random_mixtures(n_policies: int, count: int, rng: np.random.Generator) -> Floats:
    """Weights (count, n_policies) on one to four policies each, so that edges are well covered."""
    shares = rng.exponential(size=(count, 4)) * (np.arange(4) <= rng.integers(4, size=(count, 1)))
    mixtures = np.zeros((count, n_policies))
    np.add.at(
        mixtures, (np.arange(count)[:, None], rng.integers(n_policies, size=(count, 4))), shares
    )
    return on_simplex(mixtures)
