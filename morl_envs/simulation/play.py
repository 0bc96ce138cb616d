"""`play`, the one loop in which a policy meets an environment, or several side by side."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from morl_envs._support import checks
from morl_envs._support.arrays import Bools
from morl_envs.simulation.policy import Policy, Turn
from morl_envs.wrappers.declarations import check_env, checked_horizon
from morl_envs.wrappers.masks import MaskReader
from morl_envs.wrappers.stack import reward_bounds

AnyEnv = gym.Env[Any, Any] | VectorEnv[Any, Any, Any]
Seeds = Callable[[Any], int | None]
"""Asked before each reset, with the environment, for its seed or None."""
_Start = tuple[Any, dict[str, Any], Bools | None]
"""An episode's first observation, its info and its action mask."""
_Outcome = tuple[Any, Any, bool, bool, Bools | None]
"""A step's observation, its reward, its two flags and the next action mask."""


class Step(NamedTuple):
    """One step of one episode.

    Attributes:
        episode: its episode's number, from 0 in the order in which episodes begin.
        actor: what `Policy.begin` gave for that episode.
        step: its position in the episode, from 0.
        observation: before it.
        action_mask: (A,), true for each action that was allowed; None if there is no mask.
        action: as the environment took it.
        reward: as the environment gave it.
        next_observation: after it.
        next_action_mask: that of the next observation; None too once it cannot be known.
        terminated: nothing more can be earned, whatever `truncated` says.
        truncated: time ran out, at the horizon or by the environment's own word.
        cut_off: the latter, which a longer horizon would not change.
    """

    episode: int
    actor: Any
    step: int
    observation: Any
    action_mask: Bools | None
    action: Any
    reward: Any
    next_observation: Any
    next_action_mask: Bools | None
    terminated: bool
    truncated: bool
    cut_off: bool


def play(
    envs: AnyEnv | Sequence[gym.Env[Any, Any]],
    policy: Policy,
    episodes: int | None = None,
    seed: int | Seeds | None = None,
    *,
    horizon: float | None = None,
) -> Generator[Step, None, None]:
    """Play episodes, and yield each step as it is taken.

    Nothing is reset or stepped before it is asked for, except that all copies step together.

    Args:
        envs: an environment, a list of them, or a vector environment in any autoreset mode.
        policy: what to play; `as_policy` makes one of a table, an agent or a function.
        episodes: how many to play to their end. By default there is no last one.
        seed: of the first reset; each further copy gets the next number. Or a function of the
            environment, which is asked before every reset for a seed or None.
        horizon: the most steps in an episode; by default the policy's. Time limits hold too.

    Yields:
        The steps of each episode in order, and those of the copies in turn.

    Raises:
        TypeError: `envs` or `policy` is of another kind.
        ValueError: an action mask cannot be read, or `envs` has one environment twice.
    """
    if not isinstance(policy, Policy):
        raise TypeError(
            f"policy must be a Policy, not {type(policy).__name__}; use as_policy(env, policy)"
        )
    wanted = math.inf if episodes is None else checks.whole_number("episodes", episodes)
    longest = policy.horizon if horizon is None else checked_horizon(horizon)
    copies = _Vector(envs, seed) if isinstance(envs, VectorEnv) else _Separate(envs, seed, wanted)
    playing: dict[int, Turn] = {}
    numbers, finished = count(), 0
    ended = list(range(copies.n))
    while finished < wanted:
        if len(playing) < copies.n:
            for copy, (observation, info, mask) in copies.restart(ended):
                turn = Turn(next(numbers), _kept(observation), mask, info, longest)
                turn.actor, playing[copy] = policy.begin(turn), turn
            places, turns, ended = list(playing), list(playing.values()), []
        actions = policy.act_together(turns) if turns else []
        for i, outcome in enumerate(copies.step(places, actions)):
            observation, reward, terminated, cut_off, mask = outcome
            turn, observation = turns[i], _kept(observation)
            truncated = cut_off or turn.step + 1 == turn.horizon
            fields = (
                turn.episode, turn.actor, turn.step, turn.observation, turn.action_mask,
                actions[i], reward, observation, mask, terminated, truncated, cut_off,
            )  # fmt: skip
            turn.step += 1
            turn.observation, turn.action_mask, turn.reward = observation, mask, reward
            # A vector environment cannot rest a copy, so it may play episodes beyond those wanted.
            is_wanted = turn.episode < wanted
            if terminated or truncated:
                ended.append(places[i])
                del playing[places[i]]
                finished += is_wanted
            if is_wanted:
                yield tuple.__new__(Step, fields)  # Three times as quick as `Step(*fields)`.


def _kept(observation: Any) -> Any:
    """An observation that the next step cannot change. Some environments hand out their state."""
    return observation.copy() if type(observation) is np.ndarray else observation


class _Separate:
    """One or more ordinary environments."""

    def __init__(self, envs: Any, seed: int | Seeds | None, episodes: float) -> None:
        self._envs = list(envs) if isinstance(envs, Sequence) else [envs]
        for env in self._envs:
            check_env(env)
        if not self._envs or len({id(env.unwrapped) for env in self._envs}) < len(self._envs):
            raise ValueError(
                "envs must be one or more separate environments; make one for each copy"
            )
        self.n, self._episodes_left = len(self._envs), episodes
        self._masks = [MaskReader(env).__call__ for env in self._envs]
        self._seeds = seed if callable(seed) else _seeding_once(seed)

    def restart(self, ended: list[int]) -> Iterator[tuple[int, _Start]]:
        for copy in ended:
            if self._episodes_left > 0:
                self._episodes_left -= 1
                env = self._envs[copy]
                observation, info = env.reset(seed=self._seeds(env))
                yield copy, (observation, info, self._masks[copy](observation, info))

    def step(self, copies: list[int], actions: Sequence[Any]) -> list[_Outcome]:
        outcomes = []
        for i, copy in enumerate(copies):
            observation, reward, terminated, truncated, info = self._envs[copy].step(actions[i])
            mask = None if terminated else self._masks[copy](observation, info)
            outcomes.append((observation, reward, terminated, truncated, mask))
        return outcomes


def _seeding_once(seed: int | None) -> Seeds:
    """Each environment's first reset gets the next number from `seed`, and later ones none."""
    seeded: set[int] = set()

    def next_seed(env: Any) -> int | None:
        if seed is None or id(env) in seeded:
            return None
        seeded.add(id(env))
        return checks.whole_number("seed", seed, 0) + len(seeded) - 1

    return next_seed


class _Vector:
    """A Gymnasium vector environment, whose copies may start again by themselves."""

    def __init__(self, env: Any, seed: int | Seeds | None) -> None:
        self._env, self.n, one = env, env.num_envs, one_of(env)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", "NextStep"))
        if (bounds := reward_bounds(one)) is not None and bounds.shape[1] > 1:
            _require_vector_rewards(env.unwrapped, self._mode)
        self._masks = MaskReader(one, self._ask_for_mask)
        self._asked: Sequence[Any] = ()
        self._seed, self._is_new = seed, True
        self._done = np.zeros(self.n, np.bool_)
        self._started: list[tuple[int, _Start]] = []
        self._actions = [env.single_action_space.sample()] * self.n

    def restart(self, ended: list[int]) -> list[tuple[int, _Start]]:
        """The episodes that an autoreset has begun, and new ones where a copy needs a reset."""
        starts, self._started = self._started, []
        due = [i for i in ended if self._mode is AutoresetMode.DISABLED or not self._done[i]]
        if self._is_new:
            self._is_new = False
            seed = self._seed(self._env) if callable(self._seed) else self._seed
            starts += self._starts(due, *self._env.reset(seed=seed))
        elif due:
            which = np.isin(np.arange(self.n), due)
            starts += self._starts(due, *self._env.reset(options={"reset_mask": which}))
        return starts

    def step(self, copies: list[int], actions: Sequence[Any]) -> list[_Outcome]:
        # A copy that this step only resets is given its last action again, and ignores it.
        for copy, action in zip(copies, actions, strict=True):
            self._actions[copy] = action
        space = self._env.single_action_space
        empty: Any = create_empty_array(space, self.n)
        batch = concatenate(space, self._actions, empty)
        observations, rewards, terminated, truncated, infos = self._env.step(batch)
        self._done, self._asked = terminated | truncated, ()
        seen, outcomes = list(iterate(self._env.observation_space, observations)), []
        fresh = [i for i in range(self.n) if i not in copies]
        for i in copies:
            observation, mask = seen[i], None
            if self._done[i] and self._mode is AutoresetMode.SAME_STEP:
                observation = infos["final_obs"][i]
                fresh.append(i)
            elif not terminated[i]:
                mask = self._masks(observation, _info_of(infos, i), i)
            outcomes.append((observation, rewards[i], terminated[i], truncated[i], mask))
        if fresh:
            self._started = self._starts(fresh, observations, infos)
        return outcomes

    def _starts(self, copies: list[int], observations: Any, infos: Any) -> list[tuple[int, _Start]]:
        seen, self._asked = list(iterate(self._env.observation_space, observations)), ()
        starts = []
        for i in copies:
            info = _info_of(infos, i)
            starts.append((i, (seen[i], info, self._masks(seen[i], info, i))))
        return starts

    def _ask_for_mask(self, copy: int) -> Any:
        """All copies are asked at once, since they may be in other processes."""
        self._asked = self._asked or self._env.unwrapped.call("action_masks")
        return self._asked[copy]


def _info_of(infos: dict[str, Any], copy: int) -> dict[str, Any]:
    """One copy's info. A vector's has a column for each key, and under "_key" who gave it."""
    return {
        key: _info_of(column, copy) if isinstance(column, dict) else column[copy]
        for key, column in infos.items()
        if f"_{key}" in infos and infos[f"_{key}"][copy]
    }


def _require_vector_rewards(env: Any, mode: AutoresetMode) -> None:
    """Gymnasium's own classes keep one number for each reward, or pay a plain 0 on a reset."""
    if type(env) is SyncVectorEnv or (
        type(env) is AsyncVectorEnv and mode is AutoresetMode.NEXT_STEP
    ):
        raise TypeError(
            f"Gymnasium's {type(env).__name__} cannot carry vector rewards; use "
            f"mo_gymnasium.wrappers.vector.MO{type(env).__name__}"
        )


def one_of(env: AnyEnv, new: bool = False) -> Any:
    """The environment itself, or one of a vector's; a `new` one is safe to step."""
    if not isinstance(env, VectorEnv):
        return env
    inner: Any = env
    while isinstance(inner, gym.vector.VectorWrapper):
        if not type(inner).__name__.endswith("RecordEpisodeStatistics"):
            raise TypeError(
                f"env is wrapped in the vector wrapper {type(inner).__name__}, whose effect cannot "
                "be checked; wrap each of its environments instead"
            )
        inner = inner.env
    if not hasattr(inner, "env_fns"):
        raise TypeError(
            f"env must be a synchronous or asynchronous vector environment, not {inner}"
        )
    return inner.envs[0] if hasattr(inner, "envs") and not new else inner.env_fns[0]()
