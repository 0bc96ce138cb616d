"""The suite's ids. Entry points are strings, so that registering them imports no builder."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import gymnasium as gym


class Entry(NamedTuple):
    module: str
    description: str
    time_limit: int | None = None
    """For the environments that have no horizon by default."""


ENTRIES = {
    "CreditDecisions": Entry(
        "credit_decisions", "Approve, decline or change limits: profit, losses, fairness", 50
    ),
    "PickyPassengers": Entry(
        "picky_passengers", "Drive in changing traffic: time, comfort, energy, safety"
    ),
    "Inventory": Entry("inventory", "Order perishable stock: cost, stock-outs, waste", 100),
    "StochasticTreasure": Entry(
        "stochastic_treasure", "Dive for treasure through currents, on a generated map", 100
    ),
    "RiverSwim": Entry("river_swim", "Swim against a current, between several feeding spots"),
    "CombinationLock": Entry(
        "combination_lock", "Chains of secret actions, where mistakes pay a little"
    ),
    "RandomMOMDP": Entry("random_momdp", "A random model, by default MO-UCBVI's published setting"),
    "HardBasic": Entry("hard_instances", "One choice among nearly uniform actions (Wu et al.)"),
    "HardTree": Entry(
        "hard_instances", "A binary tree with one such choice on each branch (Wu et al.)"
    ),
    "LeakyLoops": Entry(
        "leaky_loops", "Paying loops that leak at nearly equal rates (after Azar et al.)", 100
    ),
}


def id_of(name: str) -> str:
    return f"morl_envs/{name}-v0"


SUITE: Mapping[str, str] = MappingProxyType(
    {id_of(name): entry.description for name, entry in ENTRIES.items()}
)
"""Each registered id, and what it is in one line."""


def register_suite() -> None:
    """Make the suite known to `gym.make` and `gym.make_vec`. Importing the package does this."""
    for name, entry in ENTRIES.items():
        if id_of(name) in gym.registry:
            continue
        gym.register(
            id_of(name),
            entry_point=f"morl_envs.envs.{entry.module}:{name}",
            vector_entry_point=f"morl_envs.envs.vector:{name}",
            max_episode_steps=entry.time_limit,
            # The passive checker warns about every vector reward.
            disable_env_checker=True,
            # They refuse a step before a reset themselves.
            order_enforce=False,
        )
