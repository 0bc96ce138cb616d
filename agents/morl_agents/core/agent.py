"""What all agents share. An agent is a way of collecting counts; the rest follows from them."""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.certificates.assumptions import Assumptions
from morl_agents.certificates.certificate import Certificate
from morl_agents.policy import Policy
from morl_envs._support import checks
from morl_envs._support.archive import Arrays, PathLike
from morl_envs._support.arrays import Floats
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards, Rewards
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preference
from morl_envs.planning.fronts.coverage import coverage_set
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.solving import solve
from morl_envs.wrappers import declarations

_Derived = TypeVar("_Derived")
_CACHED_ENTRIES = 20_000_000


class Agent:
    """Plans on the empirical model of its experience, for any preference.

    A subclass that adds state lists it in `_settings` and `_arrays`, takes it back in `_restore`,
    and is named in `registry.py`.
    """

    env: gym.Env[Any, Any] | None = None

    def __init__(
        self,
        experience: Experience,
        terms: declarations.Task,
        *,
        minimize: Iterable[int | str] = (),
        known: KnownRewards | None = None,
        seed: int | None = None,
    ) -> None:
        self.experience, self.known_rewards = experience, known
        self.gamma, self.horizon, self.objectives = terms.gamma, terms.horizon, terms.objectives
        self.signs = checks.objective_signs(minimize, self.objectives)
        self.assumptions = Assumptions(terms.reward_bounds)
        self._rng = np.random.default_rng(
            None if seed is None else checks.whole_number("seed", seed, 0)
        )
        self._unrecorded_steps = 0
        self._cache: dict[Hashable, Any] = {}
        self._cache_version = -1

    @property
    def steps(self) -> int:
        """Every transition drawn, discovery included."""
        return int(self.experience.visits.sum()) + self._unrecorded_steps

    def model(self) -> MOMDP:
        """The empirical model, in which untried pairs are not allowed.

        A state that was entered but never left is given the worst reward seen, and no better than
        0, for the rest of the episode.
        """
        return self._model(self.signs)

    def front(self, epsilon: float = 0.0, *, max_corners: int | None = None) -> Front:
        """The coverage set of the empirical model. `certificate` says how good it is in truth."""
        return self._derived(
            ("front", epsilon, max_corners),
            lambda: coverage_set(self.model(), epsilon, max_corners=max_corners),
        )

    def policy(self, w: ArrayLike, *, rewards: Rewards | None = None) -> Policy:
        """The best known policy for `w`; with `rewards`, for those instead of the task's own."""
        experience = self.experience
        if rewards is not None:
            return Policy(solve(self._model_paying(rewards, w), w).policy, experience)
        weights = check_preference(w, len(self.objectives))
        if not experience.starts.any():
            return Policy(np.zeros(experience.n_states, np.int64), experience)
        return self._derived(weights.tobytes(), lambda: self._plan(weights))

    def act(
        self, observation: Any, w: ArrayLike, step: int = 0, *, rewards: Rewards | None = None
    ) -> Any:
        """The best known action; where nothing is known, the first allowed one."""
        return self.policy(w, rewards=rewards)(observation, step)

    def eval(self, obs: Any, w: ArrayLike) -> Any:
        """`act` at step 0, under the name that morl-baselines uses."""
        return self.act(obs, w)

    def assume(
        self,
        *,
        deterministic: bool | Collection[str] | None = None,
        reward_bounds: ArrayLike | None = None,
        return_bounds: ArrayLike | None = None,
    ) -> None:
        """State what you know, for every later certificate. It is saved with the agent."""
        assumed = self.assumptions.updated(deterministic, reward_bounds, return_bounds)
        if deterministic is not None or reward_bounds is not None:
            assumed.check(self.experience, self.objectives, bounds=reward_bounds is not None)
        self.assumptions = assumed

    def certificate(
        self,
        delta: float = 0.05,
        *,
        deterministic: bool | Collection[str] | None = None,
        reward_bounds: ArrayLike | None = None,
        return_bounds: ArrayLike | None = None,
    ) -> Certificate:
        """Bounds that hold for every preference at once, with probability at least 1 - `delta`.

        Args:
            delta: the chance of being wrong, over all certificates that this agent ever gives.
            deterministic: True, or some of "transitions", "rewards" and "start".
            reward_bounds: (low, high) of a step's reward, each a number or (d,). By default those
                of the environment's `reward_space`, or of the known rewards.
            return_bounds: (low, high) of the expected return of any policy from any state and step.
        """
        assumed = self.assumptions.updated(deterministic, reward_bounds, return_bounds)
        return self._certify(checks.number("delta", delta, 0, 1, strict=True), assumed)

    def save(self, path: PathLike) -> None:
        """Write the counts and settings to one file, atomically. `load` reads it."""
        from morl_agents.core.saving import save

        save(self, path)

    def _plan(self, weights: Floats) -> Policy:
        model = self._model(np.where(weights < 0, -self.signs, self.signs))
        return Policy(solve(model, weights).policy, self.experience)

    def _certify(self, delta: float, assumed: Assumptions) -> Certificate:
        return Certificate(self.experience, self.model(), self.known_rewards, assumed, delta)

    def _model(self, wanted: Floats) -> MOMDP:
        """The empirical model whose stand-in rewards are worst for these signs of preference."""
        table = (
            None if self.known_rewards is None else self.known_rewards.table_for(self.experience)
        )
        return self._derived(
            ("model", *wanted),
            lambda: self._build_model(table, wanted, self.objectives, self.signs),
        )

    def _model_paying(self, rewards: Rewards, w: ArrayLike) -> MOMDP:
        experience, d = self.experience, int(np.size(w))
        known = KnownRewards.given(rewards, experience.states, experience.n_actions, self.horizon)
        table = known.table_for(experience, d)
        wanted = np.where(check_preference(w, table.shape[-1]) < 0, -1.0, 1.0)
        return self._build_model(table, wanted, checks.objective_names(None, d), np.ones(d))

    def _build_model(
        self, table: Floats | None, wanted: Floats, objectives: tuple[str, ...], signs: Floats
    ) -> MOMDP:
        seen = self.experience.reward_range if table is None else table.reshape(-1, len(signs))
        seen = np.where(np.isfinite(seen), seen, 0.0)
        worst = (seen * wanted).min(axis=0, initial=0.0) * wanted
        minimize = np.flatnonzero(signs < 0).tolist()
        return self.experience.model(self.gamma, self.horizon, objectives, worst, minimize, table)

    def _derived(self, key: Hashable, make: Callable[[], _Derived]) -> _Derived:
        """`make()`, remembered until the experience changes."""
        size = len(self._cache) * (100 + self.experience.n_states * (self.horizon or 1))
        if self._cache_version != self.experience.version or (
            size > _CACHED_ENTRIES and len(self._cache) > 8
        ):
            self._cache, self._cache_version = {}, self.experience.version
        if key not in self._cache:
            self._cache[key] = make()
        found: _Derived = self._cache[key]
        return found

    def _settings(self) -> dict[str, Any]:
        return {}

    def _arrays(self) -> Arrays:
        return {}

    def _restore(self, settings: dict[str, Any], arrays: Arrays) -> None:
        """Take back what `_settings` and `_arrays` gave. The constructor has not run."""

    def _attach(self, env: gym.Env[Any, Any], **options: Any) -> None:
        """Give a loaded agent its environment."""
        declarations.check_env(env)
        states, actions = (
            Index.of_observations(env.observation_space),
            Index.of_actions(env.action_space),
        )
        ours = self.experience
        if (states.form, actions.form, len(actions)) != (
            ours.states.form,
            ours.actions.form,
            ours.n_actions,
        ):
            raise ValueError(
                f"env has the spaces {env.observation_space} and {env.action_space}, which are not "
                "those that the agent learned on; give it the same environment"
            )
        if options:
            raise TypeError(f"{type(self).__name__} has no option {next(iter(options))!r}")
        self.env = env

    def _require_env(self) -> gym.Env[Any, Any]:
        if self.env is None:
            raise ValueError("this agent has no environment to learn in; use load(path, env=env)")
        return self.env


def prepare(
    env: gym.Env[Any, Any],
    n_objectives: int,
    gamma: float | None,
    horizon: int | None,
    rewards: Rewards | None,
    *,
    episodic: bool,
) -> tuple[Experience, declarations.Task, KnownRewards | None]:
    """The empty experience, the task and the known rewards of an agent on `env`."""
    states, actions = (
        Index.of_observations(env.observation_space),
        Index.of_actions(env.action_space),
    )
    terms = declarations.task_of(env, n_objectives, gamma, horizon, episodic=episodic)
    if rewards is None:
        return Experience(states, actions, n_objectives, terms.reward_steps), terms, None
    if terms.horizon is None and not callable(rewards) and np.ndim(rewards) == 4:
        terms = declarations.task_of(env, n_objectives, gamma, np.shape(rewards)[0])
    known = KnownRewards.given(rewards, states, len(actions), terms.horizon)
    if known.complete and known.table.shape[-1] != n_objectives:
        raise ValueError(
            f"rewards has {known.table.shape[-1]} objectives, and env pays {n_objectives}"
        )
    return Experience(states, actions, n_objectives), terms, known
