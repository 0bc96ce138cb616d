"""Values and policies for 128 preferences to 1e-6; A=5, 5 successors, d=3."""

import morl_envs as me
from benchmarks.measuring import random_model
from benchmarks.scalar_peers import race


def run() -> None:
    preferences = me.sample_preferences(3, 128, seed=0)
    for states in (1_000, 10_000):
        race(f"S={states:,}", random_model(states, 5, 5, 3), preferences, factorize=False)
