"""A table of actions, as something that can be played and scored."""

import warnings
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Ints
from morl_envs._support.text import listing, quoted
from morl_envs.counts import steps
from morl_envs.counts.experience import Experience
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP

_last_positions: WeakKeyDictionary[MOMDP, tuple[Index, int, Ints]] = WeakKeyDictionary()


class Policy:
    """A table of actions. Call it with an observation and a step.

    Args:
        table: action indices (S,) or (H, S), by the agent's own numbering of states.
        experience: what numbers the states and the actions.
        task: anything that has the `gamma`, `horizon` and `objectives` that it was planned for.

    Attributes:
        table: as given.
        experience: as given.
        gamma: that of the task, or None; likewise `horizon` and `objectives`.
    """

    def __init__(self, table: Ints, experience: Experience, task: Any = None) -> None:
        self.table, self.experience = table, experience
        self.gamma, self.horizon, self.objectives = (
            getattr(task, name, None) for name in ("gamma", "horizon", "objectives")
        )

    def __call__(self, observation: Any, step: int = 0, action_mask: Any = None) -> Any:
        """The action; where the table has none that is allowed, the first that is.

        Args:
            observation: as the environment gives it.
            step: the steps taken in this episode so far.
            action_mask: that of the observation, in case the agent has not met it.

        Returns:
            An action, as the environment takes it.

        Raises:
            ValueError: the observation is not of its space, or the step is past the horizon.
        """
        experience, row = self.experience, self.table
        step = checks.whole_number("step", step, 0, len(row) - 1 if row.ndim == 2 else None)
        row = row[step] if row.ndim == 2 else row
        state = experience.states.find(observation)
        if state < 0 and experience.states.form["kind"] == "label":
            warnings.warn(
                f"the logs have no state {quoted(observation)}, only {listing(experience.states)}; "
                "the action is the first one, and no advice",
                stacklevel=2,
            )
        action = int(row[state]) if 0 <= state < len(row) else 0
        if action_mask is not None:
            action_mask = steps.action_mask(action_mask, experience.n_actions)
        elif state >= 0:
            action_mask = experience.allowed[state]
        if action_mask is not None and not action_mask[action]:
            action = int(np.argmax(action_mask))
        return experience.actions[action]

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
        labelled = experience.states.form["kind"] == "label"
        if not labelled and model.n_actions != experience.n_actions:
            raise ValueError(
                f"the model has {model.n_actions} actions and the agent {experience.n_actions}"
            )
        if not experience.states.fixed:
            ours = _positions(model, experience.states)
            known = (ours >= 0) & (ours < table.shape[-1])
            table = np.zeros((*table.shape[:-1], model.n_states), np.int64)
            table[..., known] = self.table[..., ours[known]]
            if labelled:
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


def _positions(model: MOMDP, states: Index) -> Ints:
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
