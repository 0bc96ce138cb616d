import gymnasium as gym
import numpy as np
import pytest

import morl_envs as me
from morl_envs.envs.random_momdp import random_momdp


def shop(**arguments):
    """One choice among three sales, of which the third is never best."""
    rewards = [[4, 3], [1, 1], [2, 2.5]]
    return me.MOMDP.from_outcomes(
        ["open"] * 3, ["large", "small", "poor"], ["shut"] * 3, [1] * 3, rewards, [True] * 3,
        objectives=["sales", "cost"], minimize=["cost"], **arguments,
    )  # fmt: skip


def corridor(**arguments):
    """Two states; only the second allows action 1."""
    transitions = np.zeros((2, 2, 2))
    transitions[:, :, 1] = 1
    allowed = [[True, False], [True, True]]
    return me.MOMDP(transitions, np.ones((2, 2, 2)), allowed=allowed, **arguments)


def test_minimised_objectives_come_out_negated():
    env = me.TabularEnv(shop())
    env.reset()
    _, reward, terminated, truncated, _ = env.step(0)
    assert (reward.tolist(), terminated, truncated) == ([4, -3], True, False)
    assert env.objectives == ("sales", "-cost")
    assert [point.tolist() for point in env.pareto_front()] == [[1, -1], [4, -3]]


def test_the_front_takes_another_discount():
    env = me.TabularEnv(corridor(gamma=0.5))
    assert np.array(env.pareto_front()) == pytest.approx(np.array([[2, 2]]))
    assert np.array(env.pareto_front(gamma=0.9)) == pytest.approx(np.array([[10, 10]]))


def test_a_front_that_cannot_be_completed_is_refused(monkeypatch):
    from morl_envs.planning.fronts import coverage

    search = coverage.search_front
    monkeypatch.setattr(coverage, "search_front", lambda model, **_: search(model, 0.0, 100))
    with pytest.raises(me.TooLargeError, match="solve for one preference"):
        me.TabularEnv(random_momdp()).pareto_front()


def test_the_horizon_truncates_and_a_terminal_state_terminates():
    env = me.TabularEnv(corridor(horizon=2))
    env.reset()
    assert [env.step(0)[2:4] for _ in range(2)] == [(False, False), (False, True)]
    env = me.TabularEnv(corridor(horizon=1, terminal=[1]))
    env.reset()
    assert env.step(0)[2:4] == (True, False)


def test_a_disallowed_action_is_masked_and_refused_without_harm():
    env = me.TabularEnv(corridor())
    assert env.reset()[1]["action_mask"].tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"action 1 is not allowed in state 0; choose from \[0\]"):
        env.step(1)
    assert env.elapsed == 0
    assert env.step(0)[4]["action_mask"].tolist() == [1, 1]


def test_what_is_handed_out_may_be_edited():
    env = me.TabularEnv(corridor(), preference=[1, 2])
    env.reset()[1]["preference"][:] = 0
    env.step(0)[1][:] = 0
    assert env.reset()[1]["preference"].tolist() == [1, 2]
    assert env.step(0)[1].tolist() == [1, 1]


def test_a_passed_preference_lasts_unless_the_environment_brings_its_own():
    for own, expected in (None, [3, 4]), ([1, 0], [1, 0]), (lambda rng: [0, 1], [0, 1]):
        env = me.TabularEnv(corridor(), preference=own)
        assert env.reset(options={"preference": [3, 4]})[1]["preference"].tolist() == [3, 4]
        assert env.reset()[1]["preference"].tolist() == expected


def test_text_names_the_state_and_the_preference():
    env = me.TabularEnv(shop(), render_mode="ansi")
    with pytest.raises(gym.error.ResetNeeded):
        env.render()
    env.reset(options={"preference": [0.75, 0.25]})
    assert env.render() == "step 0: state open\npreference: sales 0.75, -cost 0.25\n"


def test_bad_arguments():
    with pytest.raises(TypeError, match="model must be a MOMDP"):
        me.TabularEnv(np.eye(2))
    with pytest.raises(ValueError, match="render_mode"):
        me.TabularEnv(shop(), render_mode="rgb_array")
    env = me.TabularEnv(shop())
    env.reset()
    with pytest.raises(TypeError, match="must be an integer"):
        env.step(0.5)
