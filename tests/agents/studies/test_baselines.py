"""Every baseline really trains, and is scored on the actions that its own library would play."""

import socket

import numpy as np
import pytest

import morl_envs as me
from morl_agents.baselines.registry import BASELINES
from morl_agents.experiments.lookup import find_runner
from morl_agents.experiments.trial import LearningCurve
from tests.agents.studies.single_runs import run, scorer_of, trial_of

LAB = "tests.agents.studies.lab"
QUICK = {"sb3/ppo": {"n_steps": 64, "batch_size": 64}}


@pytest.fixture(params=BASELINES)
def name(request):
    pytest.importorskip("stable_baselines3" if "sb3" in request.param else "morl_baselines")
    return request.param


@pytest.fixture(scope="module")
def sea():
    return scorer_of(id="deep-sea-treasure-v0", gamma=0.99)


def test_baseline_learns_an_action_for_each_step_and_leaves_no_trace(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contacted = []
    monkeypatch.setattr(socket.socket, "connect", lambda self, address: contacted.append(address))
    record = run(
        scorer_of(id=f"{LAB}:Alternating-v0"), name, checkpoints=[600], **QUICK.get(name, {})
    )
    # Any one action for both steps loses 0.5 on average.
    assert record["rows"][-1]["mean_utility_loss"] < 0.05
    assert record["rows"][-1]["steps"] == 600
    assert not contacted
    assert not list(tmp_path.iterdir())


def test_a_seed_repeats_whatever_the_checkpoints(name, sea):
    def parameters(**terms):
        runner, trial = find_runner(name), trial_of(name, **terms, **QUICK.get(name, {}))
        runner.run(sea, trial, LearningCurve(sea, trial))
        agent = runner.baseline.agent
        if hasattr(agent, "counts"):
            return agent.counts.tolist()
        if hasattr(agent, "policies"):
            return [{s: q.tolist() for s, q in policy.q_table.items()} for policy in agent.policies]
        network = (
            agent.policy if "sb3" in name else getattr(agent, "q_net", None) or agent.q_nets[0]
        )
        return [tensor.tolist() for tensor in network.parameters()]

    once = parameters(checkpoints=[160])
    assert parameters(checkpoints=[50, 130, 160]) == once
    assert parameters(checkpoints=[160], seed=1) != once


@pytest.mark.parametrize("name", [n for n in BASELINES if "pql" not in n], indirect=True)
def test_scores_match_episodes_played_by_the_library_itself(name, sea):
    runner, trial = find_runner(name), trial_of(name, checkpoints=[400])
    curve = LearningCurve(sea, trial)
    runner.run(sea, trial, curve)
    agent, plain = runner.baseline.agent, sea.problem.make_env()
    env = me.IntegerBoxView(plain) if "dyna" in name else me.OneHotView(plain)
    for row in range(0, 256, 32):
        w, returns = sea.preferences[row], np.zeros(2)
        observation, _ = env.reset()
        for step in range(30):
            if "sb3" in name:
                action, _ = agent.predict(np.append(observation, w), deterministic=True)
            else:
                action = agent.eval(observation, w)
            observation, reward, terminated, _, _ = env.step(int(action))
            returns += 0.99**step * reward
            if terminated:
                break
        np.testing.assert_allclose(
            curve.returns[row], returns if terminated else [0, -100], atol=1e-5
        )


def test_pql_is_scored_on_the_best_of_the_vectors_that_it_can_track():
    pytest.importorskip("morl_baselines")
    scorer = scorer_of(id="fruit-tree-v0", arguments={"depth": 5})
    runner = find_runner("morl-baselines/pql")
    trial = trial_of("morl-baselines/pql", checkpoints=[500])
    curve = LearningCurve(scorer, trial)
    runner.run(scorer, trial, curve)
    agent, env = runner.baseline.agent, me.IntegerBoxView(scorer.problem.make_env())
    tracked = np.array([agent.track_policy(vector, env) for vector in agent.get_local_pcs(0)])
    utilities = (scorer.preferences * curve.returns).sum(axis=1)
    assert (utilities >= (scorer.preferences @ tracked.T).max(axis=1) - 1e-5).all()


@pytest.mark.parametrize("agent", ["morl-baselines/gpi-ls-dyna", "morl-baselines/gpi-ls"])
def test_steps_on_the_evaluation_environment_count(agent, sea, monkeypatch):
    pytest.importorskip("morl_baselines")
    kind, taken = type(sea.problem.make_env().unwrapped), []
    step = kind.step
    monkeypatch.setattr(kind, "step", lambda env, action: taken.append(env) or step(env, action))
    last = run(sea, agent, checkpoints=[300])["rows"][-1]
    assert last["steps"] == len(taken) == 300
    assert last["evaluation_steps"] == sum(env is not taken[0] for env in taken) > 0


def test_settings_are_checked_and_passed_on(name, sea):
    runner = find_runner(name)
    with pytest.raises(ValueError, match="no setting 'colour'"):
        runner.check(trial_of(name, colour="red"))
    setting = "learning_rate" if "sb3" in name else "final_epsilon"
    runner.dry_run(sea, trial_of(name, **{setting: 0.0123}))
    assert getattr(runner.baseline.agent, setting) == 0.0123
