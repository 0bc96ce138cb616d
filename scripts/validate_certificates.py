"""Check certificates and estimates against true models, and measure how tight they are.

    python scripts/validate_certificates.py [PART]

The parts are `validity [RUNS]`, `theorem`, `samples` and `estimate`. With no
argument it does all of them, with 420 runs.
"""

import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np

import morl_agents as ma
import morl_envs as me
from morl_agents.policy import TablePolicy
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


class HiddenLimit(gym.Wrapper):
    """Ends every episode at step 4 by a clock of its own, and reports that with these flags."""

    def __init__(self, env: gym.Env, flags: tuple[bool, bool]) -> None:
        super().__init__(env)
        self.flags, self.steps = flags, 0

    def reset(self, **options):
        self.steps = 0
        return self.env.reset(**options)

    def step(self, action):
        observation, reward, *flags, info = self.env.step(action)
        self.steps += 1
        return observation, reward, *(self.flags if self.steps == 4 else flags), info


def limit_that_terminates(seed: int) -> Case:
    """The simulator must find the limit itself. The online agents are told it."""
    model = small(seed, gamma=0.95)
    env = HiddenLimit(me.TabularEnv(model), [(True, False), (True, True)][seed // 3 % 2])
    if seed % 3:
        kind = (ma.MOUCBVI, ma.PreferenceFreeExplorer)[seed % 3 - 1]
        agent = kind(env, horizon=4, seed=seed).learn(episodes=300)
    else:
        agent = ma.ModelBasedEVI(env, seed=seed).learn(samples=300)
    return model.replace(horizon=4), agent


def resumed(seed: int) -> Case:
    """Thirty short runs, each on a simulator with the same seed. They must not repeat draws."""
    model = small(seed)

    def simulator() -> me.GenerativeModel:
        return me.GenerativeModel(me.TabularEnv(model), seed=seed)

    agent = ma.ModelBasedEVI(simulator(), rewards=model.rewards).learn(samples=100)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(29):
            agent.save(path := Path(folder) / "agent.npz")
            agent = ma.load(path, env=simulator()).learn(samples=100)
    return model, agent


def lucky_front(seed: int) -> Case:
    """Action 2 is a hair better than a mix of the others, unless its rare crash was seen."""
    costs = [[0, -1], [-1, 0], [-0.49, -0.49], [-1000, -1000]]
    model = me.MOMDP.from_outcomes(
        [0] * 4, [0, 1, 2, 2], [0] * 4, [1, 1, 0.995, 0.005], costs, horizon=1
    )
    return evi(model, seed, known=False, samples=100, deterministic="observed")


def large_front(seed: int) -> Case:
    """The exact front has too many policies to bound one by one."""
    model = random_momdp(12, 4, 5, successors=3, horizon=4, step_rewards=False, seed=seed)
    return evi(model, seed, known=seed % 2 == 0, samples=10 ** (3 + seed % 4))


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
    "time limit that terminates": limit_that_terminates,
    "resumed": resumed,
    "lucky front": lucky_front,
    "large front": large_front,
}


def violated(model: me.MOMDP, agent: ma.Agent, narrowing: float = 1.0) -> bool:
    """Whether any bound fails, once shrunk by `narrowing`, for what the agent plays or lists."""
    certificate, d = agent.certificate(DELTA), model.n_objectives
    signed = np.random.default_rng(0).normal(size=d)
    for w in np.vstack([np.eye(d)[:3], me.sample_preferences(d, 5, seed=0), signed]):
        best, played = me.solve(model, w).value, me.evaluate(model, agent.policy(w).on(model)) @ w
        lower, upper = certificate.interval(w)
        margin = (1 - narrowing) * (upper - lower) / 2 - 1e-9
        if played < lower + margin or best > upper - margin:
            return True
        bound = min(certificate.loss(w), certificate.gap if (w >= 0).all() else np.inf)
        if best - played > narrowing * bound + 1e-9:
            return True
    with warnings.catch_warnings(action="ignore", category=me.FrontLimitWarning):
        fronts = [agent.front(epsilon, max_corners=200) for epsilon in (0.0, 0.05)]
    return any(
        loss_of_rows(model, agent, front) > narrowing * certificate.gap_of(front) + 1e-9
        for front in fronts
    )


def loss_of_rows(model: me.MOMDP, agent: ma.Agent, front: me.Front) -> float:
    """The true loss of a listed front over the simplex, which peaks at a corner of a row's cell."""
    tables = (TablePolicy(table, agent.experience).on(model) for table in front.policies)
    return max(
        (me.solve(model, corners).value - corners @ me.evaluate(model, table)).max()
        for corners, table in zip(front.regions(), tables, strict=True)
    )


def violations(case: str, runs: int, narrowing: float = 1.0) -> int:
    return sum(violated(model, agent, narrowing) for model, agent in map(CASES[case], range(runs)))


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


def validity(runs: str = "420") -> None:
    each = int(runs) // len(CASES)
    for name in CASES:
        print(f"{name}: {violations(name, each)} of {each} violated at delta={DELTA}", flush=True)


def samples() -> None:
    """The samples that certify 1% of the range of returns."""
    for name in ("RiverSwim", "Inventory"):
        env = gym.make(f"morl_envs/{name}-v0")
        stakes = ma.ModelBasedEVI(env, seed=0).learn_to_certify().certificate().range_of_returns
        agent = ma.ModelBasedEVI(env, seed=0).learn(epsilon=stakes / 100, deterministic="observed")
        print(
            f"{name}: {agent.steps:.2g} samples certify {agent.certificate().gap:.3g}", flush=True
        )


def worst_loss(model: me.MOMDP, agent: ma.Agent) -> float:
    return loss_of_rows(model, agent, agent.front())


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
    parts = {part.__name__: part for part in (validity, theorem, samples, estimate)}
    for part in sys.argv[1:2] or parts:
        parts[part](*sys.argv[2:])
