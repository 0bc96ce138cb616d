"""NeuralExplorer's figures in docs/continuous.md. Name some problems, or none for all.

It needs the extras `neural` and `baselines`, and MuJoCo and Box2D.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
from continuous_explorer import with_two_objectives
from morl_baselines.common.weights import equally_spaced_weights

import morl_agents as ma
import morl_envs as me


class Problem(NamedTuple):
    make: Callable[[], gym.Env]
    gamma: float
    steps: int
    episodes: int
    """For each preference."""
    weights: list | None = None
    """By default morl-baselines' equally spaced ones: 21 for two objectives, and otherwise 100."""


PROBLEMS = {
    "minecart": Problem(partial(mo_gym.make, "minecart-v0"), 0.98, 50_000, 10),
    "mountain-car": Problem(partial(mo_gym.make, "mo-mountaincarcontinuous-v0"), 0.99, 10_000, 5),
    "reservoir": Problem(
        partial(mo_gym.make, "water-reservoir-v0", normalized_action=True), 0.99, 5000, 100
    ),
    "acrobot": Problem(
        partial(with_two_objectives, "Acrobot-v1", lambda _, action: -abs(action - 1)),
        *(0.99, 10_000, 50, [(1, 0)]),
    ),
    "hopper": Problem(partial(mo_gym.make, "mo-hopper-2obj-v5"), 0.99, 30_000, 2),
    "lander": Problem(partial(mo_gym.make, "mo-lunar-lander-v3"), 0.99, 100_000, 3),
}


def measure(name: str, seed: int) -> None:
    problem, began = PROBLEMS[name], time.process_time()
    np.random.seed(seed)  # noqa: NPY002 (minecart draws from the global generator)
    agent = ma.NeuralExplorer(problem.make(), problem.gamma, seed=seed).learn(steps=problem.steps)
    seconds = time.process_time() - began
    print(f"{name}, seed {seed}: {score(name, agent)}, in {seconds:.0f} CPU s", flush=True)


def score(name: str, agent: ma.NeuralExplorer) -> str:
    """The mean utility that the agent plays, with its standard error."""
    problem, d = PROBLEMS[name], len(agent.objectives)
    env = problem.make()
    weights = np.array(problem.weights or equally_spaced_weights(d, 21 if d == 2 else 100))
    utilities = np.array(
        [
            me.rollout(env, agent, problem.episodes, i, preference=w) @ w
            for i, w in enumerate(weights)
        ]
    )
    error = np.sqrt(utilities.var(axis=1, ddof=1).mean() / utilities.size)
    line = f"{utilities.mean():.3f} ± {error:.3f}"
    if len(weights) == 21:  # The references in the docs are for these.
        coarse = utilities[weights[:, 0].argsort()[::2]]
        line += f", and {coarse.mean():.3f} on every second weight"
    if name == "minecart":
        best = weights @ np.transpose(env.unwrapped.pareto_front(problem.gamma, symmetric=True))
        line += f" with a worst loss of {(best.max(axis=1) - utilities.mean(axis=1)).max():.3f}"
    return line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help=", ".join(PROBLEMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    arguments = parser.parse_args()
    if unknown := set(arguments.problems) - set(PROBLEMS):
        parser.error(f"no problem is called {unknown.pop()}; choose among {', '.join(PROBLEMS)}")
    for name in arguments.problems or PROBLEMS:
        for seed in arguments.seeds:
            measure(name, seed)
