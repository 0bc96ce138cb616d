"""Leaky loops, after Azar, Munos and Kappen's lower bound for generative models."""

import numpy as np

from morl_envs._support import checks
from morl_envs.envs.building import generator, outcomes_of_grid, require_room
from morl_envs.envs.suite_env import SuiteEnv
from morl_envs.model.momdp import MOMDP


def leaky_loops(
    n_starts: int = 3,
    n_actions: int = 6,
    n_objectives: int = 2,
    *,
    epsilon: float | None = None,
    horizon: int | None = None,
    gamma: float = 0.9,
    seed: int = 0,
) -> MOMDP:
    """From start k, action l enters a loop that pays ρ_kl and lasts with probability p_kl a step.

    Its return is γ ρ_kl / (1 - γ p_kl). Actions 2j and 2j + 1 are twins: they pay the same unit
    vector, one with p = (4γ - 1) / (3γ) and the other with p + α, where α = 2 (1 - γp)² ε / γ².

    Args:
        epsilon: at most 3γ / (32 (1 - γ)), and by default half of that.
        gamma: above 1/4 and below 1. It sets the leaks as well as the discount.
    """
    n_starts = checks.whole_number("n_starts", n_starts)
    n_actions = checks.whole_number("n_actions", n_actions)
    n_objectives = checks.whole_number("n_objectives", n_objectives)
    gamma = checks.number("gamma", gamma, 0.25, 1, strict=True)
    largest = 3 * gamma / (32 * (1 - gamma))
    epsilon = largest / 2 if epsilon is None else checks.number("epsilon", epsilon, 0, largest)
    n_states = n_starts * (1 + n_actions) + 1
    require_room(n_states, n_actions, 2, n_objectives, "lower n_starts, n_actions or n_objectives")

    rng = generator(seed)
    pair, twin = np.divmod(np.arange(n_actions), 2)
    directions = np.abs(rng.standard_normal((n_starts, pair[-1] + 1, n_objectives)))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    lasts_longer = rng.integers(2, size=directions.shape[:2])[:, pair] == twin
    p = (4 * gamma - 1) / (3 * gamma)
    alpha = 2 * (1 - gamma * p) ** 2 * epsilon / gamma**2
    stay = (p + alpha * lasts_longer).ravel()

    starts, loops, sink = np.split(np.arange(n_states), [n_starts, n_states - 1])
    next_state = np.full((n_states, n_actions, 2), sink)
    next_state[starts, :, 0] = loops.reshape(n_starts, n_actions)
    next_state[loops, :, 0] = loops[:, None]
    probability = np.zeros(next_state.shape)
    probability[starts, :, 0] = 1
    probability[loops] = np.stack([stay, 1 - stay], axis=1)[:, None]
    rewards = np.zeros((n_states, n_actions, n_objectives))
    rewards[loops] = directions[:, pair].reshape(-1, 1, n_objectives)
    return MOMDP(
        outcomes_of_grid(next_state, probability),
        rewards,
        initial=(np.arange(n_states) < n_starts) / n_starts,
        terminal=sink,
        gamma=gamma,
        horizon=horizon,
        states=[
            *(f"start {k}" for k in range(n_starts)),
            *(f"loop {a} of start {k}" for k in range(n_starts) for a in range(n_actions)),
            "sink",
        ],
    )


class LeakyLoops(SuiteEnv):
    """Plays `leaky_loops`."""

    build = staticmethod(leaky_loops)
