"""A front as a list of trade-offs: weights that can be typed back, their ranges, and ICERs."""

import math
from collections.abc import Sequence

import numpy as np

import morl_envs as me
from morl_agents.runs.result import Increment, Measuring, TradeOffs
from morl_envs._support.arrays import Floats

_MOST_DIGITS = 16


def trade_offs_of(
    front: "me.Front", *, priced: bool, measuring: Measuring | None = None
) -> TradeOffs:
    """The rows of a front as plain data.

    Args:
        priced: whether to show ICERs, which suit an analyst's table and not an environment.
        measuring: how the returns were measured, if they were.
    """
    supported, has_two = front.supported.tolist(), len(front.objectives) == 2
    ranges: list[tuple[float, float] | None] = []
    increments = []
    if has_two:
        firsts = [region[:, 0] for region in front.regions()]
        ranges = [(float(w.min()), float(w.max())) if len(w) else None for w in firsts]
    if has_two and measuring is None:  # A ratio of two noisy differences has no use.
        increments = [Increment(*step) for step in front.incremental_ratios(cost_of(front.signs))]
    return TradeOffs(
        kind=front.kind,
        returns=front.returns.tolist(),
        weights=[
            w if ok else None for w, ok in zip(front.weights.tolist(), supported, strict=True)
        ],
        typed=[short_preference(front, j) if ok else None for j, ok in enumerate(supported)],
        gap=float(front.gap) if math.isfinite(front.gap) else None,
        complete=bool(front.complete),
        ranges=ranges,
        increments=increments,
        ratio_name=ratio_name(front) if priced and increments else None,
        measuring=measuring,
    )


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


def cost_of(signs: Floats | Sequence[float]) -> int:
    """Which of two objectives pays for the other: the minimised one, or else the second."""
    return 0 if signs[0] < signs[1] else 1


def ratio_name(front: "me.Front") -> str:
    """What an ICER measures, such as "extra cost per qaly"."""
    cost = cost_of(front.signs)
    paid, gained = front.objectives[cost], front.objectives[1 - cost]
    if front.signs[cost] > 0:
        return f"{paid} given up per {gained}"
    return f"extra {paid} per {gained}" + (" saved" if front.signs[1 - cost] < 0 else "")
