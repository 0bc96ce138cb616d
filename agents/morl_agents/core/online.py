"""The episode loop, and what else all online agents share."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.certificates.assumptions import Assumptions
from morl_agents.certificates.certificate import Certificate
from morl_agents.core import scalarization
from morl_agents.core.agent import Agent, prepare
from morl_agents.core.episode import Episode
from morl_agents.core.scalarization import Nonlinear, Scalarize, ScalarRewards
from morl_agents.policy import Policy
from morl_envs._support import checks
from morl_envs._support.archive import Arrays
from morl_envs._support.arrays import Floats, Ints
from morl_envs._support.memory import require_memory
from morl_envs._support.progress import progress_bar
from morl_envs.counts.known_rewards import Rewards
from morl_envs.model.preferences import check_preference, check_preferences, draw_preference
from morl_envs.planning.solving import solve
from morl_envs.wrappers import declarations

Preferences = ArrayLike | Iterable[ArrayLike] | Callable[[Any], ArrayLike]
Callback = Callable[[Episode], bool | None]


class OnlineAgent(Agent):
    """Learns from whole episodes. A subclass says which policy to play in each.

    Args:
        env: any finite environment.
        horizon: the most steps in an episode; by default the environment's horizon or time limit.
        gamma: the discount within it; by default the environment's own, or 1.
        rewards: known rewards, as a table or a function; without them they are learned.
        scalarize: `function(reward, w) -> float` to value each step, instead of `w @ reward`.
        n_objectives: for vector rewards where the environment has no `reward_space`.
        seed: repeats a run exactly; it seeds the environment's first reset too.
    """

    horizon: int
    _episode_class: ClassVar[type[Episode]] = Episode
    uses_preferences: ClassVar[bool] = True

    def __init__(
        self,
        env: gym.Env[Any, Any],
        horizon: int | None = None,
        gamma: float | None = None,
        *,
        rewards: Rewards | None = None,
        scalarize: Scalarize | None = None,
        n_objectives: int | None = None,
        seed: int | None = None,
    ) -> None:
        declarations.check_env(env)
        if n_objectives is None:
            n_objectives = _declared_objectives(env, rewards)
        d = checks.whole_number("n_objectives", n_objectives)
        experience, terms, known = prepare(env, d, gamma, horizon, rewards, episodic=True)
        if terms.horizon is None:
            raise ValueError(
                "the environment has no horizon and no time limit, and this agent learns from "
                "episodes; give a horizon"
            )
        if scalarize is not None and not callable(scalarize):
            raise TypeError("scalarize must be a function (reward, w) -> float")
        require_memory(
            24.0 * terms.horizon * max(experience.n_states, 1),
            f"a policy for {terms.horizon:,} steps",
            "use a shorter horizon",
        )
        super().__init__(experience, terms, known=known, seed=seed)
        self.env, self.episodes = env, 0
        self.scalarization = None if scalarize is None else Nonlinear(scalarize)
        self._seeded = False
        self._env_brings_preferences: bool | None = declarations.declared(env, "brings_preferences")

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
            episodes, steps: the budget. With neither, one episode for each row of `preferences`.
            preferences: one preference; an array, taken in turn and round again; an iterable; or
                an adversary, called with the agent. By default those that the environment brings
                in `info["preference"]`, and otherwise uniform on the simplex.
            callback: one or several, each called with every finished `Episode`; False stops.
            progress: show a bar.
        """
        if episodes is None and steps is None:
            if not isinstance(preferences, np.ndarray | list | tuple):
                raise ValueError("learn needs a budget; give episodes or steps")
            episodes = len(np.atleast_2d(check_preferences(preferences, len(self.objectives))))
        budget = self._budget(episodes, steps)
        with progress_bar(progress, "Learning") as report:
            for played, taken in self._play(
                *budget, self._stream(preferences), callbacks_in(callback)
            ):
                if progress:
                    done = max(played / budget[0], taken / budget[1])
                    report(done, 1.0, f"{played:,} episodes, {taken:,} steps")
        return self

    def begin_episode(
        self, observation: Any, w: ArrayLike | None = None, *, action_mask: Any = None
    ) -> Episode:
        """Start an episode in a loop of your own, at its first observation."""
        if w is None and self.uses_preferences:
            raise ValueError("this agent serves a preference in each episode; give w")
        preference = None if w is None else check_preference(w, len(self.objectives))
        return self._episode_class(self, observation, preference, action_mask)

    def episode_policy(self, w: ArrayLike) -> Policy:
        """The exploring policy that an episode with preference `w` would get now."""
        table = self._episode_table(check_preference(w, len(self.objectives)))
        return Policy(table, self.experience)

    def _episode_table(self, w: Floats | None) -> Ints:
        """Actions (H, S) for the next episode."""
        raise NotImplementedError

    def observe(self, transitions: Floats, w: Floats | None) -> None:
        self.experience.add(transitions)
        if self.scalarization is not None and self.known_rewards is None:
            self.scalarization.record(transitions, self.experience.reward_steps)

    def _scalar_rewards(self, w: Floats) -> ScalarRewards:
        experience, known = self.experience, self.known_rewards
        if known is not None and known.complete and self.scalarization is None:
            mean = w.dot(known.by_objective).reshape(len(known.table), -1)
            return ScalarRewards(mean, None, None, math.inf, -math.inf)
        table = None if known is None else known.table_for(experience)
        if self.scalarization is not None:
            return self.scalarization.rewards(experience, table, w)
        return scalarization.linear(experience, table, self.assumptions.reward_bounds, w)

    def _budget(self, episodes: int | None, steps: int | None) -> tuple[float, float]:
        return (
            math.inf if episodes is None else checks.whole_number("episodes", episodes),
            math.inf if steps is None else checks.whole_number("steps", steps),
        )

    def _play(
        self,
        episodes: float,
        steps: float,
        preferences: Iterator[Floats] | None,
        callbacks: list[Callback],
    ) -> Iterator[tuple[int, int]]:
        """The one episode loop. It yields the episodes and steps so far after each episode."""
        env = self._require_env()
        time_limit = declarations.declared(env, "_max_episode_steps")
        played = taken = 0
        while played < episodes and taken < steps:
            episode = None
            try:
                episode = self._start(env, preferences)
                episode._play(env.step, int(min(self.horizon, steps - taken)), time_limit)
            except BaseException as error:
                place = f"step {episode.steps}" if episode else "the start"
                error.add_note(f"at {place} of episode {self.episodes + 1}; all before it is kept")
                if episode is not None:
                    episode._record()
                raise
            episode.end()
            played, taken = played + 1, taken + episode.steps
            stopped = False
            for callback in callbacks:
                verdict = callback(episode)
                stopped |= verdict is not None and not verdict
            yield played, taken
            if stopped:
                return

    def _start(self, env: gym.Env[Any, Any], preferences: Iterator[Floats] | None) -> Episode:
        d, seed = len(self.objectives), None
        w = None if preferences is None else next(preferences)
        if not self._seeded:
            seed, self._seeded = int(self._rng.integers(2**31)), True
        if w is None and (self._env_brings_preferences is not False or not self.uses_preferences):
            observation, info = env.reset(seed=seed)
            brought = info.get("preference")
            if brought is not None or not self.uses_preferences:
                w = None if brought is None else check_preference(brought, d)
                return self._episode_class(self, observation, w, info.get("action_mask"))
            self._env_brings_preferences = False
        if w is None:
            w = draw_preference(d, self._rng)
        observation, info = env.reset(seed=seed, options={"preference": w.copy()})
        return self._episode_class(self, observation, w, info.get("action_mask"))

    @cached_property
    def _moves(self) -> list[Any]:
        return list(self.experience.actions)

    def _stream(self, preferences: Any) -> Iterator[Floats] | None:
        """Checked preferences."""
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
        return _then_refuse(preferences, d)

    def _plan(self, weights: Floats) -> Policy:
        if self.scalarization is None:
            return super()._plan(weights)
        rewards, one = self._scalar_rewards(weights), np.ones(1)
        table = rewards.mean
        if rewards.samples is not None:
            table = np.where(rewards.samples > 0, table, table.min(initial=0.0))
        model = self._build_model(table[:, :, None], one, ("utility",), one)
        return Policy(solve(model, one).policy, self.experience)

    def _certify(self, delta: float, assumed: Assumptions) -> Certificate:
        if self.scalarization is not None:
            raise ValueError(
                "certificates cover linear preferences only, and this agent has scalarize="
            )
        return super()._certify(delta, assumed)

    def _settings(self) -> dict[str, Any]:
        return {
            "episodes": self.episodes,
            "seeded": self._seeded,
            "brought": self._env_brings_preferences,
        }

    def _arrays(self) -> Arrays:
        return {} if self.scalarization is None else self.scalarization.arrays()

    def _restore(self, settings: dict[str, Any], arrays: Arrays) -> None:
        self.episodes, self._seeded = settings["episodes"], settings["seeded"]
        self._env_brings_preferences = settings["brought"]
        self.scalarization = Nonlinear(None) if "tally" in arrays else None
        if self.scalarization is not None:
            self.scalarization.restore(arrays)

    def _attach(self, env: gym.Env[Any, Any], **options: Any) -> None:
        super()._attach(env, **options)
        # A fresh environment is seeded; one that has played goes on as it was.
        self._seeded &= env.unwrapped._np_random is not None


def _declared_objectives(env: gym.Env[Any, Any], rewards: Any) -> int:
    """Gymnasium's own environments declare nothing, and have one."""
    if (space := declarations.declared(env, "reward_space")) is not None:
        return int(math.prod(space.shape))
    shape: Any = () if rewards is None or callable(rewards) else np.shape(rewards)
    return int(declarations.declared(env, "reward_dim") or (shape[-1] if len(shape) > 2 else 1))


def callbacks_in(callback: Callback | Iterable[Callback] | None) -> list[Callback]:
    return [] if callback is None else [callback] if callable(callback) else list(callback)


def _then_refuse(preferences: Iterable[Any], n_objectives: int) -> Iterator[Floats]:
    for preference in preferences:
        yield check_preference(preference, n_objectives)
    raise ValueError("preferences ran out before the budget did; give more, or a smaller budget")
