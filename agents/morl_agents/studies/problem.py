"""An environment of a spec, with the one problem that all agents on it are to solve."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from morl_agents.studies.spec import EnvironmentSpec
from morl_envs._support.arrays import Bools
from morl_envs._support.errors import SimulationError, TooLargeError
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.solving import planner_for
from morl_envs.simulation.generative import GenerativeModel, plain_tabular_env
from morl_envs.simulation.probing import count_objectives, require_finite
from morl_envs.wrappers.declarations import own_horizon, task_of
from morl_envs.wrappers.stack import time_limit

# The first samples find the states, and show whether anything is random and so needs more.
_FIRST_SAMPLES = 64
_SAMPLE_BUDGET = 400_000
_MOST_SAMPLES = 10_000
# Larger than any run's seed, so that no agent is scored on the very steps that it learned from.
SCORING_SEED = 2**32
_NEGLIGIBLE_DISCOUNT = 0.01
_LONGEST_EPISODE = 10_000


@dataclass(frozen=True)
class Problem:
    recipe: EnvSpec
    """As it is registered. A made environment's `spec` also lists wrappers that it cannot redo."""
    arguments: dict[str, Any]
    objectives: tuple[str, ...]
    n_actions: int
    finite: bool
    gamma: float
    horizon: int | None
    """None where the problem is a discounted one."""
    episode_limit: int
    """The most steps in a training episode."""
    sources: dict[str, str]
    """Where each of "gamma", "horizon", "start" and "objectives" came from."""
    model: MOMDP | None = None
    """What scores are computed on; None where they come from episodes."""
    samples: int | None = None
    """How many samples of each pair the model was estimated from; None for the true model."""
    observations: Sequence[Any] = ()
    """What the environment shows in each of the model's states."""

    @property
    def n_objectives(self) -> int:
        return len(self.objectives)

    @property
    def deterministic(self) -> bool:
        return self.model is not None and is_deterministic(self.model)

    def make_env(self) -> gym.Env[Any, Any]:
        env = _make(self.recipe, self.arguments)
        if not env.unwrapped.has_wrapper_attr("reward_space"):
            # Agents in MO-Gymnasium's style look for it there, and scalar environments have none.
            shape = (self.n_objectives,)
            env.unwrapped.reward_space = gym.spaces.Box(-np.inf, np.inf, shape)  # type: ignore[attr-defined]
        if time_limit(env) == self.episode_limit:
            return env
        return gym.wrappers.TimeLimit(env, self.episode_limit)


def make_environment(entry: EnvironmentSpec) -> gym.Env[Any, Any]:
    """The entry's environment, after the checks that take no time."""
    import mo_gymnasium  # noqa: F401  Importing it registers its ids.

    try:
        env = _make(entry.id, _arguments(entry))
    except gym.error.UnregisteredEnv as error:
        raise ValueError(f"{error} `morl list` shows the ids") from None
    except (gym.error.Error, AssertionError, LookupError) as error:
        raise ValueError(f"it cannot be made ({error}); check its id and arguments") from None
    if not isinstance(env.action_space, gym.spaces.Discrete) or env.action_space.start:
        raise TypeError(f"its actions are {env.action_space}; use Discrete actions from 0")
    n_objectives = count_objectives(env)
    for key, given, count in (
        ("objectives", entry.objectives, n_objectives),
        ("reference", entry.reference, n_objectives),
        ("actions", entry.actions, env.action_space.n),
    ):
        if given is not None and len(given) != count:
            raise ValueError(f"{key} has {len(given)} entries; give {count}")
    return env


def define_problem(entry: EnvironmentSpec, env: gym.Env[Any, Any]) -> Problem:
    """Choose the discount, the horizon and the model that scores are computed on, if any."""
    tabular = plain_tabular_env(env)
    own_limit = min(filter(None, (time_limit(env), own_horizon(env))), default=None)
    if own_limit and (entry.horizon or 0) > own_limit:
        raise ValueError(
            f"horizon is {entry.horizon}, but its episodes end after {own_limit} steps; lower it"
        )
    task = task_of(env, count_objectives(env), entry.gamma, entry.horizon)
    model, samples = None, None
    observations: Sequence[Any] = ()
    finite = _has_finite_observations(env)
    if _is_scored_on_model(entry, finite):
        if tabular:
            model, observations = tabular.model, range(tabular.model.n_states)
        else:
            model, samples = _sampled_model(env, entry.samples, task.gamma)
            observations = list(model.states)
    limit = min(filter(None, (task.horizon, own_limit)), default=None)
    limit = limit or _natural_limit(model, task.gamma)
    # Undiscounted, a policy that never ends has no finite return, so the limit joins the problem.
    horizon = limit if task.horizon or task.gamma == 1 else None
    if model is not None and (model.gamma, model.horizon) != (task.gamma, horizon):
        model = model.replace(gamma=task.gamma, horizon=horizon)
    sources = {key: "the spec" if text == "given" else text for key, text in task.sources.items()}
    sources["start"] = "the environment's " + ("model" if tabular and model else "resets")
    if horizon != task.horizon:
        sources["horizon"] = "the longest episode"
    assert env.unwrapped.spec is not None, "gym.make gives every environment a spec"
    assert isinstance(env.action_space, gym.spaces.Discrete), "make_environment refuses others"
    return Problem(
        recipe=gym.spec(env.unwrapped.spec.id),
        arguments=_arguments(entry),
        objectives=task.objectives,
        n_actions=int(env.action_space.n),
        finite=finite,
        gamma=task.gamma,
        horizon=horizon,
        episode_limit=limit,
        sources=sources,
        model=model,
        samples=samples,
        observations=observations,
    )


def steps_until(gamma: float, discount: float) -> int:
    """The first step whose discount is at most `discount`, for a gamma below 1."""
    return math.ceil(math.log(discount, gamma)) if gamma else 1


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


def _has_finite_observations(env: gym.Env[Any, Any]) -> bool:
    try:
        require_finite(env)
    except ValueError:
        return False
    return True


def _is_scored_on_model(entry: EnvironmentSpec, finite: bool) -> bool:
    if not finite and (entry.score_on == "model" or entry.show_step):
        key = "show_step" if entry.show_step else "score_on"
        raise ValueError(f"its observations are continuous; remove {key}")
    on_model = finite and entry.score_on != "episodes"
    if on_model and entry.preferences:
        raise ValueError('preferences is for score_on = "episodes"; add that, or remove it')
    if entry.samples and not on_model:
        raise ValueError("samples is for scoring on a model; give episodes instead")
    return on_model


def _arguments(entry: EnvironmentSpec) -> dict[str, Any]:
    """Those of `gym.make`. A horizon replaces the registered time limit."""
    arguments = {"disable_env_checker": True, **entry.arguments}
    if entry.horizon is not None:
        if entry.id.startswith("morl_envs/"):
            arguments.setdefault("horizon", entry.horizon)
        arguments["max_episode_steps"] = entry.horizon
    elif isinstance(arguments.get("horizon"), int):
        arguments.setdefault("max_episode_steps", arguments["horizon"])
    return arguments


def _make(recipe: str | EnvSpec, arguments: dict[str, Any]) -> gym.Env[Any, Any]:
    with warnings.catch_warnings():
        # MO-Gymnasium's own reward spaces set this off, once for every run.
        warnings.filterwarnings("ignore", ".*precision lowered by casting")
        return gym.make(recipe, **arguments)


def _sampled_model(env: gym.Env[Any, Any], samples: int | None, gamma: float) -> tuple[MOMDP, int]:
    def estimate(count: int) -> tuple[MOMDP, int]:
        try:
            return GenerativeModel(env, SCORING_SEED).estimate(samples=count, gamma=gamma), count
        except (TooLargeError, SimulationError) as error:
            cure = 'To do without a model, add score_on = "episodes"'
            raise ValueError(f"{error}. {cure}") from error

    model, count = estimate(samples or _FIRST_SAMPLES)
    affordable = min(_SAMPLE_BUDGET // int(model.playable.sum()), _MOST_SAMPLES)
    if samples or is_deterministic(model) or affordable <= count:
        return model, count
    return estimate(affordable)


def _natural_limit(model: MOMDP | None, gamma: float) -> int:
    """The longest possible episode, or the steps after which the discount leaves 1%."""
    effective = steps_until(gamma, _NEGLIGIBLE_DISCOUNT) if gamma < 1 else _LONGEST_EPISODE
    if model is not None:
        longest = int(live_states(model, min(effective, model.n_states + 1)).any(axis=1).sum())
        if longest <= model.n_states:
            return max(1, longest)
    if gamma == 1:
        raise ValueError(
            "gamma is 1, and its episodes need not end; give a horizon, or a gamma below 1"
        )
    return effective
