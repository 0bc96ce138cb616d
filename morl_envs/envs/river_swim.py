"""RiverSwim, with an objective for each of several feeding spots."""

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Ints
from morl_envs.envs.building import Labels, outcomes_of_grid, require_room
from morl_envs.envs.drawing import FISH, WEED, Board, Picture, blend
from morl_envs.envs.suite_env import SuiteEnv
from morl_envs.model.momdp import MOMDP

_DRIFT, _SWIM = 0, 1
_SETBACK = 0.05
_HOLD_AT_THE_ENDS = 0.6
_LEAST_FOOD = 0.005


def river_swim(
    n_states: int = 6,
    n_objectives: int = 3,
    *,
    progress: float = 0.35,
    horizon: int | None = 20,
    gamma: float = 1.0,
) -> MOMDP:
    """A chain that is easy to drift down and hard to swim up, starting from its mouth.

    Each objective is the food at one spot. The spots are evenly spaced, and their food grows
    geometrically: drifting at the mouth pays 0.005, and swimming at the source pays 1.

    Args:
        progress: the chance that a stroke in mid-river moves upstream.
    """
    n_states = checks.whole_number("n_states", n_states, minimum=2)
    n_objectives = checks.whole_number("n_objectives", n_objectives, minimum=2, maximum=n_states)
    progress = checks.number("progress", progress, 0, 1 - _SETBACK)
    require_room(n_states, 2, 3, n_objectives, "lower n_states or n_objectives")

    down_stay_up = np.clip(np.arange(n_states)[:, None, None] + [-1, 0, 1], 0, n_states - 1)
    probability = np.zeros((n_states, 2, 3))
    probability[:, _DRIFT, 0] = 1
    probability[:, _SWIM] = _SETBACK, 1 - _SETBACK - progress, progress
    probability[0, _SWIM] = 0, 1 - _HOLD_AT_THE_ENDS, _HOLD_AT_THE_ENDS
    probability[-1, _SWIM] = 1 - _HOLD_AT_THE_ENDS, _HOLD_AT_THE_ENDS, 0
    rewards = np.zeros((n_states, 2, n_objectives))
    food = np.geomspace(_LEAST_FOOD, 1, n_objectives)
    rewards[_spots(n_states, n_objectives), :, np.arange(n_objectives)] = food[:, None]
    rewards[0, _SWIM] = rewards[-1, _DRIFT] = 0
    return MOMDP(
        outcomes_of_grid(down_stay_up, probability),
        rewards,
        gamma=gamma,
        horizon=horizon,
        objectives=["mouth", *(f"pool_{i}" for i in range(1, n_objectives - 1)), "source"],
        states=Labels("position {}", range(n_states)),
        actions=("drift", "swim"),
    )


def _spots(n_states: int, n_objectives: int) -> Ints:
    return np.arange(n_objectives) * (n_states - 1) // (n_objectives - 1)


class RiverSwim(SuiteEnv):
    """Plays `river_swim`. Both renderings show the mouth on the left."""

    build = staticmethod(river_swim)

    def _sketch(self, state: int) -> list[str]:
        river = np.full(self.model.n_states, "~")
        river[_spots(len(river), self.reward_dim)] = "*"
        river[state] = "@"
        return ["".join(river)]

    def _picture(self, state: int) -> Picture:
        length = self.model.n_states
        water = blend((120, 180, 225), (40, 100, 175), np.linspace(0, 1, length))
        bank = np.tile((222, 205, 160), (length, 1))
        board = Board([bank, water, bank])
        board.draw(WEED, (40, 130, 60), 0, _spots(length, self.reward_dim))
        board.draw(FISH, (255, 150, 40), 1, state)
        return board.picture
