"""An agent of your own for `morl compare`: Q-learning for each of a few random preferences."""

from collections import defaultdict

import numpy as np


class QLearner:
    view = "integers"

    def __init__(self, env, gamma, seed):
        self.env, self.gamma, self.rng = env, gamma, np.random.default_rng(seed)
        d = env.get_wrapper_attr("reward_space").shape[0]
        self.W = self.rng.dirichlet(np.ones(d), 10)
        self.Q = defaultdict(lambda: np.zeros((10, env.action_space.n, d)))

    def learn(self, steps):
        s, _ = self.env.reset()
        for _ in range(steps):
            a = self.env.action_space.sample()
            after, reward, terminated, truncated, _ = self.env.step(a)
            ahead, here = self.Q[tuple(after)], self.Q[tuple(s)]
            best = ahead[range(10), np.einsum("kad,kd->ka", ahead, self.W).argmax(axis=1)]
            here[:, a] += 0.2 * (reward + self.gamma * best * (not terminated) - here[:, a])
            s = self.env.reset()[0] if terminated or truncated else after

    def act(self, observation, w):
        return int((self.Q[tuple(observation)] @ w).max(axis=0).argmax())
