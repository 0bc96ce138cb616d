"""The neural explorer on tiny problems, against closed forms."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest
import torch
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv

import morl_agents as ma
import morl_envs as me
from morl_agents.continuous import spaces
from morl_agents.continuous.neural.exploration import has_found_nothing
from morl_agents.continuous.neural.learning import Schedule
from morl_agents.continuous.neural.model import Model
from morl_agents.continuous.neural.optimiser import Network, Optimiser
from morl_agents.continuous.neural.planner import Planner, rehearse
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


def test_rehearsed_returns_choose_the_policy(agent):
    actor = agent._actor_over(agent._actor)._replace(scales=np.ones(2))
    three = np.array([[1, 0], [0.5, 0.5], [0, 1]])
    for middle, chosen in ((-0.5, 1), (-1.01, 1), (-2, 0)):  # A slight gain is put down to luck.
        earned = np.array([[0, -2], [middle, middle], [-2, 0]])
        assert (actor.best_for(np.array([0.501, 0.499]), three, earned) == three[chosen]).all()


def test_the_review_finds_a_rare_step_that_beat_the_actor(agent):
    replay = agent.replay._replace(reward=agent.replay.reward.copy())
    replay.reward[123] = 100
    planner = Planner(agent._actor, agent._critic, np.random.default_rng(0))
    planner.review(agent._actor_over(agent._actor), replay)
    situations, _, cumulative = planner._reviewed
    weights = np.diff(cumulative, prepend=0)
    assert situations.point[weights.argmax()] == replay.point[123]
    assert weights.max() > 0.9 * weights.sum()


def test_the_optimiser_reaches_least_squares_on_nearly_equal_inputs():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(200, 1)) + 0.01 * rng.normal(size=(200, 4))).astype(np.float32)
    best = np.array([[0.3], [-0.3], [0.2], [0.0]], np.float32)
    matrix = np.zeros_like(best)
    network = Network([(matrix, np.zeros(1, np.float32))])
    optimiser, inputs, targets = Optimiser(network), torch.tensor(x), torch.tensor(x @ best)
    for k in range(600):
        optimiser.descend((network(inputs) - targets).square().mean(), min(1, 2 - k / 300))
    assert matrix == pytest.approx(best, abs=0.02)


def test_a_file_of_format_3_acts_as_it_did_and_learns_on():
    saved = ma.load(Path(__file__).with_name("neural-v3.npz"), env=Dial())
    assert saved.act([[-0.5], [0.5]], [0.8, 0.2]).ravel() == pytest.approx(
        [9.4906, 10.6232], abs=1e-3
    )
    saved.effort = 0.01
    assert saved.learn(steps=10).steps == 410


def test_the_time_limit_and_the_mask_shape_the_plan():
    class OneWay(Corridor):
        def action_masks(self):
            return np.array([self.at < 0.8, True])

    agent = ma.NeuralExplorer(gym.wrappers.TimeLimit(OneWay(), 9), gamma=1, seed=0)
    replay = agent.learn(steps=800).replay
    assert (replay.choice[replay.point[:, 0] >= 0.8] == 1).all()
    # The far end is worth more, but at step 5 only the near one is in reach.
    assert agent.act([0.35], [2, 3], step=[0, 5]).tolist() == [6, 5]
    assert agent.act([0.35], [2, 3], step=5, action_mask=[False, True]) == 6
    assert agent.measure([2, 3], 5).returns == pytest.approx([0, 1])

    actor = agent._actor_over(agent._actor)
    model = Model(agent._model, agent._sizes, actor.controls, 2, agent.steps)
    model.study(replay, actor.encoder, rescale=False)
    weights, returns = rehearse(actor, model, replay, np.random.default_rng(0))
    assert returns[weights.argmax(axis=0)] == pytest.approx(np.eye(2), abs=0.15)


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
