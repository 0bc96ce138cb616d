"""Ordering a perishable product under random demand. Its parameters are invented."""

import numpy as np
from scipy import special

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs.envs.building import Labels, model_of_grid, require_room
from morl_envs.envs.suite_env import SuiteEnv
from morl_envs.model.momdp import MOMDP

_UNIT_COST = 1.0
_HOLDING_COST = 0.1
_DEMAND_QUANTILE = 0.999


def inventory(
    max_order: int = 5,
    shelf_life: int = 2,
    *,
    mean_demand: float | None = None,
    delivery_fee: float = 1.0,
    horizon: int | None = None,
    gamma: float = 0.95,
) -> MOMDP:
    """Each morning, order for tomorrow; then sell, oldest first, and discard what has expired.

    A state is the stock by the days it has left, so there are (max_order + 1) ** shelf_life.
    The shelf starts empty, and demand that finds no stock is lost. The objectives are the day's
    cost, its units short and its units discarded, each negated.

    Args:
        shelf_life: the days on which a unit can be sold.
        mean_demand: of a Poisson distribution, capped at its 99.9th percentile. By default it is
            half of `max_order`.
        delivery_fee: for any order. A unit costs 1 to buy, and 0.1 a night to keep.
    """
    max_order = checks.whole_number("max_order", max_order)
    shelf_life = checks.whole_number("shelf_life", shelf_life, maximum=30)
    delivery_fee = checks.number("delivery_fee", delivery_fee, 0)
    levels = max_order + 1
    n_states = levels**shelf_life
    cure = "lower max_order, shelf_life or mean_demand"
    require_room(n_states, levels, 1, 3, cure)
    mean = max_order / 2 if mean_demand is None else mean_demand
    chance = _demand_distribution(checks.number("mean_demand", mean, 0, 1e6, strict=True))
    require_room(n_states, levels, len(chance), 3 * len(chance) // 2, cure)

    # Falling demand keeps the successors in order. Axes: state, demand, days left.
    chance, demand = chance[::-1], np.arange(len(chance))[::-1]
    stock = np.stack(np.unravel_index(np.arange(n_states), (levels,) * shelf_life), axis=1)
    unsold = np.clip(stock.cumsum(axis=1)[:, None] - demand[:, None], 0, stock[:, None])
    expired, kept = unsold[..., 0], unsold[..., 1:]
    short = np.maximum(demand - stock.sum(axis=1, keepdims=True), 0)
    aged = kept @ levels ** np.arange(shelf_life - 1, 0, -1)

    order = np.arange(levels)[:, None]
    cost = _UNIT_COST * order + delivery_fee * (order > 0) + _HOLDING_COST * kept.sum(2)[:, None]
    return model_of_grid(
        aged[:, None] + order,
        chance,
        {"cost": -cost, "stock_outs": -short[:, None], "waste": -expired[:, None]},
        gamma=gamma,
        horizon=horizon,
        states=Labels(
            f"stock {'+'.join(['{}'] * shelf_life)}, oldest first", *[range(levels)] * shelf_life
        ),
        actions=[f"order {units}" for units in range(levels)],
    )


def _demand_distribution(mean: float) -> Floats:
    cap = int(np.ceil(special.pdtrik(_DEMAND_QUANTILE, mean)))
    at_most: Floats = special.pdtr(np.arange(cap), mean)
    return np.diff(at_most, prepend=0.0, append=1.0)


class Inventory(SuiteEnv):
    """Plays `inventory`."""

    build = staticmethod(inventory)
