"""The agent for continuous observations."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Annotated, Any, ClassVar, NoReturn, Self

import gymnasium as gym
import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from morl_agents.continuous.approximation import Approximation
from morl_agents.continuous.estimate import CAVEAT, EstimatedFront, front_precision
from morl_agents.continuous.exploration import Exploration
from morl_agents.continuous.log import Log
from morl_agents.continuous.log import Step as Row
from morl_agents.continuous.policy import LookaheadPolicy
from morl_agents.continuous.spaces import allowed_by, point_of, spaces_of
from morl_agents.core.agent import Agent
from morl_agents.core.training import Callbacks, TrainingEpisode, train
from morl_envs._support import checks
from morl_envs._support.archive import PathLike
from morl_envs._support.arrays import Bools, Floats
from morl_envs._support.memory import require_memory
from morl_envs.counts.steps import packed_reward
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preference, check_preferences
from morl_envs.planning.fronts.coverage import coverage_set
from morl_envs.planning.fronts.front import Front
from morl_envs.simulation.play import AnyEnv, Step, one_of
from morl_envs.simulation.policy import FunctionPolicy, MarkovPolicy, Turn
from morl_envs.simulation.probing import count_objectives
from morl_envs.simulation.rollout import rollout
from morl_envs.wrappers import declarations
from morl_envs.wrappers.stack import time_limit

_POLICY_ENTRIES_KEPT = 5_000_000
_LONGEST_EPISODE = 500
_BYTES_PER_PAIR = 4000


class ContinuousExplorer(Agent):
    """Explores a Box of observations, and plans for any preference on a finite model of its steps.

    It is a heuristic. It assumes that nearby observations behave alike, and has no certificate.

    Args:
        env: an environment with finite actions, and a Box of at most 8 numbers as observations;
            or a synchronous or asynchronous vector of them.
        gamma: the discount; by default the environment's own, or 0.99, or 1 with a horizon.
        horizon: the most steps that count; by default the time limit. `math.inf` says that the
            problem goes on.
        anchors: the most states of the model, at least 2^n for n axes. More are finer, and slower.
        n_objectives: for vector rewards where the environment has no `reward_space`.
        seed: repeats a run exactly; it seeds the environment's first reset too.

    Attributes:
        episodes: how many have been played.
        is_heuristic: True.
        caveat: a sentence to show with its results.

    Raises:
        ValueError: the spaces are of another kind, or the observations have too many dimensions.
    """

    is_heuristic: ClassVar[bool] = True
    caveat: ClassVar[str] = CAVEAT
    episodes: Annotated[int, Meta(ge=0)]
    _most_anchors: Annotated[int, Meta(ge=2)]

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
        space, actions = spaces_of(one := one_of(env))
        d = count_objectives(one) if n_objectives is None else n_objectives
        d = checks.whole_number("n_objectives", d)
        task = declarations.task_of(one, d, gamma, horizon)
        super().__init__(task, seed=seed)
        self._actions = actions
        self._require_an_end()
        self.env, self.episodes = env, 0
        self._most_anchors = checks.whole_number("anchors", anchors, 2**space.low.size)
        require_memory(
            float(_BYTES_PER_PAIR) * self._most_anchors * len(actions),
            f"a model of {self._most_anchors:,} anchors and {len(actions):,} actions",
            "give fewer anchors",
        )
        self._bounds = np.array([space.low, space.high], np.float64)
        self._columns: tuple[Any, ...] = tuple(Log.empty(space.low.size, len(actions), d))
        self._latest: list[Row] = []
        self._plans = 0

    @property
    def steps(self) -> int:
        """Every step that it has learned from."""
        return len(self._columns[0]) + len(self._latest)

    @property
    def log(self) -> Log:
        """Every step so far, as arrays."""
        self._gather()
        return Log(*self._columns)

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

        def choose(point: Floats, allowed: Bools) -> int:
            return exploration.choose(point, allowed, self.steps)

        def begin(turn: Turn) -> TrainingEpisode:
            return ContinuousEpisode(self, self._actions, choose, self._record)

        train(
            self, env, begin, horizon=self.horizon or time_limit(one_of(env)) or _LONGEST_EPISODE,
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

    def front(self, epsilon: float | None = None, *, max_corners: int | None = None) -> Front:
        """The coverage set of the model. Its returns are estimates: see `played_returns`.

        Args:
            epsilon: list fewer policies, which lose at most this much in the model. By default
                1% of the widest range of an objective's returns.
            max_corners: as for `morl_envs.coverage_set`.

        Returns:
            For every weighted sum of the objectives, a policy and its return in the model.

        Raises:
            ValueError: there is no experience yet.
        """
        if epsilon is None:
            epsilon = self.cached("precision", lambda: front_precision(self.model()))
        return self.cached(
            ("front", epsilon, max_corners),
            lambda: EstimatedFront.of(coverage_set(self.model(), epsilon, max_corners=max_corners)),
        )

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

    def played_returns(
        self,
        w: ArrayLike,
        episodes: int = 20,
        seed: int | None = 0,
        *,
        env: gym.Env[Any, Any] | None = None,
    ) -> Floats:
        """Measure what `act` earns, by playing. Nothing is learned from these episodes.

        Args:
            w: one preference (d,), or several (k, d), such as `front().weights`.
            episodes: how many to play for each. `morl_envs.rollout` gives them one by one.
            seed: of the environment, the same for each preference.
            env: by default the agent's own, or a new copy from its vector.

        Returns:
            The mean discounted return (d,), or (k, d).

        Raises:
            ValueError: there is no environment, or a preference is not d finite numbers.
        """
        weights = check_preferences(w, len(self.objectives))
        # A vector's own copies are in the middle of their episodes.
        env = one_of(self._require_env() if env is None else env, new=True)
        declarations.check_env(env)
        play = partial(rollout, env, self, episodes, seed)
        returns = [play(preference=row).mean(axis=0) for row in np.atleast_2d(weights)]
        return np.reshape(returns, weights.shape)

    def certificate(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, as `assume` and `estimated_loss` do: nothing bounds the model's error.

        Raises:
            ValueError: always.
        """
        raise ValueError(
            "ContinuousExplorer is a heuristic, with no certificate and no estimate of its loss, "
            "since nothing bounds what happens between the observations that it saw; measure its "
            "returns with played_returns(w)"
        )

    assume = estimated_loss = certificate

    def pareto_front(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse: such policies follow each transition of the model, which no real step matches.

        Raises:
            ValueError: always.
        """
        raise ValueError(
            "ContinuousExplorer has no Pareto front, whose policies need exact states; use "
            "front(), or solve_constrained on model()"
        )

    def save(self, path: PathLike) -> None:
        self._gather()
        super().save(path)

    def attach(self, env: AnyEnv) -> None:
        space, actions = spaces_of(one := one_of(env))
        same_box = np.array_equal([space.low, space.high], self._bounds)
        if not same_box or actions.form != self._actions.form:
            raise ValueError(
                f"env has the spaces {space} and {one.action_space}, which are not those that the "
                "agent learned on; give it the same environment"
            )
        self.env = env

    def _require_an_end(self) -> None:
        if self.gamma == 1 and self.horizon is None:
            raise ValueError(
                "with gamma=1 the returns of an approximate model may be infinite; give a horizon, "
                "or a gamma below 1"
            )

    def _gather(self) -> None:
        if self._latest:
            self._columns, self._latest = tuple(Log(*self._columns).extended(self._latest)), []

    def _approximation(self) -> Approximation:
        if not self.steps:
            raise ValueError("the agent has no experience yet; call learn first")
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

    def _rows(self, observation: Any) -> list[Any] | None:
        return list(observation) if np.ndim(observation) == self._bounds.ndim else None

    def _record(self, row: Row) -> None:
        self._latest.append(row)


class ContinuousEpisode(TrainingEpisode):
    """An episode among continuous observations.

    Attributes:
        returns: (d,), the discounted sum of the rewards so far.
    """

    def __init__(
        self,
        agent: ContinuousExplorer,
        actions: Index,
        choose: Callable[[Floats, Bools], int],
        record: Callable[[Row], None],
    ) -> None:
        super().__init__(agent)
        self.returns = np.zeros(len(agent.objectives))
        self._actions, self._choose, self._record = actions, choose, record
        self._shape = agent._bounds.shape[1:]

    def __call__(self, observation: Any, last_reward: Any = None, action_mask: Any = None) -> Any:
        self._point = point_of(observation, self._shape)
        self._allowed = allowed_by(action_mask, self._actions)
        self._action = self._choose(self._point, self._allowed)
        return self._actions[self._action]

    def record(self, step: Step) -> None:
        reached = point_of(step.next_observation, self._shape)
        paid = np.frombuffer(packed_reward(step.reward, len(self.returns)))
        ended, first = bool(step.terminated), self.steps == 0
        self._record(Row(self._point, self._action, paid, reached, ended, first, self._allowed))
        self.returns += self.agent.gamma**self.steps * paid
        self.steps += 1
