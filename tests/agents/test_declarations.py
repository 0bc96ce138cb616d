"""Clocks, masks, budgets and draws, as simulators and `ModelBasedEVI` meet them."""

import random
import weakref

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
MODULE_RNG = np.random.default_rng(0)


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
    assert value(me.ShowStep(env)) == 2
    with pytest.warns(UserWarning, match="so the horizon is 2"):
        assert value(env, horizon=50) == 2
    with pytest.warns(UserWarning, match="ends episodes after 2 steps"):
        assert value(env.env, horizon=50) == 50
    with pytest.warns(UserWarning, match="truncated an episode after 2 steps"):
        value(Clocked(ends=lambda env: (False, env.t >= 2)), horizon=50)


@pytest.mark.parametrize("length", [10, 400])
def test_termination_at_the_horizon_is_no_outcome_of_a_pair(length):
    env = Clocked(ends=lambda env: (env.t >= length, False))
    assert value(env, horizon=length) == length
    assert value(me.ShowStep(env, length)) == length
    with pytest.raises(me.SimulationError, match=f"always end after {length} steps"):
        value(env, gamma=0.999)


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


def test_an_attribute_gamma_is_never_taken_without_a_word():
    env = Clocked()
    env.gamma = 0.1
    with pytest.warns(UserWarning, match="does not look like a discount"):
        assert ma.ModelBasedEVI(env).gamma == 0.99
    env.gamma = 0.9
    with pytest.warns(UserWarning, match="is taken as the discount"):
        assert ma.ModelBasedEVI(env).task.sources["gamma"] == "the environment's attribute gamma"
    assert ma.ModelBasedEVI(env, 0.5).task.sources["gamma"] == "given"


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
        lambda env: env.parts["inner"][0].random(),
        lambda env: MODULE_RNG.random(),
    ],
)
def test_only_the_pairs_that_draw_nothing_are_marked(draw):
    env = Clocked(80, pay=lambda env: 0 * draw(env) if env.at in (2, 79) else 0)
    env.parts = {"inner": [random.Random(0)]}
    experience = ma.ModelBasedEVI(env, seed=0).learn(1).experience
    assert np.argwhere(~experience.drew_nothing).tolist() == [
        [1, 1], [2, 0], [78, 1], [79, 0], [79, 1]
    ]  # fmt: skip
    assert experience.start_drew_nothing
    env.reset(seed=0)
    watcher = DrawWatcher(env)
    assert [watcher.step(1)[1] for _ in range(3)] == [False, True, False]
    assert not watcher.reset()[1]


@pytest.mark.parametrize("generators", [0, 1])
def test_a_huge_attribute_is_searched_once_and_a_generator_in_it_always_counts(generators):
    env = Clocked(80, pay=lambda env: 0)
    env.gone = [weakref.proxy(set())]
    env.history = [[i] for i in range(20_000)] + [random.Random(0)] * generators
    env.reset(seed=0)
    watcher = DrawWatcher(env)
    assert watcher.step(1)[1] == bool(generators)
    env.history.append(late := random.Random(1))
    assert late not in watcher.generators()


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
