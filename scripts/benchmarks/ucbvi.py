"""MO-UCBVI through `reset` and `step`, against the NumPy reference; seconds an episode."""

import runpy
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import morl_agents as ma
import morl_envs as me
from benchmarks.measuring import best_in_turns, compare, duration, require_agreement, show, timed

REFERENCE = runpy.run_path(str(Path(__file__).parents[2] / "tests" / "reference.py"))
DELTA, PAPER_SCALE = 0.05, 0.01


def race(work: str, episodes: int, **sizes: int) -> None:
    env = gym.make("morl_envs/RandomMOMDP-v0", **sizes)
    model = env.unwrapped.model
    dense = model.transitions.toarray().reshape(*model.playable.shape, -1)
    W = me.sample_preferences(model.n_objectives, episodes, seed=0)

    def learn(**options: Any) -> tuple[float, ma.MOUCBVI]:
        agent = ma.MOUCBVI(env, delta=DELTA, seed=0, **{"rewards": model.rewards} | options)
        return timed(partial(agent.learn, preferences=W))

    def only_step() -> None:
        for w in W:
            env.reset(options={"preference": w})
            for step in range(model.horizon):
                env.step(step % model.n_actions)

    (default, _), (learned, _), (bare, _), (paper, agent), (theirs, _) = best_in_turns(
        learn,
        partial(learn, rewards=None),
        partial(timed, only_step),
        partial(learn, bonus="paper", planned_episodes=episodes, bonus_scale=PAPER_SCALE),
        partial(timed, REFERENCE["mo_ucbvi"], dense, model.rewards, W, DELTA, PAPER_SCALE, 0),
    )
    require_same_values(agent, model, W[0], episodes)
    times = {"default bonus": default, "paper's bonus": paper, "rewards learned": learned}
    for name, ours in times.items():
        compare(f"{work}, {name}", ours / episodes, theirs / episodes, "NumPy reference")
    show(f"{work}, the environment alone", duration(bare / episodes))


def require_same_values(agent: ma.MOUCBVI, model: me.MOMDP, w: np.ndarray, episodes: int) -> None:
    """The two draw different episodes, so they are compared on the agent's own counts."""
    offsets, next_state, _, count = agent.experience.counts
    counts = np.zeros((model.playable.size, model.n_states))
    counts[np.repeat(np.arange(len(counts)), np.diff(offsets)), next_state] = count
    counts = counts.reshape(*model.playable.shape, -1)
    bonus, _ = REFERENCE["paper_bonuses"](
        counts, model.n_objectives, model.horizon, episodes, DELTA
    )
    frequencies = REFERENCE["empirical_transitions"](counts)
    q = REFERENCE["optimistic_q"](frequencies, model.rewards, w, PAPER_SCALE * bonus, model.horizon)
    require_agreement("the optimistic values", agent.optimistic_q(w), q, 1e-9)


def run() -> None:
    race("S=20, dense", 1_000)
    race("S=500, 5 successors", 200, n_states=500, successors=5)
