"""Empirical Bayes for advantages: a thin pair borrows from its action's pairs in similar states.

This is the Fay–Herriot model. An action's advantage in a state is the sum of its mean over all
states, a linear function of the state's features, and a remainder. The coefficients and the
remainders are normal, with two variances that are chosen by restricted likelihood.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from morl_envs._support.arrays import Floats
from morl_envs.tables.table import SEPARATOR

_MOST_LEVELS, _MOST_FEATURES = 20, 60
_GRID = np.geomspace(1e-5, 2, 14)


class Posterior(NamedTuple):
    """Arrays (S, A).

    Attributes:
        mean: of each advantage.
        shared_variance: the part of its variance that comes from the action's mean over states.
        own_variance: the rest.
    """

    mean: Floats
    shared_variance: Floats
    own_variance: Floats


def label_features(labels: Sequence[Any]) -> Floats:
    """For labels such as "plus/3/0", indicators (S, f) of the value of each part."""
    parts = [str(label).split(SEPARATOR) for label in labels]
    features = np.zeros((len(parts), 0))
    for i in range(width if (width := max(map(len, parts))) > 1 else 0):
        levels, level = np.unique(
            [[*part, *[""] * width][i] for part in parts], return_inverse=True
        )
        if len(levels) <= min(_MOST_LEVELS, _MOST_FEATURES - features.shape[1]):
            features = np.hstack([features, np.eye(len(levels))[level]])
    return features


def shrink(estimate: Floats, noise: Floats, usual: Any, features: Floats) -> Posterior:
    """The posterior of the true advantages.

    Args:
        estimate: (S, A), unbiased.
        noise: (S, A), the variance of each estimate; infinite where there is none.
        usual: (S, A), where the action is practice's usual one. Practice often knows something,
            so an action has one mean over these states and another over the rest.
        features: (S, f), of the states.
    """
    y, noise, seen = estimate.T, noise.T, np.isfinite(noise.T)
    group = np.stack([usual.T, ~usual.T], axis=-1)
    x = np.concatenate([group, np.broadcast_to(features, (len(y), *features.shape))], axis=-1)
    scale = y[seen].var() + noise.min()
    is_mean = np.arange(x.shape[-1]) < 2

    def fits(remainder: float) -> Any:
        """For each variance of the coefficients: the log posterior of the two, and the fit."""
        precision = 1 / (noise + remainder)
        gram, moment = (
            x.swapaxes(1, 2) @ (precision[..., None] * x),
            x.swapaxes(1, 2) @ (precision * y)[..., None],
        )
        for spread in scale * _GRID:
            penalty = np.where(is_mean, 1e-9 / scale, 1 / spread)  # The means have a flat prior.
            information = gram + np.diag(penalty)
            coefficients = np.linalg.solve(information, moment)
            deviance = (precision * y**2).sum() - (coefficients * moment).sum()
            deviance += np.linalg.slogdet(information)[1].sum() - len(y) * np.log(penalty).sum()
            deviance -= np.log(precision[seen]).sum()
            # A flat prior on the two standard deviations keeps either from being taken for 0.
            yield np.log(remainder * spread) - deviance, remainder, coefficients, information

    candidates = (fit for remainder in scale * _GRID for fit in fits(remainder))
    _, remainder, coefficients, information = max(candidates, key=lambda fit: fit[0])

    precision = 1 / (noise + remainder)
    pull = 1 - remainder * precision
    fitted, unsure = (x @ coefficients)[..., 0], (x @ np.linalg.inv(information) * x).sum(axis=-1)
    of_group = group @ (precision[:, None] @ group).swapaxes(1, 2)
    shared = pull**2 / np.where(seen, of_group[..., 0], np.inf)
    own = np.maximum(pull * remainder + pull**2 * unsure - shared, 0)
    return Posterior((y + pull * (fitted - y)).T, shared.T, own.T)
