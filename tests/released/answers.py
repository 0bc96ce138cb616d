"""Small agents of every kind, and their answers. Run it on a release to save them in a folder."""

import json
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np

import morl_agents as ma

W = np.array([[1.0, 0.0], [0.3, 0.7], [0.0, 1.0]])


def make_env():
    sizes = {"n_states": 4, "n_actions": 2, "n_objectives": 2, "horizon": 3}
    return gym.make("morl_envs/RandomMOMDP-v0", **sizes)


def fairness(reward, w):
    return min(reward * (w + 0.1))


def agents():
    model, paper = make_env().unwrapped.model, {"bonus": "paper", "planned_episodes": 30}
    log = {"state": [1, 2, 1, 1], "action": [0, 0, 1, 1], "next_state": [2, 1, 1, 2]}
    log |= {"gain": [1, 0, 3, 2], "cost": [0, 0, 2, 2]}
    loops = gym.make("morl_envs/LeakyLoops-v0")
    return {
        "evi": ma.ModelBasedEVI(loops, preferences=W, iterations=3, seed=0).learn(5),
        "ucbvi-paper": ma.MOUCBVI(make_env(), rewards=model.rewards, seed=0, **paper).learn(30),
        "ucbvi-scalarize": ma.MOUCBVI(make_env(), scalarize=fairness, seed=0).learn(30),
        "explorer-paper": ma.PreferenceFreeExplorer(make_env(), seed=0, **paper).learn(30),
        "psrl": ma.PosteriorSampling(make_env(), seed=0).learn(30),
        "q-learning": ma.OptimisticQLearning(make_env(), seed=0).learn(30),
        "best-fixed": ma.BestFixedPolicy(make_env(), model, W, seed=0).learn(30),
        "log": ma.fit(log, gamma=0.5, minimize=["cost"], start={1: 1, 2: 3}, reward_bounds=(0, 3)),
    }


def answers(agent):
    model = agent.model()
    found = {
        "steps": agent.steps,
        "states": [repr(state) for state in model.states],
        "initial": model.initial.tolist(),
        "front": agent.front().returns.tolist(),
        "actions": [[agent.act(state, w, 0) for state in model.states] for w in W],
    }
    if getattr(agent, "episodes", 0) and isinstance(agent, ma.PreferenceFreeExplorer):
        found["exploration_q"] = agent.exploration_q().tolist()
        found["mixture"] = agent.mixture_policy(W[1], episode=20).table.tolist()
    try:
        return found | {"interval": agent.certificate().interval(W[1])}
    except ValueError:
        return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, made = Path(sys.argv[1]), agents()
    for name, agent in made.items():
        agent.save(folder / f"{name}.npz")
    lines = [f"{json.dumps(name)}: {json.dumps(answers(agent))}" for name, agent in made.items()]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
