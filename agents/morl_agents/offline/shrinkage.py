"""Empirical Bayes for advantages: thin evidence borrows from the same action in similar places.

This is the Fay–Herriot model. An action's advantage in an *area*, which is a state or a single row,
is the sum of its mean over all areas, a linear function of the area's features, and a remainder.
The remainders are normal, and so are the coefficients, with a variance for each block of features.
The variances are chosen by restricted likelihood.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from morl_agents.offline.features import Terms
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.tables.table import SEPARATOR

_MOST_LEVELS, _MOST_FEATURES = 20, 60
_REMAINDERS = np.geomspace(1e-5, 2, 14)  # As shares of the estimates' variance.
_SIGNALS = np.geomspace(0.3, 1e4, 16)  # A block's variance, over the error of its estimates.
_EXPECTED_BLOCKS, _SWEEPS = 5, 3
_MEANS = 2


class Posterior(NamedTuple):
    """Arrays (m, A).

    Attributes:
        mean: of each advantage.
        shared_variance: the part of its variance that comes from the action's mean over areas.
        own_variance: the rest.
    """

    mean: Floats
    shared_variance: Floats
    own_variance: Floats


def label_features(labels: Sequence[Any]) -> Floats:
    """For labels such as "plus/3/0", indicators (S, f) of the value of each part."""
    parts = [str(label).split(SEPARATOR) for label in labels]
    features, width = np.zeros((len(parts), 0)), max(map(len, parts))
    if width == 1:
        return features
    for i in range(width):
        column = [part[i] if i < len(part) else "" for part in parts]
        levels, level = np.unique(column, return_inverse=True)
        if len(levels) <= min(_MOST_LEVELS, _MOST_FEATURES - features.shape[1]):
            features = np.hstack([features, np.eye(len(levels))[level]])
    return features


def shrink(
    estimate: Floats, noise: Floats, usual: Bools, features: Terms, *, has_remainder: bool
) -> Posterior:
    """The posterior of the true advantages.

    Args:
        estimate: (m, A), unbiased.
        noise: (m, A), the variance of each estimate; infinite where there is none.
        usual: (m, A), where the action is practice's usual one. Practice often knows something,
            so an action has one mean over these areas and another over the rest.
        features: (m, f), of the areas.
        has_remainder: False for single rows, whose remainder cannot be told from their noise.
    """
    y, noise, seen = estimate.T, noise.T, np.isfinite(noise.T)
    scale = y[seen].var() + noise.min()
    groups = np.stack([usual.T, ~usual.T], axis=-1)
    x = np.hstack([groups[0], features.values])

    def design(action: int) -> Floats:
        x[:, :_MEANS] = groups[action]
        return x

    def fit(remainder: float) -> tuple[float, float, Floats, Floats]:
        """The remainder's log posterior, itself, and the coefficients and their covariance."""
        precision = 1 / (noise + remainder)
        gram, moment = np.zeros((len(y), x.shape[1], x.shape[1])), np.zeros((len(y), x.shape[1]))
        for action, root in enumerate(np.sqrt(precision)):
            weighted = design(action) * root[:, None]
            gram[action], moment[action] = weighted.T @ weighted, (root * y[action]) @ weighted
        penalty = _penalties(gram, moment, features.block, scale)
        information = gram + np.diag(penalty)
        covariance = np.linalg.inv(information)
        coefficients = _each_times(covariance, moment)
        deviance = (precision * y**2).sum() - (coefficients * moment).sum()
        deviance += np.linalg.slogdet(information)[1].sum() - len(y) * np.log(penalty).sum()
        deviance -= np.log(precision[seen]).sum()
        # A flat prior on the remainder's standard deviation keeps it from being taken for 0.
        return np.log(remainder or 1) - deviance, remainder, coefficients, covariance

    fits = map(fit, scale * _REMAINDERS if has_remainder else [0.0])
    _, remainder, coefficients, covariance = max(fits, key=lambda found: found[0])

    fitted, unsure = np.zeros(y.shape), np.zeros(y.shape)
    for action in range(len(y)):
        fitted[action] = design(action) @ coefficients[action]
        unsure[action] = np.einsum("mf,mf->m", x @ covariance[action], x)
    precision = 1 / (noise + remainder)
    pull = 1 - remainder * precision
    of_group = groups @ (precision[:, None] @ groups).swapaxes(1, 2)
    shared = pull**2 / np.where(seen, of_group[..., 0], np.inf)
    own = np.maximum(pull * remainder + pull**2 * unsure - shared, 0)
    return Posterior((y + pull * (fitted - y)).T, shared.T, own.T)


def _penalties(gram: Floats, moment: Floats, block: Ints, scale: float) -> Floats:
    """The prior precision of each coefficient. The means come first, and have a flat prior.

    The blocks take turns. Given the others, each is shrunk by as much as it is on average over the
    posterior of its variance. The prior expects only a few blocks to matter, so that a column which
    only seems to by chance is all but left out.

    Args:
        gram: (A, f, f), each action's information about its coefficients.
        moment: (A, f).
        block: of each feature.
        scale: the variance of the estimates.
    """
    members = [_MEANS + np.flatnonzero(block == name) for name in np.unique(block)]
    # What the rows would say of a block if no other feature were like it.
    alone = [gram[:, own, own].mean() + 1 / scale for own in members]
    penalty = np.full(gram.shape[-1], 1e-9 / scale)
    for own, information in zip(members, alone, strict=True):
        penalty[own] = 1e3 * information
    chance = min(_EXPECTED_BLOCKS / len(members), 0.5) if len(members) > 1 else 1.0
    prior = np.append(1 - chance, np.full(len(_SIGNALS), chance / len(_SIGNALS)))
    signals = np.append(1e-3, _SIGNALS)
    # The actions' advantages add up to 0, so they hold the evidence of one action fewer.
    temper = max(len(gram) - 1, 1) / len(gram)

    for _ in range(_SWEEPS if len(members) > 1 else 1):
        covariance = np.linalg.inv(gram + np.diag(penalty))
        for own, information in zip(members, alone, strict=True):
            # What the rows say about this block, given the others, along its principal axes.
            precision = np.linalg.inv(covariance[:, own[:, None], own])
            pull = _each_times(precision, _each_times(covariance[:, own], moment))
            strength, axes = np.linalg.eigh(precision - penalty[own[0]] * np.eye(len(own)))
            strength, pull = (
                strength.clip(0).ravel(),
                _each_times(axes.swapaxes(1, 2), pull).ravel(),
            )
            typical = max(strength.mean(), 1e-2 * information)
            variance = signals[:, None] / typical
            evidence = pull**2 * variance / (1 + variance * strength) - np.log1p(
                variance * strength
            )
            evidence = np.where(prior > 0, temper * evidence.sum(axis=1) / 2, -np.inf)
            posterior = prior * np.exp(evidence - evidence.max())
            kept = posterior @ (signals / (1 + signals)) / posterior.sum()

            change = typical * (1 - kept) / kept - penalty[own[0]]
            penalty[own] += change
            side = covariance[:, own]  # Woodbury's identity spares a new inverse.
            inner = np.eye(len(own)) + change * side[:, :, own]
            covariance = covariance - change * side.swapaxes(1, 2) @ np.linalg.solve(inner, side)
    return penalty


def _each_times(matrices: Any, vectors: Floats) -> Floats:
    """Each action's matrix (A, k, f) times its vector (A, f)."""
    return np.asarray(matrices @ vectors[..., None])[..., 0]
