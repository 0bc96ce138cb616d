"""What the builders share: outcomes on a grid, labels made on demand, seeds and size limits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import offsets_of
from morl_envs._support.errors import TooLargeError
from morl_envs._support.memory import require_memory
from morl_envs.model.momdp import MOMDP
from morl_envs.model.outcomes import Outcomes

# Models hold their successors as int32.
MOST_STATES = 2**31 - 1


def generator(seed: int) -> np.random.Generator:
    """The source of a generated model. A seed is required, so that a spec makes the same model."""
    return np.random.default_rng(checks.whole_number("seed", seed, minimum=0))


def require_room(
    n_states: int, n_actions: int, n_outcomes: int, n_rewards: int, cure: str, *, lean: bool = False
) -> None:
    """Refuse a model that cannot fit, given its outcomes and its reward entries for each pair.

    A `lean` builder holds no array beside those that it hands to the model.
    """
    if n_states > MOST_STATES:
        raise TooLargeError(f"a model has at most {MOST_STATES:,} states; {cure}")
    per_pair = 32 + 24 * (n_outcomes + n_rewards) if lean else 64 + 64 * n_outcomes + 28 * n_rewards
    size = n_states * n_actions * per_pair
    require_memory(min(size, 10**30), f"a model of {n_states:,} states", cure)


def outcomes_of_grid(
    next_state: ArrayLike, probability: ArrayLike, reward: Sequence[ArrayLike] = ()
) -> Outcomes:
    """Outcomes from arrays that broadcast to (S, A, K), with K outcomes for each pair.

    `reward` has one such array for each objective, or none where the pair alone decides it.
    Outcomes of probability 0 are padding.
    """
    target, chance, *amounts = grids = np.broadcast_arrays(next_state, probability, *reward)
    if (target[..., 1:] < target[..., :-1]).any():
        order = np.argsort(target, axis=-1, kind="stable")
        target, chance, *amounts = (np.take_along_axis(grid, order, -1) for grid in grids)
    possible = chance > 0
    offsets = offsets_of(np.count_nonzero(possible, axis=-1).ravel())
    rewards = np.empty((offsets[-1], len(amounts)))
    for objective, amount in enumerate(amounts):
        # Adding 0 turns the -0.0 of a cost that did not arise into 0.0.
        rewards[:, objective] = amount[possible] + 0.0
    return Outcomes(
        offsets,
        target[possible].astype(np.int32),
        chance[possible].astype(np.float64, copy=False),
        np.zeros(offsets[-1], dtype=np.bool_),
        rewards if amounts else None,
    )


def model_of_grid(
    next_state: ArrayLike,
    probability: ArrayLike,
    rewards: dict[str, ArrayLike],
    *,
    states: Sequence[Any],
    actions: Sequence[Any],
    **arguments: Any,
) -> MOMDP:
    """A model that pays the reward of each outcome. `rewards` has an array for each objective."""
    grid = (len(states), len(actions), np.shape(probability)[-1])
    outcomes = outcomes_of_grid(
        next_state, np.broadcast_to(probability, grid), list(rewards.values())
    )
    means = np.zeros((*grid[:2], len(rewards)))
    return MOMDP(outcomes, means, objectives=rewards, states=states, actions=actions, **arguments)


class Labels(Sequence[str]):
    """Names for every combination of some axes, in row-major order, made on demand."""

    def __init__(self, template: str, *axes: Sequence[Any]) -> None:
        self._template = template
        self._axes = axes
        self._shape = tuple(map(len, axes))

    def __len__(self) -> int:
        return math.prod(self._shape)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        place = map(int, np.unravel_index(range(len(self))[index], self._shape))
        return self._template.format(*(axis[i] for axis, i in zip(self._axes, place, strict=True)))

    def __repr__(self) -> str:
        return f"<{len(self):,} labels, from {self[0]!r} to {self[-1]!r}>"
