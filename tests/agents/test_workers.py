"""Sampling in several processes."""

import os
import random
import sys
import threading
import types

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me

PRICE = 1.0


class Ladder(gym.Env, gym.utils.EzPickle):
    """Climbing succeeds seldom, so rungs turn up late. It draws from three kinds of generator."""

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)
    reward_space = gym.spaces.Box(0, 20, (2,))

    def __init__(self):
        gym.utils.EzPickle.__init__(self)
        self.own, self.prize, self.fell = np.random.RandomState(), 1, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = {"rung": 0}
        return 0, {}

    def step(self, action):
        if action and self.np_random.random() < 0.004:
            self.place["rung"] = min(self.place["rung"] + 1, 3)
        rung = self.place["rung"]
        self.fell |= rung == 3  # An attribute that first changes in a late batch.
        reward = [PRICE * self.prize * (1 + rung) * (random.random() < 0.5), self.own.randint(2)]
        return rung, np.array(reward), False, False, {}


def ladder():
    env = Ladder()
    env.prize = 5  # Rebuilding it from its arguments would lose this.
    return env


def assert_same_counts(one, other):
    assert one.steps == other.steps
    theirs = other.experience.to_arrays()
    for name, array in one.experience.to_arrays().items():
        np.testing.assert_array_equal(array, theirs[name], err_msg=name)


@pytest.mark.parametrize(
    ("make", "budget"),
    [
        (ladder, {"samples": 1500}),
        (lambda: mo_gym.make("resource-gathering-v0"), {"steps": 8000}),
        (lambda: me.IntegerBoxView(gym.make("morl_envs/RiverSwim-v0")), {"samples": 20}),
    ],
)
def test_any_number_of_workers_gives_the_same_counts(make, budget):
    alone, shared = (ma.ModelBasedEVI(make(), 0.9, seed=0).learn(**budget, jobs=n) for n in (1, 2))
    assert_same_counts(alone, shared)
    assert_same_counts(alone.learn(steps=500, jobs=2), shared.learn(steps=500))


def test_the_workers_take_the_steps():
    env = gym.wrappers.TransformReward(
        gym.make("FrozenLake-v1"), lambda reward, steps=(steps := []): steps.append(1) or reward
    )
    agent = ma.ModelBasedEVI(env, seed=0).learn(500, jobs=2)
    assert len(steps) < agent.steps / 4


def test_a_dask_cluster_gives_the_same_counts():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        shared = ma.ModelBasedEVI(ladder(), 0.9, seed=0)
        shared.learn(500, scheduler=cluster.scheduler_address)
        with distributed.Client(cluster) as client:
            done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(done.values()) > 10
    assert_same_counts(shared, ma.ModelBasedEVI(ladder(), 0.9, seed=0).learn(500))


class Fragile(Ladder):
    """Once it is `doomed`, it kills any process but the one that made it."""

    def __init__(self, doomed):
        super().__init__()
        self.maker, self.doomed = os.getpid(), doomed

    def step(self, action):
        if os.getpid() != self.maker and os.path.exists(self.doomed):  # noqa: PTH110
            os._exit(1)
        return super().step(0)


def test_a_worker_that_dies_loses_no_finished_batch(tmp_path):
    agent, finished = ma.ModelBasedEVI(Fragile(str(tmp_path / "now")), 0.9, seed=0), []

    def doom_later(agent):
        finished.append(agent.experience.visits.sum())
        if finished[-1] > 1000:
            (tmp_path / "now").touch()

    with pytest.raises(me.SimulationError, match="worker process has died"):
        agent.learn(10_000, jobs=2, callback=doom_later)
    assert agent.experience.visits.sum() == finished[-1] > 1000
    assert agent.learn(10).experience.visits.sum() == finished[-1] + 20


def test_an_environment_that_cannot_be_rebuilt_says_so(monkeypatch):
    def refusal(env):
        with pytest.raises(me.SimulationError, match=r"cannot be rebuilt in a worker.*jobs=1") as e:
            ma.ModelBasedEVI(env, 0.9, seed=0).learn(1500, jobs=2)
        return str(e.value)

    locked = ladder()
    locked.lock = threading.Lock()
    assert "cannot be pickled" in refusal(locked)

    module = types.ModuleType("only_here")
    module.Local = type("Local", (Ladder,), {"__module__": "only_here"})
    monkeypatch.setitem(sys.modules, "only_here", module)
    assert "No module named 'only_here'" in refusal(module.Local())

    monkeypatch.setattr(sys.modules[__name__], "PRICE", 2.0)
    assert "gives other results" in refusal(ladder())


@pytest.mark.parametrize("jobs", [0, -2, 1.5, "2"])
def test_a_bad_number_of_jobs_is_named(jobs):
    with pytest.raises((TypeError, ValueError), match="jobs"):
        ma.ModelBasedEVI(ladder()).learn(1, jobs=jobs)
