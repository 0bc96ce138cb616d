import inspect

import gymnasium as gym
import pytest

import morl_envs as me
from morl_envs.envs import SUITE


def make(name, **arguments):
    return gym.make(f"morl_envs/{name}-v0", **arguments)


@pytest.mark.parametrize("bad", [-1, float("nan"), "3", [2]])
@pytest.mark.parametrize("env_id", SUITE)
def test_every_argument_is_checked_by_name(env_id, bad):
    for name in inspect.signature(gym.make(env_id).unwrapped.build).parameters:
        with pytest.raises((TypeError, ValueError), match=f"^{name} must"):
            gym.make(env_id, **{name: bad})


def test_an_unknown_argument_lists_the_known_ones():
    with pytest.raises(TypeError, match="no argument 'size'; choose from rows, columns"):
        make("StochasticTreasure", size=3)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("HardBasic", {"n_objectives": 3}, "must be even"),
        ("HardBasic", {"epsilon": 0}, "above 0"),
        ("HardTree", {"depth": 3}, "raise n_leaves"),
        ("HardTree", {"horizon": 3}, "at least depth"),
        ("LeakyLoops", {"gamma": 0.25}, "above 0.25"),
        ("LeakyLoops", {"epsilon": 1}, "at most 0.84"),
        ("CombinationLock", {"n_locks": 5}, "raise n_actions"),
        ("CombinationLock", {"length": 30}, "raise horizon"),
        ("RandomMOMDP", {"successors": 21}, "at most 20"),
        ("RiverSwim", {"n_objectives": 7}, "at most 6"),
    ],
)
def test_arguments_must_agree(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(name, **arguments)


@pytest.mark.parametrize("huge", [10**8, 10**40])
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("CreditDecisions", "n_grades"),
        ("PickyPassengers", "n_segments"),
        ("Inventory", "max_order"),
        ("StochasticTreasure", "rows columns"),
        ("RiverSwim", "n_states n_objectives"),
        ("CombinationLock", "n_locks n_actions"),
        ("RandomMOMDP", "n_states"),
        ("HardBasic", "n_objectives"),
        ("HardTree", "n_leaves"),
        ("LeakyLoops", "n_actions"),
    ],
)
def test_sizes_that_cannot_fit_are_refused(name, sizes, huge):
    with pytest.raises(me.TooLargeError, match="; lower"):
        make(name, **dict.fromkeys(sizes.split(), 10 * huge))


@pytest.mark.parametrize(
    ("name", "arguments", "n_states"),
    [
        ("CreditDecisions", {"n_grades": 2, "n_limits": 1, "disparity": 1}, 16),
        ("PickyPassengers", {"n_segments": 1, "congestion": 0}, 12),
        ("Inventory", {"max_order": 1, "shelf_life": 1, "mean_demand": 1e-9}, 2),
        ("StochasticTreasure", {"rows": 2, "columns": 2, "current": 1}, 4),
        ("RiverSwim", {"n_states": 2, "n_objectives": 2, "progress": 0.95}, 2),
        ("CombinationLock", {"n_locks": 1, "length": 1, "n_actions": 2, "slip": 1}, 2),
        ("RandomMOMDP", {"n_states": 1, "n_actions": 1, "n_objectives": 1, "horizon": 1}, 1),
        ("HardBasic", {"n_objectives": 2, "n_actions": 1, "epsilon": 1}, 3),
        ("HardTree", {"depth": 1, "n_leaves": 2, "n_actions": 2, "horizon": 3}, 5),
        ("LeakyLoops", {"n_starts": 1, "n_actions": 1, "n_objectives": 1, "gamma": 0.26}, 3),
    ],
)
def test_the_smallest_sizes_work(name, arguments, n_states):
    env = make(name, render_mode="ansi", **arguments)
    env.reset(seed=0)
    assert env.step(0)[0] < env.observation_space.n == n_states
    assert "step 1" in env.render()
