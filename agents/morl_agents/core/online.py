"""The base of the agents that learn through `reset` and `step` alone."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from morl_agents.core import scalarization
from morl_agents.core.counting import CountingAgent, starting_point
from morl_agents.core.episode import Episode, WatchedEnv, checked_plan
from morl_agents.core.evidence import Evidence
from morl_agents.core.scalarization import Scalarize, ScalarRewards
from morl_agents.core.training import Callbacks, train
from morl_agents.policy import TablePolicy
from morl_envs._support import checks
from morl_envs._support.archive import PathLike
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.errors import Message, Option
from morl_envs._support.memory import require_memory
from morl_envs.counts.known_rewards import Rewards
from morl_envs.counts.transitions import Transitions
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preference, check_preferences, draw_preference
from morl_envs.simulation.draws import shows_its_draws
from morl_envs.simulation.play import AnyEnv, one_of
from morl_envs.simulation.policy import Turn
from morl_envs.simulation.probing import count_objectives, require_finite
from morl_envs.wrappers import declarations, stack
from morl_envs.wrappers.tabular_env import TabularEnv
from morl_envs.wrappers.views import ShowStep

Preferences = ArrayLike | Iterable[ArrayLike] | Callable[[Any], ArrayLike]


class OnlineAgent(CountingAgent):
    """Learns from whole episodes. A subclass says what to play in each, in `plan_episode`.

    Everything else comes with it: `learn`, `act`, `front`, `certificate`, `save` and `load`.

    Args:
        env: any finite environment, or a synchronous or asynchronous vector of them.
        horizon: the most steps in an episode; by default the environment's horizon or time limit.
            With `math.inf` it learns in episodes of that limit, and answers as if there were none.
        gamma: the discount within it; by default the environment's own, or 1.
        rewards: known rewards, as a table or a function; without them they are learned.
        scalarize: `function(reward, w) -> float` to value each step, instead of `w @ reward`.
        n_objectives: for vector rewards where the environment has no `reward_space`.
        seed: repeats a run exactly; it seeds the environment's first reset too.

    Attributes:
        episodes: how many have been played.
        uses_preferences: False for a class whose `plan_episode` needs no w.

    Raises:
        ValueError: the environment is not finite, or there is no horizon.
    """

    episodes: Annotated[int, Meta(ge=0)]
    uses_preferences: ClassVar[bool] = True
    transient: ClassVar[tuple[str, ...]] = ("evidence", "_watched", "_has_warned")
    _watched: WatchedEnv | None = None
    _has_warned = False

    def __init__(
        self,
        env: AnyEnv,
        horizon: float | None = None,
        gamma: float | None = None,
        *,
        rewards: Rewards | None = None,
        scalarize: Scalarize | None = None,
        n_objectives: int | None = None,
        seed: int | None = None,
    ) -> None:
        one = one_of(env)
        declarations.check_env(one)
        stack.require_markov(one)
        require_finite(one)
        if scalarize is not None and not callable(scalarize):
            raise TypeError("scalarize must be a function (reward, w) -> float")
        if n_objectives is None:
            shape: Any = () if rewards is None or callable(rewards) else np.shape(rewards)
            n_objectives = count_objectives(one, default=shape[-1] if len(shape) > 2 else 1)
        d = checks.whole_number("n_objectives", n_objectives)
        experience, task, known = starting_point(
            one, d, gamma, horizon, rewards, episodic=True, every_reward=scalarize is not None
        )
        length = task.horizon or stack.time_limit(one)
        if length is None:
            raise ValueError(
                Message(
                    "the environment has no time limit, and this agent learns from episodes; give "
                    "a finite ",
                    Option("horizon"),
                )
            )
        require_memory(
            length * max(experience.n_states, 1) * (16.0 + 16 * experience.n_actions),
            f"a policy for {length:,} steps",
            "use a shorter horizon",
        )
        super().__init__(experience, task, known=known, seed=seed)
        self.env, self.scalarize, self.episodes = env, scalarize, 0
        self._episode_length = length
        self._env_brings_preferences: bool | None = declarations.declared(one, "brings_preferences")
        self._evidence_notes = Evidence.blank_notes(_limit_may_terminate(one))

    @property
    def episode_length(self) -> int:
        """H, the most steps in an episode of learning: the horizon, or else the time limit."""
        return self._task.horizon or self._episode_length

    @cached_property
    def evidence(self) -> Evidence:
        """What the episodes show of a clock, or of other hidden state."""
        pools_rewards = self.known_rewards is None and self.experience.reward_steps == 1
        tested = self.objectives if pools_rewards else ()
        return Evidence(self.experience, tested, self._evidence_notes)

    @property
    def plans_again(self) -> bool:
        """Whether `choose_action` may depart from the plan that an episode began with."""
        return type(self).choose_action is not OnlineAgent.choose_action

    def plan_episode(self, w: Any) -> Ints:
        """The hook that makes an algorithm: what to play in the next episode.

        Args:
            w: (d,), the episode's preference; it may be None unless `uses_preferences`.

        Returns:
            Action indices (H, S) for the S states met so far, or (S,) for every step alike. In a
            new state, and in place of an action that is not allowed, the first allowed one is
            played.
        """
        raise NotImplementedError(f"{type(self).__name__} must define plan_episode(self, w)")

    def choose_action(self, episode: Episode) -> int:
        """The hook for an algorithm that also decides within an episode. By default, the plan.

        Args:
            episode: has the `state`, the `planned_action()`, and can `plan_again()`.

        Returns:
            The index of the next action.
        """
        return episode.planned_action()

    def observe(self, transitions: Transitions, w: Floats | None) -> None:
        """The hook for what followed. It adds to `experience`, so an override calls it first.

        Args:
            transitions: the steps of an episode, or of part of one, or rows of a log.
            w: that episode's preference; None for a log.
        """
        self.experience.add(transitions)
        if self.evidence.shows_hidden_state:
            self._warn_of_an_objection()

    def objection(self) -> str | None:
        return self.evidence.objection(self.horizon)

    def scalar_rewards(self, w: Floats) -> ScalarRewards:
        """Each pair's reward for a preference, known or as learned so far.

        Args:
            w: (d,), a checked preference.

        Returns:
            The means, and how well they are known.
        """
        experience, known = self.experience, self.known_rewards
        if known is not None and known.complete and self.scalarize is None:
            # No step can pay what the table does not list.
            mean = known.weighted(w)
            return ScalarRewards(
                mean, None, None, mean.item(mean.argmin()), mean.item(mean.argmax())
            )
        table = None if known is None else known.table_for(experience)
        if self.scalarize is not None:
            return scalarization.nonlinear(experience, table, self.scalarize, w)
        return scalarization.linear(experience, table, self.assumptions.reward_bounds, w)

    def learn(
        self,
        episodes: int | None = None,
        *,
        steps: int | None = None,
        preferences: Preferences | None = None,
        callback: Callbacks = None,
        progress: bool = False,
    ) -> Self:
        """Play until either budget is spent. An error or an interrupt keeps all that was seen.

        Args:
            episodes: a budget. With none, one episode for each row of `preferences`.
            steps: another budget.
            preferences: one preference; an array, taken in turn and round again; an iterable; or
                an adversary, called with the agent. By default those that the environment brings
                in `info["preference"]`, and otherwise uniform on the simplex.
            callback: one or several, each called with every finished `Episode`; False stops.
            progress: show a bar.

        Returns:
            The agent.

        Raises:
            ValueError: there is no budget or no environment, or a preference or a reward is not d
                finite numbers.
        """
        d = len(self.objectives)
        if (episodes, steps) == (None, None) and isinstance(preferences, np.ndarray | list | tuple):
            episodes = len(np.atleast_2d(check_preferences(preferences, d)))
        env, stream = self._require_env(), self._preference_stream(preferences)
        if isinstance(env, gym.Env):
            env = _PreferenceEnv(self._watching(env), self, stream)

        def begin(turn: Turn) -> Episode:
            if isinstance(env, _PreferenceEnv):
                w = env.preference
            else:
                w = self._vector_preference(stream, turn.info)
            episode = Episode(self, turn.observation, w, turn.action_mask)
            if self._watched is not None:
                self._watched.episode = episode
            return episode

        train(
            self, env, begin, horizon=self.episode_length,
            episodes=episodes, steps=steps, callback=callback, progress=progress,
        )  # fmt: skip
        self._warn_of_an_objection()
        return self

    def begin_episode(
        self, observation: Any, w: ArrayLike | None = None, *, action_mask: Any = None
    ) -> Episode:
        """Start an episode in a loop of your own.

        Args:
            observation: its first.
            w: its preference.
            action_mask: that of the first observation, if the environment has masks.

        Returns:
            The episode, which advises each action and is told what followed.

        Raises:
            ValueError: the agent needs a preference and has none.
        """
        if w is None and self.uses_preferences:
            raise ValueError("this agent serves a preference in each episode; give w")
        preference = None if w is None else check_preference(w, len(self.objectives))
        return Episode(self, observation, preference, action_mask)

    def episode_policy(self, w: ArrayLike) -> TablePolicy:
        """The exploring policy that an episode would get now.

        Args:
            w: the episode's preference.

        Returns:
            What `plan_episode` gives, as a policy.
        """
        table = checked_plan(self, check_preference(w, len(self.objectives)))
        return TablePolicy(table, self.experience, self.task)

    def save(self, path: PathLike) -> None:
        self.objection()  # The file keeps what the latest steps show, and not those steps.
        super().save(path)

    def _problem_for(self, w: Floats) -> tuple[MOMDP, Floats]:
        if self.scalarize is None:
            return super()._problem_for(w)
        rewards, one = self.scalar_rewards(w), np.ones(1)
        table = rewards.unseen_as(rewards.mean.min(initial=0.0))
        return self._build_model(table[..., None], one, ("utility",), one), one

    def attach(self, env: AnyEnv) -> None:
        one = one_of(env)
        super().attach(one)
        stack.require_markov(one)
        self.env = env

    def _watching(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        """`env`, watched for random draws if `deterministic="observed"` could rest on that."""
        if "observed" not in self.assumptions.deterministic and not shows_its_draws(env):
            return env
        if self._watched is None or self._watched.env is not env:
            self._watched = WatchedEnv(env, self.experience)
        return self._watched

    def _preference_stream(self, preferences: Any) -> Iterator[Floats] | None:
        """Checked preferences without end, or None if none were given."""
        d = len(self.objectives)
        if preferences is None:
            return None
        if callable(preferences):
            return (check_preference(preferences(self), d) for _ in itertools.count())
        if isinstance(preferences, np.ndarray | list | tuple):
            rows = np.atleast_2d(check_preferences(preferences, d))
            return map(np.ndarray.copy, itertools.cycle(rows))
        if not isinstance(preferences, Iterable):
            raise TypeError(
                f"preferences must be an array, an iterable or a function, not {preferences!r}"
            )
        return _checked_until_spent(preferences, d)

    def _vector_preference(
        self, stream: Iterator[Floats] | None, info: dict[str, Any]
    ) -> Floats | None:
        """The preference of an episode in a vector environment, whose resets take no options."""
        d = len(self.objectives)
        if stream is not None:
            return next(stream)
        if np.shape(info.get("preference", ())) == (d,):
            return check_preference(info["preference"], d)
        return draw_preference(d, self.rng) if self.uses_preferences else None

    def _change_horizon(self, horizon: int | None) -> None:
        if self.env is not None:
            horizon, _ = declarations.horizon_of(one_of(self.env), horizon or math.inf, True)
        super()._change_horizon(horizon)

    def _warn_of_an_objection(self) -> None:
        """Say early that no value will be given, so that a long run can be stopped."""
        if (objection := self.objection()) and not self._has_warned:
            self._has_warned = True
            warnings.warn(Message("no front or certificate can follow: ", objection), stacklevel=3)


class _PreferenceEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Chooses each episode's `preference` at the reset, and passes it to the environment.

    It is the next of `stream`, if there is one. Otherwise it is the one that the environment shows
    in its `info`, and failing that a uniform draw.
    """

    def __init__(
        self, env: gym.Env[Any, Any], agent: OnlineAgent, stream: Iterator[Floats] | None
    ) -> None:
        super().__init__(env)
        self.step = env.step  # type: ignore[method-assign]  # This saves a call in every step.
        self.preference: Floats | None = None
        self._agent, self._stream, self._d = agent, stream, len(agent.objectives)
        # Where a wrapper has changed the objectives, the preferences inside it are others.
        self._shares_objectives = getattr(env.unwrapped, "reward_dim", self._d) == self._d

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        agent = self._agent
        may_bring_one = agent._env_brings_preferences is not False
        if self._stream is None and (may_bring_one or not agent.uses_preferences):
            observation, info = self.env.reset(seed=seed)
            brought = info.get("preference") if self._shares_objectives else None
            if brought is not None or not agent.uses_preferences:
                self.preference = None if brought is None else check_preference(brought, self._d)
                return observation, info
            agent._env_brings_preferences = False
        w = next(self._stream) if self._stream else draw_preference(self._d, agent.rng)
        self.preference = w
        options = {"preference": w.copy()} if self._shares_objectives else None
        return self.env.reset(seed=seed, options=options)


def _checked_until_spent(preferences: Iterable[Any], d: int) -> Iterator[Floats]:
    for preference in preferences:
        yield check_preference(preference, d)
    raise ValueError("preferences ran out before the budget did; give more, or a smaller budget")


def _limit_may_terminate(env: gym.Env[Any, Any]) -> bool:
    """Whether termination at the horizon could be the work of a clock that is not observed."""
    if any(isinstance(layer, ShowStep) for layer in stack.layers(env)):
        return False
    return not (isinstance(env.unwrapped, TabularEnv) and shows_its_draws(env))
