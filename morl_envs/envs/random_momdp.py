"""Random models, dense or sparse, episodic or discounted."""

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Ints
from morl_envs.envs.building import generator, outcomes_of_grid, require_room
from morl_envs.envs.suite_env import SuiteEnv
from morl_envs.model.momdp import MOMDP


def random_momdp(
    n_states: int = 20,
    n_actions: int = 5,
    n_objectives: int = 15,
    *,
    successors: int | None = None,
    horizon: int | None = 10,
    gamma: float | None = None,
    step_rewards: bool = True,
    seed: int = 0,
) -> MOMDP:
    """Rows of normalised uniform draws, and uniform rewards in [0, 1], from state 0.

    The defaults are the setting of MO-UCBVI's experiment (Wu, Braverman and Yang).

    Args:
        successors: how many distinct states can follow a pair; None for all of them.
        horizon: None for a discounted model.
        gamma: by default 1 with a horizon, and 0.99 without.
        step_rewards: with a horizon, draw the rewards afresh for each step.
    """
    n_states = checks.whole_number("n_states", n_states)
    n_actions = checks.whole_number("n_actions", n_actions)
    n_objectives = checks.whole_number("n_objectives", n_objectives)
    width = n_states
    if successors is not None:
        width = checks.whole_number("successors", successors, maximum=n_states)
    if not isinstance(step_rewards, bool | np.bool_):
        raise TypeError(f"step_rewards must be True or False, not {step_rewards!r}")
    steps = (
        () if horizon is None or not step_rewards else (checks.whole_number("horizon", horizon),)
    )
    cure = "lower n_states, successors or n_objectives, or pass step_rewards=False"
    require_room(n_states, n_actions, width, n_objectives * max(steps, default=1), cure, lean=True)

    rng = generator(seed)
    weights = rng.random((n_states, n_actions, width))
    weights /= weights.sum(axis=2, keepdims=True)
    targets = _distinct_states(rng, n_states * n_actions, width, n_states)
    outcomes = outcomes_of_grid(targets.reshape(weights.shape), weights)
    del weights, targets
    if gamma is None:
        gamma = 0.99 if horizon is None else 1.0
    rewards = rng.random((*steps, n_states, n_actions, n_objectives))
    return MOMDP(outcomes, rewards, gamma=gamma, horizon=horizon)


def _distinct_states(rng: np.random.Generator, n_rows: int, width: int, n_states: int) -> Ints:
    """A uniformly drawn subset of `width` states in each row, sorted."""
    if 2 * width > n_states:
        every = np.broadcast_to(np.arange(n_states, dtype=np.int32), (n_rows, n_states))
        return every if width == n_states else np.sort(rng.permuted(every, axis=1)[:, :width])
    chosen = np.sort(rng.integers(n_states, size=(n_rows, width), dtype=np.int32))
    rows = np.flatnonzero((chosen[:, 1:] == chosen[:, :-1]).any(axis=1))
    while len(rows):
        block = chosen[rows]
        repeated = block[:, 1:] == block[:, :-1]
        block[:, 1:][repeated] = rng.integers(n_states, size=repeated.sum())
        chosen[rows] = np.sort(block)
        rows = rows[repeated.any(axis=1)]
    return chosen


class RandomMOMDP(SuiteEnv):
    """Plays `random_momdp`."""

    build = staticmethod(random_momdp)
