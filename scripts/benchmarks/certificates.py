"""Learning to a certified gap, and certifying a large model; A=5, 3 successors, γ=0.9."""

import morl_agents as ma
import morl_envs as me
from benchmarks.measuring import best_time, duration, random_model, show, timed


def agent_for(states: int, d: int) -> ma.ModelBasedEVI:
    model = random_model(states, 5, 3, d, gamma=0.9)
    return ma.ModelBasedEVI(me.TabularEnv(model), rewards=model.rewards, seed=0)


def run() -> None:
    seconds, agent = best_time(lambda agent: agent.learn(epsilon=0.1), lambda: agent_for(20, 3))
    result = f"{duration(seconds)}, gap {agent.certificate().gap:.3f}"
    show("learn(epsilon=0.1), S=20, d=3", result)
    large = agent_for(2_000, 2).learn(100_000)
    seconds, gap = timed(lambda: large.certificate().gap)
    show("certificate().gap, S=2,000, d=2, one run", f"{duration(seconds)}, gap {gap:.3f}")
