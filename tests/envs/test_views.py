import copy
import itertools
import pickle

import gymnasium as gym
import mo_gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import morl_envs as me

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")

FINITE_PEERS = ["deep-sea-treasure-v0", "fishwood-v0"]


def ring(horizon=4, **arguments):
    """Three states in a ring; step h pays (h, state)."""
    transitions = np.roll(np.eye(3), 1, axis=1)[:, None, :]
    rewards = [[[[h, s]] for s in range(3)] for h in range(horizon)]
    return me.TabularEnv(me.MOMDP(transitions, rewards), **arguments)


def with_space(space):
    env = ring()
    env.observation_space = space
    return env


def first_heavy(generator):
    return generator.dirichlet([50, 1])


def test_scalarize_pays_a_float_and_keeps_the_vector():
    env = me.Scalarize(ring())
    env.reset(options={"preference": [2, -1]})
    steps = [env.step(0) for _ in range(4)]
    assert [step[1] for step in steps] == [0, 1, 2, 6]
    assert all(type(step[1]) is float for step in steps)
    assert steps[-1][4]["vector_reward"].tolist() == [3, 0]


def test_scalarize_takes_the_passed_preference_then_its_own_then_the_environments():
    env = me.Scalarize(ring(preference=[0, 1]), preference=[1, 0])
    assert env.reset(options={"preference": [3, 4]})[1]["preference"].tolist() == [3, 4]
    assert env.reset()[1]["preference"].tolist() == [1, 0]
    assert env.unwrapped.preference.tolist() == [1, 0]
    assert me.Scalarize(ring(preference=[0, 1])).reset()[1]["preference"].tolist() == [0, 1]


@pytest.mark.parametrize("make", [ring, lambda: mo_gymnasium.make("deep-sea-treasure-v0")])
def test_scalarize_draws_from_the_seed_until_a_preference_is_passed(make):
    env = me.Scalarize(make())
    first, second = env.reset(seed=1)[1]["preference"], env.reset()[1]["preference"]
    assert first.sum() == pytest.approx(1)
    assert (first != second).all()
    assert (env.reset(seed=1)[1]["preference"] == first).all()
    env.reset(options={"preference": [0.25, 0.75]})
    assert env.reset()[1]["preference"].tolist() == [0.25, 0.75]


def test_scalarize_draws_from_a_function():
    env = me.Scalarize(ring(), preference=first_heavy)
    drawn = [env.reset(seed=seed)[1]["preference"][0] for seed in (0, 1, 0)]
    assert drawn[0] == drawn[2] != drawn[1]
    assert min(drawn) > 0.8


def test_scalarize_shows_the_preference():
    env = me.Scalarize(ring(), show_preference=True)
    assert env.reset(options={"preference": [5, -2]})[0].tolist() == [1, 0, 0, 5, -2]
    shown = env.step(0)[0]
    assert shown in env.observation_space
    assert shown.tolist() == env.observe(1, [5, -2]).tolist() == [0, 1, 0, 5, -2]


@pytest.mark.filterwarnings("error:.*observation")
@pytest.mark.parametrize("name", ["deep-sea-treasure-v0", "mo-mountaincar-v0"])
def test_scalarized_peers_pass_the_checker_of_sb3(name):
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    checker.check_env(me.Scalarize(mo_gymnasium.make(name), show_preference=True))


def test_scalarize_refuses_bad_input():
    with pytest.raises(TypeError, match="reward_space"):
        me.Scalarize(gym.make("FrozenLake-v1"))
    with pytest.raises(ValueError, match="2 weights"):
        me.Scalarize(ring(), preference=[1, 0, 0])
    with pytest.raises(gym.error.ResetNeeded):
        me.Scalarize(ring()).step(0)


@pytest.mark.parametrize("view", [me.IntegerBoxView, me.OneHotView])
@pytest.mark.parametrize(
    ("space", "members"),
    [
        (spaces.Discrete(3, start=-1), [-1, 0, 1]),
        (spaces.MultiDiscrete([2, 3], start=[5, 0]), list(itertools.product([5, 6], range(3)))),
        (spaces.MultiBinary(2), list(itertools.product([0, 1], repeat=2))),
        (spaces.Box(-1, 0, (1, 2), np.int8), [[[a, b]] for a in (-1, 0) for b in (-1, 0)]),
        (
            spaces.Dict(b=spaces.Discrete(2), a=spaces.Tuple([spaces.Discrete(3)])),
            [{"a": (a,), "b": b} for a in range(3) for b in range(2)],
        ),
    ],
)
def test_views_keep_observations_apart_and_inside_their_space(view, space, members):
    env = view(with_space(space))
    shown = [env.observation(member) for member in members]
    assert all(each in env.observation_space for each in shown)
    assert len({each.tobytes() for each in shown}) == len(members)
    assert not env.observation_space.low.any()


def test_views_of_a_discrete_state():
    assert me.IntegerBoxView(ring()).observation(2).tolist() == [2]
    assert me.OneHotView(ring()).observation(2).tolist() == [0, 0, 1]
    with pytest.raises(ValueError, match="outside"):
        me.OneHotView(ring()).observation(-1)


@pytest.mark.parametrize("view", [me.IntegerBoxView, me.OneHotView, me.ShowStep])
def test_views_refuse_infinite_spaces(view):
    with pytest.raises(TypeError, match="finite observations"):
        view(with_space(spaces.Box(0, 1, (2,))))


def test_views_refuse_what_cannot_fit():
    with pytest.raises(ValueError, match="too wide"):
        me.IntegerBoxView(with_space(spaces.Box(-np.inf, np.inf, (2,), np.int64)))
    with pytest.raises(me.TooLargeError):
        me.OneHotView(with_space(spaces.Box(0, 2**60, (2,), np.int64)))


def test_show_step_terminates_at_the_horizon():
    env = me.ShowStep(ring())
    assert env.get_wrapper_attr("horizon") == 4
    assert env.get_wrapper_attr("rewards_depend_on_step") is False
    assert env.reset()[0] == 0
    steps = [env.step(0) for _ in range(4)]
    assert [step[0] for step in steps] == [4, 8, 9, 13]
    assert [step[2:4] for step in steps] == [(False, False)] * 3 + [(True, False)]
    assert env.observation_space == spaces.Discrete(15)
    assert env.observe(2, 2) == 8


def test_show_step_with_a_shorter_horizon_ends_the_episode_itself():
    env = me.ShowStep(ring(), horizon=1)
    env.reset()
    assert env.step(0)[2]
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_show_step_appends_to_a_box_and_takes_the_time_limit():
    env = me.ShowStep(mo_gymnasium.make("deep-sea-treasure-v0"))
    env.reset()
    assert env.horizon == 100
    assert env.step(3)[0].tolist() == [0, 1, 1]


def test_show_step_needs_a_horizon_that_can_be_reached():
    with pytest.raises(ValueError, match="after 4 steps"):
        me.ShowStep(ring(), horizon=5)
    with pytest.raises(ValueError, match="horizon is needed"):
        me.ShowStep(mo_gymnasium.make("fruit-tree-v0"))


def stack(env):
    return me.Scalarize(me.OneHotView(me.IntegerBoxView(me.ShowStep(env, 3))), first_heavy, True)


@pytest.mark.parametrize("name", FINITE_PEERS)
def test_wrappers_are_made_again_from_their_spec(name):
    env = stack(mo_gymnasium.make(name))
    again = gym.make(env.spec)
    assert (again.reset(seed=3)[0] == env.reset(seed=3)[0]).all()
    assert (again.step(1)[0] == env.step(1)[0]).all()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_wrappers_keep_their_state_when_copied(clone):
    env = stack(ring())
    env.reset(seed=0)
    env.step(0)
    twin = clone(env)
    np.testing.assert_equal(twin.step(0), env.step(0))
    np.testing.assert_equal(twin.reset(), env.reset())
