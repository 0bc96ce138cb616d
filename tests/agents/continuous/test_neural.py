"""The neural explorer on tiny problems, against closed forms."""

import subprocess
import sys

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv

import morl_agents as ma
import morl_envs as me
from morl_agents.continuous import spaces
from morl_agents.continuous.neural.exploration import has_found_nothing
from morl_agents.continuous.neural.learning import Schedule
from tests.agents.continuous.problems import Corridor, Dial, walk


def hasty(env, **options):
    return ma.NeuralExplorer(env, **{"gamma": 0.9, "effort": 0.01, "seed": 0, **options})


@pytest.fixture(scope="module")
def agent():
    return ma.NeuralExplorer(Dial(), gamma=0.5, seed=0).learn(steps=400)


def test_one_run_answers_every_preference_with_continuous_actions(agent):
    x = np.linspace(-0.8, 0.8, 9)[:, None]
    for share in (0.0, 0.3, 0.5, 1.0):
        best = 10 + 2 * x * (2 * share - 1)
        assert np.abs(agent.act(x, [share, 1 - share]) - best).mean() < 0.35
    assert agent.act(x, [3, 1]) == pytest.approx(agent.act(x, [0.75, 0.25]))


def test_independent_play_confirms_the_front(agent):
    front = agent.front(episodes=20)
    assert agent.steps == 400 < front.steps
    for i in (0, len(front) - 1):
        played = me.rollout(Dial(), agent, 100, 7, preference=front.weights[i]).mean(axis=0)
        assert (abs(played - front.returns[i]) < np.ptp(front.intervals[i], axis=1)).all()


def test_the_time_limit_and_the_mask_shape_the_plan():
    class OneWay(Corridor):
        def action_masks(self):
            return np.array([self.at < 0.8, True])

    agent = ma.NeuralExplorer(gym.wrappers.TimeLimit(OneWay(), 9), gamma=1, seed=0)
    replay = agent.learn(steps=800).replay
    assert (replay.choice[replay.point[:, 0] >= 0.8] == 1).all()
    # The far end is worth more, but from step 4 only the near one is in reach.
    assert agent.act([0.35], [1, 2], step=[0, 5]).tolist() == [6, 5]
    assert agent.act([0.35], [1, 2], step=5, action_mask=[False, True]) == 6
    assert agent.measure([1, 2], 5).returns == pytest.approx([0, 1])


def test_a_saved_agent_learns_on_as_it_would_have(tmp_path):
    one, other = (hasty(Dial()).learn(steps=40) for _ in range(2))
    front, policy = one.front(episodes=2), other.policy([1, 2])  # Neither may disturb learning.
    action = policy([0.5])
    one.save(tmp_path / "agent.npz")
    assert np.array_equal(ma.load(tmp_path / "agent.npz").front().returns, front.returns)
    with pytest.raises(ValueError, match="same environment"):
        ma.load(tmp_path / "agent.npz", env=Corridor())
    resumed = ma.load(tmp_path / "agent.npz", env=Dial()).learn(steps=30)
    assert all(map(np.array_equal, resumed.replay, other.learn(steps=30).replay))
    assert resumed.act([0.5], [1, 2]) == other.act([0.5], [1, 2]) != action == policy([0.5])
    assert not np.array_equal(resumed.front(episodes=2).returns, front.returns)


def test_a_saved_agent_acts_without_torch_and_a_new_one_names_the_extra(agent, tmp_path):
    agent.save(tmp_path / "agent.npz")
    program = (
        "import sys; sys.modules['torch'] = None; import morl_agents as ma, gymnasium as gym\n"
        "print(ma.load('agent.npz').act([0.5], [1, 0]).tolist())\n"
        "ma.NeuralExplorer(gym.make('Pendulum-v1'))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.stdout.strip() == str(agent.act([0.5], [1, 0]).tolist())
    assert "morl-envs[neural]" in done.stderr


def test_a_vectors_steps_are_kept_by_episode_and_a_callback_can_stop():
    agent = hasty(MOSyncVectorEnv([Corridor] * 3))
    replay = agent.learn(steps=200, callback=lambda episode: episode.agent.steps < 100).replay
    assert 100 <= agent.steps < 200
    assert replay.next_point - replay.point == pytest.approx(0.2 * replay.choice - 0.1, abs=1e-6)
    later = np.flatnonzero(replay.step > 0)
    assert np.array_equal(replay.next_point[replay.earlier(later, 1)], replay.point[later])


def test_it_goes_on_searching_only_while_an_objective_has_never_varied(agent):
    assert not has_found_nothing(agent.replay)
    assert has_found_nothing(hasty(Corridor()).learn(steps=3).replay)  # An end is 4 steps away.
    late = [Schedule(0, 10_000, 1.0).round(k, is_searching=True) for k in (80, 90)]
    assert [plan.curious_episodes for plan in late] == [1, 0]


def test_units_change_nothing():
    # Powers of two, so that no rounding differs.
    plain, scaled = (hasty(walk(2, u)).learn(steps=60) for u in (1.0, [2.0**20, 2.0**-20]))
    assert np.array_equal(plain.replay.choice, scaled.replay.choice)


@pytest.mark.parametrize(("start", "end"), [(0, 1), (0, 50_000), (5000, 5001), (1000, 50_000)])
def test_every_round_is_due_within_the_budget_and_the_last_sees_all_steps(start, end):
    schedule = Schedule(start, end, 1.0)
    due = [schedule.due(k) for k in range(schedule.rounds)]
    assert due == sorted(due)
    assert due[0] >= max(start, 1)
    assert due[-1] == end


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda _: hasty(gym.make("FrozenLake-v1")), "needs a Box"),
        (lambda _: hasty(Corridor(), gamma=1), "horizon"),
        (lambda _: hasty(Corridor(), effort=0), "effort"),
        (lambda _: hasty(Corridor(), exploration="none"), "exploration"),
        (lambda _: hasty(Corridor()).front(), "no experience"),
        (lambda agent: agent.learn(10), "give steps"),
        (lambda agent: agent.act([0.1, 0.2], [1, 0]), "1 finite number"),
        (lambda agent: agent.act([0.1], [1, -1]), "negative"),
        (lambda agent: agent.front(episodes=1), "episodes"),
        (lambda agent: setattr(agent, "gamma", 0.9), "new agent"),
        (lambda agent: agent.certificate(), "heuristic"),
    ],
)
def test_refusals_say_why(agent, mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake(agent)


def test_the_spaces_pick_the_agent_or_give_the_true_reason(monkeypatch):
    names = [spaces.agent_for(env).name for env in (walk(4), walk(5), Dial())]
    assert names == ["continuous", "neural", "neural"]
    with pytest.raises(ValueError, match="are images"):
        spaces.agent_for(mo_gym.make("minecart-rgb-v0"))
    with pytest.raises(ValueError, match=r"unbounded.*normalized_action=True"):
        spaces.agent_for(mo_gym.make("water-reservoir-v0"))
    monkeypatch.setitem(sys.modules, "torch", None)
    assert spaces.agent_for(walk(4)).name == "continuous"
    with pytest.raises(ValueError, match=r"actions are continuous.*morl-envs\[neural\]"):
        spaces.agent_for(Dial())
