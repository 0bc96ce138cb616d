"""A deep sea treasure with currents, on generated maps."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.envs.building import Labels, generator, model_of_grid, require_room
from morl_envs.envs.drawing import ARROW, CHEST, SUBMARINE, Board, Picture, blend
from morl_envs.envs.suite_env import SuiteEnv
from morl_envs.model.momdp import MOMDP

# In the order of MO-Gymnasium's deep sea treasure.
_MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
_LEFT, _RIGHT = 2, 3


class _Sea(NamedTuple):
    rock: Bools
    """(rows, columns)"""
    floor: Ints
    """The row of each column's treasure."""
    worth: Floats
    """The value of each column's treasure."""
    flow: Ints
    """The move that each row's current makes."""


def _generate_sea(rows: int, columns: int, seed: int) -> _Sea:
    rng = generator(seed)
    floor = np.sort(rng.integers(1, rows, size=columns))
    floor[0], floor[-1] = 1, rows - 1
    # Diminishing returns to distance put far and near treasures alike on the convex front.
    worth = np.round(4 * np.sqrt(floor + np.arange(columns)) - 3, 2)
    flow = rng.permutation(np.resize([_LEFT, _RIGHT], rows))
    return _Sea(np.arange(rows)[:, None] > floor, floor, worth, flow)


def stochastic_treasure(
    rows: int = 11,
    columns: int = 10,
    *,
    current: float = 0.15,
    horizon: int | None = None,
    gamma: float = 0.99,
    seed: int = 0,
) -> MOMDP:
    """Dive from the top left to one of the treasures on a sea floor that falls to the right.

    State `row * columns + column` is a cell. Every step costs 1 of time, and a treasure ends the
    episode. A move into rock or off the map stays put.

    Args:
        current: the chance that the row's current, to the left or right, replaces the move.
    """
    rows = checks.whole_number("rows", rows, minimum=2)
    columns = checks.whole_number("columns", columns, minimum=2)
    current = checks.number("current", current, 0, 1)
    require_room(rows * columns, len(_MOVES), 2, 4, "lower rows or columns")
    sea = _generate_sea(rows, columns, seed)

    cells = np.arange(rows * columns)
    row, column = np.divmod(cells, columns)
    down, right = np.transpose(list(_MOVES.values()))
    aimed = np.ravel_multi_index(
        (row[:, None] + down, column[:, None] + right), (rows, columns), mode="clip"
    )
    steered = np.where(sea.rock.ravel()[aimed], cells[:, None], aimed)
    carried = steered[cells, sea.flow[row]][:, None]
    next_state = np.stack(np.broadcast_arrays(steered, carried), axis=2)
    # Where the current and the move agree there is one outcome, not two alike.
    drift = np.where(steered == carried, 0.0, current)
    treasure = np.where(row == sea.floor[column], sea.worth[column], 0.0)
    return model_of_grid(
        next_state,
        np.stack([1 - drift, drift], axis=2),
        {"treasure": treasure[next_state], "time": -1.0},
        terminal=row >= sea.floor[column],
        gamma=gamma,
        horizon=horizon,
        states=Labels("row {}, column {}", range(rows), range(columns)),
        actions=tuple(_MOVES),
    )


class StochasticTreasure(SuiteEnv):
    """Plays `stochastic_treasure`."""

    build = staticmethod(stochastic_treasure)

    @cached_property
    def _sea(self) -> _Sea:
        return _generate_sea(*(int(self._arguments[name]) for name in ("rows", "columns", "seed")))

    def _sketch(self, state: int) -> list[str]:
        sea = self._sea
        marks = np.where(sea.rock, "#", np.where(sea.flow == _LEFT, "<", ">")[:, None])
        marks[sea.floor, np.arange(len(sea.floor))] = "$"
        marks.flat[state] = "@"
        return ["".join(row) for row in marks]

    def _picture(self, state: int) -> Picture:
        sea = self._sea
        rows, columns = sea.rock.shape
        water = blend((110, 175, 225), (15, 50, 115), np.linspace(0, 1, rows)[:, None])
        board = Board(np.where(sea.rock[..., None], (85, 70, 60), water))
        open_water = np.arange(rows)[:, None] < sea.floor
        open_water.flat[state] = False
        for flow, arrow in (_RIGHT, ARROW), (_LEFT, ARROW[:, ::-1]):
            flowing = open_water & (sea.flow == flow)[:, None]
            board.draw(arrow, (150, 200, 235), *np.nonzero(flowing))
        gold = blend((170, 115, 55), (255, 225, 60), sea.worth[:, None] / sea.worth.max())
        board.draw(CHEST, gold, sea.floor, np.arange(columns))
        board.draw(SUBMARINE, (220, 50, 50), *divmod(state, columns))
        return board.picture
