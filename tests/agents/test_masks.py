"""Every usual form of action mask, in every loop that plays."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import morl_agents as ma
import morl_envs as me


def int8(*values):
    return np.array(values, np.int8)


class Counter(gym.Env):
    """One decision. It pays the action's digits as a number, and the mask is kept `where`."""

    reward_space = spaces.Box(0, 99, (1,))

    def __init__(self, actions, mask, where):
        self.action_space, self.mask, self.where = actions, mask, where
        self.observation_space = spaces.Discrete(1)
        if where == "observation":
            self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(len(mask)))
        if where == "method":
            self.action_masks = lambda: mask

    def seen(self):
        observation = {"action_mask": self.mask} if self.where == "observation" else 0
        return observation, {"action_mask": self.mask} if self.where == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.seen()

    def step(self, action):
        parts = list(action.values()) if isinstance(action, dict) else np.ravel(action)
        observation, info = self.seen()
        return observation, float("".join(str(int(x)) for x in parts)), True, False, info


THREE, DIALS, SWITCHES = spaces.Discrete(3), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)
FORMS = {
    "info": (THREE, int8(1, 1, 0), "info", 1),
    "list": (THREE, [True, True, False], "method", 1),
    "pettingzoo": (THREE, int8(1, 1, 0), "observation", 1),
    "sb3 dials": (DIALS, np.array([1, 0, 1, 1, 0], bool), "method", 1),
    "sb3 switches": (SWITCHES, np.array([1, 0, 1, 1], bool), "method", 1),
    "gymnasium dials": (DIALS, (int8(1, 0), int8(1, 1, 1)), "info", 2),
    "gymnasium switches": (SWITCHES, int8(2, 0), "info", 10),
    "gymnasium dict": (
        spaces.Dict(a=THREE, b=THREE),
        {"a": int8(1, 1, 0), "b": int8(1, 0, 0)},
        "info",
        10,
    ),
}
LOOPS = {
    "evi": lambda make: ma.ModelBasedEVI(make(), horizon=1, seed=0).learn(3),
    "single": lambda make: ma.PreferenceFreeExplorer(make(), horizon=1, seed=0).learn(30),
    **{
        mode.name: lambda make, mode=mode: ma.PreferenceFreeExplorer(
            SyncVectorEnv([make] * 2, autoreset_mode=mode), horizon=1, seed=0
        ).learn(30)
        for mode in AutoresetMode
    },
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("form", FORMS)
def test_no_forbidden_action_is_counted_on_or_played(form, loop):
    *arguments, best = FORMS[form]
    agent = LOOPS[loop](lambda: Counter(*arguments))
    assert agent.front().returns.tolist() == [[best]]
    assert me.rollout(Counter(*arguments), agent, preference=[1]).tolist() == [[best]]


@pytest.mark.parametrize("loop", LOOPS)
def test_a_mask_follows_renumbered_actions(loop):
    def make():
        env = Counter(THREE, int8(1, 1, 0), "info")
        return gym.wrappers.TransformAction(env, lambda action: 2 - action, THREE)

    assert LOOPS[loop](make).front().returns.tolist() == [[1]]


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("mask", [[0, 0, -np.inf], [0, 1, 2], [0.5, 0.5, 0], [1, 1], [0, 0, 0]])
def test_logits_indices_and_other_misfits_are_refused(mask, loop):
    with pytest.raises(ValueError, match="action mask"):
        LOOPS[loop](lambda: Counter(THREE, np.array(mask), "info"))


def test_an_action_that_was_tried_before_its_mask_showed_is_not_counted_on():
    agent = ma.MOUCBVI(Counter(THREE, None, "nowhere"), horizon=1)
    for action, mask in ((1, None), (2, None), (1, [1, 1, 0])):
        agent.begin_episode(0, [1], action_mask=mask).report(action, 0, action, terminated=True)
    assert agent.front().returns.tolist() == [[1]]
    assert agent.certificate(deterministic=True).interval([1])[0] == pytest.approx(1)


def test_the_best_action_that_a_mask_leaves_is_by_the_agents_own_utility():
    rewards = np.array([[[5.0, 5.0], [9.0, 0.0], [3.0, 3.0]]])
    env = me.TabularEnv(me.MOMDP(np.ones((1, 3, 1)), rewards, horizon=2))
    agent = ma.MOUCBVI(env, scalarize=lambda reward, w: min(reward), seed=0).learn(30)
    assert agent.act(0, [1, 1], 0, action_mask=[0, 1, 1]) == 2
