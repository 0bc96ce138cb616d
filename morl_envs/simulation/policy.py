"""`Policy`, the one form in which anything is played, and `as_policy`, which gives that form."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats
from morl_envs._support.text import label_text, listing
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.model.outcomes import SUM_TOLERANCE
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.memory_policy import MemoryPolicy
from morl_envs.wrappers.declarations import declared

Actor = Callable[..., Any]
"""Acts for one episode: `(observation, last_reward=None, action_mask=None) -> action`."""
IndexActor = Callable[[int, int, Floats | None], int]
"""The same on a model's indices: `(state, step, last_reward) -> action`, with -1 for unknown."""


@dataclass(slots=True)
class Turn:
    """Where an episode stands when its next action is due.

    Attributes:
        episode: its number, from 0 in the order in which episodes begin.
        observation: the latest.
        action_mask: (A,), true for each action that is allowed now; None if there is no mask.
        info: that of the episode's reset.
        horizon: the most steps that it may take, or None. Lowering it cuts the episode short.
        step: the steps taken so far.
        reward: that of the last step; None before the first.
        actor: what `Policy.begin` gave for this episode.
    """

    episode: int
    observation: Any
    action_mask: Bools | None
    info: dict[str, Any]
    horizon: float | None = None
    step: int = 0
    reward: Any = None
    actor: Any = None


class Policy(ABC):
    """A way to act, episode after episode. `play` and `rollout` take it.

    Attributes:
        gamma: the discount that it was planned for, or None.
        horizon: the most steps that it was planned for, or None.
        objectives: the names of the objectives that it was planned for, or None.
    """

    gamma: float | None = None
    horizon: int | None = None
    objectives: tuple[str, ...] | None = None

    @abstractmethod
    def begin(self, turn: Turn | None = None) -> Actor:
        """Start an episode.

        Args:
            turn: its start, which `play` gives and most policies do not need.

        Returns:
            A function `(observation, last_reward=None, action_mask=None) -> action` to call once
            for each step. It keeps its own step and memory, so several can be in use at once.
        """

    def act_together(self, turns: Sequence[Turn]) -> Sequence[Any]:
        """The action of each open episode. A network overrides this, to answer all in one call.

        Args:
            turns: one for each episode.

        Returns:
            An action for each, as the environment takes it.
        """
        return [turn.actor(turn.observation, turn.reward, turn.action_mask) for turn in turns]

    def _take_terms(self, task: Any) -> None:
        """Copy the terms of a model, a task or an agent."""
        self.gamma, self.horizon = getattr(task, "gamma", None), getattr(task, "horizon", None)
        self.objectives = getattr(task, "objectives", None)

    def _for_env(self, env: gym.Env[Any, Any]) -> "Policy":
        """This policy on the observations and actions of `env`, if it knows them by other names."""
        return self


class MarkovPolicy(Policy):
    """A policy without memory, which can also be called with an observation and a step."""

    @abstractmethod
    def __call__(self, observation: Any, step: int = 0, action_mask: Any = None) -> Any: ...

    def begin(self, turn: Turn | None = None) -> Actor:
        steps = count()

        def act(observation: Any, last_reward: Any = None, action_mask: Any = None) -> Any:
            return self(observation, next(steps), action_mask)

        return act


class FunctionPolicy(MarkovPolicy):
    """A user's function. It gets the observation, then `arguments`, then what else it asks for."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, task: Any = None) -> None:
        self._function, self._arguments = function, arguments
        self._take_terms(function if task is None else task)
        try:
            rest = list(inspect.signature(function).parameters.values())[1 + len(arguments) :]
        except ValueError:  # Some built-in functions have no signature.
            rest = []
        self._names = {parameter.name for parameter in rest} & {"step", "action_mask"}
        self._takes_step_next = bool(rest) and (
            rest[0].default is rest[0].empty
            and rest[0].kind <= rest[0].POSITIONAL_OR_KEYWORD
            and rest[0].name not in self._names
        )

    def __call__(self, observation: Any, step: int = 0, action_mask: Any = None) -> Any:
        named: dict[str, Any] = {"step": step} if "step" in self._names else {}
        if "action_mask" in self._names:  # As int8, which `Space.sample` asks for.
            named["action_mask"] = None if action_mask is None else action_mask.view(np.int8)
        arguments = (*self._arguments, step) if self._takes_step_next else self._arguments
        return self._function(observation, *arguments, **named)


class AlignedPolicy(Policy):
    """A policy on the indices of some states and actions, matched to an environment's by label.

    Where it has no action that the mask allows, it takes the first that is allowed.

    Args:
        env: where it is to act.
        begin: starts an episode on the indices.
        states: the labels of the states.
        actions: the labels of the actions.
        task: has the `gamma`, `horizon` and `objectives` that it was planned for.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        begin: Callable[[], IndexActor],
        states: Sequence[Any],
        actions: Sequence[Any],
        task: Any,
    ) -> None:
        self._take_terms(task)
        self._begin, self._moves = begin, Index.of_actions(env.action_space)
        self._signs = reward_signs(env, self.objectives)
        own = declared(env, "model")  # Only its labels are read.
        self._find = _state_finder(states, env.observation_space, getattr(own, "states", ()))
        positions = _positions("actions", actions, self._moves, getattr(own, "actions", ()))
        self._move_of = {action: move for move, action in enumerate(positions) if action >= 0}
        if len(self._move_of) < len(actions):
            raise _mismatch("actions", actions, env.action_space)

    def begin(self, turn: Turn | None = None) -> Actor:
        choose, steps = self._begin(), count()

        def act(observation: Any, last_reward: Any = None, action_mask: Any = None) -> Any:
            step = next(steps)
            paid = None if last_reward is None or not step else np.ravel(last_reward) * self._signs
            move = self._move_of.get(choose(self._find(observation), step, paid), 0)
            return self._moves[allowed_or_first(move, action_mask)]

        return act


def allowed_or_first(action: int, allowed: Bools | None) -> int:
    """The one fallback of every policy: the first allowed action, in place of a forbidden one."""
    return action if allowed is None or allowed[action] else int(allowed.argmax())


def reward_signs(env: gym.Env[Any, Any], objectives: Sequence[str] | None) -> Floats:
    """What turns the rewards of `env` into a model's: `TabularEnv` pays a cost as "-cost"."""
    ours = objectives or getattr(declared(env, "model"), "objectives", ())
    theirs = declared(env, "objectives")
    if not isinstance(theirs, list | tuple) or len(theirs) != len(ours):
        return np.ones(1)
    return np.array([-1.0 if b == f"-{a}" else 1.0 for a, b in zip(ours, theirs, strict=True)])


def as_policy(
    env: gym.Env[Any, Any],
    policy: Any,
    *,
    preference: ArrayLike | None = None,
    seed: int | None = None,
) -> Policy:
    """Anything that can act, as a `Policy` for an environment.

    Args:
        env: the environment. Its spaces and names are read, and it is not stepped.
        policy: a `Policy`, a table of actions or probabilities, a `Mixture`, a `MemoryPolicy`, a
            solution, an agent, or a function of the observation, which may also take `step` and
            `action_mask`.
        preference: the weights that an agent is to act for.
        seed: fixes the draws of a mixture, or of a table of probabilities.

    Returns:
        The policy. In a state that its model never met, it takes the first allowed action.

    Raises:
        TypeError: `policy` is none of these.
        ValueError: it does not fit `env`, or is an agent and has no `preference`.
    """
    is_agent = hasattr(policy, "act")
    if is_agent and preference is None:
        raise ValueError("an agent needs weights to act for; give preference=w")
    if preference is not None and not is_agent:
        raise ValueError("preference is for an agent, and a policy has its own; leave it out")
    if is_agent and not type(policy).act.__module__.startswith("morl_agents."):
        return FunctionPolicy(policy.act, preference, task=policy)
    if is_agent:  # Our own `act` only asks this policy.
        policy = policy.policy(preference)
    if isinstance(policy, Policy):
        return policy._for_env(env)
    if callable(policy):
        return FunctionPolicy(policy)
    if isinstance(policy, Front):
        raise TypeError("policy is a whole front; give one of its policies, front.policies[i]")

    plan = getattr(policy, "policy", policy)  # A solution stands for its policy.
    if isinstance(plan, MemoryPolicy):
        return AlignedPolicy(env, plan.begin, plan.model.states, plan.model.actions, plan.model)
    # A stream of its own, since the environment may be given the same seed.
    seed = None if seed is None else checks.whole_number("seed", seed, 0)
    rng = np.random.default_rng(seed).spawn(1)[0]
    if hasattr(plan, "policies"):  # A `Mixture`, or what `read_policy` gave.
        return _mixture_of_tables(env, list(plan.policies), plan.weights, rng)
    return _mixture_of_tables(env, [plan], None, rng)


def _mixture_of_tables(
    env: gym.Env[Any, Any], tables: list[Any], chances: Floats | None, rng: np.random.Generator
) -> Policy:
    if np.asarray(tables[0]).dtype.kind not in "iuf":
        raise TypeError(
            "policy must be a table of actions or probabilities, a Mixture, a MemoryPolicy, an "
            f"agent or a function of the observation, not {type(tables[0]).__name__}"
        )
    if (model := getattr(tables[0], "model", None)) is not None:
        states, actions = model.states, model.actions
    elif isinstance(env.observation_space, gym.spaces.Discrete):
        states = range(env.observation_space.n)
        actions = range(len(Index.of_actions(env.action_space)))
    else:
        raise TypeError(
            "policy is a bare table, and only Discrete observations number its rows; give a "
            "policy as solve or a front returned it, or a function of the observation"
        )
    shape = len(states), len(actions)
    actors = [_table_actor(np.asarray(table), shape, model, rng) for table in tables]
    return AlignedPolicy(
        env, lambda: actors[rng.choice(len(actors), p=chances)], states, actions, model
    )


def _table_actor(
    table: NDArray[Any], shape: tuple[int, int], model: MOMDP | None, rng: np.random.Generator
) -> IndexActor:
    """Check a table of actions or of probabilities, and give the function that reads it."""
    is_random = table.dtype.kind == "f"
    row_shape = shape if is_random else shape[:1]
    by_step = table.shape[1:] == row_shape
    fits_horizon = by_step and (model is None or len(table) == model.horizon)
    if table.shape != row_shape and not fits_horizon:
        raise ValueError(
            f"policy has shape {table.shape} and type {table.dtype}; give one policy, as integer "
            f"actions {shape[:1]} or probabilities {shape}, or those for each step of a horizon"
        )

    def act(state: int, step: int, last_reward: Floats | None) -> int:
        if by_step and step >= len(table):
            raise ValueError(f"policy has only {len(table)} steps; give horizon={len(table)}")
        if state < 0 or (model is not None and model.terminal[state]):
            return -1
        entry = table[step, state] if by_step else table[state]
        if is_random and abs(entry.sum() - 1) <= SUM_TOLERANCE and entry.min() >= 0:
            return int(entry.cumsum().searchsorted(rng.random() * entry.sum(), side="right"))
        if not is_random and 0 <= entry < shape[1]:
            return int(entry)
        raise ValueError(
            f"policy has {entry.tolist()} for state {state}; give an action from 0 to "
            f"{shape[1] - 1}, or probabilities that are at least 0 and sum to 1"
        )

    return act


def _state_finder(
    states: Sequence[Any], space: gym.Space[Any], env_names: Sequence[Any]
) -> Callable[[Any], int]:
    """A function from an observation to its index in `states`, or to -1 if it is not there."""
    if hasattr(states, "nearest"):  # Points of a continuous space stand for those around them.
        return states.nearest  # type: ignore[no-any-return]
    points = Index.of_observations(space)
    if points.fixed:
        positions = _positions("states", states, points, env_names)
        return lambda observation: positions[points.find(observation)]
    if isinstance(states, Index) and states.form == points.form:
        return states.find
    known = {}
    if not isinstance(states, range):
        known = {points.checked_key(x): i for i, x in enumerate(states) if _is_point(x, points)}
    if not known:
        raise _mismatch("states", states, space)
    return lambda observation: known.get(points.key_of(observation), -1)


def _is_point(label: Any, points: Index) -> bool:
    try:
        points.checked_key(label)
    except ValueError:
        return False
    return True


def _positions(
    kind: str, labels: Sequence[Any], points: Index, env_names: Sequence[Any]
) -> Sequence[int]:
    """Where each point of a listed space is among `labels`: by name, or else by order.

    `env_names` are the environment's own labels for the points, if it has any.
    """
    if not isinstance(labels, range) and labels is not env_names:
        texts = {label_text(label): i for i, label in enumerate(labels)}
        for names in (env_names, points):
            found = [texts.get(label_text(name), -1) for name in names]
            # A table may add labels of its own, such as one for the end of an episode.
            if len(names) == len(points) and 2 * sum(i >= 0 for i in found) > len(labels):
                return found
    if len(labels) != len(points):
        raise _mismatch(kind, labels, f"its {len(points):,} {kind}")
    return range(len(points))


def _mismatch(kind: str, labels: Sequence[Any], theirs: object) -> ValueError:
    shown = listing([label_text(labels[i]) for i in range(min(3, len(labels)))])
    return ValueError(
        f"the policy is for {len(labels):,} {kind} ({shown}, ...), and env does not have those "
        f"among {theirs}; give the environment that its model came from, or TabularEnv(model)"
    )
