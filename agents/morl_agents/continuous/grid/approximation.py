"""The finite model of a log, and the look ahead that carries its values to any observation."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from morl_agents.continuous.grid.anchors import Anchors, Grid, Scale
from morl_agents.continuous.grid.dynamics import LocalDynamics, Log, Prediction
from morl_agents.continuous.spaces import allowed_by, point_of
from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints, offsets_of
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.model.outcomes import Outcomes
from morl_envs.planning.evaluation import state_returns
from morl_envs.planning.solving import planner_for, solve
from morl_envs.simulation.policy import MarkovPolicy
from morl_envs.wrappers.declarations import Task

_ROUNDS_OF_GROWTH = 3


class Approximation:
    """Anchors near a log's steps, and what each action is expected to do from each of them.

    Args:
        log: at least one step.
        bounds: (2, n), those of the observation space.
        most_anchors: half may surround the steps, and the rest are where actions lead from those.

    Attributes:
        anchors: the states.
        rewards: (S, A, d), the mean reward of each pair.
        distance: (S, A), from the anchor to the nearest step with that action, in the unit cube.
        stride: the mean length of a step, likewise.
        tried: (A,), whether an action was ever taken. Others are not allowed.
    """

    def __init__(self, log: Log, bounds: Floats, most_anchors: int) -> None:
        seen = np.vstack([log.point, log.next_point])
        self.scale = Scale.around(seen, bounds)
        self._log, n_actions = log, log.allowed.shape[1]
        self.tried = np.bincount(log.action, minlength=n_actions) > 0
        self._dynamics = {
            action: LocalDynamics(log, action, self.scale)
            for action in np.flatnonzero(self.tried).tolist()
        }
        points = self.scale.to_unit(log.point)
        self.stride = np.linalg.norm(self.scale.to_unit(log.next_point) - points, axis=1).mean()
        predictions = self._place_anchors(points, most_anchors)
        shape = len(self.anchors), n_actions
        self.rewards, self.distance = np.zeros((*shape, log.reward.shape[1])), np.zeros(shape)
        for action, prediction in predictions.items():
            self.rewards[:, action] = prediction.rewards
            self.distance[:, action] = prediction.distance
        self._outcomes = self._spread(predictions)

    def model(self, task: Task, actions: Index, rewards: Floats | None = None) -> MOMDP:
        """The model for a task, with its own rewards or with these (S, A, d)."""
        starts = self.scale.to_unit(self._log.point[self._log.first])
        corners, weights = self.anchors.around(starts)
        initial = np.bincount(corners.ravel(), weights.ravel(), len(self.anchors))
        return MOMDP(
            self._outcomes,
            self.rewards if rewards is None else rewards,
            initial / initial.sum(),
            allowed=self._allowed,
            gamma=task.gamma,
            horizon=task.horizon,
            objectives=task.objectives if rewards is None else None,
            states=self.anchors,
            actions=actions.snapshot(),
            rewards_are_means=True,
            sources=task.sources,
        )

    def look_ahead(self, point: Floats, w: Floats, next_values: Floats) -> Floats:
        """Each action's value (A,) at an observation, given the anchors' discounted values."""
        unit, values = self.scale.to_unit(point)[None], np.full(len(self.tried), -np.inf)
        each = [dynamics.predict(unit) for dynamics in self._dynamics.values()]
        corners, weights = self.anchors.around(np.vstack([p.next_points[0] for p in each]))
        later = (next_values[corners] * weights).sum(axis=-1)
        by_action = np.split(later, np.cumsum([p.next_points.shape[1] for p in each[:-1]]))
        values[self.tried] = [
            p.rewards[0] @ w + (1 - p.ends[0]) * after.mean()
            for p, after in zip(each, by_action, strict=True)
        ]
        return values

    @cached_property
    def _allowed(self) -> Bools:
        """(S, A): the mask of the step that is nearest to each anchor."""
        masks = self._log.allowed
        if masks.all():
            return np.tile(self.tried, (len(self.anchors), 1))
        tree = KDTree(self.scale.to_unit(self._log.point))
        allowed: Bools = masks[tree.query(self.anchors.points)[1]] & self.tried
        return allowed

    def _place_anchors(self, points: Floats, most: int) -> dict[int, Prediction]:
        """Surround the points, then where the actions lead. Returns the outcomes by action."""
        grid = Grid.finest(points, most)
        numbers, new = np.zeros(0, np.int64), np.unique(grid.corners(points)[0])
        rounds: list[list[Prediction]] = []
        while len(new):
            numbers = np.concatenate([numbers, new])
            rounds.append([each.predict(grid.points(new)) for each in self._dynamics.values()])
            if len(rounds) > _ROUNDS_OF_GROWTH:
                break
            new = _most_entered(grid, rounds[-1], numbers)[: max(0, most - len(numbers))]
        order = numbers.argsort()
        self.anchors = Anchors(self.scale, grid, numbers[order])
        return {
            action: Prediction(*(np.concatenate(x)[order] for x in zip(*parts, strict=True)))
            for action, parts in zip(self._dynamics, zip(*rounds, strict=True), strict=True)
        }

    def _spread(self, predictions: dict[int, Prediction]) -> Outcomes:
        """Share each predicted outcome among the anchors around it."""
        n_states, n_actions = self.distance.shape
        shape = n_states * n_actions, 2 * n_states
        matrix = sparse.csr_array(shape)
        for action, (next_points, _, ends, _) in predictions.items():
            corners, weights = self.anchors.around(next_points)
            pairs = np.arange(n_states) * n_actions + action
            going_on = weights * (1 - ends)[:, None, None] / next_points.shape[1]
            rows = np.repeat(pairs, corners[0].size)
            # Odd columns end the episode. Where it ends does not matter, so that is in place.
            matrix += sparse.csr_array((going_on.ravel(), (rows, 2 * corners.ravel())), shape)
            matrix += sparse.csr_array((ends, (pairs, 2 * np.arange(n_states) + 1)), shape)
        next_state, ended = np.divmod(matrix.indices.astype(np.int32), 2)
        offsets = offsets_of(np.diff(matrix.indptr))
        return Outcomes(offsets, next_state, matrix.data, ended > 0, None)


def _most_entered(grid: Grid, predictions: list[Prediction], known: Ints) -> Ints:
    """The other grid points that the outcomes which go on lead to, likeliest first."""
    reached = [p.next_points[p.ends < 1].reshape(-1, grid.n_axes) for p in predictions]
    numbers, weights = grid.corners(np.vstack(reached))
    new = (weights > 0) & ~np.isin(numbers, known)
    found, which = np.unique(numbers[new], return_inverse=True)
    return found[np.argsort(-np.bincount(which, weights[new]), stable=True)]


class LookaheadPolicy(MarkovPolicy):
    """Looks one step ahead from the true observation. Call it with an observation and a step.

    Args:
        approximation: predicts that step.
        model: its finite model, which gives the values after it.
        w: (d,), a checked preference.
        actions: numbers the environment's actions.

    Attributes:
        table: the best action index at each anchor, (S,) or (H, S).
        gamma: that of the model; likewise `horizon` and `objectives`.
    """

    def __init__(
        self, approximation: Approximation, model: MOMDP, w: Floats, actions: Index
    ) -> None:
        self._approximation, self._w, self._actions = approximation, w, actions
        self._take_terms(model)
        self.table = solve(model, w).policy
        self._next_values = model.gamma * next_values(model, self.table, w)

    def __call__(self, observation: Any, step: int | None = 0, action_mask: Any = None) -> Any:
        """The best action that is allowed; the first allowed one if none of them was ever tried.

        Args:
            observation: as the environment gives it.
            step: the steps taken in this episode so far. It matters where there is a horizon.
            action_mask: (A,), true for each action that may be taken.

        Returns:
            An action, as the environment takes it.

        Raises:
            ValueError: the observation is not of its space, or the step is past the horizon.
        """
        step = checks.whole_number("step", step or 0, 0, self.horizon and self.horizon - 1)
        point = point_of(observation, self._approximation.scale.low.shape)
        later = self._next_values[step if self.horizon else 0]
        values = self._approximation.look_ahead(point, self._w, later)
        allowed = allowed_by(action_mask, self._actions)
        return self._actions[int(np.flatnonzero(allowed)[values[allowed].argmax()])]


def next_values(model: MOMDP, table: Ints, w: Floats) -> Floats:
    """A policy's value of each state once a step is taken: (1, S), or (H, S) by that step."""
    if model.horizon is None:
        return (state_returns(model, table) @ w)[None]
    values, states, rewards = np.zeros(table.shape), np.arange(model.n_states), model.rewards @ w
    for step in range(model.horizon - 1, 0, -1):
        values[step - 1] = (rewards + values_after(model, values[step]))[states, table[step]]
    return values


def values_after(model: MOMDP, values: Floats) -> Floats:
    """The discounted mean (S, A) of the values (S,) of the states that each pair leads to."""
    means: Floats = (planner_for(model).continuation @ values)[:-1]
    return model.gamma * means.reshape(model.allowed.shape)
