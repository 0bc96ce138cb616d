"""Preferences as text that can be typed back, whatever the objectives' units."""

import numpy as np

import morl_envs as me
from morl_envs._support.arrays import Floats

_MOST_DIGITS = 16


def short_preference(front: "me.Front", j: int) -> str:
    """Weights such as "40000,1", with the fewest digits that clearly select policy `j`."""
    centre = front.weights[j]
    advantages = (front.returns[j] - np.delete(front.returns, j, axis=0)) * front.signs
    # Of two weights the smaller becomes 1, so that the other reads as a price.
    unit = centre[centre > 0].min() if len(centre) == 2 else centre.max()
    for digits in range(1, _MOST_DIGITS):
        rounded = np.array([float(f"{weight:.{digits}g}") for weight in centre / unit])
        if (advantages @ rounded >= 0.1 * (advantages @ centre) / unit).all():
            break
    return ",".join(f"{weight:.15g}" for weight in rounded)


def weight_ranges(front: "me.Front", rows: list[int]) -> list[str]:
    """For two objectives, the weights on the first for which each of these policies is best.

    They have enough decimals to tell the ends of the narrowest range apart.
    """
    regions = front.regions()
    ends = [regions[j][:, 0] for j in rows]
    narrowest = min((np.ptp(weights) for weights in ends if len(weights)), default=1.0)
    decimals = int(np.clip(np.ceil(1 - np.log10(max(narrowest, 1e-300))), 4, _MOST_DIGITS))
    return [f"{w.min():.{decimals}f} to {w.max():.{decimals}f}" if len(w) else "" for w in ends]


def cost_of(signs: Floats) -> int:
    """Which of two objectives pays for the other: the minimised one, or else the second."""
    return 0 if signs[0] < signs[1] else 1


def ratio_name(front: "me.Front") -> str:
    """What an ICER measures, such as "extra cost per qaly"."""
    cost = cost_of(front.signs)
    saved = " saved" * bool(front.signs[1 - cost] < 0)
    return f"extra {front.objectives[cost]} per {front.objectives[1 - cost]}{saved}"
