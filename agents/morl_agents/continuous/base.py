"""`ContinuousAgent`: what the two agents for continuous problems share."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Annotated, Any, ClassVar, NoReturn

import gymnasium as gym
import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from morl_agents.continuous import measuring
from morl_agents.continuous.measuring import MeasuredFront, MeasuredMixture, Measurement, Trials
from morl_agents.continuous.spaces import Actions, Env, point_of, spaces_of
from morl_agents.core.agent import Agent
from morl_agents.core.training import TrainingEpisode
from morl_envs._support import checks
from morl_envs._support.archive import PathLike
from morl_envs._support.arrays import Floats
from morl_envs._support.errors import Message, Option
from morl_envs._support.progress import progress_bar
from morl_envs.counts.transitions import packed_reward
from morl_envs.model.index import Index
from morl_envs.model.preferences import check_preferences
from morl_envs.simulation.play import AnyEnv, Step, one_of
from morl_envs.simulation.probing import count_objectives
from morl_envs.wrappers import declarations, stack

# Each use of play draws from a stream of its own.
_FRONT, _LIMITS, _ONE_POLICY = range(3)
# A short run is not worth a long measurement.
_MEASURING_PER_STEP = 4


class ContinuousAgent(Agent):
    """An agent for a Box of observations. It is a heuristic, so its returns are measured by play.

    Nothing is learned from the episodes that measure, and they do not count among its `steps`.

    Attributes:
        episodes: how many it has learned from.
    """

    episodes: Annotated[int, Meta(ge=0)]
    _actions: Actions
    _columns: tuple[Any, ...]
    """Every step, as the arrays of a subclass's table; but for the rows in `_latest`."""
    _measured: tuple[Any, dict[str, Any]] | None = None
    """What the last front was measured for, and its data. It is saved, as play takes time."""
    _measuring_steps: ClassVar[int] = 60_000
    """The most steps that scoring takes by default, unless the fewest episodes need more."""

    def __init__(
        self,
        env: AnyEnv,
        gamma: float | None,
        horizon: float | None,
        n_objectives: int | None,
        seed: int | None,
    ) -> None:
        space, self._actions = self._spaces_of(one := one_of(env))
        stack.require_markov(one)
        d = count_objectives(one) if n_objectives is None else n_objectives
        d = checks.whole_number("n_objectives", d)
        super().__init__(declarations.task_of(one, d, gamma, horizon), seed=seed)
        self._require_an_end()
        self.env, self.episodes = env, 0
        self._bounds = np.array([space.low, space.high], np.float64)
        self._latest: list[tuple[Any, ...]] = []

    @property
    def steps(self) -> int:
        """Every step that it has learned from."""
        return len(self._columns[0]) + len(self._latest)

    def front(self, *, episodes: int | None = None, progress: bool = False) -> MeasuredFront:
        """The policies that are best for some preference, with the returns of fresh episodes.

        Pilot episodes choose the policies, and others score them. The front is kept, and saved
        with the agent, until that learns more.

        Args:
            episodes: that score each policy. By default 10 to 100, and more where they are short.
            progress: show a bar.

        Returns:
            The policies, their returns, and the intervals of those.

        Raises:
            ValueError: there is no experience yet, or no environment to measure in.
        """
        return self._front(episodes, progress)

    def solve_constrained(
        self,
        maximize: int | str | None = None,
        *,
        minimize: int | str | None = None,
        at_least: Mapping[Any, float] | None = None,
        at_most: Mapping[Any, float] | None = None,
        episodes: int | None = None,
        progress: bool = False,
    ) -> MeasuredMixture:
        """Mix the front's policies for the most, or the least, of one objective within limits.

        The front's returns choose the mixture, and fresh episodes then check the limits.

        Args:
            maximize: the objective of which to have the most, by name or index.
            minimize: the objective of which to have the least, in place of `maximize`.
            at_least: lower limits, as `{"output": 100}`.
            at_most: upper limits, as `{"cost": 15}`.
            episodes: that score each policy of the mixture; by default as for `front`.
            progress: show a bar.

        Returns:
            A policy that meets each limit in play, within the interval of that objective.

        Raises:
            InfeasibleError: no such mixture was found. It says what was reached.
            ValueError: there is no experience yet, or no environment to measure in.
        """
        question = measuring.Question(maximize, minimize, at_least, at_most)
        with self._trials(_LIMITS, episodes, progress) as trials:
            return measuring.measured_mixture(trials, self.front(), question)

    def measure(
        self, w: ArrayLike, episodes: int | None = None, seed: int | None = None
    ) -> Measurement:
        """What the policy for one preference earns in fresh episodes.

        Args:
            w: (d,), a weight for each objective.
            episodes: how many to play. By default 10 to 100, and more where they are short.
            seed: of the episodes; by default it follows from the agent's.

        Returns:
            The mean discounted return, and its intervals.

        Raises:
            ValueError: there is no environment, or `w` is not d finite numbers.
        """
        with self._trials(_ONE_POLICY, episodes, seed=seed) as trials:
            return trials.measure(self.policy(w))

    def played_returns(
        self, w: ArrayLike, episodes: int = 20, seed: int | None = 0, *, env: Env | None = None
    ) -> Floats:
        """The mean returns of the policies for several preferences, from the same seed.

        Args:
            w: one preference (d,), or several (k, d).
            episodes: how many to play for each.
            seed: of the environment.
            env: by default the agent's own, or a new copy from its vector.

        Returns:
            The mean discounted return (d,), or (k, d).

        Raises:
            ValueError: there is no environment, or a preference is not d finite numbers.
        """
        weights = check_preferences(w, len(self.objectives))
        with self._trials(_ONE_POLICY, None, env=env) as trials:
            played = [trials.play(self.policy(x), episodes, seed) for x in np.atleast_2d(weights)]
        return np.reshape(np.mean(played, axis=1), weights.shape)

    def certificate(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, as `assume` and `estimated_loss` do: nothing bounds the model's error.

        Raises:
            ValueError: always.
        """
        raise ValueError(
            f"{type(self).__name__} is a heuristic, with no certificate and no estimate of its "
            "loss, since nothing bounds what happens between the observations that it saw; "
            "front() and measure(w) give returns that are measured by play"
        )

    assume = estimated_loss = certificate

    def pareto_front(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse: such policies follow each transition of the model, which no real step matches.

        Raises:
            ValueError: always.
        """
        raise ValueError(
            f"{type(self).__name__} has no Pareto front, whose policies need exact states; use "
            "front(), or solve_constrained"
        )

    def save(self, path: PathLike) -> None:
        self._gathered()
        super().save(path)

    def attach(self, env: AnyEnv) -> None:
        space, actions = spaces_of(one := one_of(env))
        is_same_box = np.array_equal([space.low, space.high], self._bounds)
        if not is_same_box or _plain(actions) != _plain(self._actions):
            raise ValueError(
                f"env has the spaces {space} and {one.action_space}, which are not those that the "
                "agent learned on; give it the same environment"
            )
        self.env = env

    @staticmethod
    @abstractmethod
    def _spaces_of(env: Env) -> tuple[gym.spaces.Box, Any]:
        """The observation space and the actions, if this agent can take them."""

    @abstractmethod
    def _candidates(self, *options: Any) -> tuple[Floats, Floats | None]:
        """Preferences (k, d) for a front, and their returns in a model, or None for pilots."""

    def _front(self, episodes: int | None, progress: bool, *options: Any) -> MeasuredFront:
        self._require_experience()
        purpose = self.steps, self.gamma, self.horizon, *options
        if not (
            self._measured
            and self._measured[0] == purpose
            and episodes in (None, self._measured[1]["episodes"])
        ):
            with self._trials(_FRONT, episodes, progress) as trials:
                data = measuring.measure_front(trials, self.policy, *self._candidates(*options))
            self._measured = purpose, data
        return MeasuredFront.of(self._measured[1], self.policy, self.objectives)

    @contextmanager
    def _trials(
        self,
        stream: int,
        episodes: int | None,
        progress: bool = False,
        *,
        seed: int | None = None,
        env: Env | None = None,
    ) -> Iterator[Trials]:
        given = self.env if env is None else env
        if given is None:
            raise ValueError(
                "returns are measured by play, and this agent has no environment; use "
                "load(path, env=env)"
            )
        if seed is None:  # From a copy, so that measuring does not change what is learned later.
            seed = int(copy.deepcopy(self.rng).integers(2**62))
        rng = np.random.default_rng([checks.whole_number("seed", seed, 0), stream])
        # A vector's own copies are in the middle of their episodes.
        one = one_of(given, new=True)
        declarations.check_env(one)
        budget = min(self._measuring_steps, _MEASURING_PER_STEP * self.steps)
        trials = Trials(one, self.task, rng, episodes, budget)
        with progress_bar(progress, "Measuring"):
            if one is given:
                yield trials
            else:
                with closing(one):
                    yield trials

    def _gathered(self) -> tuple[Any, ...]:
        """The columns, with the latest rows added."""
        if self._latest:
            pairs = zip(self._columns, zip(*self._latest, strict=True), strict=True)
            joined = [np.concatenate([old, np.array(new, old.dtype)]) for old, new in pairs]
            self._columns, self._latest = tuple(joined), []
        return self._columns

    def _rows(self, observation: Any) -> list[Any] | None:
        return list(observation) if np.ndim(observation) == self._bounds.ndim else None

    def _require_experience(self) -> None:
        if not self.steps:
            raise ValueError("the agent has no experience yet; call learn first")

    def _require_an_end(self) -> None:
        if self.gamma == 1 and self.horizon is None:
            raise ValueError(
                Message(
                    "with gamma=1 the returns of an approximate model may be infinite; give a ",
                    Option("horizon"),
                    ", or a gamma below 1",
                )
            )


def _plain(actions: Actions) -> Any:
    return actions.form if isinstance(actions, Index) else actions.tolist()


class ContinuousEpisode(TrainingEpisode):
    """An episode among continuous observations. It checks each step, and a subclass keeps it.

    Attributes:
        returns: (d,), the discounted sum of the rewards so far.
    """

    def __init__(self, agent: ContinuousAgent) -> None:
        super().__init__(agent)
        self.returns = np.zeros(len(agent.objectives))

    def point_of(self, observation: Any) -> Floats:
        return point_of(observation, self.agent._bounds.shape[1:])

    def record(self, step: Step) -> None:
        reward = np.frombuffer(packed_reward(step.reward, len(self.returns)))
        next_point = self.point_of(step.next_observation)
        self.returns += self.agent.gamma**self.steps * reward
        self.steps += 1
        self.keep(step, reward, next_point)

    @abstractmethod
    def keep(self, step: Step, reward: Floats, next_point: Floats) -> None:
        """Give the agent a step, whose reward and next observation have been checked."""
