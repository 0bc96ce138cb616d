"""Pictures of environments, as coloured tiles with small figures on them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from morl_envs._support.arrays import Bools

Picture = NDArray[np.uint8]

_LONGEST_SIDE = 960
_LARGEST_TILE = 48

_FIGURES = """
........  ........  ........  ........  ........  ........  ........  ........
........  ...#....  ...##...  ........  ........  ........  .#####..  ........
#..###..  .#.#..#.  ...#....  ..####..  ...#....  ..####..  .######.  ........
#####.#.  .#.#.#..  #.#####.  .######.  ....#...  .#..#.#.  .#####..  ........
########  ..##.#..  ###.#.##  .##..##.  ....#...  ########  .#......  ........
#..####.  ...##...  #.#####.  .######.  ...#....  ########  .#......  ........
........  ...#....  ........  .######.  ........  .##..##.  .#......  ........
........  ...#....  ........  ........  ........  ........  .#......  ..####..
"""
_MARKS = np.array([list(line) for line in _FIGURES.split()]).reshape(8, -1, 8) == "#"
FISH, WEED, SUBMARINE, CHEST, ARROW, CAR, FLAG, DASH = _MARKS.swapaxes(0, 1)


class Board:
    """A grid of square tiles, which shrink as the grid grows."""

    def __init__(self, colours: ArrayLike) -> None:
        """`colours` is (rows, columns, 3)."""
        grid = np.asarray(colours).astype(np.uint8)
        self._tile = max(1, min(_LARGEST_TILE, _LONGEST_SIDE // max(grid.shape[:2])))
        self.picture: Picture = grid.repeat(self._tile, axis=0).repeat(self._tile, axis=1)

    def draw(self, marks: Bools, colour: ArrayLike, rows: ArrayLike, columns: ArrayLike) -> None:
        """Paint a square figure on each of the given tiles."""
        nearest = (2 * np.arange(self._tile) + 1) * len(marks) // (2 * self._tile)
        scaled = marks[np.ix_(nearest, nearest)]
        # On the smallest tiles a figure would vanish, so it fills them.
        down, across = np.nonzero(scaled | (self._tile < 4))
        top, left = (self._tile * np.reshape(index, (-1, 1)) for index in (rows, columns))
        self.picture[top + down, left + across] = colour


def blend(first: ArrayLike, last: ArrayLike, share: ArrayLike) -> NDArray[np.float64]:
    """Colours between two, with one more axis than `share`."""
    weight = np.asarray(share, dtype=np.float64)[..., None]
    return np.asarray((1 - weight) * np.asarray(first) + weight * np.asarray(last))
