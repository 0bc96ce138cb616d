"""The value and policy for one preference to 1e-6; A=5, 5 successors, d=3."""

import itertools

import morl_envs as me
from benchmarks.measuring import random_model
from benchmarks.scalar_peers import race


def run() -> None:
    preference = me.sample_preferences(3, 1, seed=0)
    for states, gamma in itertools.product((5_000, 10_000, 20_000), (0.95, 0.999)):
        model = random_model(states, 5, 5, 3, gamma)
        race(f"S={states:,}, γ={gamma}", model, preference, factorize=False)
