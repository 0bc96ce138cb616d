"""An environment as the episode loop uses it: by index, with masks, and watched for draws."""

from typing import Any

import gymnasium as gym

from morl_envs.counts.experience import Experience
from morl_envs.simulation.draws import DrawWatcher
from morl_envs.wrappers.masks import mask_reader

# Watching a step takes as long as a hundred steps, so it goes on only while it finds some pairs
# that draw nothing. After that a pair is watched once it has shown one outcome this many times.
_CREDIT, _VISITS_TO_LOOK_SURE = 8, 16


class WatchedEnv:
    """Notes in `experience` the pairs, and the reset, that are seen to draw no random number."""

    def __init__(self, env: gym.Env[Any, Any], experience: Experience) -> None:
        self.read_mask, d = mask_reader(env), experience.n_objectives
        self.shares_objectives = getattr(env.unwrapped, "reward_dim", d) == d
        """False where a wrapper has changed them, so that the preferences inside are others."""
        self.env, self._experience, self._watcher = env, experience, DrawWatcher(env)
        self._actions = list(experience.actions)
        self._watched: set[int] = set()
        self._credit, self._reset_is_watched = _CREDIT, experience.start_drew_nothing

    def reset(self, **options: Any) -> Any:
        """What `Env.reset` returns."""
        if self._reset_is_watched or options.get("seed") is not None:
            return self.env.reset(**options)
        result, drew = self._watcher.reset(**options)
        self._reset_is_watched = True
        self._experience.start_drew_nothing |= not drew
        return result

    def step(self, state: int, action: int) -> Any:
        """What `Env.step` returns for an action's index, in the state of this index."""
        pair = state * len(self._actions) + action
        if pair in self._watched or not self._is_worth_watching(pair):
            return self.env.step(self._actions[action])
        result, drew = self._watcher.step(self._actions[action])
        self._watched.add(pair)
        self._credit += -1 if drew else 4
        if not drew:
            self._experience.add_drew_nothing(state, action)
        return result

    def _is_worth_watching(self, pair: int) -> bool:
        experience = self._experience
        if self._credit <= 0 and experience.visits.item(pair) < _VISITS_TO_LOOK_SURE:
            return False
        offsets = experience.counts.offsets
        settled = experience.drew_nothing.item(pair) or offsets[pair + 1] - offsets[pair] > 1
        # One step's draws say nothing of the others' where rewards depend on the step.
        if settled or experience.reward_steps > 1:
            self._watched.add(pair)
        return pair not in self._watched
