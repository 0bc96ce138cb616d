"""Regret and sample counts of the online agents, with default settings."""

import warnings

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
from scipy import stats

import morl_agents as ma
import morl_envs as me
from morl_envs.envs.registry import ENTRIES

SEEDS = range(5)


def regrets(name: str, episodes: int, seed: int, agent_class=ma.MOUCBVI) -> np.ndarray:
    env = gym.make(f"morl_envs/{name}-v0", seed=seed)
    model = env.unwrapped.model
    draws = np.random.default_rng(seed).random((episodes, model.n_objectives))
    preferences, meter = draws / draws.sum(axis=1, keepdims=True), ma.RegretMeter(model)
    if agent_class is ma.BestFixedPolicy:
        agent = agent_class(env, model, preferences, seed=seed)
    else:
        agent = agent_class(env, rewards=model.rewards, seed=seed)
    agent.learn(preferences=preferences, callback=meter)
    return meter.regrets


def late_regret(seed: int) -> float:
    """With one objective, no change of preference explores for the agent."""
    env = gym.make("morl_envs/RandomMOMDP-v0", n_objectives=1, seed=seed)
    meter = ma.RegretMeter(env.unwrapped.model)
    agent = ma.MOUCBVI(env, rewards=env.unwrapped.model.rewards, seed=seed)
    agent.learn(10_000, preferences=[1]).learn(10_000, preferences=[1], callback=meter)
    return meter.total


def suite_losses(name: str, bonus: str, seed: int) -> list[float]:
    """The explorer's worst loss at the axes and 40 preferences, after 10,000 and 40,000 steps."""
    env = gym.make(f"morl_envs/{name}-v0")
    agent, d = ma.PreferenceFreeExplorer(env, bonus=bonus, seed=seed), env.unwrapped.reward_dim
    model = env.unwrapped.model.replace(horizon=agent.horizon)
    W = np.vstack([np.eye(d), me.sample_preferences(d, 40, seed=0)])
    return [ma.utility_loss(agent.learn(steps=n), model, W).worst for n in (10_000, 30_000)]


def compare_rules() -> None:
    for name in ENTRIES:
        cells, seeds = [], range(24) if name == "StochasticTreasure" else SEEDS
        for bonus in ("focused", "practical"):
            losses = np.array([suite_losses(name, bonus, seed) for seed in seeds])
            ends = zip(losses.mean(axis=0), stats.sem(losses), strict=True)
            cells += [f"{mean:.2g} ± {error:.1g}" for mean, error in ends]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def lock_loss(seed: int) -> float:
    env = gym.make("morl_envs/CombinationLock-v0", seed=seed)
    agent = ma.PreferenceFreeExplorer(env, seed=seed).learn(episodes=150)
    return ma.utility_loss(agent, env.unwrapped.model).worst


def explorer_losses(name: str, gamma: float, steps: int, samples: int, horizon=None) -> list[float]:
    truth = me.GenerativeModel(mo_gym.make(name), seed=99).estimate(samples, gamma)
    agents = (ma.PreferenceFreeExplorer(mo_gym.make(name), horizon, gamma, seed=s) for s in SEEDS)
    return [ma.utility_loss(agent.learn(steps=steps), truth).worst for agent in agents]


def show(task: str, values) -> None:
    each = " ".join(f"{value:.3g}" for value in values)
    print(
        f"{task}: mean {np.mean(values):.3g}, median {np.median(values):.3g} ({each})", flush=True
    )


def main() -> None:
    warnings.filterwarnings("ignore", ".*precision lowered")
    for kind in (ma.MOUCBVI, ma.PosteriorSampling, ma.OptimisticQLearning, ma.BestFixedPolicy):
        totals = [regrets("RandomMOMDP", 5000, seed, kind).sum() for seed in SEEDS]
        show(f"{kind.__name__}, regret after 5,000 episodes of RandomMOMDP", totals)
    show("MOUCBVI, one objective, episodes 10,001 to 20,000", [late_regret(s) for s in range(10)])
    halves = [regrets("CombinationLock", 2000, seed).reshape(2, -1).sum(axis=1) for seed in SEEDS]
    show("MOUCBVI, locks, second half's regret over the first's", [b / a for a, b in halves])
    show("Explorer, locks, worst loss after 150 episodes", [lock_loss(seed) for seed in SEEDS])
    for name, gamma, steps, samples, horizon in (
        ("deep-sea-treasure-v0", 0.99, 2500, 1, None),
        ("fruit-tree-v0", 0.99, 500, 1, 6),
        ("resource-gathering-v0", 0.9, 30_000, 5000, None),
    ):
        losses = explorer_losses(name, gamma, steps, samples, horizon)
        show(f"Explorer, {name}, worst loss after {steps:,} steps", losses)
    compare_rules()


if __name__ == "__main__":
    main()
