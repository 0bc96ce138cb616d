"""A user's module: small environments with known answers, and agents with known policies."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

import morl_envs as me


def fork():
    """One choice among the returns (1, 0), (0, 1) and (0.6, 0.6)."""
    transitions = np.zeros((2, 3, 2))
    transitions[:, :, 1] = 1
    rewards = np.zeros((2, 3, 2))
    rewards[0] = [[1, 0], [0, 1], [0.6, 0.6]]
    return me.TabularEnv(me.MOMDP(transitions, rewards, terminal=[1], gamma=0.9))


def alternating():
    """Two steps in one state. Action 0 pays (1, 0) at the first, and action 1 (0, 1) next."""
    rewards = np.zeros((2, 1, 2, 2))
    rewards[0, 0, 0, 0] = rewards[1, 0, 1, 1] = 1
    return me.TabularEnv(me.MOMDP(np.ones((1, 2, 1)), rewards))


def masked():
    """Action 0 is not allowed. The others pay a gain of 2 for a cost of 3, and 1 for 1."""
    model = me.MOMDP.from_outcomes(
        [0, 0], [1, 2], [1, 1], [1, 1], [[2, 3], [1, 1]], [True, True],
        objectives=["gain", "cost"], minimize=["cost"], gamma=0.9,
    )  # fmt: skip
    return me.TabularEnv(model)


def endless():
    return me.TabularEnv(me.MOMDP(np.ones((1, 2, 1)), np.eye(2)[None], gamma=0.5))


for maker in (fork, alternating, masked, endless):
    if (name := f"{maker.__name__.title()}-v0") not in gym.registry:
        gym.register(name, entry_point=maker, disable_env_checker=True)


class Constant:
    """Plays one action, for ever unless it is told how many steps to take."""

    def __init__(self, env, action=0, stop_after=None):
        self.env, self.action, self.stop_after = env, action, stop_after

    def learn(self, steps):
        self.env.reset()
        taken = 0
        while taken != self.stop_after:
            if any(self.env.step(self.action)[2:4]):
                self.env.reset()
            taken += 1

    def act(self, observation, w, step=0):
        return self.action


class Random(Constant):
    """Its policy is one draw of the global generator, made anew at each step of training."""

    def learn(self, steps):
        for _ in range(steps):
            self.env.reset()
            self.action = int(np.random.randint(self.env.action_space.n))  # noqa: NPY002
            self.env.step(self.action)

    def act(self, observation, w, step=0):
        np.random.random()  # noqa: NPY002
        return self.action


class FollowsStep(Constant):
    def act(self, observation, w, step=0):
        return step


class EchoesObservation:
    """Cannot take the step."""

    def __init__(self, env):
        self.env = env

    def learn(self, total_timesteps):
        self.env.reset()
        self.env.step(0)

    def eval(self, obs, w):
        return obs


class Fails(Constant):
    def __init__(self, env, seed, how="raise"):
        super().__init__(env)
        if seed == 1 and how == "die":
            os._exit(1)
        if seed == 1:
            raise RuntimeError("<b>no luck</b>")


class Waits(Random):
    """From seed 2 on, it leaves its process id at `gate` and waits until that file is gone."""

    def __init__(self, env, seed, gate):
        super().__init__(env)
        if seed >= 2 and Path(gate).exists():
            Path(gate).write_text(str(os.getpid()))
            while Path(gate).exists():
                time.sleep(0.05)
