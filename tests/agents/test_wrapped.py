"""Standard wrappers, stacked at random, give the true value or a refusal."""

import contextlib
import functools
import re
import warnings

import gymnasium as gym
import mo_gymnasium.wrappers as mo_wrappers
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import morl_agents as ma
import morl_envs as me
from morl_envs.wrappers.stack import time_limit

GAMMA, HORIZON = 0.8, 4
NEXT = np.array([[1, 0], [2, 0], [3, 1], [3, 4], [4, 4]])
REWARDS = np.array([[[0, 1], [1, 0]], [[0, 0], [2, 1]], [[1, 3], [0, 2]], [[3, 0], [5, 4]]], float)


class Chain(gym.Env):
    """Five states, of which the last is terminal. Nothing in it is random."""

    def __init__(self):
        self.observation_space, self.action_space = spaces.Box(0, 4, (1,), int), spaces.Discrete(2)
        self.reward_space, self.reward_dim = spaces.Box(0, 5, (2,), float), 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return np.array([0]), {}

    def step(self, action):
        reward, self.state = REWARDS[self.state, action].copy(), int(NEXT[self.state, action])
        return np.array([self.state]), reward, self.state == 4, False, {}


def tabular():
    rewards = np.concatenate([REWARDS, np.zeros((1, 2, 2))])
    return me.TabularEnv(me.MOMDP(np.eye(5)[NEXT], rewards, terminal=[4], gamma=GAMMA))


WRAPPERS = [
    lambda env: wrappers.TimeLimit(env, 2),
    lambda env: wrappers.TimeLimit(env, 3),
    lambda env: wrappers.TimeLimit(env, 50),
    wrappers.Autoreset,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.FlattenObservation,
    wrappers.TimeAwareObservation,
    wrappers.NormalizeObservation,
    wrappers.NormalizeReward,
    lambda env: wrappers.DtypeObservation(env, np.float32),
    lambda env: wrappers.RescaleObservation(env, np.float32(0), np.float32(8)),
    lambda env: wrappers.ReshapeObservation(env, (1, -1)),
    lambda env: wrappers.FrameStackObservation(env, 2),
    lambda env: wrappers.DelayObservation(env, 1),
    lambda env: wrappers.MaxAndSkipObservation(env, 2),
    lambda env: wrappers.RepeatAction(env, 2),
    lambda env: wrappers.StickyAction(env, 0.01),
    lambda env: wrappers.TransformAction(env, lambda action: 1 - action, env.action_space),
    lambda env: wrappers.TransformReward(env, lambda reward: 3 * reward),
    lambda env: wrappers.TransformReward(env, lambda reward: np.append(reward, -1)),
    lambda env: wrappers.ClipReward(env, 0, 2),
    lambda env: mo_wrappers.LinearReward(env, np.array([1.0, 0.5])),
    lambda env: mo_wrappers.LinearReward(env, np.array([0.0, 2.0])),
    lambda env: mo_wrappers.MOClipReward(env, 0, 0, 1),
    lambda env: mo_wrappers.MONormalizeReward(env, 1),
    lambda env: mo_wrappers.MOMaxAndSkipObservation(env, 2),
    mo_wrappers.MORecordEpisodeStatistics,
    lambda env: me.ShowStep(env, 3),
    me.IntegerBoxView,
    me.OneHotView,
]


def build(base, indices):
    env = base()
    for index in indices:
        env = WRAPPERS[index](env)
    return env


@functools.cache
def recipe(seed):
    """Up to five wrappers. Those that do not fit on the ones before are left out."""
    rng = np.random.default_rng(seed)
    base, chosen = (Chain, tabular)[rng.integers(2)], []
    for index in rng.integers(len(WRAPPERS), size=rng.integers(2, 6)):
        with contextlib.suppress(Exception):
            best_return(build(base, [*chosen, index]), HORIZON)
            chosen.append(index)
    return base, chosen


def stacked(seed):
    return build(*recipe(seed))


def best_return(env, horizon):
    """The most that the sum of the objectives can earn, found by real play from real resets."""
    best, paths = -np.inf, [()]
    for step in range(horizon):
        reached = {}
        for actions in [(*path, action) for path in paths for action in (0, 1)]:
            env.reset(seed=0)
            results = [env.step(action) for action in actions]
            total = sum(GAMMA**t * np.sum(result[1]) for t, result in enumerate(results))
            if any(results[-1][2:4]) or step + 1 == horizon:
                best = max(best, total)
            elif total > reached.get(env.unwrapped.state, (-np.inf,))[0]:
                reached[env.unwrapped.state] = total, actions
        paths = [actions for _, actions in reached.values()]
    return best


def planned(model):
    return me.solve(model, np.ones(model.n_objectives)).value


LEARNERS = {
    "estimate": lambda env, horizon: me.GenerativeModel(env, 0).estimate(2, GAMMA, horizon),
    "evi": lambda env, horizon: ma.ModelBasedEVI(env, GAMMA, horizon, seed=0).learn(2).model(),
    "ucbvi": lambda env, _: ma.MOUCBVI(env, HORIZON, GAMMA, seed=0).learn(episodes=60).model(),
    "explorer": lambda env, _: (
        ma.PreferenceFreeExplorer(env, HORIZON, GAMMA, seed=0).learn(episodes=60).model()
    ),
}
REFUSALS = "hides part of the state|cuts the repeated action|ContinuousExplorer"


def refusal(error):
    assert re.search(REFUSALS, str(error))
    return "refused"


def outcome(learner, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        env = stacked(seed)
        # A simulator refuses a horizon past a time limit.
        horizon = min(HORIZON, time_limit(env) or HORIZON)
        try:
            value = planned(LEARNERS[learner](env, horizon))
        except ValueError as error:
            return refusal(error)
        assert value == pytest.approx(best_return(stacked(seed), HORIZON), rel=1e-5), f"{env}"
    return "true"


@pytest.mark.parametrize("learner", LEARNERS)
def test_random_stacks_give_the_true_value_or_a_refusal(learner):
    outcomes = [outcome(learner, seed) for seed in range(30)]
    assert outcomes.count("true") >= 12
    assert "refused" in outcomes


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(100, 112))
def test_a_time_limit_counts_where_no_horizon_is_given(seed):
    env = stacked(seed)
    try:
        model = LEARNERS["estimate"](env, None)
    except ValueError as error:
        refusal(error)
    else:
        assert planned(model) == pytest.approx(best_return(stacked(seed), 40), rel=1e-3)
