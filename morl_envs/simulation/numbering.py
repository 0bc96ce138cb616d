"""Matching a model's states and actions to an environment's observations and actions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from morl_envs._support.text import label_text, listing
from morl_envs.model.index import Index
from morl_envs.wrappers.declarations import declared

Chooser = Callable[[Any, int, Any, Any], Any]
"""One episode's actions, from the observation, the step, the last reward and the action mask."""
IndexChooser = Callable[[int, int, Any], int]
"""The same by a model's indices, with no mask. A state or an action that is not known is -1."""


def translator(
    env: gym.Env[Any, Any], states: Sequence[Any], actions: Sequence[Any]
) -> Callable[[IndexChooser], Chooser]:
    """What lets a policy on the indices of these states and actions act in `env`.

    Where it has no action that the mask allows, it takes the first that is allowed.
    """
    own, moves = declared(env, "model"), Index.of_actions(env.action_space)
    find = _state_finder(states, env.observation_space, getattr(own, "states", ()))
    positions = _positions("actions", actions, moves, getattr(own, "actions", ()))
    numbers = {position: number for number, position in enumerate(positions) if position >= 0}
    if len(numbers) < len(actions):
        raise _mismatch("actions", actions, env.action_space)

    def choose(act: IndexChooser, observation: Any, step: int, reward: Any, mask: Any) -> Any:
        number = numbers.get(act(find(observation), step, reward), 0)
        return moves[number if mask is None or mask[number] else int(np.argmax(mask))]

    return lambda act: partial(choose, act)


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
    known = {} if isinstance(states, range) else _by_key(states, points)
    if not known:
        raise _mismatch("states", states, space)
    return lambda observation: known.get(points.key_of(observation), -1)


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


def _by_key(states: Sequence[Any], points: Index) -> dict[Any, int]:
    """The labels that are points of the space."""
    known = {}
    for i, label in enumerate(states):
        try:
            known[points.checked_key(label)] = i
        except ValueError:
            continue
    return known


def _mismatch(kind: str, labels: Sequence[Any], theirs: object) -> ValueError:
    shown = listing([label_text(labels[i]) for i in range(min(3, len(labels)))])
    return ValueError(
        f"the policy is for {len(labels):,} {kind} ({shown}, ...), and env does not have those "
        f"among {theirs}; give the environment that its model came from, or TabularEnv(model)"
    )
