"""The figures of docs/beyond-weights.md. The comparison with PQL needs the extra `baselines`."""

import argparse
import contextlib
import os
import warnings

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np

import morl_agents as ma
import morl_envs as me

TREASURE, GAMMA = "deep-sea-treasure-concave-v0", 0.99
MOST_STEPS = 100_000
PQL_SETTINGS = {
    "its own example": {"epsilon_decay_steps": 50_000, "final_epsilon": 0.2},
    "faster decay": {"epsilon_decay_steps": 10_000, "final_epsilon": 0.5},
    "never greedy": {"final_epsilon": 1.0},
}


class Found(Exception):
    """Ends a run that has the whole front."""


class Watched(gym.Wrapper):
    """Counts every step, and asks at each reset whether the learner is done."""

    def __init__(self) -> None:
        super().__init__(mo_gym.make(TREASURE))
        self.steps, self.done = 0, lambda: False

    def reset(self, **options):
        if self.done():
            raise Found
        return super().reset(**options)

    def step(self, action):
        self.steps += 1
        return super().step(action)


def holds(found, truth: np.ndarray) -> bool:
    """Whether every true point is among those found. Wrong points beside them are forgiven."""
    return np.abs(np.array(list(found))[:, None] - truth).max(axis=2).min(axis=0).max() < 1e-4


def explorer_steps(truth: np.ndarray, seed: int) -> float:
    """The explorer breaks ties by the actions' order and not by chance, so the seed shuffles it."""
    order = np.random.default_rng(seed).permutation(4)

    def shuffled(env):
        return gym.wrappers.TransformAction(env, order.item, env.action_space)

    env, trial = Watched(), shuffled(mo_gym.make(TREASURE))
    agent = ma.PreferenceFreeExplorer(shuffled(env), gamma=GAMMA, seed=seed)
    while env.steps < MOST_STEPS:
        front = me.pareto_front(agent.learn(episodes=5).model())
        played = (me.rollout(trial, policy)[0] for policy in front.policies)
        if len(front) == len(truth) and holds(played, truth):
            return env.steps
    return np.inf


def pql_steps(truth: np.ndarray, seed: int, settings: dict) -> float:
    from morl_baselines.multi_policy.pareto_q_learning.pql import PQL

    env = Watched()
    env.reset(seed=seed)
    agent = PQL(env, np.array([0, -25]), gamma=GAMMA, seed=seed, log=False, **settings)
    env.done = lambda: holds(agent.get_local_pcs(0), truth)
    with contextlib.suppress(Found):
        agent.train(MOST_STEPS, eval_env=None, action_eval="hypervolume")
    return env.steps if env.done() else np.inf


def treasure(seeds: int) -> None:
    model = me.GenerativeModel(mo_gym.make(TREASURE), seed=0).estimate(1, GAMMA)
    truth = me.pareto_front(model).returns
    print(f"Steps to all {len(truth)} points, by seed (inf: not within {MOST_STEPS:,})")
    print("  explorer:", [explorer_steps(truth, seed) for seed in range(seeds)], flush=True)
    for name, settings in PQL_SETTINGS.items():
        print(f"  PQL, {name}:", [pql_steps(truth, s, settings) for s in range(seeds)], flush=True)


def fishwood() -> None:
    rows = [
        (place, to, to, chance, np.eye(2)[place] * caught)
        for place, rate in enumerate([0.1, 0.9])
        for to in (0, 1)
        for caught, chance in ((1, rate), (0, 1 - rate))
    ]
    true = me.MOMDP.from_outcomes(*zip(*rows, strict=True), initial=1)
    sampled = me.GenerativeModel(mo_gym.make("fishwood-v0"), seed=0).estimate(20_000, gamma=1)

    def meals(v):
        return np.minimum(v[..., 0], v[..., 1] // 2)

    for horizon in (13, 50, 200):
        exact, estimated = (
            me.solve_utility(model.replace(horizon=horizon), meals, "esr").value
            for model in (true, sampled)
        )
        print(f"Fishwood, H={horizon}: {exact:.6f}; from 20,000 samples a pair {estimated:.3f}")


def questions() -> None:
    model = me.GenerativeModel(mo_gym.make("fruit-tree-v0", depth=6), seed=0).estimate(1, GAMMA)
    front = me.coverage_set(model)
    for mistakes in (0, 1):
        counts = [
            me.elicit(front, lambda a, b, w=w: w @ a >= w @ b, mistakes=mistakes).questions
            for w in me.sample_preferences(6, 200, seed=0)
        ]
        print(f"Questions with {mistakes=}: median {np.median(counts)}, most {max(counts)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="for the comparison with PQL")
    seeds = parser.parse_args().seeds
    os.environ["WANDB_MODE"] = "disabled"
    warnings.filterwarnings("ignore", ".*precision lowered")
    questions()
    fishwood()
    treasure(seeds)
