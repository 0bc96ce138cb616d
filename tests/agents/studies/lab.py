"""A user's module: small environments with known answers, and agents with known policies."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from mo_gymnasium.wrappers import LinearReward

import morl_agents as ma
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


def concave():
    """Two choices, whose best returns are (4, 0), (0, 4), and (1.5, 1.5), which no weights pick."""
    model = me.MOMDP.from_outcomes(
        [0, 0, 1, 1], [0, 1, 0, 1], [1, 2, 2, 2], [1, 1, 1, 1],
        [[0, 0], [4, 0], [0, 8], [3, 3]], [False, True, True, True], gamma=0.5,
    )  # fmt: skip
    return me.TabularEnv(model)


class Signs(gym.Env):
    """A continuous start x, and three steps. Action 0 pays (x, 0), and action 1 (0, 1 - x)."""

    observation_space = gym.spaces.Box(0, 1, (1,), np.float64)
    action_space = gym.spaces.Discrete(2)
    reward_space = gym.spaces.Box(0, 1, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.random()
        return np.array([self.x]), {}

    def step(self, action):
        reward = np.array([0, 1 - self.x] if action else [self.x, 0])
        return np.array([self.x]), reward, False, False, {}


class Dial(gym.Env):
    """One step, whose action a in [0, 1] pays (-a², -(1 - a)²). The best a is w[1]."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(0, 1, (1,))
    reward_space = gym.spaces.Box(-1, 0, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([0.5], np.float32), {}

    def step(self, action):
        assert action in self.action_space
        return np.array([0.5], np.float32), -np.square(action[0] - np.arange(2)), True, False, {}


class Lottery(Signs):
    """Pays what NumPy's global generator draws, as minecart does."""

    def step(self, action):
        return np.array([self.x]), np.random.random(2), False, False, {}  # noqa: NPY002


class AddsSum(gym.RewardWrapper, gym.utils.RecordConstructorArgs):
    """A third objective, the sum of the other two. It leaves `reward_space` as it was."""

    def __init__(self, env):
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.RewardWrapper.__init__(self, env)

    def reward(self, reward):
        return np.append(reward, reward.sum())


class Doubles(gym.RewardWrapper):
    """It records no arguments, so Gymnasium cannot make it again from a spec."""

    def reward(self, reward):
        return 2 * reward


def doubled():
    return Doubles(gym.make("Fork-v0"))


def linear():
    return LinearReward(fork(), np.array([1.0, 2.0]))


def limited():
    return gym.wrappers.TimeLimit(endless(), 2)


if "Signs-v0" not in gym.registry:
    gym.register("Signs-v0", Signs, max_episode_steps=3, disable_env_checker=True)
    gym.register("Dial-v0", Dial, disable_env_checker=True)
    gym.register("Lottery-v0", Lottery, max_episode_steps=3, disable_env_checker=True)
    added = (gym.envs.registration.WrapperSpec("AddsSum", f"{__name__}:AddsSum", {}),)
    gym.register("Added-v0", fork, additional_wrappers=added, disable_env_checker=True)
    gym.register("Limited-v0", limited, max_episode_steps=50, disable_env_checker=True)

for maker in (fork, alternating, masked, endless, concave, doubled, linear):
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


class Threshold(Constant):
    """The optimal policy of Signs, but for the weight that it adds to the first objective."""

    def __init__(self, env, bias=0.0):
        super().__init__(env)
        self.bias = bias

    def act(self, observation, w):
        return int(w[1] * (1 - observation[0]) > (w[0] + self.bias) * observation[0])


class Turns(Constant):
    """The optimal policy of Dial, but for an offset."""

    def __init__(self, env, offset=0.0):
        super().__init__(env, action=[0.5])
        self.offset = offset

    def act(self, observation, w):
        return [w[1] + self.offset]

    def save(self, path):
        Path(path).write_text(str(self.offset))


class Late(Constant):
    """Plays Fork's best actions once nine tenths of its budget are spent."""

    def learn(self, steps):
        for self.taken in range(steps):
            self.ready = self.taken >= 0.9 * steps
            self.env.reset()
            self.env.step(0)

    def act(self, observation, w):
        return int(np.argmax([w[0], w[1], 0.6])) if self.ready else 0


class Only(ma.OnlineAgent):
    """Tries one action alone."""

    def __init__(self, env, action=0, **options):
        super().__init__(env, **options)
        self.action = action

    def plan_episode(self, w):
        return np.full(self.experience.n_states, self.action)


class Notes(Only):
    def __init__(self, env, **options):
        super().__init__(env, **options)
        self.served = []

    def plan_episode(self, w):
        self.served.append(tuple(w))
        return super().plan_episode(w)


class AvoidsFirst(ma.MOUCBVI):
    def __init__(self, env, instead, **options):
        super().__init__(env, **options)
        self.instead = instead

    def plan_episode(self, w):
        actions = super().plan_episode(w)
        return np.where(actions == 0, self.instead, actions)


class Narrow(Only):
    def __init__(self, env, seed):
        super().__init__(env, seed=seed)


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
