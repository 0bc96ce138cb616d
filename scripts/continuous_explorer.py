"""ContinuousExplorer's figures in docs/continuous.md. Name some problems, or none for all."""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
from scipy import ndimage

import morl_agents as ma
import morl_envs as me


class Raft(gym.Env):
    """Drifts on a square lake to a near or a far harbour, and pays for each step over a reef.

    The objectives are the catch, the time and the damage. One axis is seen in units a million
    times those of the other, and the space gives no bounds.
    """

    GAMMA, NOISE = 0.97, 0.025
    MOVES = 0.06 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    UNITS, ORIGIN = np.array([1000, 0.001]), np.array([5000, 0])
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Discrete(4)
    reward_space = gym.spaces.Box(-1, 30, (3,))

    @staticmethod
    def arrive(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reward for reaching each point (..., 2), and whether it is in a harbour."""
        x, y = at[..., 0], at[..., 1]
        near, far = (x < 0.2) & (y > 0.8), (x > 0.8) & (y > 0.8)
        reef = np.hypot(x - 0.3, y - 0.5) < 0.25
        return np.stack([10 * near + 30 * far, -np.ones_like(x), -1.0 * reef], -1), near | far

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.np_random.uniform(0.05, 0.15, 2)
        return self.at * self.UNITS + self.ORIGIN, {}

    def step(self, action):
        self.at = np.clip(self.at + self.np_random.normal(self.MOVES[action], self.NOISE), 0, 1)
        reward, over = self.arrive(self.at)
        return self.at * self.UNITS + self.ORIGIN, reward, bool(over), False, {}

    @classmethod
    def best_policy(cls, w: np.ndarray, cells: int = 200) -> Callable:
        """By value iteration on the true dynamics, where the noise is a blur of the values."""
        centres = (np.indices((cells, cells)).transpose(1, 2, 0) + 0.5) / cells
        rewards, over = cls.arrive(centres)
        shifts = np.rint(cls.MOVES * cells).astype(int)
        pad, values = shifts.max(), np.zeros((cells, cells))
        for _ in range(200):
            arrival = np.pad(rewards @ w + cls.GAMMA * values * ~over, pad, mode="edge")
            mean = ndimage.gaussian_filter(arrival, cls.NOISE * cells, mode="nearest")
            q = np.array([mean[i : i + cells, j : j + cells] for i, j in shifts + pad])
            values = q.max(axis=0)
        table = q.argmax(axis=0)

        def act(observation):
            cell = ((observation - cls.ORIGIN) / cls.UNITS * cells).astype(int)
            return table[tuple(cell.clip(0, cells - 1))]

        return act


class Carts(gym.Env):
    """Carts with momentum on their own tracks, each pushed left or right at every step.

    The objectives are minus their mean distances from two marks. The carts do not interact, so the
    best policy is that of one cart, for each; the agent is not told so.
    """

    GAMMA, NOISE, MARKS = 0.95, 0.03, np.array([-0.5, 0.5])
    reward_space = gym.spaces.Box(-3, 0, (2,))

    def __init__(self, carts: int) -> None:
        self.pushes = np.array(list(product([-1, 1], repeat=carts)))
        self.observation_space = gym.spaces.Box(-1, 1, (2, carts), np.float64)
        self.action_space = gym.spaces.Discrete(len(self.pushes))

    @staticmethod
    def move(state: np.ndarray, push: Any, noise: Any) -> np.ndarray:
        speed = np.clip(0.9 * state[1] + 0.2 * push + noise, -1, 1)
        return np.array([np.clip(state[0] + 0.15 * speed, -1, 1), speed])

    @classmethod
    def pay(cls, state: np.ndarray) -> np.ndarray:
        return -((state[0][..., None] - cls.MARKS) ** 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-0.2, 0.2, self.observation_space.shape)
        return self.state, {}

    def step(self, action):
        noise = self.np_random.normal(0, self.NOISE, self.pushes.shape[1])
        self.state = self.move(self.state, self.pushes[action], noise)
        return self.state, self.pay(self.state).mean(axis=0), False, False, {}

    @classmethod
    def best_policy(cls, w: np.ndarray, cells: int = 100) -> Callable:
        """By value iteration on one cart's true dynamics, with three nodes for the noise."""
        nodes, chances = np.polynomial.hermite_e.hermegauss(3)

        def q(state, values):
            ahead = [[cls.move(state, push, cls.NOISE * z) for z in nodes] for push in (-1, 1)]
            at = (np.moveaxis(ahead, (2, 1), (0, -1)) + 1) / 2 * cells
            return ndimage.map_coordinates(values, at, order=1) @ (chances / chances.sum())

        grid = np.indices((cells + 1, cells + 1)) / cells * 2 - 1
        values = rewards = cls.pay(grid) @ w
        for _ in range(100):
            values = rewards + cls.GAMMA * q(grid, values).max(axis=0)
        return lambda state: np.ravel_multi_index(q(state, values).argmax(0), [2] * len(state[0]))


def with_two_objectives(name: str, second: Callable) -> gym.Env:
    """A Gymnasium environment with its own reward, and `second(observation, action)`."""

    class Paired(gym.Wrapper):
        reward_space = gym.spaces.Box(-np.inf, np.inf, (2,))

        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, np.array([reward, second(observation, action)]), *rest

    return Paired(gym.make(name))


class Problem(NamedTuple):
    make: Callable[[], gym.Env]
    gamma: float
    steps: int
    preferences: list
    seeds: int
    episodes: int


PROBLEMS = {
    "mountain-car": Problem(
        partial(mo_gym.make, "mo-mountaincar-v0"),
        *(0.99, 5000, [(1, 0, 0), (0.6, 0.2, 0.2), (0.5, 0.5, 0)], 5, 20),
    ),
    "raft": Problem(
        lambda: gym.wrappers.TimeLimit(Raft(), 200),
        *(Raft.GAMMA, 10_000, [(1, 0, 0), (0, 1, 0), (0.2, 0.1, 0.7)], 5, 50),
    ),
    "carts-4": Problem(
        lambda: gym.wrappers.TimeLimit(Carts(2), 100),
        *(Carts.GAMMA, 10_000, [(1, 0), (0.3, 0.7)], 2, 5),
    ),
    "cart-pole": Problem(
        partial(with_two_objectives, "CartPole-v1", lambda seen, _: -abs(seen[0])),
        *(0.99, 10_000, [(1, 0), (0.5, 0.5)], 2, 5),
    ),
}


def measure(problem: Problem) -> None:
    """Print the weighted return of each preference. All policies play from the same seed."""
    env, weights = problem.make(), np.array(problem.preferences, float)

    def show(name: str, values: Any, more: str = "") -> None:
        print(f"  {name:8}", *(f"{value:8.2f}" for value in values), more, flush=True)

    def play(policy: Callable, w: np.ndarray) -> float:
        return me.rollout(env, policy, problem.episodes, 0, gamma=problem.gamma).mean(axis=0) @ w

    env.action_space.seed(0)
    show("random", [play(lambda _: env.action_space.sample(), w) for w in weights])
    if best := getattr(env.unwrapped, "best_policy", None):
        show("best", [play(best(w), w) for w in weights])
    for seed in range(problem.seeds):
        began = time.process_time()
        agent = ma.ContinuousExplorer(problem.make(), problem.gamma, math.inf, seed=seed)
        model = agent.learn(steps=problem.steps).model()
        estimates = (me.solve(model, weights).returns * weights).sum(axis=1)
        seconds = time.process_time() - began
        played = (agent.played_returns(weights, problem.episodes) * weights).sum(axis=1)
        cost = f"{seconds:.1f} s, and {time.process_time() - began - seconds:.1f} s to play"
        size = f"{model.n_states} anchors, {model.states.grid.cells} cells an axis"
        show(f"seed {seed}", played, f" estimated {estimates.round(2)}; {size}; {cost}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help=", ".join(PROBLEMS))
    parser.add_argument("--seeds", type=int, help="how many, in place of each problem's own")
    arguments = parser.parse_args()
    if unknown := set(arguments.problems) - set(PROBLEMS):
        parser.error(f"no problem is called {unknown.pop()}; choose among {', '.join(PROBLEMS)}")
    for name in arguments.problems or PROBLEMS:
        chosen = PROBLEMS[name]
        print(f"{name}: {chosen.steps:,} steps, for {chosen.preferences}")
        measure(chosen._replace(seeds=arguments.seeds or chosen.seeds))
