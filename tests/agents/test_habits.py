"""Masks, batches, vector environments, and other libraries' tools."""

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from mo_gymnasium.wrappers import LinearReward
from mo_gymnasium.wrappers.vector import MOAsyncVectorEnv

import morl_agents as ma
import morl_envs as me
from tests.models import one_shot, random_arrays

P, R = random_arrays(0, d=3, H=4)
MODEL = me.MOMDP(P, R, terminal=[5])
W = me.sample_preferences(3, 6, seed=0)


class Corridor(gym.Env):
    """Action a pays a and leads on; in state s, action s % 3 is forbidden, by SB3's convention."""

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def action_masks(self):
        return np.arange(3) != self.state % 3

    def step(self, action):
        assert self.action_masks()[action]
        self.state += 1
        return self.state, float(action), self.state == 3, False, {}


def test_action_masks_are_obeyed_in_learning():
    for env in (Corridor(), gym.vector.SyncVectorEnv([Corridor] * 2)):
        agent = ma.MOUCBVI(env, horizon=5, seed=0).learn(20)
        assert agent.front().returns.tolist() == [[2 + 2 + 1]]


def test_act_takes_the_best_action_that_a_mask_leaves():
    agent = ma.ModelBasedEVI(me.TabularEnv(one_shot([[0], [3], [1], [2]]))).learn(1)
    assert agent.act(0, [1]) == 1
    assert agent.act(0, [1], action_mask=[1, 0, 1, 1]) == 3
    assert ma.MOUCBVI(Corridor(), horizon=5).act(0, [1], action_mask=[0, 0, 1]) == 2
    with pytest.raises(ValueError, match="needs 4 entries"):
        agent.act(0, [1], action_mask=[1, 0])


def test_act_on_a_batch_is_act_on_each():
    agent, states = ma.MOUCBVI(me.TabularEnv(MODEL), seed=0).learn(100), np.arange(6)
    steps = states % 4
    assert agent.act(states, W, steps).tolist() == list(map(agent.act, states, W, steps))
    assert agent.act([0, 1, 2], W[0], 0).tolist() == [agent.act(s, W[0], 0) for s in range(3)]
    assert agent.act(0, W, 0).tolist() == [agent.act(0, w, 0) for w in W]
    with pytest.raises(ValueError, match="as many rows"):
        agent.act([0, 1], W)
    with pytest.raises(ValueError, match="outside the Discrete space"):
        agent.act([0, 9], W[0], 0)


def test_batches_of_structured_observations_and_of_labels():
    space = gym.spaces.Dict(a=gym.spaces.Discrete(3), b=gym.spaces.MultiDiscrete([2, 2]))
    env = gym.wrappers.TransformObservation(
        me.TabularEnv(MODEL), lambda s: {"a": s // 2, "b": np.array([s % 2, 0])}, space
    )
    agent = ma.MOUCBVI(env, seed=0).learn(100)
    points = [env.observation(s) for s in range(5)]
    stacked = {name: np.array([point[name] for point in points]) for name in "ab"}
    expected = [agent.act(point, W[0], 0) for point in points]
    assert agent.act(points, W[0], 0).tolist() == agent.act(stacked, W[0], 0).tolist() == expected

    log = {"state": ["x", "y"], "action": ["go", "stay"], "next_state": ["y", "y"], "r": [1, 2]}
    with pytest.warns(me.TableWarning):
        assert ma.fit(log).act(["y", "x"], [1]) == ["stay", "go"]


@pytest.mark.parametrize("horizon", [None, 3])
@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("kind", [ma.MOUCBVI, ma.PreferenceFreeExplorer])
def test_a_vector_environment_teaches_the_true_model_in_each_autoreset_mode(kind, mode, horizon):
    def make():
        return gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=12)

    lengths = []
    envs = gym.vector.SyncVectorEnv([make] * 3, autoreset_mode=mode)
    agent = kind(envs, horizon, seed=0).learn(steps=700, callback=lambda e: lengths.append(e.steps))
    seen, table = agent.experience.distinct_transitions()[0], make().unwrapped.P
    assert (agent.steps, max(lengths)) == (700, horizon or 12)
    assert np.flatnonzero(agent.experience.starts).tolist() == [0]
    assert not agent.experience.visits[[5, 7, 11, 12, 15]].any()
    for _, s, a, reached, ended, reward in zip(*seen, strict=True):
        assert reached < 0 or [(1, reached, reward[0], ended)] == table[s][a]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_vector_rewards_and_the_preferences_that_the_environments_bring(asynchronous):
    name, seen = "morl_envs/PickyPassengers-v0", []
    envs = MOAsyncVectorEnv([lambda: gym.make(name)] * 2) if asynchronous else gym.make_vec(name, 2)
    agent = ma.MOUCBVI(envs, seed=0).learn(300, callback=lambda e: seen.append(e.preference[0]))
    envs.close()
    assert agent.episodes == len(set(seen)) == 300
    assert ma.utility_loss(agent, gym.make(name).unwrapped.model, np.eye(4)).worst < 0.5


def test_a_wrapper_that_changes_the_number_of_objectives():
    env = LinearReward(mo_gym.make("deep-sea-treasure-v0"), np.array([0.5, 0.5]))
    agent = ma.PreferenceFreeExplorer(env, gamma=0.99, seed=0).learn(steps=2500)
    np.testing.assert_allclose(agent.front().returns, [[3.193628]], atol=1e-5)


def test_steps_that_draw_nothing_are_told_from_those_that_do():
    agent = ma.PreferenceFreeExplorer(mo_gym.make("resource-gathering-v0"), seed=0).learn(
        steps=8000
    )
    seen = agent.experience
    varied = np.diff(seen.counts.offsets).reshape(seen.visits.shape) > 1
    assert varied.any()
    assert not seen.drew_nothing[varied].any()
    assert (seen.start_drew_nothing, seen.drew_nothing.sum()) == (True, 344)


def test_morl_baselines_plays_every_step_of_an_episodic_policy_through_the_adapter():
    evaluation = pytest.importorskip("morl_baselines.common.evaluation")
    rewards = np.eye(2)[[0, 1, 1]].reshape(3, 1, 2, 1)  # The action that pays changes.
    env = me.TabularEnv(me.MOMDP(np.ones((1, 2, 1)), rewards))
    agent, w = ma.ModelBasedEVI(env).learn(1), np.ones(1)
    adapter = ma.EvaluationAdapter(agent, env)
    with pytest.raises(ValueError, match="depends on the steps that are left"):
        evaluation.eval_mo(agent, env, w)
    assert evaluation.policy_evaluation_mo(adapter, adapter, w, rep=2)[0] == 3


def test_tensorboard_gets_each_episodes_returns(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    episodes = []
    with ma.TensorBoardLogger(tmp_path) as logger:
        ma.MOUCBVI(me.TabularEnv(MODEL), seed=0).learn(5, callback=[logger, episodes.append])
    events = reader.EventAccumulator(str(tmp_path)).Reload().Scalars("return/objective_1")
    np.testing.assert_allclose([e.value for e in events], [e.returns[1] for e in episodes], 1e-6)
    assert [e.step for e in events] == np.cumsum([e.steps for e in episodes]).tolist()


def test_gymnasiums_own_vector_is_refused_for_vector_rewards_with_the_cure():
    with pytest.raises(TypeError, match="MOSyncVectorEnv"):
        ma.MOUCBVI(gym.make_vec("deep-sea-treasure-v0", 2)).learn(1)


def test_a_mask_that_passes_an_unknown_action_wrapper_is_refused():
    class Same(gym.ActionWrapper):
        def action(self, action):
            return action

    with pytest.raises(ValueError, match=r"inside Same.*TransformAction"):
        ma.MOUCBVI(Same(Corridor()), horizon=5).learn(1)


def test_gymnasiums_own_vector_carries_rewards_that_a_wrapper_has_made_scalar():
    def make():
        return gym.wrappers.TransformReward(gym.make("deep-sea-treasure-v0"), lambda r: r[1])

    agent = ma.MOUCBVI(gym.vector.SyncVectorEnv([make] * 2), seed=0).learn(20)
    assert agent.front().returns.tolist() == [[-1]]
