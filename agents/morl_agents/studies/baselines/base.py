"""Agents from outside this package as learners: what they share, and a user's own class."""

import inspect
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, get_args
from unittest import mock

import gymnasium as gym
import numpy as np

from morl_agents.studies.learner import (
    Conditioned,
    Context,
    Learner,
    Lineup,
    asking_each,
    check_settings,
    keywords_of,
    load_torch,
    require,
    takes_any_keyword,
)
from morl_agents.studies.spec import Settings, check_names
from morl_agents.studies.views import View, viewed
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs.simulation.policy import Actor, Policy, Turn

DETERMINISTIC_ONLY = "assumes a deterministic environment, and this is not known to be one"
SCALES = ("observation_scale", "reward_scale")
"""Settings of every neural baseline, which change what it sees and not what is scored."""
_ROWS_PER_BATCH = 4_096


class Baseline(Learner):
    """Sees the environment in a `view`, knows no masks, and answers through `choose`.

    Attributes:
        takes_step: whether it is told the step. Otherwise its observations show it, if it matters.
        action_spaces: the kinds that it can act in.
    """

    view: View
    takes_step = False
    action_spaces: ClassVar[tuple[type, ...]] = (gym.spaces.Discrete,)

    def check(self, settings: Settings, known_rewards: bool, pareto: bool) -> None:
        if known_rewards:
            raise ValueError("it cannot use known rewards; remove known_rewards")
        if pareto and not self.pareto:
            raise ValueError("it has no Pareto front of its own; remove pareto")

    def policy(self, w: Floats) -> Conditioned | Lineup:
        def actions(observations: Sequence[Any], step: int, which: Ints, rows: Ints) -> Any:
            seen = np.array([self.see(observation, step) for observation in observations])
            parts = [slice(i, i + _ROWS_PER_BATCH) for i in range(0, len(rows), _ROWS_PER_BATCH)]
            return np.concatenate([self.choose(seen[which[p]], w[rows[p]]) for p in parts])

        return Conditioned(actions, len(w), self.context.show_step)

    def choose(self, seen: Any, w: Floats) -> Any:
        """The greedy action for each row of observations, in its view, and of preferences."""
        raise NotImplementedError

    def _first_env(self, context: Context, scales: Settings) -> gym.Env[Any, Any]:
        """Take the context, and make the environment to train on."""
        self.context = context
        self._scales = {k: checks.number(k, v, 0, strict=True) for k, v in scales.items()}
        env = self._make_env()
        if not isinstance(env.action_space, self.action_spaces):
            kind = self.action_spaces[0].__name__
            raise ValueError(f"it needs {kind} actions; leave this out of its environments")
        return env

    def _make_env(self, evaluation: bool = False) -> gym.Env[Any, Any]:
        context, env = self.context, self.context.make_env(evaluation=evaluation)
        if factor := self._scales.get("reward_scale"):
            env = gym.wrappers.TransformReward(env, lambda reward: np.asarray(reward) * factor)
        steps = context.episode_limit if context.show_step and not self.takes_step else None
        scale = self._scales.get("observation_scale")
        env, self.see = viewed(env, self.view, context.finite, steps, scale)
        return env


class Remembering(Policy):
    """A baseline's policy with memory.

    Args:
        see: the baseline's view of an observation at a step.
        memory: what it starts each episode with.
        act: `(seen, step, last_reward, memory) -> (action, memory)`.
    """

    def __init__(
        self, see: Callable[[Any, int], Any], memory: Any, act: Callable[..., tuple[Any, Any]]
    ) -> None:
        self._see, self._memory, self._act = see, memory, act

    def begin(self, turn: Turn | None = None) -> Actor:
        memory, steps = self._memory, count()

        def act(observation: Any, last_reward: Any = None, action_mask: Any = None) -> Any:
            nonlocal memory
            step = next(steps)
            action, memory = self._act(self._see(observation, step), step, last_reward, memory)
            return action

        return act


class UserAgent(Baseline):
    """Drives a class with `learn(steps)`, and `act(obs, w, step)` or `eval(obs, w)`.

    Its constructor gets the environment, its settings, and whichever of `gamma`, `horizon` and
    `seed` it names. A class attribute `view` may ask for "integers" or "one-hot" observations.
    """

    action_spaces = (gym.spaces.Discrete, gym.spaces.Box)
    _OFFERED = ("gamma", "horizon", "seed")

    def __init__(self, agent_class: Any) -> None:
        self._class = agent_class
        self._method = "act" if hasattr(agent_class, "act") else "eval"
        if not (hasattr(agent_class, "learn") and hasattr(agent_class, self._method)):
            raise TypeError(
                "an agent must be a class with learn(steps), and act(obs, w, step) or eval(obs, w)"
            )
        self.takes_step = "step" in keywords_of(getattr(agent_class, self._method))
        self.can_save = hasattr(agent_class, "save")
        self._wanted = [name for name in self._OFFERED if name in keywords_of(agent_class)]
        self.view = getattr(agent_class, "view", "plain")
        check_names("view", [self.view], get_args(View))

    def check(self, settings: Settings, known_rewards: bool, pareto: bool) -> None:
        super().check(settings, known_rewards, pareto)
        offered = settings if takes_any_keyword(self._class) else keywords_of(self._class)[1:]
        check_settings(settings, offered, self._OFFERED)
        try:
            inspect.signature(self._class).bind(None, **dict.fromkeys(self._wanted), **settings)
        except TypeError as error:
            raise TypeError(
                f"{self._class.__name__}(env, ...) cannot be called: {error}; "
                "take the environment first, and give the rest under settings"
            ) from None

    def try_building(self, context: Context, settings: Settings) -> None:
        """A user's constructor may do anything, learning included, so only a run calls it."""
        self._first_env(context, {}).close()

    def build(self, context: Context, settings: Settings) -> None:
        terms = {"gamma": context.gamma, "horizon": context.episode_limit, "seed": context.seed}
        wanted = {name: terms[name] for name in self._wanted}
        self.agent = self._class(self._first_env(context, {}), **wanted, **settings)

    def train(self) -> None:
        if "steps" in keywords_of(self.agent.learn):
            self.agent.learn(steps=self.context.budget.total)
        else:
            self.agent.learn(self.context.budget.total)

    def policy(self, w: Floats) -> Conditioned:
        plain = asking_each(getattr(self.agent, self._method), w)

        def actions(observations: Sequence[Any], step: int, which: Ints, rows: Ints) -> Any:
            return plain.actions([self.see(x, step) for x in observations], step, which, rows)

        return Conditioned(actions, len(w), self.takes_step or self.context.show_step)

    def save(self, folder: Path) -> None:
        self.agent.save(str(folder / "agent"))


class MorlBaseline(Baseline):
    """An agent of morl-baselines. Settings go to its constructor, and `train_settings` to `train`.

    Attributes:
        path: its class, under `morl_baselines.multi_policy`.
        fixed: arguments that the study sets, or that would make it another algorithm.
    """

    path: str
    train_settings: ClassVar[tuple[str, ...]] = ()
    fixed: ClassVar[tuple[str, ...]] = ()
    _RESERVED = ("env", "gamma", "seed", "device", "log", "ref_point")
    _LOGGING = ("project_name", "experiment_name", "wandb_entity", "group")

    def __init__(self) -> None:
        os.environ["WANDB_MODE"] = "disabled"
        self._use(self.path)
        self._torch = load_torch("baselines")
        # Its first call spends a second on imports.
        require("morl_baselines.common.weights", "baselines").equally_spaced_weights(2, n=2)

    def build(self, context: Context, settings: Settings) -> None:
        scales = {name: settings[name] for name in SCALES if name in settings}
        env = _Opaque(self._first_env(context, scales))
        self._adapt_to(env)
        # GPILS passes its arguments on to its parent, unnamed.
        offered = keywords_of(self._class) or keywords_of(self._class.__base__)
        offered += [*self.train_settings, *(SCALES if self.view == "one-hot" else ())]
        check_settings(settings, offered, (*self._RESERVED, *self._LOGGING, *self.fixed))
        chosen = {k: v for k, v in (self._defaults() | settings).items() if k not in scales}
        self._training = {name: chosen.pop(name) for name in self.train_settings if name in chosen}
        self.agent = self._construct(env, gamma=context.gamma, seed=context.seed, **chosen)

    @abstractmethod
    def _defaults(self) -> Settings:
        """The settings that the spec's are laid over."""

    def _adapt_to(self, env: gym.Env[Any, Any]) -> None:
        """The hook for an algorithm that has a class for each kind of action."""

    def _use(self, path: str) -> None:
        module, _, name = path.rpartition(".")
        self._module = require(f"morl_baselines.multi_policy.{module}", "baselines")
        self._class = getattr(self._module, name)

    def _construct(self, env: Any, **settings: Any) -> Any:
        return self._class(env, log=False, **settings)


class LinearSupport(MorlBaseline):
    """Alternates training for one preference with episodes that choose the next preference.

    The budget counts those episodes too, and the library does not. So before each iteration its
    step count is set to the true one, which moves its ε, and the iteration is sized to fit.
    """

    scheduled = True
    length_setting: ClassVar[str]
    """The library's name for the training steps of one iteration."""
    train_settings: ClassVar[tuple[str, ...]] = (
        "iterations",
        "num_eval_episodes_for_front",
        "max_eval_steps",
    )

    def build(self, context: Context, settings: Settings) -> None:
        for name in (*LinearSupport.train_settings, self.length_setting):
            if name in settings:
                checks.whole_number(name, settings[name])
        super().build(context, settings)

    def _iteration_lengths(self) -> Iterator[int]:
        """The training steps of each iteration: as a setting fixes them, or a share of the rest."""
        budget, fixed = self.context.budget, self._training.get(self.length_setting)
        iterations, evaluation = self._training["iterations"], 0
        # Where evaluation takes most of the budget, fewer iterations beat empty ones.
        shortest = max(1, budget.total // (4 * iterations))
        while True:
            before = budget.steps
            share = (budget.total - before - evaluation * (iterations - 1)) // iterations
            length = fixed or max(shortest, share)
            self.agent.global_step = before
            yield length
            iterations, evaluation = max(1, iterations - 1), budget.steps - before - length

    def _evaluation_arguments(self) -> Settings:
        # The library plays five episodes, but here their steps count against the budget.
        episodes = 1 if self.context.deterministic else 2
        env = self._make_env(evaluation=True)
        # A policy that never arrives would spend the budget on steps that the discount ignores.
        if "max_eval_steps" in self._training:
            env = gym.wrappers.TimeLimit(env, self._training["max_eval_steps"])
        return {
            "eval_env": env,
            "ref_point": None,
            "num_eval_episodes_for_front": self._training.get(
                "num_eval_episodes_for_front", episodes
            ),
            # These weights are only logged, and a hundred take seconds to spread.
            "num_eval_weights_for_front": self.agent.reward_dim,
        }

    @contextmanager
    def _corners_played_once(self) -> Iterator[None]:
        """To rank n corners the library plays all n of them n times, with one unchanged policy."""
        module = require("morl_baselines.multi_policy.linear_support.linear_support", "baselines")
        evaluate, known = module.policy_evaluation_mo, {}

        def remembered(agent: Any, env: Any, w: Floats, rep: int) -> Any:
            if (key := (agent.global_step, w.tobytes())) not in known:
                known[key] = evaluate(agent, env, w, rep=rep)
            return known[key]

        with mock.patch.object(module, "policy_evaluation_mo", remembered):
            yield


def best_of_several(values: Floats, w: Floats) -> Ints:
    """Generalised policy improvement: actions (m,) from k policies' values (m, k, A, d)."""
    utilities = np.einsum("mkad,md->mka", values, w)
    actions: Ints = utilities.reshape(len(w), -1).argmax(axis=1) % values.shape[2]
    return actions


class _Opaque(gym.Wrapper[Any, Any, Any, Any]):
    """The library counts objectives on `unwrapped`, beneath any wrapper that changes them."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.reward_space = env.get_wrapper_attr("reward_space")
        self.reward_dim = self.reward_space.shape[0]

    @property
    def unwrapped(self) -> gym.Env[Any, Any]:
        return self

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.unwrapped.spec
