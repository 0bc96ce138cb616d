"""What a policy gains over the logged behaviour, with an approximate interval.

By the performance difference lemma, for any values V,

    J(π) − J(μ) = E[(ω_π(x) ρ(x, a) − ω_μ(x)) (r + γV(x') − V(x))],

where ω is a policy's discounted occupancy over the log's density, and ρ = π(a | x) / μ(a | x). With
V the values of the logged behaviour μ, this is a doubly robust estimate (Kallus and Uehara, 2022).
The occupancies and V come from the rows that chose π, and the expectation from the others. The
weights are calibrated, so that the rows which they stress have the features that the policy leads
to. With one decision a row, that is augmented inverse-propensity weighting.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from morl_agents.offline.confounding import totals_by_unit
from morl_agents.offline.rules import RuleMix
from morl_agents.offline.sample import Bases, Evaluation, Sample, Situations
from morl_agents.offline.values import Solver
from morl_envs._support.arrays import Floats, Ints

# The log cannot tell if more of a policy's changes than this are almost never seen in practice,
_MOST_UNSUPPORTED_CHANGES = 0.1
# or if the rows that resemble where it leads are worth less than this share of practice's.
_LEAST_EFFECTIVE_SHARE = 0.2
# A smaller share will do if a column of numbers tells those rows apart, they are many, and few have
# the negative weights that mark an extrapolation.
_SMALL_SHARE, _MANY_ROWS, _MOST_NEGATIVE_WEIGHT = 0.05, 2000, 0.15


class Target(NamedTuple):
    """A policy to judge.

    Attributes:
        bases: features whose levels are the groups in which it acts alike.
        chances: (T, levels, A + 1), of each action, and last of going on as before. T may be 1.
        by_state: whether the levels are the states.
    """

    bases: Bases
    chances: Floats
    by_state: bool = True

    @classmethod
    def of(cls, sample: Sample, mixture: RuleMix) -> "Target":
        """The policy that draws one of these rules for each decision."""
        one_hot, rules = np.eye(sample.criterion.n_actions + 1), [rule for _, rule in mixture]
        if rules[0].paths is None:
            chances = np.sum([chance * one_hot[rule.actions] for chance, rule in mixture], axis=0)
            return cls(sample.by_state, chances[None])
        shape = [len(rule.actions) for rule in rules]

        def joint_leaf(place: Situations) -> Ints:
            leaves = [rule.groups(place.state, place.raw) for rule in rules]
            return np.asarray(np.ravel_multi_index(leaves, shape))

        leaves = np.indices(shape).reshape(len(shape), -1)
        parts = [
            c * one_hot[rule.actions[at]] for (c, rule), at in zip(mixture, leaves, strict=True)
        ]
        return cls(sample.bases(joint_leaf, leaves.shape[1]), np.sum(parts, axis=0)[None], False)

    def ratios(self, sample: Sample) -> list[Floats]:
        """ρ (n,), for each step."""
        level, action = self.bases.here.level, sample.rows.action
        return [step[level, -1] + step[level, action] / sample.chance for step in self.chances]


class Gain(NamedTuple):
    """What a policy earns beyond the logged behaviour.

    Attributes:
        value: for the preference.
        interval: (lower, upper).
        effects: (d,), the change in each objective's return.
        effect_intervals: (d, 2).
        returns: (d,), the policy's own.
        return_intervals: (d, 2).
        doubt: why the log cannot tell, if it cannot. The numbers then mean nothing.
    """

    value: float
    interval: tuple[float, float]
    effects: Floats
    effect_intervals: Floats
    returns: Floats
    return_intervals: Floats
    doubt: str | None


class _Contributions(NamedTuple):
    """What one repeat of each of m rows adds to an estimate, summed over the steps.

    Attributes:
        shift: (m,), its weight under the policy less that under practice.
        errors: (m, d), its temporal difference at the first step.
        effects: (m, d), the estimate's own terms.
        influence: (m, d), how the row's noise moves the effects. It counts the error of the
            occupancy too, by using the policy's own values.
        own_influence: (m, d), how it moves the policy's returns.
    """

    shift: Floats
    errors: Floats
    effects: Floats
    influence: Floats
    own_influence: Floats


class _Comparison:
    """A policy beside practice, both estimated without `fold`."""

    def __init__(self, sample: Sample, target: Target, w: Floats, fold: int | None) -> None:
        self._sample, self._target, self._ratios = sample, target, target.ratios(sample)
        self._policy = sample.evaluate(target.bases, self._ratios, fold)
        if target.by_state:
            self._practice = sample.practice(fold)
        else:
            self._practice = sample.evaluate(target.bases, [1.0], fold)
        self._own_values, self._values = (e.chain.values(w) for e in (self._policy, self._practice))

    def start_values(self) -> tuple[Floats, Floats]:
        """The returns (starts, d) of the policy and of practice."""
        start = self._target.bases.start
        return start.times(self._own_values[0]), start.times(self._values[0])

    def shift(self) -> Floats:
        """Each row's weight under the policy, less that under practice."""
        shift = np.zeros(len(self._sample.rows))
        for ours, theirs in self._weights(slice(None)):
            shift += ours - theirs
        return shift

    def terms(self, rows: Ints | slice) -> _Contributions:
        sample, bases = self._sample, self._target.bases
        errors_at = sample.errors(bases, rows, self._values)
        own_errors_at = sample.errors(bases, rows, self._own_values)
        first_errors = errors_at(0)
        shift = np.zeros(len(first_errors))
        effects, own, usual = np.zeros((3, *first_errors.shape))
        for step, (ours, theirs) in enumerate(self._weights(rows)):
            errors = errors_at(step) if step else first_errors
            shift += ours - theirs
            effects += (ours - theirs)[:, None] * errors
            own += ours[:, None] * own_errors_at(step)
            usual += theirs[:, None] * errors
        return _Contributions(shift, first_errors, effects, own - usual, own)

    def doubt(self) -> str | None:
        """Why the log does not cover what the policy would do, if it does not."""
        sample, target = self._sample, self._target
        if not sample.is_adjusted:
            return None  # Nothing is extrapolated, so the interval shows how thin the rows are.
        weight, level = sample.weight, target.bases.here.level
        mix, unsupported = sample.mix, sample.unsupported
        density, usual, changes, unseen = np.zeros(len(weight)), np.zeros(len(weight)), 0.0, 0.0
        for step, (ours, theirs) in enumerate(self._densities(slice(None))):
            density, usual = density + ours, usual + theirs
            if step < len(target.chances):
                chances = target.chances[step, level, :-1]
                changed, lacking = (chances * (1 - mix)).sum(1), (chances * unsupported).sum(1)
            # Calibration gives no weight to a level that lacks the action, so practice's counts.
            stress = weight * np.maximum(np.abs(ours), np.abs(theirs))
            changes, unseen = changes + stress @ changed, unseen + stress @ lacking
        if unseen > _MOST_UNSUPPORTED_CHANGES * changes:
            return "practice almost never takes its actions in such cases"
        if not _is_covered(sample, density, usual):
            return "it leads to cases of which the log has too few"
        return None

    def _weights(self, rows: Ints | slice) -> Iterator[tuple[Floats, Floats]]:
        """For each step, the weight of one repeat of each row, under the policy and practice."""
        censoring = self._sample.weight[rows] / self._sample.rows.count[rows]
        for step, (ours, theirs) in enumerate(self._densities(rows)):
            ratio = self._ratios[step % len(self._ratios)][rows]
            yield censoring * ours * ratio, censoring * theirs

    def _densities(self, rows: Ints | slice) -> Iterator[tuple[Floats, Floats]]:
        """For each step, ω_π and ω_μ in these rows, over the size of the log."""
        basis = self._target.bases.here.take(rows)
        for ours, theirs in zip(
            _calibrated(self._policy), _calibrated(self._practice), strict=True
        ):
            yield basis.times(ours), basis.times(theirs)


def _calibrated(evaluation: Evaluation) -> Floats:
    """Coefficients (T, p) of the weights that give the whole log the chain's occupancy."""
    occupancy, grams = evaluation.chain.occupancy, evaluation.grams
    if len(grams) == 1:
        return Solver.of_gram(grams[0]).solve(occupancy.T).T
    by_step = zip(grams, occupancy, strict=True)
    return np.array([Solver.of_gram(gram).solve(x[:, None])[:, 0] for gram, x in by_step])


def _is_covered(sample: Sample, density: Floats, usual: Floats) -> bool:
    """Whether enough rows are like those that a policy with this density leads to."""
    weight = sample.weight
    rows, usual_rows = effective_rows(weight, density), effective_rows(weight, usual)
    if rows > _LEAST_EFFECTIVE_SHARE * usual_rows:
        return True
    return bool(
        any(column.in_table and column.labels is None for column in sample.rows.columns)
        and rows > max(_SMALL_SHARE * usual_rows, _MANY_ROWS)
        and weight @ (-density).clip(0) < _MOST_NEGATIVE_WEIGHT * (weight @ density)
    )


def effective_rows(weight: Floats, density: Floats) -> float:
    """Kish's effective sample size; 0 for a density that adds up to no visits."""
    return max(float(weight @ density), 0) ** 2 / max(float(weight @ density**2), 1e-300)


def density_of(evaluation: Evaluation, bases: Bases) -> Floats:
    """ω (n,), summed over the steps, from the training rows alone."""
    occupancy = evaluation.chain.occupancy.sum(axis=0)[:, None]
    return bases.here.times(Solver.of_gram(evaluation.chain.gram).solve(occupancy)[:, 0])


def fitted_returns(sample: Sample, target: Target, w: Floats, fold: int | None) -> Floats:
    """The policy's returns (d,) on the rows outside `fold`. They flatter one that these chose."""
    ours, theirs = _Comparison(sample, target, w, fold).start_values()
    return practice_returns(sample, w, fold) + sample.start_chances @ (ours - theirs)


def practice_returns(sample: Sample, w: Floats, fold: int | None = None) -> Floats:
    """The logged behaviour's returns (d,)."""
    values = sample.practice(fold).chain.values(w)[0]
    return sample.start_chances @ sample.by_state.start.times(values)


def held_out_gain(
    sample: Sample,
    final: Target,
    by_fold: Iterable[Target],
    w: Floats,
    delta: float,
    variance: Floats,
    margin: Floats,
) -> Gain:
    """The gain of `final`, which all rows chose and so none can judge.

    Args:
        sample: the log.
        final: the policy.
        by_fold: the policy that is chosen in the same way without each fold, which judges it.
        w: (d,), the signed preference.
        delta: about the chance that the interval misses.
        variance: (n,), that of each row's temporal difference, pooled over like rows.
        margin: (n,), the estimated advantage of each row's action.
    """
    count, n, d = sample.rows.count, *sample.rows.reward.shape
    held_out = _Contributions(np.zeros(n), *np.zeros((4, n, d)))
    for fold, target in enumerate(by_fold):
        rows = np.flatnonzero(sample.rows.fold == fold)
        for whole, part in zip(
            held_out, _Comparison(sample, target, w, fold).terms(rows), strict=True
        ):
            whole[rows] = part
    comparison = _Comparison(sample, final, w, None)
    # Each fold's policy differs by chance from the final one, and so does its true gain.
    difference = comparison.shift() - held_out.shift
    differing = count * difference**2 @ np.column_stack([variance, held_out.errors**2])
    starts = comparison.start_values()
    gain = _with_intervals(sample, held_out, starts, w, delta, variance, differing)
    # The final policy knows more rows than any fold's. That widens the interval on one side.
    uncredited, (lower, upper) = float(count * difference @ margin), gain.interval
    interval = lower + min(uncredited, 0), upper + max(uncredited, 0)
    return gain._replace(interval=interval, doubt=comparison.doubt())


def fixed_policy_gain(
    sample: Sample,
    targets: Sequence[Target],
    chances: Floats,
    w: Floats,
    delta: float,
    variance: Floats,
) -> Gain:
    """The gain of drawing one of `targets` for each episode. No row chose them, so all judge."""
    comparisons = [_Comparison(sample, target, w, None) for target in targets]
    each = [comparison.terms(slice(None)) for comparison in comparisons]
    terms = _Contributions(*(np.tensordot(chances, parts, 1) for parts in zip(*each, strict=True)))
    ours, theirs = np.tensordot(chances, [c.start_values() for c in comparisons], 1)
    gain = _with_intervals(sample, terms, (ours, theirs), w, delta, variance, np.zeros(1 + len(w)))
    return gain._replace(doubt=next(filter(None, (c.doubt() for c in comparisons)), None))


def _with_intervals(
    sample: Sample,
    terms: _Contributions,
    starts: tuple[Floats, Floats],
    w: Floats,
    delta: float,
    pooled: Floats,
    differing: Floats,
) -> Gain:
    """The estimate, with Student's intervals.

    Args:
        sample: the log.
        terms: of every row.
        starts: as `_Comparison.start_values` gives them.
        w: (d,), the signed preference.
        delta: about the chance that an interval misses.
        pooled: (n,), the variance of each row's temporal difference, pooled over like rows.
        differing: (1 + d,), the variance that comes from the folds' policies differing from the
            final one, for the preference and then for each objective.
    """
    count, columns = sample.rows.count, np.column_stack([w, np.eye(len(w))])

    def half_widths(influence: Floats, by_start: Floats, least: float) -> Floats:
        squares = totals_by_unit(sample.rows.unit, count, influence @ columns) ** 2
        variance = squares.sum(axis=0)
        # A few units that hold most of the variance give it only roughly (Satterthwaite).
        freedom = 3 * variance**2 / np.maximum(_fourth_moments(sample, squares), 1e-300)
        variance *= (stdtrit(np.maximum(freedom, 3), delta / 2) / ndtri(delta / 2)) ** 2
        variance[0] = max(variance[0], least)
        deviations = (by_start - sample.start_chances @ by_start) @ columns
        variance += differing + sample.start_chances @ deviations**2 / sample.criterion.n_starts
        return np.asarray(-ndtri(delta / 2) * np.sqrt(variance))

    effects = count @ terms.effects
    returns, value = practice_returns(sample, w) + effects, float(effects @ w)
    # A thin pair that was lucky shows too little noise of its own, so the pooled noise is a floor.
    half = half_widths(
        terms.influence, starts[0] - starts[1], float(count * terms.shift**2 @ pooled)
    )
    own_half, ends = half_widths(terms.own_influence, starts[0], 0.0), np.array([-1, 1])
    return Gain(
        value=value,
        interval=(value - float(half[0]), value + float(half[0])),
        effects=effects,
        effect_intervals=effects[:, None] + half[1:, None] * ends,
        returns=returns,
        return_intervals=returns[:, None] + own_half[1:, None] * ends,
        doubt=None,
    )


def _fourth_moments(sample: Sample, squares: Floats) -> Floats:
    """Σ squares², where a row with no unit is shared among the repeats that it stands for."""
    repeats = np.ones(len(squares))
    alone = sample.rows.count[sample.rows.unit < 0]
    repeats[len(squares) - len(alone) :] = alone
    return np.asarray((1 / repeats) @ squares**2)
