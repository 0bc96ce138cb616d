"""An agent's table of actions, as a policy that can be played and scored."""

import math
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium as gym
import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, Ints, frozen
from morl_envs._support.errors import Message, Option
from morl_envs._support.text import listing, quoted
from morl_envs.counts.experience import Experience
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.evaluation import evaluate
from morl_envs.simulation.policy import AlignedPolicy, MarkovPolicy, allowed_or_first
from morl_envs.simulation.policy import Policy as Policy
from morl_envs.wrappers.masks import allowed_actions

# A loss below this share of the return is within the planners' own tolerance.
_NO_LOSS = 1e-6
_last_positions: WeakKeyDictionary[MOMDP, tuple[Index, int, Ints]] = WeakKeyDictionary()


class TablePolicy(MarkovPolicy):
    """A table of actions. Call it with an observation and a step.

    Args:
        table: action indices (S,) or (H, S), by the agent's own numbering of states.
        experience: what numbers the states and the actions.
        task: anything that has the `gamma`, `horizon` and `objectives` that it was planned for.
        problem: the model and the preference that it was planned for, which decide `needs_step`.

    Attributes:
        table: as given, but read-only.
        experience: as given.
    """

    def __init__(
        self,
        table: Ints,
        experience: Experience,
        task: Any = None,
        problem: tuple[MOMDP, Floats] | None = None,
    ) -> None:
        self.table, self.experience, self._problem = frozen(table.view()), experience, problem
        self._take_terms(task)

    @cached_property
    def needs_step(self) -> bool:
        """Whether playing the first step's actions at every step would lose return."""
        if self.table.ndim == 1 or (self.table == self.table[0]).all():
            return False
        if self._problem is None:
            return True
        model, w = self._problem
        table = within(model.allowed, self.table)
        planned, played = (evaluate(model, t) * model.signs * w for t in (table, table[0]))
        return bool(planned.sum() - played.sum() > _NO_LOSS * np.abs(planned).sum())

    def __call__(self, observation: Any, step: int | None = None, action_mask: Any = None) -> Any:
        """The action; where the table has none that is allowed, the first that is.

        Args:
            observation: as the environment gives it.
            step: the steps taken in this episode so far. It may be left out unless `needs_step`.
            action_mask: that of the observation, in case the agent has not met it.

        Returns:
            An action, as the environment takes it.

        Raises:
            ValueError: the observation is not of its space, or the step is past the horizon, or
                is needed and not given.
        """
        if step is None and self.needs_step:
            raise ValueError(
                Message(
                    "the best action depends on the steps that are left, and the first step's "
                    "would lose return; give ",
                    Option("step", ...),
                    " (the steps taken so far), play with rollout or Player, which count them, "
                    "or give ",
                    Option("horizon", math.inf),
                    " if the problem goes on",
                )
            )
        experience, state = self.experience, self.experience.states.find(observation)
        if state < 0 and self._has_labels:
            raise ValueError(
                f"the logs have no state {quoted(observation)}; choose from "
                f"{listing(experience.states)}"
            )
        allowed = experience.allowed[state] if state >= 0 else None
        if action_mask is not None:
            allowed = allowed_actions(action_mask, experience.actions)
        return experience.actions[allowed_or_first(self._look_up(state, step or 0), allowed)]

    @property
    def _has_labels(self) -> bool:
        """Whether it comes from a log, and so knows states and actions by their labels."""
        return bool(self.experience.states.form["kind"] == "label")

    def _look_up(self, state: int, step: int) -> int:
        by_step = self.table.ndim == 2
        step = checks.whole_number("step", step, 0, len(self.table) - 1 if by_step else None)
        row = self.table[step] if by_step else self.table
        return int(row[state]) if 0 <= state < len(row) else 0

    def _for_env(self, env: gym.Env[Any, Any]) -> Any:
        if not self._has_labels:
            return self
        states, actions = self.experience.states, self.experience.actions

        def act(state: int, step: int, last_reward: Floats | None) -> int:
            return actions.find(self(states[state], step)) if state >= 0 else -1

        return AlignedPolicy(env, lambda: act, states, actions, self)

    def on(self, model: MOMDP) -> Ints:
        """The same policy in the numbering of `model`, ready for `evaluate`.

        Args:
            model: a model of the same environment.

        Returns:
            Actions (S,) or (H, S).

        Raises:
            ValueError: the model has other states or actions, or a longer horizon.
        """
        experience, table = self.experience, self.table
        if not self._has_labels and model.n_actions != experience.n_actions:
            raise ValueError(
                f"the model has {model.n_actions} actions and the agent {experience.n_actions}"
            )
        if not experience.states.fixed:
            ours = positions_in(model, experience.states)
            known = (ours >= 0) & (ours < table.shape[-1])
            table = np.zeros((*table.shape[:-1], model.n_states), np.int64)
            table[..., known] = self.table[..., ours[known]]
            if self._has_labels:
                theirs = {str(label): i for i, label in enumerate(model.actions)}
                table = (
                    np.array([theirs.get(str(label), 0) for label in experience.actions])[table]
                    * known
                )
        elif model.n_states != experience.n_states:
            raise ValueError(
                f"the model has {model.n_states} states and the agent {experience.n_states}"
            )
        if table.ndim == 2 and model.horizon != len(table):
            # With no horizon to count down to, the first step's row is what `eval` plays.
            if model.horizon is not None and model.horizon > len(table):
                raise ValueError(
                    f"the model has {model.horizon} steps and the policy only {len(table)}"
                )
            table = table[0] if model.horizon is None else table[: model.horizon]
        return within(model.allowed, table)


def positions_in(model: MOMDP, states: Index) -> Ints:
    """Where each of the model's states is in the index, or -1. Scoring asks again and again."""
    cached = _last_positions.get(model)
    if cached is None or cached[0] is not states or cached[1] != len(states):
        found = np.array([states.find(label) for label in model.states])
        cached = _last_positions[model] = states, len(states), found
    return cached[2]


def within(allowed: Bools, table: Ints) -> Ints:
    """`table` with the first allowed action in place of any that is not allowed."""
    if allowed.all():
        return table
    return np.where(allowed[np.arange(len(allowed)), table], table, allowed.argmax(axis=1))
