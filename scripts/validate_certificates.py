"""Check certificates against true models. The one argument is the number of runs (1,000)."""

import sys
import warnings
from collections.abc import Callable

import gymnasium as gym
import numpy as np

import morl_agents as ma
import morl_envs as me
from morl_envs.envs.random_momdp import random_momdp

DELTA = 0.1
Case = tuple[me.MOMDP, ma.Agent]


def small(seed: int, **options) -> me.MOMDP:
    shape = {"successors": 2, "horizon": None, "gamma": 0.7, "step_rewards": False} | options
    return random_momdp(5, 2, shape.pop("d", 2), seed=seed, **shape)


def evi(model: me.MOMDP, seed: int, known: bool = True, **budget) -> Case:
    agent = ma.ModelBasedEVI(
        me.TabularEnv(model), rewards=model.rewards if known else None, seed=seed
    )
    return model, agent.learn(**budget or {"samples": 10 ** (1 + seed % 4)})


def online(seed: int) -> Case:
    model = small(seed, horizon=4, gamma=1.0, step_rewards=True).replace(initial=np.full(5, 0.2))
    kind = (ma.MOUCBVI, ma.PreferenceFreeExplorer)[seed % 2]
    rewards = model.rewards if seed % 4 < 2 else None
    return model, kind(me.TabularEnv(model), rewards=rewards, seed=seed).learn(episodes=200)


def random_rewards(seed: int) -> Case:
    rng = np.random.default_rng(seed)
    state, action = np.divmod(np.repeat(np.arange(8), 4), 2)
    model = me.MOMDP.from_outcomes(
        state, action, rng.integers(4, size=32), rng.dirichlet(np.ones(4), 8).ravel(),
        rng.normal(size=(32, 2)), rng.random(32) < 0.2, gamma=0.8,
    )  # fmt: skip
    return evi(model, seed, known=False)


def rare_prize(seed: int) -> Case:
    """The best action pays only through a state that 200 samples most often miss."""
    model = me.MOMDP.from_outcomes(
        [0, 0, 0, 1], [0, 1, 1, 0], [0, 0, 1, 1], [1, 0.997, 0.003, 1],
        [[0.01, 0.01], [0, 0], [0, 0], [1, 0.5]], gamma=0.9,
    )  # fmt: skip
    # Through a wrapper, the states have to be discovered.
    agent = ma.ModelBasedEVI(gym.Wrapper(me.TabularEnv(model)), seed=seed)
    return model, agent.learn(samples=200)


CASES: dict[str, Callable[[int], Case]] = {
    "sparse": lambda seed: evi(small(seed, d=3), seed),
    "dense": lambda seed: evi(small(seed, successors=5), seed),
    "episodic": lambda seed: evi(small(seed, horizon=4, gamma=1.0, step_rewards=True), seed),
    "online": online,
    "adaptive stopping": lambda seed: evi(small(seed), seed, epsilon=0.1, delta=DELTA),
    "random rewards": random_rewards,
    "rare prize": rare_prize,
    "many objectives": lambda seed: evi(small(seed, d=12), seed, known=seed % 2 == 0),
}


def violated(model: me.MOMDP, certificate: ma.Certificate, narrowing: float = 1.0) -> bool:
    """Whether an interval or the gap fails at a probed preference, once shrunk by `narrowing`."""
    d = model.n_objectives
    for w in np.vstack([np.eye(d)[:3], me.sample_preferences(d, 5, seed=0)]):
        best = me.solve(model, w).value
        played = me.evaluate(model, certificate.policy(w).on(model)) @ w
        lower, upper = certificate.interval(w)
        margin = (1 - narrowing) * (upper - lower) / 2 - 1e-9
        if played < lower + margin or best > upper - margin:
            return True
        if best - played > narrowing * certificate.gap + 1e-9:
            return True
    return False


def violations(case: str, runs: int, narrowing: float = 1.0) -> int:
    made = map(CASES[case], range(runs))
    return sum(violated(model, agent.certificate(DELTA), narrowing) for model, agent in made)


def against_the_theorem() -> None:
    theorem = 100 * ma.evi_samples(20, 5, 3, 0.9, 0.1, 0.05)
    for seed in range(5):
        shape = {"successors": 3, "step_rewards": False, "seed": seed}
        _, agent = evi(random_momdp(20, 5, 3, horizon=None, gamma=0.9, **shape), seed, epsilon=0.1)
        model = random_momdp(20, 5, 3, horizon=10, **shape)
        explorer = ma.PreferenceFreeExplorer(me.TabularEnv(model), rewards=model.rewards, seed=seed)
        print(
            f"seed {seed}: EVI certifies 0.1 from {agent.steps:,} samples, "
            f"{theorem / agent.steps:,.0f} times fewer than the theorem; 10,000 episodes of "
            f"exploration certify {explorer.learn(10_000).certificate().gap:.3f}"
        )


if __name__ == "__main__":
    warnings.simplefilter("error", ma.BudgetWarning)
    runs = int(sys.argv[1]) // len(CASES) if len(sys.argv) > 1 else 125
    against_the_theorem()
    for name in CASES:
        print(f"{name}: {violations(name, runs)} of {runs} violated at delta={DELTA}", flush=True)
