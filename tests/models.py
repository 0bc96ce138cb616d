"""Small models for the tests, and brute force over their policies."""

import itertools

import gymnasium as gym
import numpy as np

import morl_envs as me

TAXI = max(name for name in gym.registry if name.startswith("Taxi-"))


def random_arrays(seed, S=6, A=3, d=2, successors=3, H=None):
    rng = np.random.default_rng(seed)
    P = np.zeros((S, A, S))
    for s, a in np.ndindex(S, A):
        count = min(successors, S)
        P[s, a, rng.choice(S, count, replace=False)] = rng.dirichlet(np.ones(count))
    return P, rng.random((S, A, d) if H is None else (H, S, A, d))


def random_model(seed, gamma=0.9, horizon=None, **sizes):
    return me.MOMDP(*random_arrays(seed, **sizes), gamma=gamma, horizon=horizon)


def one_shot(returns, **options):
    """One decision, with an action for each return."""
    n = len(returns)
    return me.MOMDP.from_outcomes([0] * n, range(n), [0] * n, [1] * n, returns, [1] * n, **options)


def all_policies(S, A):
    return map(np.array, itertools.product(range(A), repeat=S))


def toy_text_model(env, **options):
    rows = [
        (s, a, successor, p, [reward], done)
        for s, actions in env.unwrapped.P.items()
        for a, outcomes in actions.items()
        for p, successor, reward, done in outcomes
    ]
    initial = env.unwrapped.initial_state_distrib
    return me.MOMDP.from_outcomes(*zip(*rows, strict=True), initial=initial, **options)


def same_points(left, right, atol=1e-7):
    left, right = np.asarray(left, dtype=float), np.asarray(right, dtype=float)
    distance = np.abs(left[:, None] - right[None]).max(axis=2)
    return len(left) == len(right) and max(distance.min(0).max(), distance.min(1).max()) < atol
