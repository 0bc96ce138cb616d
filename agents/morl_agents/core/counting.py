"""`CountingAgent`: an agent that is a way of collecting counts, from which the rest follows."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.certificates.assumptions import OBSERVED, AssumptionError, Assumptions
from morl_agents.certificates.certificate import Certificate, Plan, optimal_policy
from morl_agents.certificates.estimate import estimate_loss
from morl_agents.core import scalarization
from morl_agents.core.agent import Agent, act_on_each
from morl_agents.policy import TablePolicy
from morl_envs._support import checks
from morl_envs._support.archive import Arrays
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.counts.empirical import empirical_model
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards, Rewards
from morl_envs.counts.transitions import FEW_REWARDS
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preference
from morl_envs.planning.fronts.coverage import coverage_set
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.time_limit import stationary_front, stationary_policy
from morl_envs.wrappers import declarations
from morl_envs.wrappers.declarations import Task, task_of
from morl_envs.wrappers.masks import allowed_actions


class CountingAgent(Agent):
    """Plans on the empirical model of its counts, for any preference, and certifies the answer.

    Args:
        experience: the counts that it starts with, usually none.
        task: the discount, the horizon and the objectives.
        minimize: objectives of which less is better.
        known: rewards that need not be learned.
        seed: of `rng`.

    Attributes:
        known_rewards: the rewards that were given, or None.
        assumptions: what `assume` was told.
    """

    scalarize: Callable[[Floats, Floats], float] | None = None
    transient: ClassVar[tuple[str, ...]] = ("known_rewards", "assumptions", "_experience")
    _shows_its_draws = True
    """False where steps were watched for draws, although nobody vouches that all of them show."""

    def __init__(
        self,
        experience: Experience,
        task: Task,
        *,
        minimize: Iterable[int | str] = (),
        known: KnownRewards | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(task, minimize=minimize, seed=seed)
        self._experience, self.known_rewards = experience, known
        self.assumptions = Assumptions(task.reward_bounds)
        self._unrecorded_steps = 0

    @property
    def experience(self) -> Experience:
        """All that the agent has seen, as read-only arrays."""
        return self._experience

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
            For every weighted sum of the objectives, a best policy and its return, as read-only
            arrays.

        Raises:
            ValueError: there is no experience yet.
        """
        self._require_no_objection()
        return self.cached(
            ("front", epsilon, max_corners), lambda: self._cover(epsilon, max_corners)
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

        self._require_no_objection()
        return self.cached(
            ("pareto", epsilon, max_points),
            lambda: pareto_front(self.model(), epsilon, max_points=max_points),
        )

    def policy(self, w: ArrayLike, *, rewards: Rewards | None = None) -> TablePolicy:
        """The best known policy for a preference.

        Args:
            w: (d,), a weight for each objective.
            rewards: answer for this table or function instead of the task's own rewards.

        Returns:
            A function of the observation and the step, whose `table` holds its actions.

        Raises:
            ValueError: `w` or `rewards` has the wrong shape, or is not finite.
        """
        experience = self._experience
        if rewards is not None:
            return self._solved(self._model_paying(rewards, w), w)
        weights = check_preference(w, len(self.objectives))
        if not self.cached("has a start", lambda: experience.start_distribution.any()):
            shape = (self.horizon, experience.n_states) if self.horizon else (experience.n_states,)
            return TablePolicy(np.zeros(shape, np.int64), experience, self._task)
        return self.cached(weights.tobytes(), lambda: self._checked_policy(weights))

    def act(
        self,
        observation: Any,
        w: ArrayLike,
        step: Any = None,
        *,
        rewards: Rewards | None = None,
        action_mask: Any = None,
    ) -> Any:
        """The best known action that is allowed; where nothing is known, the first allowed one.

        Each of `observation`, `w`, `step` and `action_mask` may be a batch, with a row for each.

        Args:
            observation: as the environment gives it.
            w: (d,), a weight for each objective.
            step: the steps taken in this episode so far. With a horizon it is needed, unless the
                first step's rule loses nothing when it is played throughout.
            rewards: as for `policy`.
            action_mask: (A,), true for each action that may be taken. By default the one that the
                observation had in learning, which a new observation lacks.

        Returns:
            An action, as the environment takes it. For a batch, an array of them; a list where
            they are labels or have several parts.

        Raises:
            ValueError: the observation is not of its space, or the step is past the horizon, or
                is needed and not given.
        """
        one = partial(self._act, rewards)
        actions = act_on_each(one, observation, self._rows(observation), w, step, action_mask)
        numbers = type(actions) is list and self._experience.actions.fixed
        return np.array(actions, np.int64) if numbers else actions

    def exploit(self, w: Floats) -> Ints:
        """The hook behind `policy` and `act`. By default it solves the empirical model.

        Args:
            w: (d,), a checked preference.

        Returns:
            Action indices (S,), or (H, S) with a horizon.
        """
        return self._plan(*self._problem_for(w))

    @property
    def has_own_rule(self) -> bool:
        """Whether `act` may play something other than the optimum of the empirical model."""
        return type(self).exploit is not CountingAgent.exploit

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
        self._require_certifiable()
        own_rule = partial(self._table_as_of, self._version()) if self.has_own_rule else None
        return Certificate(
            self._experience, self.model(), self.known_rewards, assumed, delta, self._plan, own_rule
        )

    def estimated_loss(self, w: ArrayLike | None = None) -> Any:
        """Estimate what `act` loses to the best policy, from models that the counts make likely.

        It needs no bounds, and is no guarantee: it cannot allow for a prize that was never seen.

        Args:
            w: one preference (d,), or several (n, d). By default the worst one on the simplex.

        Returns:
            A float that the loss is below in about 95% of those models. It prints as an estimate.
            For several preferences, an array.

        Raises:
            ValueError: there is no experience yet, or `w` is not d finite numbers.
        """
        self._require_no_objection()
        model, known, utility = self.model(), self.known_rewards, None
        if self.scalarize is not None:
            table = None if known is None else known.table_for(self._experience)
            utility = partial(scalarization.nonlinear, self._experience, table, self.scalarize)
        assumed = self.assumptions
        if self._shows_its_draws:
            assumed = assumed._replace(deterministic=assumed.deterministic | {OBSERVED})
        return estimate_loss(
            self._experience, model, known, assumed,
            lambda w: self.policy(w).table, w, utility,
        )  # fmt: skip

    def objection(self) -> str | None:
        """Why the data rule out any value or certificate, with the cure; None if they do not.

        Returns:
            What shows that the observation hides a clock or other state.
        """
        return None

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

    def _act(self, rewards: Rewards | None, observation: Any, w: Any, step: Any, mask: Any) -> Any:
        policy, experience = self.policy(w, rewards=rewards), self._experience
        if mask is not None and (state := experience.states.find(observation)) >= 0:
            allowed = allowed_actions(mask, experience.actions)
            left = allowed & experience.allowed[state] & (experience.visits[state] > 0)
            if left.any() and not allowed[experience.actions.find(policy(observation, step))]:
                policy = self._policy_within(state, left, w, rewards)
        return policy(observation, step, mask)

    def _checked_policy(self, w: Floats) -> TablePolicy:
        """What the hook `exploit` gives, checked, as a policy."""
        table, n_states = np.asarray(self.exploit(w)), self._experience.n_states
        problem = self._problem_for(w) if table.ndim == 2 else None
        shapes = (n_states,), (self.horizon, n_states)
        if table.dtype.kind not in "iu" or table.shape not in shapes:
            raise ValueError(
                f"exploit must return integer actions of shape (S,) or (H, S), with S={n_states} "
                f"and H={self.horizon}; it returned {table.dtype} of shape {table.shape}"
            )
        return TablePolicy(table, self._experience, self._task, problem)

    def _table_as_of(self, version: int, w: Floats) -> Ints:
        """The agent's actions for a certificate that was made at this version of the counts."""
        if version != self._version():
            raise ValueError(
                "the agent has learned since, and plays anew; ask for a new certificate"
            )
        return self.policy(w).table

    def _problem_for(self, w: Floats) -> tuple[MOMDP, Floats]:
        """The model that is solved for a preference, and the weights that it is solved for."""
        return self._model(np.where(w < 0, -self.signs, self.signs)), w

    @property
    def _prefers_stationary(self) -> bool:
        """Whether to give policies with no step, wherever the horizon changes no answer."""
        return False

    @property
    def _plan(self) -> Plan:
        return _stationary_if_optimal if self._prefers_stationary else optimal_policy

    def _cover(self, epsilon: float, max_corners: int | None) -> Front:
        model = self.model()
        if self._prefers_stationary:
            front = stationary_front(model, epsilon, max_corners)
            if front is not None and front.complete:
                return front
        return coverage_set(model, epsilon, max_corners=max_corners)

    def _solved(self, model: MOMDP, w: ArrayLike) -> TablePolicy:
        weights = check_preference(w, model.n_objectives)
        table = self._plan(model, weights)
        return TablePolicy(table, self._experience, self._task, (model, weights))

    def _policy_within(
        self, state: int, actions: Bools, w: Any, rewards: Rewards | None
    ) -> TablePolicy:
        """The best policy if a state allowed only these actions."""
        if rewards is None:
            model, w = self._problem_for(check_preference(w, len(self.objectives)))
        else:
            model = self._model_paying(rewards, w)
        allowed = model.allowed.copy()
        allowed[state] = actions
        return self._solved(model.replace(allowed=allowed), w)

    def _require_no_objection(self) -> None:
        if objection := self.objection():
            raise AssumptionError(objection)

    def _require_certifiable(self) -> None:
        if self.scalarize is not None:
            raise ValueError(
                "certificates cover linear preferences only, and this agent has scalarize="
            )
        self._require_no_objection()

    def _rows(self, observation: Any) -> list[Any] | None:
        """A batch is a list, an array or a column, or is laid out as a vector environment's."""
        states = self._experience.states
        if states.form["kind"] == "label":
            is_column = isinstance(observation, list) or getattr(observation, "ndim", 0) > 0
            return list(observation) if is_column and observation not in states else None
        try:
            states.find(observation)
        except ValueError as error:
            try:
                rows = _unstacked(observation, states.form)
                if rows:
                    states.checked_key(rows[0])
            except (TypeError, ValueError, KeyError):
                raise error from None
            return rows
        return None

    def _version(self) -> int:
        return self._experience.version

    def _policy_size(self) -> int:
        return 100 + self._experience.n_states * (self._task.horizon or 1)

    def _stored_parts(self) -> tuple[dict[str, Any], Arrays]:
        experience, known, assumed = self._experience, self.known_rewards, self.assumptions
        arrays = experience.to_arrays() | {"reward_bounds": assumed.reward_bounds}
        if assumed.return_bounds is not None:
            arrays["return_bounds"] = assumed.return_bounds
        if known is not None:
            arrays["known_rewards"] = known.table_for(experience)
        header: dict[str, Any] = {
            "deterministic": sorted(assumed.deterministic),
            "rewards_complete": known is not None and known.complete,
        }
        header["states"], arrays["states"] = experience.states.to_data()
        header["actions"], arrays["actions"] = experience.actions.to_data()
        return header, arrays

    def _restore_parts(self, header: dict[str, Any], arrays: Mapping[str, Any]) -> None:
        d = len(self.objectives)
        states = Index.from_data(header["states"], arrays["states"])
        actions = Index.from_data(header["actions"], arrays["actions"])
        # Known rewards are not tallied by step, even where the task's depend on it.
        self._experience = Experience(states, actions, d, arrays["reward_count"].shape[2])
        self._experience.restore(arrays)
        self.known_rewards = None
        if (table := arrays.get("known_rewards")) is not None:
            if table.shape[:2] != (len(states), len(actions)) or (
                len(table) and table.shape[3] != d
            ):
                raise ValueError("known_rewards has the wrong shape")
            is_complete = bool(header.get("rewards_complete"))
            self.known_rewards = KnownRewards(table.astype(float, order="C"), None, is_complete)
        self.assumptions = Assumptions(np.zeros((2, d))).updated(
            header["deterministic"], arrays["reward_bounds"], arrays.get("return_bounds")
        )

    def _take_again(self, given: dict[str, Any]) -> dict[str, Any]:
        if (rewards := given.pop("rewards", None)) is not None:
            if self.known_rewards is None or not callable(rewards):
                raise ValueError("rewards is only for an agent whose known rewards were a function")
            self.known_rewards.function = rewards
        return super()._take_again(given)

    def _change_horizon(self, horizon: int | None) -> None:
        known = self.known_rewards
        by_step = self._task.reward_steps > 1 or (known is not None and known.table.shape[2] > 1)
        if by_step and horizon != self.horizon:
            raise AttributeError("the rewards depend on the step; make an agent with that horizon")
        super()._change_horizon(horizon)

    def _model(self, wanted: Floats) -> MOMDP:
        """The empirical model, in which what was never tried pays the worst that was seen.

        What is worst depends on `wanted` (d,): +1 where more of an objective is wanted, else -1.
        """
        known = self.known_rewards
        table = None if known is None else known.table_for(self._experience)
        return self.cached(
            ("model", *wanted),
            lambda: self._build_model(table, wanted, self.objectives, self.signs),
        )

    def _model_paying(self, rewards: Rewards, w: ArrayLike) -> MOMDP:
        """The empirical model with other rewards, which have as many objectives as `w`."""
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


def starting_point(
    env: gym.Env[Any, Any],
    n_objectives: int,
    gamma: float | None,
    horizon: float | None,
    rewards: Rewards | None,
    *,
    episodic: bool,
    every_reward: bool = False,
) -> tuple[Experience, Task, KnownRewards | None]:
    """The empty experience, the task and the known rewards of an agent on `env`.

    `episodic` is as for `task_of`. With `every_reward`, all distinct rewards are kept.
    """
    states = Index.of_observations(env.observation_space)
    actions = Index.of_actions(env.action_space)
    task = task_of(env, n_objectives, gamma, horizon, episodic=episodic)
    if rewards is None:
        # A model cannot hold the distribution of rewards that depend on the step.
        few = FEW_REWARDS if task.reward_steps == 1 else 0
        most = np.inf if every_reward else few
        return Experience(states, actions, n_objectives, task.reward_steps, most), task, None
    if task.horizon is None and not callable(rewards) and np.ndim(rewards) == 4:
        task = task_of(env, n_objectives, gamma, np.shape(rewards)[0])
        task = task._replace(sources={**task.sources, "horizon": "the table of rewards"})
    known = KnownRewards.given(rewards, states, len(actions), task.horizon)
    if known.complete and known.table.shape[-1] != n_objectives:
        raise ValueError(
            f"rewards has {known.table.shape[-1]} objectives, and env pays {n_objectives}"
        )
    return Experience(states, actions, n_objectives, most_rewards=0), task, known


def _stationary_if_optimal(model: MOMDP, w: Floats) -> Ints:
    table = stationary_policy(model, w)
    return optimal_policy(model, w) if table is None else table


def _unstacked(batch: Any, form: dict[str, Any]) -> list[Any]:
    """The rows of a batch, which for a Tuple or a Dict space may have a column for each part."""
    if "parts" not in form or not isinstance(batch, tuple | Mapping):
        return list(batch)
    names = form.get("names", range(len(batch)))
    columns = [_unstacked(batch[n], part) for n, part in zip(names, form["parts"], strict=True)]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
