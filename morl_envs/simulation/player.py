"""Any policy, mixture or agent, behind one way of asking for the next action."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs.model.index import Index
from morl_envs.model.outcomes import SUM_TOLERANCE
from morl_envs.planning.constrained.mixture import Mixture
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.memory_policy import MemoryPolicy
from morl_envs.simulation.numbering import action_numbers, state_finder
from morl_envs.wrappers.declarations import check_env, declared

Chooser = Callable[[Any, int, Any, Any], Any]
"""One episode's actions, from the observation, the step, the last reward and the action mask."""
IndexChooser = Callable[[int, int, Floats | None], int]
"""The same by the model's indices, with no mask. The action is -1 where none is known."""


class Player:
    """Plays a policy in a loop of your own, on an environment's own observations and actions.

    In a state that the policy's model never met, it takes the first allowed action.

    Args:
        env: the environment. The player reads its spaces and names, and never steps it.
        policy: anything that `rollout` takes.
        preference: the weights that an agent is to act for.
        seed: fixes the draws of a mixture, or of a table of probabilities.

    Attributes:
        gamma, horizon: those of the policy's model or agent, or None.

    Raises:
        TypeError: if `policy` is no policy.
        ValueError: if it does not fit `env`, or is an agent and has no `preference`.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        policy: Any,
        *,
        preference: ArrayLike | None = None,
        seed: int | None = None,
    ) -> None:
        check_env(env)
        # A stream of its own, since the environment may be given the same seed.
        seed = None if seed is None else checks.whole_number("seed", seed, 0)
        self._rng = np.random.default_rng(seed).spawn(1)[0]
        self._env = env
        if hasattr(policy, "act") != (preference is not None):
            raise ValueError(
                "preference is for an agent, and a policy has its own; leave it out"
                if preference is not None
                else "an agent needs weights to act for; give preference=w"
            )
        if isinstance(policy, Front):
            raise TypeError("policy is a whole front; give one of its policies, front.policies[i]")
        if preference is None and not callable(policy):
            policy = getattr(policy, "policy", policy)  # A solution stands for its policy.

        terms = policy
        if preference is not None or callable(policy):
            choose = _calling(policy if preference is None else policy.act, preference)
            self._begin: Callable[[], Chooser] = lambda: choose
        else:
            terms = getattr(
                policy.policies if isinstance(policy, Mixture) else policy, "model", None
            )
            self._begin = self._planned(policy, terms)
        self.gamma: float | None = getattr(terms, "gamma", None)
        self.horizon: int | None = getattr(terms, "horizon", None)
        self._signs = _undoing_negation(env, getattr(terms, "objectives", ()))
        self.reset()

    def reset(self) -> None:
        """Start a new episode: forget the last one, and draw from a mixture again."""
        self._choose, self._step = self._begin(), 0

    def act(self, observation: Any, reward: Any = None, action_mask: Any = None) -> Any:
        """The next action.

        Args:
            observation: what `reset` or the last `step` showed.
            reward: what the last `step` paid. Policies that remember it need it.
            action_mask: the `action_mask` of the info, if there is one.

        Returns:
            An action of the environment's own space.
        """
        last = None if reward is None or not self._step else self.in_own_signs(reward)
        self._step += 1
        return self._choose(observation, self._step - 1, last, action_mask)

    def in_own_signs(self, reward: Any) -> Floats:
        """An environment's reward as the policy's model counts it: `TabularEnv` negates costs."""
        signed: Floats = np.asarray(reward, np.float64).ravel() * self._signs
        return signed

    def _planned(self, policy: Any, model: Any) -> Callable[[], Chooser]:
        """How to begin an episode of a policy that is given by states' and actions' indices."""
        env, moves = self._env, Index.of_actions(self._env.action_space)
        own = declared(env, "model")
        if model is not None:
            states, actions = model.states, model.actions
        elif isinstance(env.observation_space, gym.spaces.Discrete):
            states, actions = range(env.observation_space.n), range(len(moves))
        else:
            raise TypeError(
                "policy is a bare table, and only Discrete observations number its rows; give a "
                "policy as solve or a front returned it, or a function of the observation"
            )
        find = state_finder(states, env.observation_space, getattr(own, "states", ()))
        numbers = action_numbers(actions, env.action_space, getattr(own, "actions", ()))
        needs_reward = getattr(policy, "remembers", None) == "return so far"

        def choose(act: IndexChooser, observation: Any, step: int, reward: Any, mask: Any) -> Any:
            if needs_reward and step and reward is None:
                raise ValueError("this policy remembers its return; give act the last reward")
            action = act(find(observation), step, reward)
            number = numbers[action] if action >= 0 else 0
            if mask is not None and not mask[number]:
                number = int(np.argmax(mask))
            return moves[number]

        if isinstance(policy, MemoryPolicy):
            return lambda: partial(choose, policy.begin())
        mixed = isinstance(policy, Mixture)
        tables = [
            _looking_up(table, (len(states), len(actions)), model, self._rng)
            for table in (policy.policies if mixed else [policy])
        ]
        chances = policy.weights if mixed else None
        return lambda: partial(choose, tables[self._rng.choice(len(tables), p=chances)])


def _calling(function: Callable[..., Any], preference: ArrayLike | None) -> Chooser:
    """Call a function, or an agent's `act`, with the step and the mask if it takes them."""
    given = () if preference is None else (preference,)
    try:
        parameters = list(inspect.signature(function).parameters.values())[1 + len(given) :]
    except ValueError:  # Some built-in functions have no signature.
        parameters = []
    names = {parameter.name for parameter in parameters} & {"step", "action_mask"}
    step_by_position = any(
        p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD and p.name not in names
        for p in parameters[:1]
    )

    def choose(observation: Any, step: int, reward: Any, mask: Any) -> Any:
        named = {name: step if name == "step" else mask for name in names}
        return function(observation, *given, *[step] * step_by_position, **named)

    return choose


def _looking_up(
    policy: Any, shape: tuple[int, int], model: Any, rng: np.random.Generator
) -> IndexChooser:
    """Check a table of actions or of probabilities, and give the function that reads it."""
    table = np.asarray(policy)
    if table.dtype.kind not in "iuf":
        raise TypeError(
            "policy must be a table of actions or probabilities, a Mixture, a MemoryPolicy, an "
            f"agent or a function of the observation, not {type(policy).__name__}"
        )
    random = table.dtype.kind == "f"
    row_shape = shape if random else shape[:1]
    by_step = table.shape[1:] == row_shape
    if table.shape != row_shape and not (
        by_step and (model is None or len(table) == model.horizon)
    ):
        raise ValueError(
            f"policy has shape {table.shape} and type {table.dtype}; give one policy, as integer "
            f"actions {shape[:1]} or probabilities {shape}, or those for each step of a horizon"
        )

    def act(state: int, step: int, reward: Floats | None) -> int:
        if by_step and step >= len(table):
            raise ValueError(f"policy has only {len(table)} steps; give horizon={len(table)}")
        if state < 0:
            return -1
        entry = table[step, state] if by_step else table[state]
        if random and abs(entry.sum() - 1) <= SUM_TOLERANCE and entry.min() >= 0:
            return int(entry.cumsum().searchsorted(rng.random() * entry.sum(), side="right"))
        if not random and 0 <= entry < shape[1]:
            return int(entry)
        raise ValueError(
            f"policy has {entry.tolist()} for state {state}; give an action from 0 to "
            f"{shape[1] - 1}, or probabilities that are at least 0 and sum to 1"
        )

    return act


def _undoing_negation(env: gym.Env[Any, Any], objectives: tuple[str, ...]) -> Floats | float:
    """-1 for each objective that the environment pays negated, under the name "-name"."""
    theirs = declared(env, "objectives")
    if not objectives or not isinstance(theirs, list | tuple) or len(theirs) != len(objectives):
        return 1.0
    return np.where([f"-{a}" == b for a, b in zip(objectives, theirs, strict=True)], -1.0, 1.0)
