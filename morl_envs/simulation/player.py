"""Any policy, mixture or agent, behind one way of asking for the next action."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats
from morl_envs.counts.experience import Experience
from morl_envs.model.index import Index
from morl_envs.model.outcomes import SUM_TOLERANCE
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.memory_policy import MemoryPolicy
from morl_envs.simulation.numbering import Chooser, IndexChooser, translator
from morl_envs.wrappers.declarations import check_env, declared


class Player:
    """Plays a policy in a loop of your own, on an environment's own observations and actions.

    In a state that the policy's model never met, it takes the first allowed action.

    Args:
        env: the environment. The player reads its spaces and names, and never steps it.
        policy: anything that `rollout` takes.
        preference: the weights that an agent is to act for.
        seed: fixes the draws of a mixture, or of a table of probabilities.

    Attributes:
        gamma: that of the policy's model or agent, or None.
        horizon: likewise.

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
        rng = np.random.default_rng(seed).spawn(1)[0]
        if isinstance(policy, Front):
            raise TypeError("policy is a whole front; give one of its policies, front.policies[i]")
        is_agent = hasattr(policy, "act")
        if is_agent and preference is None:
            raise ValueError("an agent needs weights to act for; give preference=w")
        if preference is not None and not is_agent:
            raise ValueError("preference is for an agent, and a policy has its own; leave it out")

        if is_agent or callable(policy):
            self._begin, task = _from_function(env, policy, preference), policy
        else:  # A solution stands for its policy.
            self._begin, task = _from_plan(env, getattr(policy, "policy", policy), rng)
        self.gamma: float | None = getattr(task, "gamma", None)
        self.horizon: int | None = getattr(task, "horizon", None)
        self._negated = _negated_objectives(env, getattr(task, "objectives", None))
        self.reset()

    def reset(self) -> None:
        """Start a new episode: forget the last one, and draw from a mixture again."""
        self._choose, self._step = self._begin(), 0

    def act(self, observation: Any, reward: Any = None, action_mask: Any = None) -> Any:
        """The next action.

        Args:
            observation: what `reset` or the last `step` showed.
            reward: what the last `step` gave. Policies that remember it need it.
            action_mask: the `action_mask` of the info, if there is one.

        Returns:
            An action of the environment's own space.
        """
        last = None if reward is None or not self._step else self.in_own_signs(reward)
        self._step += 1
        return self._choose(observation, self._step - 1, last, action_mask)

    def in_own_signs(self, reward: Any) -> Floats:
        """An environment's reward as the policy's model counts it: `TabularEnv` negates costs."""
        values = np.array(reward, np.float64).ravel()
        if len(values) == len(self._negated):
            values[self._negated] *= -1
        return values


def _from_function(
    env: gym.Env[Any, Any], policy: Any, preference: ArrayLike | None
) -> Callable[[], Chooser]:
    """Call a function, or an agent's `act`, with the step and the mask if it takes them."""
    function, given = (policy, ()) if preference is None else (policy.act, (preference,))
    try:
        parameters = list(inspect.signature(function).parameters.values())[1 + len(given) :]
    except ValueError:  # Some built-in functions have no signature.
        parameters = []
    names = {parameter.name for parameter in parameters} & {"step", "action_mask"}
    step_by_position = any(
        p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD and p.name not in names
        for p in parameters[:1]
    )

    def choose(observation: Any, step: int, reward: Any, mask: Any = None) -> Any:
        named = {name: step if name == "step" else mask for name in names}
        return function(observation, *given, *[step] * step_by_position, **named)

    seen = getattr(policy, "experience", None)
    if not isinstance(seen, Experience) or seen.states.form["kind"] != "label":
        return lambda: choose

    def by_label(state: int, step: int, reward: Floats | None) -> int:
        """What was fitted to a log speaks in the log's labels."""
        return seen.actions.find(choose(seen.states[state], step, None)) if state >= 0 else -1

    translate = translator(env, seen.states, seen.actions)
    return lambda: translate(by_label)


def _from_plan(
    env: gym.Env[Any, Any], policy: Any, rng: np.random.Generator
) -> tuple[Callable[[], Chooser], Any]:
    """How to begin an episode of a table, a mixture or a memory policy; and its model."""
    if isinstance(policy, MemoryPolicy):
        translate = translator(env, policy.model.states, policy.model.actions)
        return lambda: translate(policy.begin()), policy.model
    tables, chances = getattr(policy, "policies", [policy]), getattr(policy, "weights", None)
    if np.asarray(tables[0]).dtype.kind not in "iuf":
        raise TypeError(
            "policy must be a table of actions or probabilities, a Mixture, a MemoryPolicy, an "
            f"agent or a function of the observation, not {type(policy).__name__}"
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
    translate, shape = translator(env, states, actions), (len(states), len(actions))
    choosers = [translate(_looking_up(np.asarray(table), shape, model, rng)) for table in tables]
    return lambda: choosers[rng.choice(len(choosers), p=chances)], model


def _looking_up(
    table: NDArray[Any], shape: tuple[int, int], model: Any, rng: np.random.Generator
) -> IndexChooser:
    """Check a table of actions or of probabilities, and give the function that reads it."""
    random = table.dtype.kind == "f"
    row_shape = shape if random else shape[:1]
    by_step = table.shape[1:] == row_shape
    fits_horizon = by_step and (model is None or len(table) == model.horizon)
    if table.shape != row_shape and not fits_horizon:
        raise ValueError(
            f"policy has shape {table.shape} and type {table.dtype}; give one policy, as integer "
            f"actions {shape[:1]} or probabilities {shape}, or those for each step of a horizon"
        )

    def act(state: int, step: int, reward: Floats | None) -> int:
        if by_step and step >= len(table):
            raise ValueError(f"policy has only {len(table)} steps; give horizon={len(table)}")
        if state < 0 or (model is not None and model.terminal[state]):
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


def _negated_objectives(env: gym.Env[Any, Any], ours: Sequence[str] | None) -> Bools:
    """The objectives that the environment pays negated, under the name "-name"."""
    ours = ours or getattr(declared(env, "model"), "objectives", ())
    theirs = declared(env, "objectives")
    if not isinstance(theirs, list | tuple) or len(theirs) != len(ours):
        return np.zeros(0, np.bool_)
    return np.array([f"-{a}" == b for a, b in zip(ours, theirs, strict=True)], np.bool_)
