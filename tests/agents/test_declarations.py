"""Clocks, masks, budgets and draws, as simulators and `ModelBasedEVI` meet them."""

import math
import random

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import morl_agents as ma
import morl_envs as me
from morl_envs.simulation.draws import DrawWatcher
from morl_envs.simulation.probing import count_objectives, require_finite
from tests.models import TAXI, toy_text_model

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


class Clocked(gym.Env):
    """Action 1 moves right with chance `advance`. `pay(env)` and `ends(env)` may read the clock."""

    def __init__(self, n=1, advance=1.0, pay=lambda env: 1.0, ends=lambda env: (False, False)):
        self.observation_space, self.action_space = spaces.Discrete(n), spaces.Discrete(2)
        self.n, self.advance, self.pay, self.ends = n, advance, pay, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        if action and (self.advance == 1 or self.np_random.random() < self.advance):
            self.at = min(self.at + 1, self.n - 1)
        return self.at, self.pay(self), *self.ends(self), {}


def value(env, samples=1, gamma=None, horizon=None, seed=0):
    return me.solve(me.GenerativeModel(env, seed).estimate(samples, gamma, horizon), [1]).value


def test_the_least_of_nested_time_limits_counts():
    env = wrappers.TimeLimit(wrappers.TimeLimit(Clocked(), 2), 50)
    assert value(me.ShowStep(env)) == value(env, gamma=1) == 2
    assert value(env, gamma=0.5, horizon=math.inf) == pytest.approx(2)
    with pytest.raises(ValueError, match="horizon=2"):
        value(env, horizon=50)


class Nested(Clocked):
    """Its clock is a number of seconds, inside a dict."""

    def reset(self, **options):
        self.world = {"seconds": 0.0}
        return super().reset(**options)

    def step(self, action):
        self.t = round(self.world["seconds"] * 2)
        self.world["seconds"] += 0.5
        result = super().step(action)
        self.t = 0
        return result


@pytest.mark.parametrize("kind", [Clocked, Nested])
@pytest.mark.parametrize("flags", [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("length", [10, 300])
def test_a_limit_that_the_environment_keeps_to_itself_is_the_horizon(kind, flags, length):
    env = kind(ends=lambda env: flags if env.t == length else (False, False))
    assert value(env, horizon=length) == value(env, gamma=1) == length
    assert value(env, horizon=length - 3) == length - 3
    assert value(env, gamma=0.99, horizon=math.inf) == pytest.approx(100)
    with pytest.raises(ValueError, match=f"after {length} steps; give horizon={length}"):
        value(env, horizon=length + 1)


def test_a_wrapper_that_terminates_at_the_time_limit_changes_no_value():
    class Stop(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, truncated, info = self.env.step(action)
            return observation, reward, terminated or truncated, truncated, info

    env = Stop(wrappers.TimeLimit(Clocked(4, pay=lambda env: env.at), 3))
    assert value(env, gamma=1) == 1 + 2 + 3
    assert value(env, gamma=0.5, horizon=math.inf) == pytest.approx(1 + 1 + 1.5)


@pytest.mark.parametrize("flags", [(False, True), (True, True)])
def test_truncation_at_a_step_that_is_no_time_limit_is_an_ending(flags):
    env = Clocked(
        3, pay=lambda env: 5 * env.at - 6, ends=lambda env: flags * (env.at == 2) or (0, 0)
    )
    assert value(wrappers.TimeLimit(env, 40), gamma=1) == -1 + 4


def test_episodes_of_a_hidden_random_length_are_refused():
    class Fuelled(Clocked):
        def reset(self, **options):
            start = super().reset(**options)
            self.fuel = int(self.np_random.integers(300, 900))
            return start

    with pytest.raises(me.SimulationError, match="observation"):
        value(Fuelled(ends=lambda env: (env.t == env.fuel, False)))


def test_a_longer_view_is_checked_before_it_is_taken(tmp_path):
    env = Clocked(ends=lambda env: (env.t == 10, False))
    agent = ma.ModelBasedEVI(env, horizon=5, seed=0).learn(3)
    agent.save(tmp_path / "agent.npz")
    for longer in agent, ma.load(tmp_path / "agent.npz"):
        with pytest.raises(ValueError, match=r"after 10 steps|over 5 steps only"):
            longer.horizon = 50
        assert longer.front().returns.tolist() == [[5]]
    agent.horizon = 10
    assert agent.front().returns.tolist() == [[10]]


def test_no_certificate_comes_before_a_hidden_clock_has_been_followed():
    agent = ma.ModelBasedEVI(mo_gym.make("fishwood-v0"), seed=0).learn(steps=400)
    with pytest.raises(ma.AssumptionError, match="keeps a clock"):
        agent.certificate()
    lower, upper = agent.learn(steps=20_000).certificate().interval([0, 1])
    assert agent.horizon == 200
    assert lower < 0.9 * (1 - 0.99**200) / 0.01 < upper < 90


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("truncates", [False, True])
def test_a_state_first_met_at_the_last_step_is_not_terminal(seed, truncates):
    def ends(env):
        return env.t == 4, truncates and env.t == 4

    env = Clocked(6, 0.5, lambda env: env.at, ends)
    assert value(env, 400, horizon=4, seed=seed) == pytest.approx(0.5 + 1 + 1.5 + 2, abs=0.4)


class LatePenalty(gym.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward - 5 * truncated, terminated, truncated, info


def test_rewards_by_a_hidden_clock_are_refused_until_it_is_shown():
    timed = me.TabularEnv(me.MOMDP(np.ones((1, 1, 1)), np.ones((1, 1, 1)), gamma=1, horizon=300))
    for env in (
        Clocked(pay=lambda env: 1 - 5 * (env.t == 300)),
        LatePenalty(wrappers.TimeLimit(Clocked(), 300)),
        LatePenalty(timed),
    ):
        with pytest.raises(me.SimulationError, match="ShowStep"):
            value(env, horizon=300)
        assert value(me.ShowStep(env, 300)) == 295


def test_autoreset_is_no_transition():
    env = wrappers.Autoreset(gym.make(TAXI))
    model = me.GenerativeModel(env, seed=0).estimate(1, gamma=0.9)
    truth = toy_text_model(env, gamma=0.9)
    assert me.solve(model.replace(initial=truth.initial), [1]).value == pytest.approx(
        -1.26332, abs=1e-5
    )


def test_masks_by_the_method_follow_a_change_of_actions():
    class Masked(Clocked):
        def action_masks(self):
            return [True, self.at < 1]

    env = Masked(3, pay=lambda env: env.at)
    assert value(env, horizon=3) == 3
    swapped = wrappers.TransformAction(env, lambda action: 1 - action, env.action_space)
    agent = ma.ModelBasedEVI(swapped, horizon=3).learn(1)
    assert agent.experience.allowed[:2].tolist() == [[True, True], [False, True]]


@pytest.mark.parametrize("budget", [30, 300, 3000])
def test_a_budget_of_steps_is_kept_and_leaves_room_for_samples(budget):
    steps = []
    env = Clocked(2, pay=lambda env: (steps.append(1), [3 * env.at, 0])[1])
    agent = ma.ModelBasedEVI(env, 0.9, seed=0).learn(steps=budget)
    assert agent.steps == len(steps) == budget
    np.testing.assert_allclose(agent.front().returns, [[30, 0]])
    assert agent.learn(steps=7).steps == len(steps) == budget + 7


def test_a_budget_too_small_to_try_every_pair_says_so():
    agent = ma.ModelBasedEVI(mo_gym.make("deep-sea-treasure-v0"), seed=0)
    with pytest.warns(ma.BudgetWarning, match="never tried"):
        agent.learn(steps=100)
    assert agent.steps == 100


def test_the_callback_follows_every_batch_and_an_error_loses_nothing(tmp_path):
    steps, saved = [], []

    def pay(env):
        steps.append(1)
        return 1 / (len(steps) < 9000)

    def checkpoint(agent):
        agent.save(tmp_path / "agent.npz")
        saved.append((ma.load(tmp_path / "agent.npz").steps, len(steps)))

    agent = ma.ModelBasedEVI(Clocked(2, 0.5, pay), 0.9, seed=0)
    with pytest.raises(ZeroDivisionError):
        agent.learn(10**6, callback=checkpoint)
    assert len(saved) > 10
    assert all(counted == taken for counted, taken in saved)
    assert agent.experience.visits.sum() > 9000 - 4000
    assert agent.steps == 9000
    assert ma.ModelBasedEVI(Clocked()).learn(10**6, callback=lambda _: False).steps < 5000


def test_attributes_are_the_task_only_where_the_class_says_so():
    env = Clocked()
    env.gamma, env.horizon = 0.5, 3
    assert value(env) == pytest.approx(100)
    env.declares_task = True
    assert value(env) == 1.75


def test_names_and_bounds_follow_the_wrappers():
    env = mo_gym.make("deep-sea-treasure-v0")
    assert ma.ModelBasedEVI(env).objectives == ("treasure", "time")
    summed = mo_gym.wrappers.LinearReward(env, np.array([2.0, 1.0]))
    np.testing.assert_allclose(ma.ModelBasedEVI(summed).task.reward_bounds, [[-1], [46.4]], 1e-6)
    swapped = ma.ModelBasedEVI(wrappers.TransformReward(env, lambda r: r[::-1])).task
    assert swapped.objectives == ("objective_0", "objective_1")
    assert np.isinf(swapped.reward_bounds).all()


def test_counting_objectives_leaves_an_episode_as_it_was():
    env = wrappers.TransformReward(Clocked(5, 0.5), lambda reward: [reward, 0, 0])
    env.reset(seed=0)
    env.step(1)
    before = env.unwrapped.t, env.np_random.bit_generator.state
    assert count_objectives(env) == 3
    assert (env.unwrapped.t, env.np_random.bit_generator.state) == before


@pytest.mark.parametrize(
    "draw",
    [
        lambda env: env.np_random.random(),
        lambda env: random.random(),
        lambda env: np.random.random(),  # noqa: NPY002
        lambda env: env.action_space.sample(),
        lambda env: env.own.random(),
    ],
)
def test_only_the_pairs_that_draw_nothing_are_marked(draw):
    env = Clocked(80, pay=lambda env: 0 * draw(env) if env.at in (2, 79) else 0)
    env.own = random.Random(0)
    experience = ma.ModelBasedEVI(env, seed=0).learn(1).experience
    assert np.argwhere(~experience.drew_nothing).tolist() == [
        [1, 1], [2, 0], [78, 1], [79, 0], [79, 1]
    ]  # fmt: skip
    assert experience.start_drew_nothing
    env.reset(seed=0)
    watcher = DrawWatcher(env)
    assert [watcher.step(1)[1] for _ in range(3)] == [False, True, False]
    assert not watcher.reset()[1]


@pytest.mark.parametrize("wrap", [lambda env: env, me.IntegerBoxView])
def test_a_models_rows_of_one_outcome_draw_nothing(wrap):
    agent = ma.ModelBasedEVI(wrap(gym.make("morl_envs/RiverSwim-v0")), seed=0).learn(5)
    assert agent.experience.drew_nothing.tolist() == [[True, False]] * 6
    assert agent.experience.start_drew_nothing


@pytest.mark.parametrize("budget", [{"steps": 20_000}, {"epsilon": 1.5}])
def test_samples_go_to_the_pairs_that_draw(budget):
    agent = ma.ModelBasedEVI(mo_gym.make("resource-gathering-v0"), 0.9, seed=0)
    experience = agent.learn(deterministic="observed", **budget).experience
    assert experience.drew_nothing.sum() == 344
    assert experience.visits[experience.drew_nothing].max() == 1
    assert agent.certificate().gap <= 1.5


def test_a_float_box_of_whole_numbers_is_finite(tmp_path):
    def shown(scale):
        space = spaces.Box(0, np.inf, (1,))
        env = Clocked(3, pay=lambda env: env.at)
        return wrappers.TransformObservation(env, lambda s: np.float32([scale * s]), space)

    ma.ModelBasedEVI(shown(2), horizon=3).learn(1).save(tmp_path / "agent.npz")
    agent = ma.load(tmp_path / "agent.npz", env=shown(2)).learn(1)
    assert agent.front().returns.tolist() == [[5]]
    assert agent.act(np.float32([2]), [1]) == 1
    assert value(me.ShowStep(shown(2), 3)) == 5
    for refuse in require_finite, value:
        with pytest.raises(ValueError, match=r"ma\.ContinuousExplorer"):
            refuse(shown(0.3))
