"""Small continuous problems whose best returns are known."""

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    """Steps of 0.1 from near 0.35. The end at 0 pays (1, 0), and that at 1 pays (0, 1).

    Without noise they are 4 and 7 steps away.
    """

    action_space = gym.spaces.Discrete(2, start=5)
    reward_space = gym.spaces.Box(0, 1, (2,))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, noise=0.0):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.np_random.uniform(0.33, 0.37)
        return np.array([self.at]), {}

    def step(self, action):
        self.at += self.np_random.normal({5: -0.1, 6: 0.1}[action], self.noise)
        reward = np.array([self.at < 0, self.at > 1], float)
        return np.array([self.at]), reward, bool(reward.any()), False, {}


class Walk(gym.Env):
    """Noisy steps along any axis of a cube. The objectives are to be near two opposite points."""

    reward_space = gym.spaces.Box(-1, 0, (2,))

    def __init__(self, axes, units=1.0):
        self.moves, self.units = 0.15 * np.vstack([np.eye(axes), -np.eye(axes)]), np.array(units)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (axes,), np.float64)
        self.action_space = gym.spaces.Discrete(2 * axes)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.np_random.uniform(0.4, 0.6, self.moves.shape[1])
        return self.at * self.units, {}

    def step(self, action):
        self.at = np.clip(self.at + self.np_random.normal(self.moves[action], 0.02), 0, 1)
        reward = -np.abs(self.at - [[0.1], [0.9]]).mean(axis=1)
        return self.at * self.units, reward, False, False, {}


def walk(axes, units=1.0):
    return gym.wrappers.TimeLimit(Walk(axes, units), 25)


class Dial(gym.Env):
    """Shows a new x in [-1, 1] at each step, and cuts itself off after 5.

    The objectives are to set the dial near 10 + 2x and near 10 - 2x, in units of 2. So the best
    setting for weights that sum to 1 is 10 + 2x (w[0] - w[1]).
    """

    action_space = gym.spaces.Box(8, 12, (1,), np.float32)
    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    reward_space = gym.spaces.Box(-4, 0, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._show(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = -(((action[0] - 10) / 2 - self.x * [1, -1]) ** 2)
        self.steps += 1
        return self._show(), reward, False, self.steps == 5, {}

    def _show(self):
        self.x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.x
