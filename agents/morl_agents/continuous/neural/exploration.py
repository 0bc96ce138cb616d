"""Exploration, a heuristic: what is new, where rollouts start, and how real episodes are played."""

from collections import Counter

import numpy as np

from morl_agents.continuous.neural.actor import Actor, Situations
from morl_agents.continuous.neural.steps import Controls, Replay, Singles
from morl_envs._support.arrays import Bools, Floats, Ints

# Each tiling cuts a few axes, which are drawn at random.
_TILINGS, _AXES = 16, 4
_CUTS, _CUTS_OF_FEW_AXES = 4, 12
# Preferences are drawn from a Dirichlet law, which below 1 favours the simplex's edges.
_CONCENTRATION = 0.7
# Of the rollouts, these shares start where episodes do, and shortly before rare events.
_AT_STARTS, _BEFORE_EVENTS = 0.1, 0.45
_POOL = 8192
# A kind of event that has been seen fewer times gets less than an equal share.
_FULL_KIND = 10
_KINDS_APART = 64  # Further kinds share their counts, to bound the memory.
# An episode takes 0, 1 or 2 times these shares of its actions at random, and of those least tried.
_RANDOM_SHARE, _LEAST_TRIED_SHARE = 0.03, 0.2
_LONGEST_HOLD = 10
# This share of the episodes that seek no novelty play as `act` will, to put the model right there.
_GREEDY_SHARE = 0.5
_MOST_REPEATS = 5


class Novelty:
    """1/√(1 + n), where n counts a choice's uses in a point's tile, over random tilings.

    Args:
        replay: the steps to count. The tilings span their range.
        controls: each is counted by itself.
        seed: of the tilings.

    Attributes:
        of_points: (N,), how far off the beaten track each step of the replay began.
    """

    def __init__(self, replay: Replay, controls: Controls, seed: int) -> None:
        rng, points = np.random.default_rng(seed), replay.point
        low, width = points.min(axis=0), np.ptp(points, axis=0)
        moving = max(1, int(np.count_nonzero(width)))
        order = np.argsort(rng.random((_TILINGS, len(low))) + (width == 0), axis=1)
        self._axes = axes = order[:, : min(_AXES, moving)]
        n_cuts = _CUTS if moving > 2 else _CUTS_OF_FEW_AXES
        offsets = rng.random((n_cuts, *axes.shape))
        cuts = low[axes] + width[axes] * (np.arange(n_cuts)[:, None, None] + offsets) / n_cuts
        # One cut lies just past where the data crowd, to tell "a little" from "none".
        ranked = np.sort(points[:: 1 + len(points) // 2000], axis=0)
        cuts[0] = ranked[(offsets[0] * len(ranked) / 2).astype(int), axes] + 0.02 * width[axes]
        self._cuts = cuts.astype(np.float32)[..., None]
        self._strides = (n_cuts + 1) ** np.arange(axes.shape[1], dtype=np.float32)
        per_tiling = (n_cuts + 1) ** axes.shape[1]
        self._first = per_tiling * np.arange(_TILINGS)[:, None]

        tiles, k = self._tiles(points), controls.levels
        size = _TILINGS * per_tiling * k
        self._counts = np.array(
            [np.bincount((tiles * k + c).ravel(), minlength=size) for c in replay.choice.T],
            np.float32,
        )
        self._levels = k
        visits = self._counts[0].reshape(-1, k).sum(axis=1)
        self.of_points = np.sqrt((1 / visits[tiles]).mean(axis=0, dtype=float))
        self._tiles_of_steps = tiles

    def __call__(self, points: Singles, choices: Ints) -> Singles:
        """The novelty (b,) of choices (b, m) at points (b, n)."""
        first = self._tiles(points) * self._levels
        counts = [row[first + c] for row, c in zip(self._counts, choices.T, strict=True)]
        novelty: Singles = (1 / np.sqrt(1 + np.array(counts))).mean(axis=(0, 1))
        return novelty

    def of_choices(self, point: Singles) -> Singles:
        """The novelty (k, m) of each level of each control, at one point."""
        places = self._tiles(point[None]) * self._levels + np.arange(self._levels)
        novelty: Singles = (1 / np.sqrt(1 + self._counts[:, places])).mean(axis=1).T
        return novelty

    def within_kinds(self, kind: Ints) -> Floats:
        """(N,): for each step of the replay, 1 / the steps of its `kind` (N,) in the same tile."""
        cells = self._tiles_of_steps * _KINDS_APART + kind % _KINDS_APART
        shares: Floats = (1 / np.bincount(cells.ravel())[cells]).mean(axis=0)
        return shares

    def count(self, point: Singles, choice: Ints) -> None:
        places = self._tiles(point[None]) * self._levels + choice
        self._counts[np.arange(len(choice)), places] += 1

    def _tiles(self, points: Singles) -> Ints:
        """The number (tilings, b) of each point's tile in each tiling."""
        cells = (points.T[self._axes] > self._cuts).sum(axis=0, dtype=np.uint8)
        tiles: Ints = (self._strides @ cells.astype(np.float32)).astype(np.int64) + self._first
        return tiles


def draw_goals(
    count: int, d: int, curious: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Preferences (count, d), and novelty's weight (count,), which a share `curious` have."""
    w = rng.gamma(_CONCENTRATION, size=(count, d)) + 1e-6
    curiosity = np.minimum(1, rng.uniform(0.05, 1.45, count)) * (rng.random(count) < curious)
    return w / w.sum(axis=1, keepdims=True), curiosity


def has_found_nothing(replay: Replay) -> bool:
    """Whether no episode has ended yet, and some objective has paid the same at every step.

    Then its goal is still to be found, and an episode that seeks only reward would stand idle.
    """
    return not replay.terminated.any() and bool((np.ptp(replay.reward, axis=0) == 0).any())


class Starts:
    """The real steps at which imagined rollouts begin.

    Args:
        replay: all steps.
        events: (N, e), flags whose pattern is a step's kind.
        novelty: of the same steps.
        reach: about how many steps count.
        rng: the agent's.

    Attributes:
        rare: rows in which each kind of step has an equal share, however seldom it happened.
    """

    def __init__(
        self,
        replay: Replay,
        events: Bools,
        novelty: Novelty,
        reach: float,
        rng: np.random.Generator,
    ) -> None:
        self._replay, self._rng = replay, rng
        packed = np.ascontiguousarray(np.packbits(events, axis=1))
        patterns = packed.view(f"V{packed.shape[1]}").ravel()
        _, kind, counts = np.unique(patterns, return_inverse=True, return_counts=True)
        within = novelty.within_kinds(kind)
        shares = np.minimum(1, counts / _FULL_KIND) / np.bincount(kind, within)
        self.rare = self._draw(_POOL, within * shares[kind])

        before = self.rare[: round(_BEFORE_EVENTS * _POOL)]
        first = self._draw(round(_AT_STARTS * _POOL), replay.step == 0)
        novel = self._draw(_POOL - len(before) - len(first), novelty.of_points)
        before = replay.earlier(before, rng.geometric(10 / reach, len(before)) - 1)
        self._rows = np.concatenate([first, before, novel])

    def draw(self, count: int, actor: Actor, curious: float) -> Situations:
        """Starts for so many rollouts, of which a share `curious` seek novelty."""
        replay, rng = self._replay, self._rng
        rows = rng.choice(self._rows, count)
        steps = replay.step[rows]
        if actor.clock.limit < np.inf:  # A better policy gets to the same place at another time.
            moved = (steps > 0) & (rng.random(count) < 0.5)
            steps = np.where(moved, rng.integers(int(actor.clock.limit), size=count), steps)
        goals = actor.goals(*draw_goals(count, len(actor.scales), curious, rng))
        return Situations(replay.point[rows], replay.allowed[rows], steps, goals)

    def _draw(self, count: int, weights: Floats | Bools) -> Ints:
        return self._rng.choice(len(weights), count, p=weights / weights.sum())


class Excursion:
    """How one real episode is played: for a random goal, with some random actions.

    Args:
        actor: gives the sizes of the problem.
        curious: the chance that the goal seeks novelty.
        rng: the agent's.

    Attributes:
        longest: the steps after which little is left to learn from it.
    """

    def __init__(self, actor: Actor, curious: float, rng: np.random.Generator) -> None:
        controls, d, span = actor.controls, len(actor.scales), actor.clock.span
        self._controls, self._rng, self._d, self._span = controls, rng, d, span
        self._goal = draw_goals(1, d, curious, rng)
        self._curious_again = 1.0 if curious == 1 else 0.5
        is_curious = self._goal[1][0] > 0
        self.longest = round(
            max(span, actor.clock.reach) * (rng.uniform(0.5, 3) if is_curious else 4)
        )
        self._is_greedy = not is_curious and rng.random() < _GREEDY_SHARE
        self._random_share = 0 if self._is_greedy else _RANDOM_SHARE * rng.integers(3)
        self._least_tried = _LEAST_TRIED_SHARE * rng.integers(3)
        self._held: Ints = np.zeros(controls.count, np.int64)
        self._hold = 0
        self._visits: Counter[bytes] = Counter()

    def choose(
        self, actor: Actor, novelty: Novelty | None, point: Singles, allowed: Bools, step: int
    ) -> Ints:
        """The choice (m,). It is random until the first steps have been counted."""
        rng = self._rng
        if self._hold and allowed[self._held].all():
            self._hold -= 1
            return self._held
        if novelty is None or rng.random() < self._random_share:
            # A random action is held for a while, since single ones cancel out.
            self._held = self.any_choice(allowed)
            self._hold = min(rng.zipf(2), _LONGEST_HOLD) - 1
            return self._held
        if self._goal[1][0] > 0:
            # A new goal now and then tries out what the new places are good for.
            if rng.random() < 1 / self._span:
                self._goal = draw_goals(1, self._d, self._curious_again, rng)
            if rng.random() < self._least_tried:
                new = novelty.of_choices(point) * allowed[:, None]
                return np.asarray((new * rng.uniform(1, 1.1, new.shape)).argmax(axis=0))
        now = Situations(point[None], allowed[None], np.array([step]), actor.goals(*self._goal))
        logits = actor.logits(actor.inputs(now), now.allowed)[..., 0]
        noise = 0.0 if self._is_greedy else rng.gumbel(size=logits.shape)
        return np.asarray((logits + noise).argmax(axis=0))

    def any_choice(self, allowed: Bools) -> Ints:
        return self._rng.choice(np.flatnonzero(allowed), self._controls.count)

    def is_stuck(self, point: Singles) -> bool:
        """Note a visit, and say whether the episode keeps coming back to the very same point."""
        self._visits[key := point.tobytes()] += 1
        return self._visits[key] > _MOST_REPEATS
