"""An environment of a spec, with the one problem that all agents on it are to solve."""

import math
import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from scipy import sparse

from morl_agents.studies.spec import EnvironmentSpec
from morl_envs._support.errors import SimulationError, TooLargeError
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.fronts.coverage import coverage_set
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.pareto.search import pareto_front
from morl_envs.simulation.generative import GenerativeModel, plain_tabular_env
from morl_envs.simulation.probing import count_objectives, require_finite
from morl_envs.wrappers import stack
from morl_envs.wrappers.declarations import task_of

# Larger than any run's seed, so that no agent is scored on the very steps that it learned from.
SCORING_SEED = 2**32
# The first samples find the states, and show whether anything is random and so needs more.
_FIRST_SAMPLES = 64
_SAMPLE_BUDGET = 400_000
_MOST_SAMPLES = 10_000
_NEGLIGIBLE_DISCOUNT = 0.01
_LONGEST_EPISODE = 10_000
# MO-Gymnasium's environments whose source draws nothing at random, so that samples are exact.
_DETERMINISTIC = ("DeepSeaTreasure", "FruitTreeEnv")
# Resource gathering's one draw: an enemy's cell ends the episode with this chance. The samples
# need only meet both outcomes of each such step, and miss one with a chance of 0.9 ** 160 < 1e-7.
_ENEMY_STRIKES, _SAMPLES_TO_MEET_ENEMIES = 0.1, 160


@dataclass(frozen=True)
class Problem:
    recipe: EnvSpec | str
    """What `gym.make` takes."""
    arguments: dict[str, Any]
    objectives: tuple[str, ...]
    action_space: gym.Space[Any]
    finite: bool
    """Whether the observations and the actions are."""
    gamma: float
    horizon: int | None
    """None where the problem goes on for ever."""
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
        return self.model is not None and _is_deterministic(self.model)

    def make_env(self, limit: int | None = None) -> gym.Env[Any, Any]:
        """The environment, whose episodes end after `limit` steps; by default as in training."""
        limit = limit or self.episode_limit
        env = _make(self.recipe, self.arguments | {"max_episode_steps": limit})
        if not env.unwrapped.has_wrapper_attr("reward_space"):
            # Agents in MO-Gymnasium's style look for it there, and scalar environments have none.
            shape = (self.n_objectives,)
            env.unwrapped.reward_space = gym.spaces.Box(-np.inf, np.inf, shape)  # type: ignore[attr-defined]
        return env


def exact_front(
    env_id: str,
    gamma: float | None = None,
    horizon: float | None = None,
    *,
    pareto: bool = False,
    **arguments: Any,
) -> Front:
    """The optimal front of a finite environment, from its true model and with no sampling error.

    Args:
        env_id: one of this package's environments, any other that is a `TabularEnv`, or
            MO-Gymnasium's deep sea treasure, fruit tree or resource gathering.
        gamma: by default the environment's own, or 0.99.
        horizon: by default its time limit; `math.inf` for none.
        pareto: the Pareto front, and not only the returns that some weighted sum picks.
        **arguments: for `gym.make`.

    Returns:
        The front, whose policies `rollout` plays.

    Raises:
        ValueError: the environment's true model is not known.
    """
    entry = EnvironmentSpec(env_id, arguments=arguments, gamma=gamma, horizon=horizon)
    with closing(make_environment(entry)) as env:
        if not plain_tabular_env(env) and _kind(env) not in (*_DETERMINISTIC, "ResourceGathering"):
            raise ValueError(
                f"the true model of {env_id} is not known; learn a front with ModelBasedEVI, "
                "whose certificate bounds the error"
            )
        model = _define(entry, env, env_id).model
    assert model is not None, "these environments are finite"
    return pareto_front(model) if pareto else coverage_set(model)


def define_problem(entry: EnvironmentSpec, recipe: EnvSpec | None = None) -> Problem:
    """Choose the discount, the horizon and the model that scores are computed on, if any.

    `recipe` stands in for an id that is registered only in another process.
    """
    with closing(make_environment(entry, recipe)) as env:
        return _define(entry, env, recipe or entry.id)


def make_environment(entry: EnvironmentSpec, recipe: EnvSpec | None = None) -> gym.Env[Any, Any]:
    """The entry's environment, after the checks that take no time."""
    try:
        env = _make(recipe or entry.id, _arguments(entry))
    except gym.error.UnregisteredEnv as error:
        raise ValueError(f"{error} `morl list` shows the ids") from None
    except (gym.error.Error, AssertionError, LookupError) as error:
        raise ValueError(f"it cannot be made ({error}); check its id and arguments") from None
    space, n_objectives = env.action_space, count_objectives(env)
    if isinstance(space, gym.spaces.Discrete) and not space.start:
        n_actions = int(space.n)
    elif isinstance(space, gym.spaces.Box) and space.dtype.kind == "f" and len(space.shape) == 1:
        n_actions = space.shape[0]
        if not space.is_bounded():
            raise ValueError(f"its actions are {space}; bound them, by its arguments or a wrapper")
    else:
        raise TypeError(f"its actions are {space}; use Discrete actions from 0, or a flat Box")
    for key, given, count in (
        ("objectives", entry.objectives, n_objectives),
        ("reference", entry.reference, n_objectives),
        ("actions", entry.actions, n_actions),
    ):
        if given is not None and len(given) != count:
            raise ValueError(f"{key} has {len(given)} entries; give {count}")
    return env


def steps_until(gamma: float, discount: float) -> int:
    """The first step whose discount is at most `discount`, for a gamma below 1."""
    return math.ceil(math.log(discount, gamma)) if gamma else 1


def successors(model: MOMDP) -> Any:
    """A sparse (S * A, S), positive where a pair can lead to a state with the episode going on."""
    outcomes = model.outcomes
    goes_on = ~outcomes.terminated & ~model.terminal[outcomes.next_state]
    return sparse.csr_array(
        (outcomes.probability * goes_on, outcomes.next_state, outcomes.offsets),
        shape=(model.n_states * model.n_actions, model.n_states),
    )


def _define(entry: EnvironmentSpec, env: gym.Env[Any, Any], recipe: EnvSpec | str) -> Problem:
    own_limit = stack.time_limit(env)
    if own_limit and entry.horizon and own_limit < entry.horizon < math.inf:
        raise ValueError(
            f"horizon is {entry.horizon}, but its episodes end after {own_limit} steps; lower it"
        )
    task = task_of(env, count_objectives(env), entry.gamma, entry.horizon)
    sources = {key: "the spec" if text == "given" else text for key, text in task.sources.items()}
    sources["start"] = "the environment's resets"
    finite, model, samples = _is_finite(env), None, None
    observations: Sequence[Any] = ()
    if _is_scored_on_model(entry, finite):
        if tabular := plain_tabular_env(env):
            model, observations = tabular.model, range(tabular.model.n_states)
            sources["start"] = "the environment's model"
        else:
            model, samples = _sampled_model(env, entry.samples, task.gamma)
            observations = list(model.states)
    horizon = task.horizon
    if horizon is None and task.gamma == 1:
        # Undiscounted, a policy that never ends would have no finite return.
        horizon, sources["horizon"] = _natural_limit(model, 1), "the longest episode"
    if model is not None and (model.gamma, model.horizon) != (task.gamma, horizon):
        model = model.replace(gamma=task.gamma, horizon=horizon)
    return Problem(
        recipe=recipe,
        arguments=_arguments(entry),
        objectives=task.objectives,
        action_space=env.action_space,
        finite=finite,
        gamma=task.gamma,
        horizon=horizon,
        episode_limit=horizon or own_limit or _natural_limit(model, task.gamma),
        sources=sources,
        model=model,
        samples=samples,
        observations=observations,
    )


def _is_finite(env: gym.Env[Any, Any]) -> bool:
    try:
        require_finite(env)
    except ValueError:
        return False
    return isinstance(env.action_space, gym.spaces.Discrete)


def _is_deterministic(model: MOMDP) -> bool:
    one_outcome = np.diff(model.outcomes.offsets).max() <= 1
    return bool(one_outcome and np.count_nonzero(model.initial) == 1)


def _is_scored_on_model(entry: EnvironmentSpec, finite: bool) -> bool:
    if not finite and (entry.score_on == "model" or entry.show_step):
        key = "show_step" if entry.show_step else "score_on"
        raise ValueError(f"its observations or actions are continuous; remove {key}")
    on_model = finite and entry.score_on != "episodes"
    if on_model and entry.preferences:
        raise ValueError('preferences is for score_on = "episodes"; add that, or remove it')
    if entry.samples and not on_model:
        raise ValueError("samples is for scoring on a model; give episodes instead")
    return on_model


def _arguments(entry: EnvironmentSpec) -> dict[str, Any]:
    """Those of `gym.make`. A horizon replaces the registered time limit."""
    arguments = {"disable_env_checker": True, **entry.arguments}
    if entry.horizon not in (None, math.inf):
        if entry.id.startswith("morl_envs/"):
            arguments.setdefault("horizon", entry.horizon)
        arguments["max_episode_steps"] = entry.horizon
    elif entry.id.startswith("morl_envs/") and isinstance(arguments.get("horizon"), int):
        arguments.setdefault("max_episode_steps", arguments["horizon"])
    return arguments


def _make(recipe: str | EnvSpec, arguments: dict[str, Any]) -> gym.Env[Any, Any]:
    import mo_gymnasium  # noqa: F401  Importing it registers its ids.

    with warnings.catch_warnings():
        # MO-Gymnasium's own reward spaces set this off, once for every run.
        warnings.filterwarnings("ignore", ".*precision lowered by casting")
        return gym.make(recipe, **arguments)


def _kind(env: gym.Env[Any, Any]) -> str | None:
    """The class of one of MO-Gymnasium's environments, if no wrapper changes what it does."""
    *wrappers, inner = stack.layers(env)
    is_theirs = type(inner).__module__.startswith("mo_gymnasium.")
    return type(inner).__name__ if is_theirs and all(map(stack.is_transparent, wrappers)) else None


def _sampled_model(
    env: gym.Env[Any, Any], samples: int | None, gamma: float
) -> tuple[MOMDP, int | None]:
    """A model from the environment's own steps, and its samples of each pair unless it is exact."""

    def estimate(count: int) -> MOMDP:
        try:
            return GenerativeModel(env, SCORING_SEED).estimate(samples=count, gamma=gamma)
        except (TooLargeError, SimulationError) as error:
            cure = 'To do without a model, add score_on = "episodes"'
            raise ValueError(f"{error}. {cure}") from error

    if samples:
        return estimate(samples), samples
    if _kind(env) in _DETERMINISTIC:
        return estimate(2), None
    if _kind(env) == "ResourceGathering":
        return _with_true_chances(estimate(_SAMPLES_TO_MEET_ENEMIES)), None
    model = estimate(_FIRST_SAMPLES)
    affordable = min(_SAMPLE_BUDGET // int(model.playable.sum()), _MOST_SAMPLES)
    if _is_deterministic(model) or affordable <= _FIRST_SAMPLES:
        return model, _FIRST_SAMPLES
    return estimate(affordable), affordable


def _with_true_chances(model: MOMDP) -> MOMDP:
    """Resource gathering's sampled model, with the true chance of each enemy's strike."""
    outcomes, lengths = model.outcomes, np.diff(model.outcomes.offsets)
    meets_enemy = np.repeat(lengths > 1, lengths)
    chances = np.where(outcomes.terminated, _ENEMY_STRIKES, 1 - _ENEMY_STRIKES)
    rewards = np.array(model.rewards)
    rewards[(lengths > 1).reshape(model.allowed.shape)] = [-_ENEMY_STRIKES, 0, 0]
    true = outcomes._replace(probability=np.where(meets_enemy, chances, 1.0), reward=None)
    return model.replace(transitions=true, rewards=rewards)


def _natural_limit(model: MOMDP | None, gamma: float) -> int:
    """The longest possible episode, or the steps after which the discount leaves 1%."""
    effective = steps_until(gamma, _NEGLIGIBLE_DISCOUNT) if gamma < 1 else _LONGEST_EPISODE
    if model is not None:
        leads_to, live = successors(model).T, (model.initial > 0) & ~model.terminal
        for step in range(1, min(effective, model.n_states) + 1):
            live = leads_to @ np.repeat(live, model.n_actions) > 0
            if not live.any():
                return step
    if gamma == 1:
        raise ValueError(
            "gamma is 1, and its episodes need not end; give a horizon, or a gamma below 1"
        )
    return effective
