"""On random environments with awkward habits, a certificate is true of play, or refused."""

import functools
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from mo_gymnasium.wrappers import MORecordEpisodeStatistics
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv

import morl_agents as ma
import morl_envs as me

S, A, GAMMA = 3, 3, 0.9
PREFERENCES = np.array([[1, 0], [0, 1], [0.4, 0.6]])


class Recipe:
    """A random problem, with random choices of how its environment behaves."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.P = rng.dirichlet(np.full(S, 0.4), (S, A))
        self.ends = rng.choice([0, 0, 0.3, 1], (S, A)) * (rng.random() < 0.7)
        self.R = rng.integers(5, size=(S, A, 2)) / 4
        self.limit = int(rng.integers(2, 6))
        self.limit_by = rng.choice(["wrapper", "wrapper", "truncated", "terminated", "both"])
        self.both_flags = rng.random() < 0.4
        self.mask_in = rng.choice(["nowhere", "info", "method", "observation"])
        self.allowed = (rng.random((S, A)) < 0.6) | np.eye(A, dtype=bool)[rng.integers(A, size=S)]
        self.allowed |= self.mask_in == "nowhere"
        self.hides_first_action = rng.random() < 0.25
        self.order = rng.permutation(A) if rng.random() < 0.3 else None
        self.mode = rng.choice([None, None, *AutoresetMode])
        # Where only the environment knows of its limit, the user may guess too long a horizon.
        overshoot = 3 * (rng.random() < 0.3)
        self.horizon = None if self.limit_by == "wrapper" else self.limit + overshoot

    def reward(self, state, action, first_action):
        flipped = self.hides_first_action and first_action == self.allowed[0].argmax()
        return 1 - self.R[state, action] if flipped else self.R[state, action].copy()

    def observation(self, state):
        if self.mask_in == "observation":
            return {"at": state, "action_mask": self.allowed[state].astype(np.int8)}
        return state

    def make(self):
        env = Awkward(self)
        if self.limit_by == "wrapper":
            env = gym.wrappers.TimeLimit(env, self.limit)
        if self.order is not None:
            env = gym.wrappers.TransformAction(env, self.order.item, env.action_space)
        return MORecordEpisodeStatistics(env) if self.limit % 2 else env

    def value(self, w, act=None):
        """The exact value of playing `act`, or of the best that can be done, by recursion."""

        @functools.cache
        def v(step, state, first_action):
            if step == self.limit:
                return 0.0
            actions = np.flatnonzero(self.allowed[state])
            if act is not None:
                chosen = act(self.observation(state), step, state)
                chosen = chosen if self.order is None else self.order[chosen]
                assert chosen in actions
                actions = [chosen]
            return max(
                self.reward(state, a, first_action) @ w
                + GAMMA
                * (1 - self.ends[state, a])
                * sum(
                    p * v(step + 1, y, first_action if step else a)
                    for y, p in enumerate(self.P[state, a])
                )
                for a in actions
            )

        return v(0, 0, None)

    def mask(self, state):
        """As the outermost wrapper numbers the actions."""
        return self.allowed[state] if self.order is None else self.allowed[state, self.order]


class Awkward(gym.Env):
    action_space = spaces.Discrete(A)
    reward_space, reward_dim = spaces.Box(0, 1, (2,), np.float64), 2

    def __init__(self, recipe):
        self.recipe, self.observation_space = recipe, spaces.Discrete(S)
        if recipe.mask_in == "observation":
            self.observation_space = spaces.Dict(
                at=spaces.Discrete(S), action_mask=spaces.MultiBinary(A)
            )

    def seen(self):
        mask = self.recipe.allowed[self.state].astype(np.int8)
        info = {"action_mask": mask} if self.recipe.mask_in == "info" else {}
        return self.recipe.observation(self.state), info

    def action_masks(self):
        return self.recipe.allowed[self.state] if self.recipe.mask_in == "method" else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.t, self.first_action = 0, 0, None
        return self.seen()

    def step(self, action):
        recipe, pair, rng = self.recipe, (self.state, action), self.np_random
        assert recipe.allowed[pair]
        reward = recipe.reward(*pair, self.first_action)
        self.first_action = self.first_action if self.t else action
        self.state, self.t = int(recipe.P[pair].cumsum().searchsorted(rng.random())), self.t + 1
        terminated = bool(rng.random() < recipe.ends[pair])
        truncated = terminated and recipe.both_flags
        if self.t == recipe.limit:
            terminated |= recipe.limit_by in ("terminated", "both")
            truncated |= recipe.limit_by in ("truncated", "both")
        observation, info = self.seen()
        return observation, reward, terminated, truncated, info


def trained(kind, recipe, seed):
    if kind is ma.ModelBasedEVI:
        return kind(recipe.make(), GAMMA, recipe.horizon, seed=seed).learn(samples=300)
    env = recipe.make()
    if recipe.mode is not None:
        env = MOSyncVectorEnv([recipe.make] * 2)
        if recipe.mode is not AutoresetMode.NEXT_STEP:
            env = gym.vector.AsyncVectorEnv([recipe.make] * 2, autoreset_mode=recipe.mode)
    try:
        return kind(env, recipe.horizon, GAMMA, seed=seed).learn(steps=1500)
    finally:
        env.close()


def outcome(kind, seed):
    recipe = Recipe(seed)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            agent = trained(kind, recipe, seed)
            certificate = agent.certificate(delta=0.001)
    except (ma.AssumptionError, me.SimulationError):
        is_plain = not recipe.hides_first_action and recipe.horizon in (None, recipe.limit)
        assert not is_plain, f"seed {seed} has nothing to refuse"
        return "refused"
    for w in PREFERENCES:
        played = recipe.value(
            w,
            lambda seen, step, state, w=w: agent.act(seen, w, step, action_mask=recipe.mask(state)),
        )
        lower, upper = certificate.interval(w)
        assert lower - 1e-9 <= played <= recipe.value(w) + 1e-9 <= upper + 2e-9, f"seed {seed}"
        assert recipe.value(w) - played <= certificate.gap + 1e-9, f"seed {seed}"
    return "true"


@pytest.mark.parametrize(
    ("kind", "first_seed"),
    [
        (ma.ModelBasedEVI, 0),
        (ma.PreferenceFreeExplorer, 100),
        (ma.MOUCBVI, 200),
        (ma.PosteriorSampling, 300),
    ],
)
def test_play_falls_in_the_certified_interval_or_the_agent_refuses(kind, first_seed):
    outcomes = [outcome(kind, first_seed + seed) for seed in range(16)]
    assert outcomes.count("true") >= 6
    assert "refused" in outcomes
