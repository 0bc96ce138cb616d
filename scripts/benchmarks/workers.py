"""Sampling a simulator whose step takes 1 ms, on one core and on two; seconds on the clock."""

import time

import gymnasium as gym
import mo_gymnasium as mo_gym

import morl_agents as ma
from benchmarks.measuring import compare, require_agreement

SAMPLES = 200


class Slow(gym.Wrapper):
    def step(self, action):
        done = time.process_time() + 1e-3
        while time.process_time() < done:
            pass
        return self.env.step(action)


def learned(jobs: int) -> tuple[float, ma.ModelBasedEVI]:
    began = time.perf_counter()
    agent = ma.ModelBasedEVI(Slow(mo_gym.make("resource-gathering-v0")), 0.9, seed=0)
    agent.learn(SAMPLES, jobs=jobs)
    return time.perf_counter() - began, agent


def run() -> None:
    ma.ModelBasedEVI(mo_gym.make("resource-gathering-v0")).learn(1)  # This compiles.
    (two, shared), (one, alone) = learned(2), learned(1)
    require_agreement(
        "the counts", shared.experience.counts.count, alone.experience.counts.count, 0
    )
    compare(f"{alone.steps:,} steps, jobs=2, with start and checks", two, one, "jobs=1")
