"""Choosing a rule for weights or within limits, in every fold, and judging it on held-out rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from morl_agents.offline.gain import (
    Gain,
    Target,
    fitted_returns,
    fixed_policy_gain,
    held_out_gain,
    practice_returns,
)
from morl_agents.offline.improvement import Improver
from morl_agents.offline.rules import KEEP, Rule, RuleMix
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import InfeasibleError, Message, Option
from morl_envs.tables.units import N_FOLDS

_MOST_PRICES, _MOST_CORRECTIONS = 8, 3
_PRICE_OF_EXCESS = 1e4  # For each typical size of a limited objective, in those of the goal.
_TOLERANCE = 1e-3  # Of the search, in the same sizes.
_LEEWAY = 0.01  # A limit is broken if a return's whole interval is beyond it by this share.
_LEAST_CHANCE = 1e-3


class Goal(NamedTuple):
    """The most of w·returns, within k limits on the returns.

    Attributes:
        w: (d,), 1 or -1 for one objective and 0 for the others.
        objective: (k,), of each limit.
        side: (k,), 1 for "at least" and -1 for "at most".
        bound: (k,).
    """

    w: Floats
    objective: Ints
    side: Floats
    bound: Floats

    @classmethod
    def of(
        cls, names: Sequence[str], maximize: Any, minimize: Any, at_least: Any, at_most: Any
    ) -> "Goal":
        """From the objectives' names, and the arguments of `LogAgent.recommend`."""
        if (maximize is None) == (minimize is None):
            either = Option("maximize"), " or ", Option("minimize")
            raise ValueError(Message("give either ", *either, f", as one of {', '.join(names)}"))
        w = np.zeros(len(names))
        if maximize is None:
            w[checks.objective_index("minimize", minimize, names)] = -1
        else:
            w[checks.objective_index("maximize", maximize, names)] = 1
        limits = []
        for kind, given, side in (("at_least", at_least, 1), ("at_most", at_most, -1)):
            if not isinstance(given, Mapping | None):
                raise TypeError(f"{kind} must map objectives to limits, as {{'cost': 15}}")
            for name, bound in (given or {}).items():
                index = checks.objective_index(kind, name, names)
                limits.append((index, side, checks.number(f"{kind}[{name!r}]", bound)))
        objective, sides, bounds = np.array(limits, float).reshape(-1, 3).T
        return cls(w, objective.astype(np.int64), sides, bounds)

    def slack(self, returns: Floats) -> Floats:
        """How far within each limit (..., k) these returns (..., d) are."""
        return self.side * (returns[..., self.objective] - self.bound)

    def to_dict(self, names: Sequence[str]) -> dict[str, Any]:
        index = int(np.abs(self.w).argmax())
        data: dict[str, Any] = {"maximize" if self.w[index] > 0 else "minimize": names[index]}
        data |= {"at_least": {}, "at_most": {}}
        for objective, side, bound in zip(self.objective, self.side, self.bound, strict=True):
            data["at_least" if side > 0 else "at_most"][names[objective]] = float(bound)
        return data


class Choice(NamedTuple):
    """What was chosen from all rows, and what the held-out rows say of it.

    Attributes:
        mixture: the rules with their chances, the likeliest first.
        margin: each action's shrunk advantage, as in `Improvement`; None for a goal with limits.
        gain: over the logged behaviour.
        is_needed: whether the logged behaviour breaks a limit.
        breaks_a_limit: whether the held-out rows show that the rules do.
    """

    mixture: RuleMix
    margin: Floats | None
    gain: Gain
    is_needed: bool = False
    breaks_a_limit: bool = False

    @property
    def status(self) -> str:
        """As in `Advice`."""
        if all((rule.actions == KEEP).all() for _, rule in self.mixture):
            return "keep"
        if self.gain.doubt:
            return "cannot tell"
        is_better = self.is_needed or self.gain.interval[0] > 0
        return "change" if is_better and not self.breaks_a_limit else "unconfirmed"


def for_weights(improver: Improver, w: Floats, delta: float) -> Choice:
    """The rule for the signed preference `w`. One that held-out rows show to lose is withdrawn."""
    sample, chosen = improver.sample, improver.improve(w)
    if (chosen.rule.actions != KEEP).any():
        by_fold = [[(1.0, improver.improve(w, fold).rule)] for fold in range(N_FOLDS)]
        taken = improver.area, sample.rows.action
        mixture = [(1.0, chosen.rule)]
        gain = _judged(
            improver, mixture, by_fold, w, delta, chosen.variance[taken], chosen.margin[taken]
        )
        if gain.doubt or gain.interval[1] >= 0:
            return Choice(mixture, chosen.margin, gain)
    return Choice([(1.0, improver.keeping)], chosen.margin, _no_gain(improver, w, delta))


def within_limits(improver: Improver, goal: Goal, delta: float) -> Choice:
    """The mixture of rules that does best within the limits.

    Raises:
        InfeasibleError: none of the rules that the log supports meets them.
    """
    if not len(goal.bound):
        return for_weights(improver, goal.w, delta)
    sample, w = improver.sample, goal.w
    mixture, returns, is_feasible = _best_mixture(improver, goal, None)
    if not is_feasible:
        raise _infeasible(goal, returns, sample.criterion.objectives)
    is_needed = bool((goal.slack(practice_returns(sample, w)) < 0).any())
    if any((rule.actions != KEEP).any() for _, rule in mixture):
        by_fold = [_best_mixture(improver, goal, fold)[0] for fold in range(N_FOLDS)]
        variance = improver.advantages(w).variance[improver.area, sample.rows.action]
        gain = _judged(improver, mixture, by_fold, w, delta, variance, np.zeros(len(variance)))
        if is_needed or gain.doubt or gain.interval[1] >= 0:
            at_best = goal.slack(gain.return_intervals.T).max(axis=0)
            is_broken = at_best < -_LEEWAY * np.abs(gain.returns[goal.objective])
            return Choice(mixture, None, gain, is_needed, bool(is_broken.any()))
    return Choice([(1.0, improver.keeping)], None, _no_gain(improver, w, delta))


def _judged(
    improver: Improver,
    final: RuleMix,
    by_fold: Sequence[RuleMix],
    w: Floats,
    delta: float,
    variance: Floats,
    margin: Floats,
) -> Gain:
    """`held_out_gain`, for rules."""
    sample = improver.sample
    targets = (Target.of(sample, mixture) for mixture in by_fold)
    return held_out_gain(sample, Target.of(sample, final), targets, w, delta, variance, margin)


def _no_gain(improver: Improver, w: Floats, delta: float) -> Gain:
    """The `Gain` of going on as before, which still has returns and their intervals."""
    sample = improver.sample
    practice = Target.of(sample, [(1.0, improver.keeping)])
    gain = fixed_policy_gain(sample, [practice], np.ones(1), w, delta, np.zeros(len(sample.rows)))
    nothing = np.zeros((len(w), 2))  # Rounding leaves a trace where the two cancel.
    return gain._replace(
        value=0.0, interval=(0.0, 0.0), effects=nothing[:, 0], effect_intervals=nothing, doubt=None
    )


def _best_mixture(improver: Improver, goal: Goal, fold: int | None) -> tuple[RuleMix, Floats, bool]:
    """The mixture from the rows outside `fold`, its returns, and whether it meets the limits.

    This is column generation. A linear programme mixes the rules found so far. Its duals price the
    limits, and the rule for those prices joins the others, until it adds nothing.
    """
    sample = improver.sample

    def returns_of(mixture: RuleMix) -> Floats:
        return fitted_returns(sample, Target.of(sample, mixture), goal.w, fold)

    rules, points = [improver.keeping], [practice_returns(sample, goal.w, fold)]
    size = np.maximum(np.abs(points[0]), sample.rows.reward.std(axis=0)) + 1e-300
    for _ in range(_MOST_PRICES):
        _, prices, _ = _mix(goal, np.array(points), size)
        rule = improver.improve(prices, fold).rule
        if any(_are_same(rule, other) for other in rules):
            break
        rules.append(rule)
        points.append(returns_of([(1.0, rule)]))
        if points[-1] @ prices <= (np.array(points[:-1]) @ prices).max():
            break

    # Over several steps, the returns of drawing a rule anew each time are not linear in its chance.
    aim = goal
    for _ in range(_MOST_CORRECTIONS):
        chances, _, is_feasible = _mix(aim, np.array(points), size)
        used = [i for i in np.argsort(-chances, kind="stable") if chances[i] >= _LEAST_CHANCE]
        mixture = [(float(chances[i] / chances[used].sum()), rules[i]) for i in used]
        returns = returns_of(mixture)
        error = (returns - chances @ points)[goal.objective]
        if (np.abs(error - (goal.bound - aim.bound)) <= _TOLERANCE * size[goal.objective]).all():
            break
        aim = goal._replace(bound=goal.bound - error)
    return mixture, returns, is_feasible


def _mix(goal: Goal, points: Floats, size: Floats) -> tuple[Floats, Floats, bool]:
    """For rules with returns (m, d): the best chances, the prices (d,), and whether limits hold.

    A limit may be exceeded at a high price, so that the preference points toward meeting it.
    """
    from scipy.optimize import linprog  # It is slow to import.

    worth = points @ goal.w / (size @ np.abs(goal.w))
    slack, k = goal.slack(points) / size[goal.objective], len(goal.bound)
    solution = linprog(
        np.append(-worth, np.full(k, _PRICE_OF_EXCESS)),
        A_ub=np.hstack([-slack.T, -np.eye(k)]),
        b_ub=np.zeros(k),
        A_eq=[np.append(np.ones(len(points)), np.zeros(k))],
        b_eq=[1],
    )
    prices = goal.w / (size @ np.abs(goal.w))
    np.add.at(
        prices, goal.objective, -solution.ineqlin.marginals * goal.side / size[goal.objective]
    )
    chances, excess = np.split(solution.x, [len(points)])
    return chances, prices, bool((excess <= _TOLERANCE).all())


def _are_same(first: Rule, second: Rule) -> bool:
    return first.paths == second.paths and np.array_equal(first.actions, second.actions)


def _infeasible(goal: Goal, returns: Floats, names: Sequence[str]) -> InfeasibleError:
    broken = np.flatnonzero(goal.slack(returns) < 0)
    wanted = (
        f"{names[goal.objective[i]]} at {'least' if goal.side[i] > 0 else 'most'} {goal.bound[i]:g}"
        for i in range(len(goal.bound))
    )
    reachable = {names[j]: float(returns[j]) for j in goal.objective[broken]}
    error = InfeasibleError(
        f"no rule that the log supports has {' and '.join(wanted)}; the nearest has about "
        + " and ".join(f"{name} {value:.4g}" for name, value in reachable.items())
    )
    error.reachable = reachable
    return error
