import math
import random
import threading

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest
from gymnasium import spaces

import morl_envs as me
from tests.models import TAXI, random_arrays, toy_text_model

TWO = [(1, 0), (0.5, 0.5), (0.1, 0.9)]
THREE = [(0, 1, 0), (0.2, 0.4, 0.4), (0.8, 0.1, 0.1)]
SIX = [np.eye(6)[0], np.full(6, 1 / 6), (0, 0, 0, 0, 0.5, 0.5)]


@pytest.mark.parametrize(
    ("name", "samples", "n_states", "W", "tolerance", "values", "sizes"),
    [
        ("deep-sea-treasure-v0", 1, 72, TWO, 1e-5,
         [(7.54515, 1.966, -0.83), (19.777977, 3.193628, -0.83), (23.7, 3.55, -0.83)], (3, 10, 9)),
        ("fruit-tree-v0", 1, 127, SIX, 1e-5,
         [(5.663771, 2.335043, 3.63955), (9.12156, 3.760609, 5.861531),
          (9.591646, 3.954415, 6.16361)], (64, 64, 64)),
        ("resource-gathering-v0", 600, 96, THREE, 0.025,
         [(0.38742, 0.184972, 0.038742), (0.895338, 0.674355, 0.168589), (1, 0.8, 0.2)], None),
    ],
)  # fmt: skip
def test_exact_values_of_mo_gymnasium(name, samples, n_states, W, tolerance, values, sizes):
    model = me.GenerativeModel(mo_gym.make(name), seed=0).estimate(samples)
    assert model.n_states == n_states
    for i, gamma in enumerate((0.9, 0.99, 1)):
        best = me.solve(model.replace(gamma=gamma), W)
        np.testing.assert_allclose(best.value, values[i], atol=tolerance)
        assert sizes is None or len(me.coverage_set(model.replace(gamma=gamma))) == sizes[i]


def test_fishwood_is_modelled_without_its_clock():
    model = me.GenerativeModel(mo_gym.make("fishwood-v0"), seed=0).estimate(10_000, gamma=0.9)
    np.testing.assert_allclose(me.solve(model, TWO).value, (0.9, 4.5, 8.1), atol=0.1)
    np.testing.assert_allclose(
        me.solve(model.replace(gamma=0.99), TWO).value, (9.9, 45, 81), atol=1
    )
    with pytest.raises(me.InfiniteReturnError):
        me.solve(model.replace(gamma=1), TWO)


def test_the_first_reward_is_not_discounted():
    model = me.GenerativeModel(mo_gym.make("deep-sea-treasure-v0")).estimate(1, gamma=0.9)
    policy = np.ones(model.n_states, int)
    policy[model.states.index([0, 0])] = 3
    np.testing.assert_allclose(me.evaluate(model, policy), (6.642, -2.71), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "samples", "tolerance"),
    [("FrozenLake-v1", 2000, 0.02), ("CliffWalking-v1", 1, 1e-6), (TAXI, 1, 0.1)],
)
def test_toy_text_matches_its_own_table(name, samples, tolerance):
    env = gym.make(name)
    model, truth = (
        me.GenerativeModel(env, seed=0).estimate(samples, 0.9),
        toy_text_model(env, gamma=0.9),
    )
    assert me.solve(model, [1]).value == pytest.approx(me.solve(truth, [1]).value, abs=tolerance)
    np.testing.assert_array_equal(model.initial > 0, truth.initial > 0)


def test_the_theorems_sample_size_is_drawn_by_multinomial():
    P, R = random_arrays(0, H=3)
    simulator = me.GenerativeModel(me.TabularEnv(me.MOMDP(P, R)), seed=0)
    model = simulator.estimate(5e8)
    assert simulator.steps == 5e8 * 18 * 3
    assert 0 < np.abs(model.transitions.toarray() - P.reshape(18, 6)).max() < 1e-4
    np.testing.assert_allclose(model.rewards, R)
    np.testing.assert_array_equal(simulator.sample(2, 1, step=2)[1], R[2, 2, 1])


def test_wrappers_around_our_own_environments_are_honoured():
    P, R = random_arrays(0, H=3)
    env = gym.wrappers.TransformReward(me.TabularEnv(me.MOMDP(P, R)), lambda r: 2 * r[:1])
    model = me.GenerativeModel(env, seed=0).estimate(300)
    np.testing.assert_allclose(model.rewards, 2 * R[..., :1])
    shown = me.GenerativeModel(me.ShowStep(me.TabularEnv(me.MOMDP(P, R))), seed=0).estimate(300)
    exact = me.solve(me.MOMDP(P, R), [1, 0]).value
    assert me.solve(shown, [1, 0]).value == pytest.approx(exact, abs=0.05)


class Corridor(gym.Env):
    """Walk right; the key at 25 turns the prize at 30 from 1 to 5. State is nested and in place."""

    action_space = spaces.Discrete(2, start=-1)

    def __init__(self, space, show):
        self.observation_space, self.show = space, show
        self.lock, self.body, self.key = threading.Lock(), {"at": [0]}, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.body["at"][0], self.key = 0, False
        return self.show(0, 0), {}

    def step(self, action):
        at = self.body["at"]
        at[0] = at[0] + 1 if action == 0 else 0
        self.key |= at[0] == 25
        prize = (at[0] == 30) * (5 if self.key else 1)
        return self.show(at[0], int(self.key)), [prize, -1], at[0] == 30, False, {}


VIEWS = [
    (spaces.Discrete(62, start=3), lambda at, key: 3 + 2 * at + key),
    (spaces.MultiDiscrete([31, 2]), lambda at, key: np.array([at, key])),
    (spaces.MultiBinary(6), lambda at, key: np.array([key, *(at >> i & 1 for i in range(5))])),
    (spaces.Tuple([spaces.Discrete(31), spaces.Discrete(2)]), lambda at, key: (at, key)),
    (
        spaces.Dict(at=spaces.Box(0, 30, (1, 1), int), key=spaces.Discrete(2)),
        lambda at, key: {"key": key, "at": [[at]]},
    ),
]


@pytest.mark.parametrize(("space", "show"), VIEWS)
def test_state_that_first_changes_deep_in_an_episode_is_restored(space, show):
    simulator = me.GenerativeModel(gym.wrappers.TimeLimit(Corridor(space, show), 10), seed=0)
    model = simulator.estimate(2, gamma=1, horizon=math.inf)
    assert (~model.terminal).sum() == 25 + 30
    np.testing.assert_allclose(me.solve(model, [1, 1]).returns, [5, -30])
    assert simulator.sample(show(29, 1), 0)[1].tolist() == [5, -1]


@pytest.mark.parametrize("name", ["resource-gathering-v0", "fishwood-v0", "FrozenLake8x8-v1"])
def test_sampling_does_not_disturb_an_episode(name):
    def play(disturb):
        env, trace = mo_gym.make(name), []
        random.seed(0)
        start, _ = env.reset(seed=3)
        env.action_space.seed(0)
        simulator = me.GenerativeModel(env, seed=0)
        for _ in range(120):
            if disturb:
                simulator.sample(start, 1)
            *result, _ = simulator.step(env.action_space.sample())
            trace.append(repr((result, random.random())))
            if any(result[2:]):
                simulator.reset()
        return trace

    assert play(disturb=True) == play(disturb=False)


class Coin(gym.Env):
    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, draw):
        self.draw, self.own = draw, {"rng": random.Random(), "old": np.random.RandomState()}

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return int(self.draw(self) < 0.5), 0.0, False, False, {}


@pytest.mark.parametrize(
    "draw",
    [
        lambda env: random.random(),
        lambda env: np.random.random(),  # noqa: NPY002
        lambda env: env.own["rng"].random(),
        lambda env: env.own["old"].random(),
        lambda env: env.action_space.sample(),
    ],
)
def test_one_seed_fixes_fresh_draws_from_any_generator(draw):
    first, second = (me.GenerativeModel(Coin(draw), seed=1).estimate(400) for _ in range(2))
    np.testing.assert_array_equal(first.transitions.toarray(), second.transitions.toarray())
    np.testing.assert_allclose(first.transitions.toarray(), 0.5, atol=0.1)


def outside_env():
    world = {"at": 0}

    class Outside(gym.Env):
        observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            world["at"] = 0
            return 0, {}

        def step(self, action):
            world["at"] = (world["at"] + action) % 5
            return world["at"], float(world["at"] == 4), False, False, {}

    return Outside(), world


def test_state_kept_elsewhere_is_refused_until_the_user_saves_it():
    env, world = outside_env()
    with pytest.raises(me.SimulationError, match="save= and restore="):
        me.GenerativeModel(env, seed=0).estimate(3)
    world["at"] = 2
    simulator = me.GenerativeModel(
        env, seed=0, save=lambda _: dict(world), restore=lambda _, state: world.update(state)
    )
    assert me.solve(simulator.estimate(1, gamma=0.5), [1]).value == pytest.approx(0.25)
    assert world["at"] == 2


@pytest.mark.parametrize("seed", range(3))
def test_hidden_state_is_refused(seed):
    for env in (
        gym.make(TAXI, fickle_passenger=True),
        Corridor(spaces.Discrete(31), lambda at, _: at % 7),
    ):
        with pytest.raises(me.SimulationError, match="hides part of the state"):
            me.GenerativeModel(env, seed=seed).estimate(1)


def test_bad_requests_name_the_cause():
    with pytest.raises(ValueError, match="continuous"):
        me.GenerativeModel(gym.make("CartPole-v1"))
    with pytest.raises(me.TooLargeError, match="max_states=2,000"):
        me.GenerativeModel(mo_gym.make("breakable-bottles-v0"), 0).estimate()
    simulator = me.GenerativeModel(gym.make("FrozenLake-v1"), seed=0)
    with pytest.raises(ValueError, match="end of an episode"):
        simulator.sample(5, 0)
    with pytest.raises(ValueError, match="action 4"):
        simulator.sample(0, 4)


class _Tally:
    def __init__(self):
        self.count = 0


class _Corridor(gym.Env):
    """A corridor whose state refers to a helper object that never changes."""

    observation_space, action_space = gym.spaces.Discrete(40), gym.spaces.Discrete(1)

    def __init__(self):
        self.helper, self.trail = _Tally(), [[0]]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.trail = [[0], self.helper]
        return 0, {}

    def step(self, action):
        self.trail[0][0] += 1
        return self.trail[0][0], 1.0, self.trail[0][0] == 39, False, {}


def test_an_object_that_snapshots_refer_to_is_still_watched():
    simulator = me.GenerativeModel(_Corridor(), seed=0)
    assert me.solve(simulator.estimate(1, gamma=1), [1]).value == pytest.approx(39)
    sandbox = simulator.simulator.env.sandbox
    assert [name for _, name in sandbox._tracked] == ["trail"]
    with sandbox.entered():
        simulator.unwrapped.helper.count += 1
        assert sandbox.track_changes()
