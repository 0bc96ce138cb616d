"""What all agents share. An agent is a way of collecting counts; the rest follows from them."""

from collections.abc import Callable, Collection, Hashable, Iterable
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.certificates.assumptions import Assumptions
from morl_agents.certificates.certificate import Certificate
from morl_agents.certificates.estimate import LossEstimate, estimate_loss
from morl_agents.core import saving, scalarization
from morl_agents.core.batches import act_on_each, rows_of
from morl_agents.policy import Policy
from morl_envs._support import checks
from morl_envs._support.archive import PathLike
from morl_envs._support.arrays import Bools, Floats, Ints, frozen
from morl_envs.counts.empirical import empirical_model
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards, Rewards
from morl_envs.counts.steps import action_mask as checked_mask
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preference
from morl_envs.planning.fronts.coverage import coverage_set
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.solving import solve
from morl_envs.wrappers import declarations
from morl_envs.wrappers.declarations import Task

_Derived = TypeVar("_Derived")
_CACHED_ENTRIES = 20_000_000


class CountingAgent:
    """Plans on the empirical model of its experience, for any preference.

    To write an agent, subclass `OnlineAgent`. The attributes that a subclass adds are saved with
    it: numbers, text, arrays, generators, and lists, tuples, sets and dicts of these.

    Args:
        experience: the counts that it starts with, usually none.
        terms: the discount, the horizon and the objectives.
        minimize: objectives of which less is better.
        known: rewards that need not be learned.
        seed: of `rng`.

    Attributes:
        env: the environment; None for a log, and for an agent that was loaded without one.
        rng: the generator for all of the agent's own draws.
        signs: (d,): +1 for each objective to maximise and -1 for each to minimise.
        known_rewards: the rewards that were given, or None.
        assumptions: what `assume` was told.
        transient: the names of attributes that a class does not want saved.
    """

    env: Any = None
    # A subclass may set `gamma` or `horizon` before it calls the constructor, which replaces these.
    known_rewards: KnownRewards | None = None
    _task = Task(1.0, None, (), 1, np.zeros((2, 0)))
    scalarize: Callable[[Floats, Floats], float] | None = None
    transient: ClassVar[tuple[str, ...]] = (
        *("env", "signs", "known_rewards", "assumptions"),
        *("_experience", "_task", "_cache", "_cache_version"),
    )

    def __init__(
        self,
        experience: Experience,
        terms: Task,
        *,
        minimize: Iterable[int | str] = (),
        known: KnownRewards | None = None,
        seed: int | None = None,
    ) -> None:
        self._experience, self._task, self.known_rewards = experience, terms, known
        self.signs = frozen(checks.objective_signs(minimize, terms.objectives))
        self.assumptions = Assumptions(terms.reward_bounds)
        self.rng = np.random.default_rng(
            None if seed is None else checks.whole_number("seed", seed, 0)
        )
        self._unrecorded_steps = 0
        self._cache: dict[Hashable, Any] = {}
        self._cache_version = -1

    @property
    def experience(self) -> Experience:
        """All that the agent has seen, as read-only arrays."""
        return self._experience

    @property
    def task(self) -> Task:
        """The discount, the horizon and the objectives, and in `sources` where each came from."""
        return self._task

    @property
    def gamma(self) -> float:
        """The discount. Setting it answers for the new one, from the same counts."""
        return self._task.gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self._change_task("gamma", checks.number("gamma", gamma, 0, 1))

    @property
    def horizon(self) -> Any:
        """The most steps in an episode, or None. It can be set unless rewards depend on it."""
        return self._task.horizon

    @horizon.setter
    def horizon(self, horizon: int | None) -> None:
        known = self.known_rewards
        by_step = self._task.reward_steps > 1 or (known is not None and known.table.shape[2] > 1)
        if by_step and horizon != self.horizon:
            raise AttributeError("the rewards depend on the step; make an agent with that horizon")
        self._change_horizon(None if horizon is None else checks.whole_number("horizon", horizon))

    @property
    def objectives(self) -> tuple[str, ...]:
        """The objectives' names."""
        return self._task.objectives

    @objectives.setter
    def objectives(self, names: Iterable[str]) -> None:
        self._change_task("objectives", checks.objective_names(names, len(self.signs)))

    @property
    def steps(self) -> int:
        """Every transition drawn, discovery included."""
        return int(self._experience.reward_count.sum()) + self._unrecorded_steps

    def model(self) -> MOMDP:
        """The empirical model, in which untried pairs are not allowed.

        A state that was entered but never left is given the worst reward seen, and no better than
        0, for the rest of the episode.

        Returns:
            A model for any of the planners, with the agent's discount, horizon and objectives.

        Raises:
            ValueError: there is no experience yet.
        """
        return self._model(self.signs)

    def front(self, epsilon: float = 0.0, *, max_corners: int | None = None) -> Front:
        """The coverage set of the empirical model. `certificate` says how good it is in truth.

        Args:
            epsilon: list fewer policies, which lose at most this much.
            max_corners: as for `morl_envs.coverage_set`.

        Returns:
            For every weighted sum of the objectives, a best policy and its return. Later calls
            share its arrays, so copy one before you change it.

        Raises:
            ValueError: there is no experience yet.
        """
        return self.cached(
            ("front", epsilon, max_corners),
            lambda: coverage_set(self.model(), epsilon, max_corners=max_corners),
        )

    def pareto_front(self, epsilon: float = 0.0, *, max_points: int | None = None) -> Front:
        """The Pareto front of the empirical model, with the points that no weights reach.

        Args:
            epsilon: as for `morl_envs.pareto_front`.
            max_points: likewise.

        Returns:
            The returns that no other policy's dominate, each with a policy for `rollout`.

        Raises:
            ValueError: there is no experience yet.
        """
        from morl_envs.planning.pareto.search import pareto_front  # It is slow to import.

        return self.cached(
            ("pareto", epsilon, max_points),
            lambda: pareto_front(self.model(), epsilon, max_points=max_points),
        )

    def policy(self, w: ArrayLike, *, rewards: Rewards | None = None) -> Policy:
        """The best known policy for a preference.

        Args:
            w: (d,), a weight for each objective.
            rewards: answer for this table or function instead of the task's own rewards.

        Returns:
            A function of the observation and the step, whose `table` holds its actions. `act`
            shares that table, so copy it before you change it.

        Raises:
            ValueError: `w` or `rewards` has the wrong shape, or is not finite.
        """
        experience = self._experience
        if rewards is not None:
            return Policy(solve(self._model_paying(rewards, w), w).policy, experience, self._task)
        weights = check_preference(w, len(self.objectives))
        if not self.cached("has a start", lambda: experience.start_distribution.any()):
            shape = (*filter(None, [self.horizon]), experience.n_states)
            return Policy(np.zeros(shape, np.int64), experience, self._task)
        return self.cached(weights.tobytes(), lambda: self._exploiting(weights))

    def act(
        self,
        observation: Any,
        w: ArrayLike,
        step: Any = 0,
        *,
        rewards: Rewards | None = None,
        action_mask: Any = None,
    ) -> Any:
        """The best known action that is allowed; where nothing is known, the first allowed one.

        Each of `observation`, `w`, `step` and `action_mask` may be a batch, with a row for each.

        Args:
            observation: as the environment gives it.
            w: (d,), a weight for each objective.
            step: the steps taken in this episode so far. It matters where there is a horizon.
            rewards: as for `policy`.
            action_mask: (A,), true for each action that may be taken. By default the one that the
                observation had in learning, which a new observation lacks.

        Returns:
            An action, as the environment takes it. For a batch, an array of them; a list where
            they are labels or have several parts.

        Raises:
            ValueError: the observation is not of its space, or the step is past the horizon.
        """
        rows = rows_of(observation, self._experience.states)
        one = partial(self._act, rewards)
        actions = act_on_each(one, observation, rows, w, step, action_mask)
        numbers = type(actions) is list and self._experience.actions.fixed
        return np.array(actions, np.int64) if numbers else actions

    def eval(self, obs: Any, w: ArrayLike) -> Any:
        """`act` at step 0, under the name that morl-baselines uses.

        Args:
            obs: the observation.
            w: the preference.

        Returns:
            The action.
        """
        return self.act(obs, w)

    def exploit(self, w: Floats) -> Ints:
        """The hook behind `policy` and `act`. By default it solves the empirical model.

        Args:
            w: (d,), a checked preference.

        Returns:
            Action indices (S,), or (H, S) with a horizon.
        """
        return solve(self._model(np.where(w < 0, -self.signs, self.signs)), w).policy

    def assume(
        self,
        *,
        deterministic: bool | Collection[str] | None = None,
        reward_bounds: ArrayLike | None = None,
        return_bounds: ArrayLike | None = None,
    ) -> None:
        """State what you know, for every later certificate. It is saved with the agent.

        Args:
            deterministic: as for `certificate`.
            reward_bounds: as for `certificate`.
            return_bounds: as for `certificate`.

        Raises:
            AssumptionError: the data contradict it.
        """
        assumed = self.assumptions.updated(deterministic, reward_bounds, return_bounds)
        if deterministic is not None or reward_bounds is not None:
            assumed.check(self._experience, self.objectives, bounds=reward_bounds is not None)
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
            deterministic: True, or some of "transitions", "rewards" and "start"; or "observed",
                for the steps that were seen to draw no random number.
            reward_bounds: (low, high) of a step's reward, each a number or (d,). By default those
                of the environment's `reward_space`, or of the known rewards.
            return_bounds: (low, high) of the expected return of any policy from any state and step.

        Returns:
            The bounds, with the assumptions that they rest on.

        Raises:
            UnboundedError: a bound that it needs has not been given.
            AssumptionError: the data contradict an assumption.
            ValueError: the agent has a `scalarize` function.
        """
        assumed = self.assumptions.updated(deterministic, reward_bounds, return_bounds)
        delta = checks.number("delta", delta, 0, 1, strict=True)
        if self.scalarize is not None:
            raise ValueError(
                "certificates cover linear preferences only, and this agent has scalarize="
            )
        return Certificate(self._experience, self.model(), self.known_rewards, assumed, delta)

    def estimated_loss(self, w: ArrayLike | None = None) -> LossEstimate:
        """Estimate what `act` loses to the best policy, from models that the counts make likely.

        It needs no bounds, and is no guarantee: it cannot allow for a prize that was never seen.

        Args:
            w: (d,), one preference. By default the worst one on the simplex.

        Returns:
            A float that the loss is below in about 95% of those models. It prints as an estimate.

        Raises:
            ValueError: there is no experience yet, or `w` is not d finite numbers.
        """
        model, known, utility = self.model(), self.known_rewards, None
        if self.scalarize is not None:
            table = None if known is None else known.table_for(self._experience)
            utility = partial(scalarization.nonlinear, self._experience, table, self.scalarize)
        return estimate_loss(
            self._experience, model, known, self.assumptions,
            lambda w: self.policy(w).table, w, utility,
        )  # fmt: skip

    def cached(self, key: Hashable, make: Callable[[], _Derived]) -> _Derived:
        """`make()`, remembered under `key` until the experience or the task changes.

        Args:
            key: names what is derived.
            make: derives it.

        Returns:
            What `make` returned.
        """
        size = len(self._cache) * (100 + self._experience.n_states * (self.horizon or 1))
        if self._cache_version != self._experience.version or (
            size > _CACHED_ENTRIES and len(self._cache) > 8
        ):
            self._cache, self._cache_version = {}, self._experience.version
        if key not in self._cache:
            self._cache[key] = make()
        found: _Derived = self._cache[key]
        return found

    def save(self, path: PathLike) -> None:
        """Write the agent to one file, atomically. Functions are left out; `load` takes them again.

        Args:
            path: the file, by convention `agent.npz`.

        Raises:
            OSError: it cannot be written. An earlier file stays whole.
        """
        left_out = {name for cls in type(self).__mro__ for name in vars(cls).get("transient", ())}
        own = {name: value for name, value in vars(self).items() if name not in left_out}
        parts = self._experience, self._task, self.signs, self.known_rewards, self.assumptions
        saving.write(path, type(self), saving.Saved(*parts, own))

    @classmethod
    def load(
        cls,
        path: PathLike,
        env: Any = None,
        *,
        rewards: Rewards | None = None,
        **given: Any,
    ) -> Self:
        """The agent that `save` wrote. It acts at once, and with its `env` it can learn on.

        The constructor does not run, and nothing that the file names is imported.

        Args:
            path: the file.
            env: the environment that it learned on.
            rewards: the function of known rewards again, if new states may turn up.
            **given: the attributes that could not be saved, such as a `scalarize` or a `bonus`
                function; and the options of `attach`.

        Returns:
            An agent of the class that was saved, which is this one or a subclass of it.

        Raises:
            ValueError: the file is damaged, newer than this release, or of another class; or
                `env` has other spaces.
        """
        kind, saved = saving.read(path, cls)
        agent: Self = object.__new__(kind)
        minimize = np.flatnonzero(saved.signs < 0).tolist()
        CountingAgent.__init__(
            agent, saved.experience, saved.task, minimize=minimize, known=saved.known
        )
        agent.assumptions = saved.assumptions
        options = saving.set_attributes(agent, saved.attributes, given, path)
        if rewards is not None:
            if saved.known is None or not callable(rewards):
                raise ValueError("rewards is only for an agent whose known rewards were a function")
            saved.known.function = rewards
        if env is not None:
            agent.attach(env, **options)
        elif options:
            raise TypeError(f"{next(iter(options))} needs env as well")
        return agent

    def attach(self, env: gym.Env[Any, Any]) -> None:
        """Give a loaded agent its environment. `load` calls this.

        Args:
            env: the environment that it learned on.

        Raises:
            ValueError: its spaces are not those that the agent learned on.
        """
        declarations.check_env(env)
        states = Index.of_observations(env.observation_space)
        actions, ours = Index.of_actions(env.action_space), self._experience
        theirs = states.form, actions.form, len(actions)
        if theirs != (ours.states.form, ours.actions.form, ours.n_actions):
            raise ValueError(
                f"env has the spaces {env.observation_space} and {env.action_space}, which are not "
                "those that the agent learned on; give it the same environment"
            )
        self.env = env

    def _act(self, rewards: Rewards | None, observation: Any, w: Any, step: int, mask: Any) -> Any:
        policy, experience = self.policy(w, rewards=rewards), self._experience
        if mask is not None and (state := experience.states.find(observation)) >= 0:
            left = checked_mask(mask, experience.n_actions) & (experience.visits[state] > 0)
            if left.any() and not mask[experience.actions.find(policy(observation, step))]:
                policy = self._policy_within(state, left, w, rewards)
        return policy(observation, step, mask)

    def _exploiting(self, w: Floats) -> Policy:
        table, n_states = np.asarray(self.exploit(w)), self._experience.n_states
        if table.dtype.kind not in "iu" or table.shape not in (
            (n_states,),
            (self.horizon, n_states),
        ):
            raise ValueError(
                f"exploit must return integer actions of shape (S,) or (H, S), with S={n_states} "
                f"and H={self.horizon}; it returned {table.dtype} of shape {table.shape}"
            )
        return Policy(table, self._experience, self._task)

    def _policy_within(self, state: int, actions: Bools, w: Any, rewards: Rewards | None) -> Policy:
        """The best policy if a state allowed only these actions."""
        model = self.model() if rewards is None else self._model_paying(rewards, w)
        allowed = model.allowed.copy()
        allowed[state] = actions
        return Policy(solve(model.replace(allowed=allowed), w).policy, self._experience, self._task)

    def _require_env(self) -> Any:
        if self.env is None:
            raise ValueError("this agent has no environment to learn in; use load(path, env=env)")
        return self.env

    def _change_horizon(self, horizon: int | None) -> None:
        """An agent that has an environment also checks the new horizon against it."""
        self._change_task("horizon", horizon)

    def _change_task(self, name: str, value: Any) -> None:
        sources = {**self._task.sources, name: "given"}
        self._task, self._cache = self._task._replace(**{name: value, "sources": sources}), {}

    def _model(self, wanted: Floats) -> MOMDP:
        """The empirical model whose stand-in rewards are worst for these signs of preference."""
        known = self.known_rewards
        table = None if known is None else known.table_for(self._experience)
        return self.cached(
            ("model", *wanted),
            lambda: self._build_model(table, wanted, self.objectives, self.signs),
        )

    def _model_paying(self, rewards: Rewards, w: ArrayLike) -> MOMDP:
        experience, d = self._experience, int(np.size(w))
        known = KnownRewards.given(rewards, experience.states, experience.n_actions, self.horizon)
        table = known.table_for(experience, d)
        wanted = np.where(check_preference(w, table.shape[-1]) < 0, -1.0, 1.0)
        return self._build_model(table, wanted, checks.objective_names(None, d), np.ones(d))

    def _build_model(
        self, table: Floats | None, wanted: Floats, objectives: tuple[str, ...], signs: Floats
    ) -> MOMDP:
        seen = self._experience.reward_range if table is None else table.reshape(-1, len(signs))
        seen = np.where(np.isfinite(seen), seen, 0.0)
        worst = (seen * wanted).min(axis=0, initial=0.0) * wanted
        minimize = np.flatnonzero(signs < 0).tolist()
        return empirical_model(
            self._experience,
            self.gamma,
            self.horizon,
            objectives,
            worst,
            minimize,
            table,
            self._task.sources,
        )
