"""`ContinuousExplorer`: explore, and plan for every preference on a grid around the steps taken."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from morl_agents.continuous.base import ContinuousAgent, ContinuousEpisode
from morl_agents.continuous.grid.approximation import (
    Approximation,
    LookaheadPolicy,
    next_values,
    values_after,
)
from morl_agents.continuous.grid.dynamics import Log
from morl_agents.continuous.measuring import MOST_POLICIES, MeasuredFront
from morl_agents.continuous.spaces import allowed_by, grid_spaces, point_of
from morl_agents.core.training import Callbacks, train
from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats
from morl_envs._support.memory import require_memory
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preference, draw_preference
from morl_envs.planning.fronts.coverage import coverage_set
from morl_envs.planning.solving import solve
from morl_envs.simulation.play import AnyEnv, Step, one_of
from morl_envs.simulation.policy import FunctionPolicy, MarkovPolicy
from morl_envs.wrappers.declarations import Task
from morl_envs.wrappers.stack import time_limit

_POLICY_ENTRIES_KEPT = 5_000_000
_LONGEST_EPISODE = 500
_BYTES_PER_PAIR = 4000
# An exact front mostly lists the grid's noise, so one may lose this share of the widest range.
_PRECISION = 0.01

# A plan lasts for so many steps, or until the data have grown by this share if that is later.
_STEPS_PER_PLAN = 100
_GROWTH_PER_PLAN = 0.15
_RANDOM_SHARE = 0.05
_DISCOUNT = 0.98
# A pair is wholly new at this distance from its nearest step, and farther is no better. On a fine
# grid the strides decide, or the gaps between steps would look as new as the places beyond them.
_NEW_CELLS, _NEW_STRIDES = 4.0, 2.0
_NOVELTY_BESIDE_REWARD = 0.3


class ContinuousExplorer(ContinuousAgent):
    """Explores a Box of observations, and plans for any preference on a finite model of its steps.

    It is a heuristic. It assumes that nearby observations behave alike, and has no certificate.

    Args:
        env: an environment with finite actions, and a Box of at most 4 numbers as observations;
            or a synchronous or asynchronous vector of them.
        gamma: the discount; by default the environment's own, or 0.99, or 1 with a horizon.
        horizon: the most steps that count; by default the time limit. `math.inf` says that the
            problem goes on.
        anchors: the most states of the model, at least 2^n for n axes. More are finer, and slower.
        n_objectives: for vector rewards where the environment has no `reward_space`.
        seed: repeats a run exactly; it seeds the environment's first reset too.

    Attributes:
        episodes: how many it has learned from.

    Raises:
        ValueError: the spaces are of another kind, or the observations have too many dimensions.
    """

    _actions: Index
    _most_anchors: Annotated[int, Meta(ge=2)]
    _spaces_of = staticmethod(grid_spaces)
    _measuring_steps = 5000  # Looking ahead takes a millisecond.

    def __init__(
        self,
        env: AnyEnv,
        gamma: float | None = None,
        horizon: float | None = None,
        *,
        anchors: int = 7000,
        n_objectives: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, gamma, horizon, n_objectives, seed)
        n_axes = self._bounds[0].size
        self._most_anchors = checks.whole_number("anchors", anchors, 2**n_axes)
        require_memory(
            float(_BYTES_PER_PAIR) * self._most_anchors * len(self._actions),
            f"a model of {self._most_anchors:,} anchors and {len(self._actions):,} actions",
            "give fewer anchors",
        )
        self._columns = tuple(Log.empty(n_axes, len(self._actions), len(self.objectives)))
        self._plans = 0

    @property
    def log(self) -> Log:
        """Every step so far, as arrays."""
        return Log(*self._gathered())

    def learn(
        self,
        episodes: int | None = None,
        *,
        steps: int | None = None,
        callback: Callbacks = None,
        progress: bool = False,
    ) -> Self:
        """Play until either budget is spent. An error or an interrupt keeps all that was seen.

        With no horizon and no time limit, an episode is cut off after 500 steps.

        Args:
            episodes: a budget.
            steps: another budget.
            callback: one or several, each called with every finished episode, which has the
                `agent`, its `steps` and its `returns`; False stops.
            progress: show a bar.

        Returns:
            The agent.

        Raises:
            ValueError: there is no budget or no environment, or an observation or a reward is not
                finite numbers of the right shape.
        """
        env = self._require_env()
        exploration = Exploration(self.task, self._actions, self.rng, self._survey)
        self._env_seed = None  # Seed anew, so that a loaded agent goes on as this one would.
        longest = self.horizon or time_limit(one_of(env)) or _LONGEST_EPISODE
        train(
            self, env, lambda turn: _Episode(self, exploration), horizon=longest,
            episodes=episodes, steps=steps, callback=callback, progress=progress,
        )  # fmt: skip
        return self

    def model(self) -> MOMDP:
        """The finite model. Its states are anchors, and `states.nearest(observation)` finds one.

        Returns:
            A model for any of the planners. `morl_envs.rollout` plays their tables and mixtures.

        Raises:
            ValueError: there is no experience yet.
        """
        self._require_an_end()
        return self.cached("model", lambda: self._approximation().model(self.task, self._actions))

    def front(
        self,
        epsilon: float | None = None,
        *,
        max_corners: int | None = None,
        episodes: int | None = None,
        progress: bool = False,
    ) -> MeasuredFront:
        """The policies of the model's coverage set, with the returns of fresh episodes.

        The front is kept, and saved with the agent, until that learns more.

        Args:
            epsilon: list fewer policies, which lose at most this much in the model. By default
                1% of the widest range of an objective's returns, and at most 12 policies.
            max_corners: as for `morl_envs.coverage_set`.
            episodes: that score each policy. By default 10 to 100, and more where they are short.
            progress: show a bar.

        Returns:
            The policies, their returns, and the intervals of those. The model's own returns are
            its `expected`.

        Raises:
            ValueError: there is no experience yet, or no environment to measure in.
        """
        if epsilon is None and max_corners is None:
            return self._front(episodes, progress)
        return self._front(episodes, progress, epsilon, max_corners)

    def policy(self, w: ArrayLike) -> MarkovPolicy:
        """The best known policy for a preference.

        Args:
            w: (d,), a weight for each objective.

        Returns:
            A function of the observation and the step, whose `table` holds the anchors' actions.

        Raises:
            ValueError: `w` is not d finite numbers.
        """
        if not self.steps:
            check_preference(w, len(self.objectives))
            return FunctionPolicy(self._first_allowed, task=self.task)
        kept = max(4, _POLICY_ENTRIES_KEPT // (self._most_anchors * (self.horizon or 1)))
        plan = self.cached("policies", lambda: lru_cache(kept)(self._plan))
        return plan(*check_preference(w, len(self.objectives)).tolist())

    def _candidates(
        self, epsilon: float | None = None, max_corners: int | None = None
    ) -> tuple[Floats, Floats]:
        model = self.model()
        if epsilon is None:
            widest = np.ptp(solve(model, np.eye(model.n_objectives)).returns, axis=0).max()
            front = coverage_set(model, _PRECISION * widest, max_corners=max_corners)
            front = front.menu(MOST_POLICIES)
        else:
            front = coverage_set(model, epsilon, max_corners=max_corners)
        return front.weights[front.supported], front.returns[front.supported]

    def _approximation(self) -> Approximation:
        self._require_experience()
        return self.cached(
            "approximation",
            lambda: Approximation(self.log, self._bounds.reshape(2, -1), self._most_anchors),
        )

    def _survey(self) -> tuple[Approximation, bool]:
        """What exploration plans on, and whether it is the turn of a plan that seeks reward."""
        self._plans += 1
        return self._approximation(), self._plans % 2 == 0

    def _plan(self, *w: float) -> LookaheadPolicy:
        return LookaheadPolicy(self._approximation(), self.model(), np.array(w), self._actions)

    def _first_allowed(self, observation: Any, action_mask: Any = None) -> Any:
        point_of(observation, self._bounds.shape[1:])
        return self._actions[int(allowed_by(action_mask, self._actions).argmax())]


class Exploration:
    """Heads for the pairs of an anchor and an action that are far from every step so far.

    Some plans also seek the reward of a random preference, so that steps gather where good
    policies go, and a reward that only looks good is tried.

    Args:
        task: the agent's.
        actions: numbers the environment's actions.
        rng: the agent's.
        survey: gives the approximation of all steps so far, and whether to seek reward next.
    """

    def __init__(
        self,
        task: Task,
        actions: Index,
        rng: np.random.Generator,
        survey: Callable[[], tuple[Approximation, bool]],
    ) -> None:
        self._actions, self._rng, self._survey = actions, rng, survey
        self._task = task._replace(gamma=_DISCOUNT, horizon=None)
        self._next_plan = _STEPS_PER_PLAN
        self._plan: tuple[Approximation, Floats] | None = None

    def choose(self, point: Floats, allowed: Bools, steps: int) -> int:
        """The index of an action, where the survey holds so many `steps`."""
        if steps >= self._next_plan:
            self._next_plan = steps + max(_STEPS_PER_PLAN, int(_GROWTH_PER_PLAN * steps))
            self._plan = self._new_plan(*self._survey())
        if self._plan is None or self._rng.random() < _RANDOM_SHARE:
            return int(self._rng.choice(np.flatnonzero(allowed)))
        known, values = self._plan
        if (untried := allowed & ~known.tried).any():
            return int(self._rng.choice(np.flatnonzero(untried)))
        corners, weights = known.anchors.around(known.scale.to_unit(point))
        return int(np.where(allowed, weights @ values[corners], -np.inf).argmax())

    def _new_plan(self, known: Approximation, seeks_reward: bool) -> tuple[Approximation, Floats]:
        """The approximation, and the value (S, A) of each of its pairs to an explorer."""
        new = max(_NEW_CELLS / known.anchors.grid.cells, _NEW_STRIDES * known.stride)
        gains, one = np.minimum(known.distance / new, 1.0) ** 2, np.ones(1)
        if seeks_reward:
            size = np.abs(known.rewards).max(axis=(0, 1))
            w = draw_preference(len(size), self._rng) / np.where(size > 0, size, 1.0)
            gains = _NOVELTY_BESIDE_REWARD * gains + known.rewards @ w
        model = known.model(self._task, self._actions, gains[..., None])
        values = next_values(model, solve(model, one).policy, one)[0]
        return known, gains + values_after(model, values)


class _Episode(ContinuousEpisode):
    def __init__(self, agent: ContinuousExplorer, exploration: Exploration) -> None:
        super().__init__(agent)
        self._exploration = exploration

    def __call__(self, observation: Any, last_reward: Any = None, action_mask: Any = None) -> Any:
        self._point = self.point_of(observation)
        self._allowed = allowed_by(action_mask, self.agent._actions)
        self._action = self._exploration.choose(self._point, self._allowed, self.agent.steps)
        return self.agent._actions[self._action]

    def keep(self, step: Step, reward: Floats, next_point: Floats) -> None:
        flags = step.terminated, step.step == 0
        row = self._point, self._action, reward, next_point, *flags, self._allowed
        self.agent._latest.append(row)
