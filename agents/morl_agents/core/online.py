"""The base of the agents that learn through `reset` and `step` alone."""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from morl_agents.core import scalarization
from morl_agents.core.budget import spend_budget
from morl_agents.core.clock import Clock
from morl_agents.core.counting import CountingAgent
from morl_agents.core.episode import Episode, checked_plan
from morl_agents.core.preferences import Preferences, preference_stream
from morl_agents.core.preparing import prepare
from morl_agents.core.scalarization import Scalarize, ScalarRewards
from morl_agents.core.seeding import last_seed, next_seed
from morl_agents.core.vector import AnyEnv, one_of, vector_episodes
from morl_agents.core.watched_env import WatchedEnv
from morl_agents.policy import Policy
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.memory import require_memory
from morl_envs.counts.known_rewards import Rewards
from morl_envs.counts.transitions import Transitions
from morl_envs.model.preferences import check_preference, check_preferences, draw_preference
from morl_envs.planning.solving import solve
from morl_envs.simulation.probing import count_objectives, require_finite
from morl_envs.wrappers import declarations
from morl_envs.wrappers.stack import require_markov

Callback = Callable[[Episode], bool | None]


class OnlineAgent(CountingAgent):
    """Learns from whole episodes. A subclass says what to play in each, in `plan_episode`.

    Everything else comes with it: `learn`, `act`, `front`, `certificate`, `save` and `load`.

    Args:
        env: any finite environment, or a synchronous or asynchronous vector of them.
        horizon: the most steps in an episode; by default the environment's horizon or time limit.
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
    transient: ClassVar[tuple[str, ...]] = ("hidden_clock", "_watched_env")
    _watched_env: WatchedEnv | None = None
    _env_seed: str | None = None

    def __init__(
        self,
        env: AnyEnv,
        horizon: int | None = None,
        gamma: float | None = None,
        *,
        rewards: Rewards | None = None,
        scalarize: Scalarize | None = None,
        n_objectives: int | None = None,
        seed: int | None = None,
    ) -> None:
        one = one_of(env)
        declarations.check_env(one)
        require_markov(one)
        require_finite(one)
        if scalarize is not None and not callable(scalarize):
            raise TypeError("scalarize must be a function (reward, w) -> float")
        if n_objectives is None:
            shape: Any = () if rewards is None or callable(rewards) else np.shape(rewards)
            n_objectives = count_objectives(one, default=shape[-1] if len(shape) > 2 else 1)
        d = checks.whole_number("n_objectives", n_objectives)
        experience, task, known = prepare(
            one, d, gamma, horizon, rewards, episodic=True, every_reward=scalarize is not None
        )
        if task.horizon is None:
            raise ValueError(
                "the environment has no horizon and no time limit, and this agent learns from "
                "episodes; give a horizon"
            )
        require_memory(
            task.horizon * max(experience.n_states, 1) * (16.0 + 16 * experience.n_actions),
            f"a policy for {task.horizon:,} steps",
            "use a shorter horizon",
        )
        super().__init__(experience, task, known=known, seed=seed)
        self.env, self.scalarize, self.episodes = env, scalarize, 0
        self._env_brings_preferences: bool | None = declarations.declared(one, "brings_preferences")

    @property
    def episode_class(self) -> type[Episode]:
        """The hook for an algorithm that also decides within an episode."""
        return Episode

    @cached_property
    def hidden_clock(self) -> Clock:
        """Watches the episodes for signs that the step matters."""
        return Clock(self.experience, vars(self).setdefault("_clock_notes", {}))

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

    def observe(self, transitions: Transitions, w: Floats | None) -> None:
        """The hook for what followed. It adds to `experience`, so an override calls it first.

        Args:
            transitions: the steps of an episode, or of part of one, or rows of a log.
            w: that episode's preference; None for a log.
        """
        self.experience.add(transitions)
        if self.hidden_clock.has_enough:
            self._warn_of_a_clock()

    def scalar_rewards(self, w: Floats) -> ScalarRewards:
        """Each pair's reward for a preference, known or as learned so far.

        Args:
            w: (d,), a checked preference.

        Returns:
            The means, and how well they are known.
        """
        experience, known = self.experience, self.known_rewards
        table = None if known is None else known.table_for(experience)
        if self.scalarize is not None:
            return scalarization.nonlinear(experience, table, self.scalarize, w)
        if known is not None and known.complete:  # No step can pay what the table does not list.
            mean = known.weighted(w)
            return ScalarRewards(
                mean, None, None, mean.item(mean.argmin()), mean.item(mean.argmax())
            )
        return scalarization.linear(experience, table, self.assumptions.reward_bounds, w)

    def learn(
        self,
        episodes: int | None = None,
        *,
        steps: int | None = None,
        preferences: Preferences | None = None,
        callback: Callback | Iterable[Callback] | None = None,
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
        play = partial(self._episodes, preference_stream(preferences, self, d))
        spend_budget(play, episodes, steps, callback, progress)
        self._warn_of_a_clock()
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
        return self.episode_class(self, observation, preference, action_mask)

    def episode_policy(self, w: ArrayLike) -> Policy:
        """The exploring policy that an episode would get now.

        Args:
            w: the episode's preference.

        Returns:
            What `plan_episode` gives, as a policy.
        """
        table = checked_plan(self, check_preference(w, len(self.objectives)))
        return Policy(table, self.experience, self.task)

    def exploit(self, w: Floats) -> Ints:
        if self.scalarize is None:
            return super().exploit(w)
        rewards, one = self.scalar_rewards(w), np.ones(1)
        table = rewards.unseen_as(rewards.mean.min(initial=0.0))
        return solve(self._build_model(table[..., None], one, ("utility",), one), one).policy

    def attach(self, env: AnyEnv) -> None:
        one = one_of(env)
        super().attach(one)
        require_markov(one)
        self.env = env
        if last_seed(one) == "None":  # It is fresh, or does not say.
            self._env_seed = None

    def _episodes(
        self, preferences: Iterator[Floats] | None, steps: float
    ) -> Generator[Episode, None, None]:
        """Play one episode after another, until so many steps have been taken."""
        env = self._require_env()
        if isinstance(env, gym.vector.VectorEnv):
            join = partial(self._join, preferences)
            yield from vector_episodes(env, self.rng, len(self.objectives), steps, join)
            return
        if self._watched_env is None or self._watched_env.env is not env:
            self._watched_env = WatchedEnv(env, self.experience)
        while steps > 0:
            episode = None
            try:
                seed = next_seed(env, self.rng, self._env_seed)
                episode = self._start(self._watched_env, preferences, seed)
                if seed is not None:
                    self._env_seed = last_seed(env)
                episode.play(self._watched_env, steps)
            except BaseException as error:
                place = f"step {episode.steps}" if episode else "the start"
                error.add_note(f"at {place} of episode {self.episodes + 1}; all before it is kept")
                raise
            steps -= episode.steps
            yield episode

    def _start(
        self, env: WatchedEnv, preferences: Iterator[Floats] | None, seed: int | None
    ) -> Episode:
        """Reset, with the agent's own preference unless the environment brings one."""
        if preferences is None and (
            self._env_brings_preferences is not False or not self.uses_preferences
        ):
            observation, info = env.reset(seed=seed)
            brought = info.get("preference") if env.shares_objectives else None
            if brought is not None or not self.uses_preferences:
                return self.begin_episode(observation, brought, action_mask=env.read_mask(info))
            self._env_brings_preferences = False
        w = next(preferences) if preferences else draw_preference(len(self.objectives), self.rng)
        options = {"preference": w.copy()} if env.shares_objectives else None
        observation, info = env.reset(seed=seed, options=options)
        return self.episode_class(self, observation, w, env.read_mask(info))

    def _join(
        self, preferences: Iterator[Floats] | None, observation: Any, w: Any, mask: Any
    ) -> Episode:
        """Begin an episode that an autoreset has started, and so could not be told a preference."""
        if preferences is not None:
            w = next(preferences)
        elif np.shape(w) != (d := len(self.objectives),):
            w = draw_preference(d, self.rng) if self.uses_preferences else None
        return self.begin_episode(observation, w, action_mask=mask)

    def _change_horizon(self, horizon: int | None) -> None:
        if self.env is not None and horizon is not None:
            horizon = declarations.horizon_of(one_of(self.env), horizon, episodic=True)[0]
        super()._change_horizon(horizon)
        if horizon is not None and vars(self).get("episodes"):
            self._warn_of_a_clock()

    def _warn_of_a_clock(self) -> None:
        pools_rewards = self.known_rewards is None and self.experience.reward_steps == 1
        self.hidden_clock.warn(self.horizon, self.objectives if pools_rewards else ())
