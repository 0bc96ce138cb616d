"""Check certificates and estimates against true models, and measure how tight they are.

    python scripts/validate_certificates.py [validity [RUNS] | theorem | observed | loss | estimate]

With no argument it does all of them, with 1,000 runs.
"""

import sys
import warnings
from collections.abc import Callable

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np

import morl_agents as ma
import morl_envs as me
from morl_envs.envs.random_momdp import random_momdp

DELTA = 0.1
Case = tuple[me.MOMDP, ma.Agent]


def small(seed: int, **options) -> me.MOMDP:
    shape = {"successors": 2, "horizon": None, "gamma": 0.7, "step_rewards": False} | options
    return random_momdp(5, 2, shape.pop("d", 2), seed=seed, **shape)


def medium(seed: int, d: int = 3) -> me.MOMDP:
    return random_momdp(20, 5, d, successors=3, horizon=None, gamma=0.9, seed=seed)


def evi(model: me.MOMDP, seed: int, known: bool = True, **budget) -> Case:
    agent = ma.ModelBasedEVI(
        me.TabularEnv(model), rewards=model.rewards if known else None, seed=seed
    )
    return model, agent.learn(**budget or {"samples": 10 ** (1 + seed % 6)})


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


def partly_certain(seed: int) -> Case:
    """Half of the pairs draw nothing, and some are masked. Odd seeds are explored online."""
    rng = np.random.default_rng(seed)
    pairs = np.flatnonzero((rng.random(15) < 0.8) | (np.arange(15) % 3 == 0))
    pair = np.repeat(pairs, rng.choice([1, 3], len(pairs)))
    chance, size = rng.random(len(pair)) ** 3, len(pair)
    model = me.MOMDP.from_outcomes(
        pair // 3, pair % 3, rng.integers(5, size=size), chance / np.bincount(pair, chance)[pair],
        rng.normal(size=(size, 2)), rng.random(size) < 0.1, gamma=0.8, horizon=[None, 4][seed % 2],
    )  # fmt: skip
    if model.horizon is None:
        return evi(model, seed, known=False, samples=10 ** (1 + seed % 5), deterministic="observed")
    agent = ma.PreferenceFreeExplorer(me.TabularEnv(model), seed=seed)
    return model, agent.learn(episodes=300, deterministic="observed")


def undiscounted(seed: int) -> Case:
    """Every step ends the episode with chance 0.3 and pays at most 1, which bounds the returns."""
    rng = np.random.default_rng(seed)
    state, action = np.divmod(np.repeat(np.arange(8), 3), 2)
    chance = np.column_stack([0.7 * rng.dirichlet(np.ones(2), 8), np.full(8, 0.3)])
    model = me.MOMDP.from_outcomes(
        state, action, rng.integers(4, size=24), chance.ravel(),
        rng.uniform(-1, 1, (24, 2)), np.arange(24) % 3 == 2,
    )  # fmt: skip
    return evi(model, seed, False, samples=10 ** (2 + seed % 5), return_bounds=(-3.4, 3.4))


CASES: dict[str, Callable[[int], Case]] = {
    "sparse": lambda seed: evi(small(seed, d=3), seed),
    "dense": lambda seed: evi(small(seed, successors=5), seed),
    "episodic": lambda seed: evi(small(seed, horizon=4, gamma=1.0, step_rewards=True), seed),
    "online": online,
    "adaptive stopping": lambda seed: evi(small(seed), seed, epsilon=0.1, delta=DELTA),
    "random rewards": random_rewards,
    "rare prize": rare_prize,
    "observed": partly_certain,
    "no discount": undiscounted,
    "many objectives": lambda seed: evi(small(seed, d=12), seed, known=seed % 2 == 0),
}


def violated(model: me.MOMDP, certificate: ma.Certificate, narrowing: float = 1.0) -> bool:
    """Whether any bound fails at a probed preference, once shrunk by `narrowing`."""
    d = model.n_objectives
    signed = np.random.default_rng(0).normal(size=d)
    for w in np.vstack([np.eye(d)[:3], me.sample_preferences(d, 5, seed=0), signed]):
        best = me.solve(model, w).value
        played, exact = (
            me.evaluate(model, certificate.policy(w, exact=exact).on(model)) @ w
            for exact in (False, True)
        )
        lower, upper = certificate.interval(w)
        margin = (1 - narrowing) * (upper - lower) / 2 - 1e-9
        if played < lower + margin or best > upper - margin:
            return True
        if best - exact > narrowing * certificate.loss(w) + 1e-9:
            return True
        if (w >= 0).all() and best - played > narrowing * certificate.gap + 1e-9:
            return True
    return False


def violations(case: str, runs: int, narrowing: float = 1.0) -> int:
    made = map(CASES[case], range(runs))
    return sum(violated(model, agent.certificate(DELTA), narrowing) for model, agent in made)


def theorem() -> None:
    asked = 100 * ma.evi_samples(20, 5, 3, 0.9, 0.1, 0.05)
    for seed in range(5):
        _, agent = evi(medium(seed), seed, epsilon=0.1)
        model = medium(seed).replace(horizon=10, gamma=1.0)
        explorer = ma.PreferenceFreeExplorer(me.TabularEnv(model), rewards=model.rewards, seed=seed)
        print(
            f"seed {seed}: EVI certifies 0.1 from {agent.steps:,} samples, "
            f"{asked / agent.steps:,.0f} times fewer than the theorem; 10,000 episodes of "
            f"exploration certify {explorer.learn(10_000).certificate().gap:.3f}"
        )


def validity(runs: str = "1000") -> None:
    each = int(runs) // len(CASES)
    for name in CASES:
        print(f"{name}: {violations(name, each)} of {each} violated at delta={DELTA}", flush=True)


def observed() -> None:
    tasks = [("deep-sea-treasure-v0", 0.99, {}), ("fruit-tree-v0", 0.99, {})]
    for name, gamma, budget in [*tasks, ("resource-gathering-v0", 0.9, {"steps": 200_000})]:
        for assumed in (False, "observed"):
            agent = ma.ModelBasedEVI(mo_gym.make(name), gamma, seed=0)
            gap = agent.learn(deterministic=assumed, **budget).certificate().gap
            print(f"{name}, deterministic={assumed}: gap {gap:.4g}")


def loss() -> None:
    preferences = me.sample_preferences(15, 100, seed=0)
    for samples in (10**3, 10**4, 10**6):
        made = [evi(medium(seed, 15), seed, samples=samples)[1].certificate() for seed in range(8)]
        losses = np.array([[certificate.loss(w) for w in preferences] for certificate in made])
        widths = [np.ptp(certificate.interval(w)) for certificate in made for w in preferences]
        print(
            f"N={samples:,}: median gap {np.median([c.gap for c in made]):.2g}, width "
            f"{np.median(widths):.2g}, loss {np.median(losses):.2g} (by model "
            f"{np.median(losses, axis=1).round(4)}); 0 for {np.mean(losses == 0):.0%} "
            f"(by model {(losses == 0).sum(axis=1)})"
        )


def worst_loss(model: me.MOMDP, agent: ma.Agent) -> float:
    """The true loss of `act` over the simplex, which peaks at a corner of some policy's cell."""
    front = agent.front()
    return max(
        (me.solve(model, corners).value - corners @ me.evaluate(model, policy.on(model))).max()
        for corners, policy in zip(front.regions(), map(agent.policy, front.weights), strict=True)
    )


def estimate() -> None:
    studies = {
        "S=20, d=3, N=1,000": lambda seed: evi(medium(seed), seed, samples=1000),
        "random rewards": random_rewards,
        "rare prize": rare_prize,
    }
    for name, make in studies.items():
        runs = map(make, range(50))
        true, estimated = np.array([(worst_loss(*run), run[1].estimated_loss()) for run in runs]).T
        ratio = np.median((estimated / true.clip(min=1e-12))[true > 1e-9])
        covered = np.count_nonzero(true <= estimated + 1e-9)
        print(f"{name}: covers the true loss in {covered} of 50 runs; median ratio {ratio:.2f}")


if __name__ == "__main__":
    warnings.simplefilter("error", ma.BudgetWarning)
    parts = {part.__name__: part for part in (validity, theorem, observed, loss, estimate)}
    for part in sys.argv[1:2] or parts:
        parts[part](*sys.argv[2:])
