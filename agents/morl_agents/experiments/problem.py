"""An environment of a spec, with the one problem that all agents on it are to solve."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from morl_agents.experiments.spec import EnvironmentSpec
from morl_envs._support.arrays import Bools
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.solving import planner_for
from morl_envs.simulation.generative import GenerativeModel, plain_tabular_env
from morl_envs.wrappers.declarations import declared, name_objectives, task_of

# The first samples find the states, and show whether anything is random and so needs more.
_FIRST_SAMPLES = 64
_SAMPLE_BUDGET = 400_000
_MOST_SAMPLES = 10_000
# Larger than any run's seed, so that no agent is scored on the samples that it learned from.
_MODEL_SEED = 2**32
_NEGLIGIBLE_DISCOUNT = 0.01
_LONGEST_EPISODE = 10_000


@dataclass(frozen=True)
class Problem:
    recipe: EnvSpec
    model: MOMDP
    """What scores are computed on. Its horizon is None where the problem is a discounted one."""
    samples: int | None
    """How many samples of each pair the model was estimated from; None for the true model."""
    episode_limit: int
    """The most steps in a training episode."""
    observations: Sequence[Any]
    """What the environment shows in each of the model's states."""

    def make_env(self) -> gym.Env[Any, Any]:
        env = _make(self.recipe, max_episode_steps=self.episode_limit)
        if not env.unwrapped.has_wrapper_attr("reward_space"):
            # morl-baselines looks for it there, and Gymnasium's scalar environments have none.
            shape = (self.model.n_objectives,)
            env.unwrapped.reward_space = gym.spaces.Box(-np.inf, np.inf, shape)  # type: ignore[attr-defined]
        return env


def make_environment(entry: EnvironmentSpec) -> gym.Env[Any, Any]:
    """The entry's environment, after the checks that take no time."""
    import mo_gymnasium  # noqa: F401  Importing it registers its ids.

    arguments = dict(entry.arguments)
    if entry.horizon is not None:
        if entry.id.startswith("morl_envs/"):
            arguments.setdefault("horizon", entry.horizon)
        arguments["max_episode_steps"] = entry.horizon
    elif isinstance(arguments.get("horizon"), int):
        arguments.setdefault("max_episode_steps", arguments["horizon"])
    try:
        env = _make(entry.id, **{"disable_env_checker": True, **arguments})
    except gym.error.UnregisteredEnv as error:
        raise ValueError(f"{error} `morl list` shows the ids") from None
    except (gym.error.Error, AssertionError, LookupError) as error:
        raise ValueError(f"it cannot be made ({error}); check its id and arguments") from None
    if not isinstance(env.action_space, gym.spaces.Discrete) or env.action_space.start:
        raise TypeError(f"its actions are {env.action_space}; use Discrete actions from 0")
    rewards = declared(env, "reward_space")
    n_objectives = rewards.shape[0] if rewards else 1
    for key, given, count in (
        ("objectives", entry.objectives, n_objectives),
        ("reference", entry.reference, n_objectives),
        ("actions", entry.actions, env.action_space.n),
    ):
        if given is not None and len(given) != count:
            raise ValueError(f"{key} has {len(given)} entries; give {count}")
    return env


def define_problem(entry: EnvironmentSpec, env: gym.Env[Any, Any]) -> Problem:
    """Choose the discount, the horizon and the model that scores are computed on."""
    assert env.spec is not None, "gym.make gives every environment a spec"
    tabular = plain_tabular_env(env)
    own = tabular.model if tabular else None
    if own and own.horizon and (entry.horizon or 0) > own.horizon:
        raise ValueError(
            f"horizon is {entry.horizon}, but its episodes end after {own.horizon} steps; lower it"
        )
    gamma, horizon, *_ = task_of(env, 1, entry.gamma, entry.horizon)
    model, samples = (own, None) if own else _sampled_model(env, entry.samples, gamma)
    limit = min(filter(None, (horizon, env.spec.max_episode_steps)), default=None)
    limit = limit or _natural_limit(model, gamma)
    # Undiscounted, a policy that never ends has no finite return, so the limit joins the problem.
    if horizon or gamma == 1:
        horizon = limit
    if (model.gamma, model.horizon) != (gamma, horizon):
        model = model.replace(gamma=gamma, horizon=horizon)
    observations = range(model.n_states) if own else list(model.states)
    return Problem(env.spec, model, samples, limit, observations)


def live_states(model: MOMDP, steps: int) -> Bools:
    """(steps, S): where some policy can be after each number of steps, with the episode going."""
    continuation = planner_for(model).continuation.T
    live = np.zeros((steps, model.n_states), np.bool_)
    here = (model.initial > 0) & ~model.terminal
    for step in range(steps):
        if not here.any():
            break
        live[step] = here
        here = continuation @ np.append(np.repeat(here, model.n_actions), 0.0) > 0
    return live


def is_deterministic(model: MOMDP) -> bool:
    one_outcome = np.diff(model.outcomes.offsets).max() <= 1
    return bool(one_outcome and np.count_nonzero(model.initial) == 1)


def _make(recipe: str | EnvSpec, **arguments: Any) -> gym.Env[Any, Any]:
    with warnings.catch_warnings():
        # MO-Gymnasium's own reward spaces set this off, once for every run.
        warnings.filterwarnings("ignore", ".*precision lowered by casting")
        env = gym.make(recipe, **arguments)
    name_objectives(env)
    return env


def _sampled_model(env: gym.Env[Any, Any], samples: int | None, gamma: float) -> tuple[MOMDP, int]:
    def estimate(count: int) -> tuple[MOMDP, int]:
        return GenerativeModel(env, seed=_MODEL_SEED).estimate(samples=count, gamma=gamma), count

    model, count = estimate(samples or _FIRST_SAMPLES)
    affordable = min(_SAMPLE_BUDGET // int(model.playable.sum()), _MOST_SAMPLES)
    if samples or is_deterministic(model) or affordable <= count:
        return model, count
    return estimate(affordable)


def _natural_limit(model: MOMDP, gamma: float) -> int:
    """The longest possible episode, or the steps after which the discount leaves 1%."""
    effective = _LONGEST_EPISODE
    if gamma < 1:
        effective = math.ceil(math.log(_NEGLIGIBLE_DISCOUNT, gamma)) if gamma else 1
    longest = int(live_states(model, min(effective, model.n_states + 1)).any(axis=1).sum())
    if longest <= model.n_states:
        return max(1, longest)
    if gamma == 1:
        raise ValueError(
            "gamma is 1, and its episodes need not end; give a horizon, or a gamma below 1"
        )
    return effective
