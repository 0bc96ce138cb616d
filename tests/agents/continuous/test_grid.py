"""The continuous explorer, against closed forms and policies that are known to be good."""

import gymnasium as gym
import numpy as np
import pytest
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv

import morl_agents as ma
import morl_envs as me
from morl_agents.continuous.grid.anchors import Grid
from tests.agents.continuous.problems import Corridor, walk

GAMMA = 0.9


def learned(env, steps, **options):
    return ma.ContinuousExplorer(env, **{"gamma": GAMMA, "seed": 0, **options}).learn(steps=steps)


@pytest.fixture(scope="module")
def agent():
    return learned(Corridor(), 800)


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_a_vector_environment_teaches_the_same_in_each_autoreset_mode(mode):
    def far_end_pays():
        env = gym.wrappers.TransformReward(Corridor(), lambda reward: reward[1])
        env.reward_space = gym.spaces.Box(0, 1, (1,))
        return env

    agent = learned(gym.vector.SyncVectorEnv([far_end_pays] * 3, autoreset_mode=mode), 800)
    log = agent.log
    assert agent.steps == 800
    # No reset is taken for a step, and no final observation is lost.
    np.testing.assert_allclose(log.next_point - log.point, 0.2 * log.action[:, None] - 0.1)
    assert (log.first.sum() - agent.episodes) in range(3)
    np.testing.assert_allclose(agent.played_returns([1], 3), [GAMMA**6])


@pytest.mark.parametrize("axes", [1, 2, 5])
def test_the_corners_of_a_point_average_to_it(axes):
    points = np.random.default_rng(0).random((200, axes)) ** 3
    grid = Grid.fitted(points, 7)
    numbers, weights = grid.corners(points)
    corners = grid.points(numbers.ravel()).reshape(200, axes + 1, axes)
    assert weights.min() >= 0
    assert weights.sum(axis=1) == pytest.approx(1)
    assert (weights[..., None] * corners).sum(axis=1) == pytest.approx(points)
    assert (np.diff(grid.ticks)[:, 0] < np.diff(grid.ticks)[:, -1]).all()


def test_it_plays_the_best_returns_and_its_front_measures_them(agent):
    best = np.diag([GAMMA**3, GAMMA**6])
    assert agent.played_returns(np.eye(2), 5) == pytest.approx(best)
    front = agent.front()
    assert front.returns.max(axis=0) == pytest.approx(best.diagonal())
    assert front.expected.max(axis=0) == pytest.approx(best.diagonal(), rel=0.05)
    table = front.policies[front.returns[:, 1].argmax()]
    for policy in (table, agent.policy([0, 1]), me.solve(agent.model(), [0, 1])):
        assert me.rollout(Corridor(), policy, 3, 0, gamma=GAMMA)[0] == pytest.approx(best[1])
    assert me.rollout(Corridor(), agent, 1, 0, preference=[1, 0])[0] == pytest.approx(best[0])


def test_a_constrained_mixture_keeps_its_limit_in_play(agent):
    limit, halves = {1: GAMMA**6 / 2}, [GAMMA**3 / 2, GAMMA**6 / 2]
    measured = agent.solve_constrained(0, at_least=limit, episodes=5)
    assert measured.returns == pytest.approx(halves)
    for mixture in (measured, me.solve_constrained(agent.model(), 0, at_least=limit)):
        played = me.rollout(Corridor(), mixture, 200, 0).mean(axis=0)
        assert played == pytest.approx(halves, abs=0.08)


def test_a_final_prize_is_paid_once_under_noise():
    agent = learned(Corridor(noise=0.05), 1500, gamma=0.999)
    assert me.solve(agent.model(), np.eye(2)).returns.diagonal() == pytest.approx(1, abs=0.02)


def test_a_horizon_makes_the_action_depend_on_the_step():
    agent = learned(Corridor(), 800, gamma=1, horizon=9)
    # The far end is worth more, but from step 4 only the near one is in reach.
    assert agent.act([0.35], [1, 2], step=[2, 4]).tolist() == [6, 5]
    with pytest.raises(ValueError, match="step"):
        agent.act([0.35], [1, 2], step=9)


@pytest.mark.parametrize(("axes", "steps", "share"), [(2, 1000, 0.9), (4, 2000, 0.85)])
def test_it_gains_most_of_what_heading_for_the_mark_does(axes, steps, share):
    env, w = walk(axes), [0, 1]
    env.action_space.seed(0)

    def heading(at):
        return np.abs(np.clip(at + env.unwrapped.moves, 0, 1) - 0.9).sum(axis=1).argmin()

    good, idle = (
        me.rollout(env, policy, 20, 0, gamma=GAMMA).mean(axis=0) @ w
        for policy in (heading, lambda _: env.action_space.sample())
    )
    assert learned(env, steps).played_returns(w, 5) @ w - idle > share * (good - idle)


def test_units_change_nothing():
    # Powers of two, so that no rounding differs.
    plain, scaled = (learned(walk(2, units), 350) for units in (1.0, [2.0**20, 2.0**-20]))
    assert np.array_equal(plain.log.action, scaled.log.action)
    assert np.array_equal(plain.played_returns([1, 0], 2), scaled.played_returns([1, 0], 2))


def test_an_axis_that_never_varies_does_no_harm():
    space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    env = gym.wrappers.TransformObservation(Corridor(), lambda x: np.append(x, 7.0), space)
    assert learned(env, 800).played_returns([0, 1], 3) == pytest.approx([0, GAMMA**6])


def test_a_batch_is_answered_row_by_row(agent):
    at, w = np.array([[0.05], [0.95], [0.5]]), np.array([[1, 1], [1, 1], [0, 1]])
    assert agent.act(at, w).tolist() == [5, 6, 6]
    assert agent.act(at, [1, 0]).tolist() == [5, 5, 5]
    assert agent.act(at[2], np.eye(2)).tolist() == [5, 6]
    assert agent.act(at[2], [1, 0], action_mask=[False, True]) == 6
    assert agent.act([1e9], [1, 0]) in (5, 6)


def test_masks_are_kept_in_learning_and_in_the_model():
    class OneWay(Corridor):
        def action_masks(self):
            return np.array([self.at < 0.5, True])

    agent = learned(OneWay(), 500)
    assert (agent.log.action[agent.log.point[:, 0] >= 0.5] == 1).all()
    model = agent.model()
    assert model.allowed[model.states.nearest([0.8])].tolist() == [False, True]


def test_a_saved_agent_answers_and_learns_on_as_it_would_have(tmp_path):
    one, other = (learned(Corridor(0.02), 250) for _ in range(2))
    one.save(tmp_path / "agent.npz")
    with pytest.raises(ValueError, match=r"measured by play.*env=env"):
        ma.load(tmp_path / "agent.npz").front()
    front = one.front(episodes=3)
    one.save(tmp_path / "agent.npz")
    alone = ma.load(tmp_path / "agent.npz")
    assert np.array_equal(alone.front().intervals, front.intervals)
    with pytest.raises(ValueError, match="no environment"):
        alone.learn(steps=1)
    with pytest.raises(ValueError, match="same environment"):
        ma.load(tmp_path / "agent.npz", env=walk(2))
    resumed = ma.ContinuousExplorer.load(tmp_path / "agent.npz", env=one.env)
    resumed.played_returns([1, 0], 2)  # Measuring must not disturb learning.
    assert resumed.learn(steps=150).steps == 400
    assert all(map(np.array_equal, resumed.log, other.learn(steps=150).log))


def test_a_bad_observation_stops_learning_and_loses_nothing():
    count = iter(range(100))
    env = gym.wrappers.TransformObservation(
        walk(1), lambda x: x if next(count) < 20 else x * np.nan, None
    )
    agent = ma.ContinuousExplorer(env, seed=0)
    with pytest.raises(ValueError, match="finite number"):
        agent.learn(steps=50)
    assert 10 < agent.steps == len(agent.log.action) < 20
    assert agent.act([0.5], [1, 0]) in (0, 1)


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_it_answers_after_very_few_steps(steps):
    agent = learned(walk(3), steps)
    assert agent.act(np.zeros(3), [1, 1]) in agent.log.action
    assert len(agent.front(episodes=2))


def test_a_callback_sees_each_episode_and_can_stop():
    seen = []
    agent = ma.ContinuousExplorer(walk(1), seed=0)
    agent.learn(10, callback=lambda episode: seen.append(episode.steps) or len(seen) < 3)
    assert (seen, agent.episodes) == ([25, 25, 25], 3)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda _: ma.ContinuousExplorer(walk(5)), "5 dimensions.*limit is 4; use NeuralExplorer"),
        (lambda _: ma.ContinuousExplorer(gym.make("FrozenLake-v1")), "needs a Box"),
        (
            lambda _: ma.ContinuousExplorer(gym.make("Pendulum-v1")),
            "finite actions.*NeuralExplorer",
        ),
        (lambda _: ma.ContinuousExplorer(Corridor(), gamma=1), "horizon"),
        (lambda _: ma.ContinuousExplorer(walk(3), anchors=3), "anchors"),
        (lambda _: ma.ContinuousExplorer(Corridor()).front(), "no experience"),
        (lambda agent: agent.learn(), "budget"),
        (lambda agent: agent.act([0.1, 0.2], [1, 0]), "1 finite number"),
        (lambda agent: agent.act([0.1], [1, 0, 0]), "2"),
        (lambda agent: agent.certificate(), "heuristic"),
        (lambda agent: agent.estimated_loss(), "heuristic"),
        (lambda agent: agent.pareto_front(), "front()"),
    ],
)
def test_refusals_say_why(agent, mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake(agent)


def test_a_float_box_of_whole_numbers_is_solved_exactly():
    space = gym.spaces.Box(-1, 11, (1,), np.float32)
    env = gym.wrappers.TransformObservation(Corridor(), lambda x: np.float32(x // 0.1), space)
    agent = ma.PreferenceFreeExplorer(env, gamma=GAMMA, horizon=10, seed=0).learn(episodes=100)
    assert agent.front().returns.max(axis=0) == pytest.approx([GAMMA**3, GAMMA**6])
    with pytest.raises(ValueError, match="ContinuousExplorer"):
        ma.PreferenceFreeExplorer(walk(2)).learn(episodes=1)


def test_measuring_in_a_callback_leaves_a_vectors_open_episodes_alone():
    agent = ma.ContinuousExplorer(MOSyncVectorEnv([Corridor] * 2), GAMMA, anchors=50, seed=0)
    agent.learn(steps=80, callback=lambda _: agent.played_returns([1, 0], 1) is not None)
    np.testing.assert_allclose(abs(agent.log.next_point - agent.log.point), 0.1)
