"""Every baseline really trains, and is scored on the actions that its own library would play."""

import socket
from functools import partial

import moocore
import numpy as np
import pytest

import morl_envs as me
from morl_agents.evaluation.indicators import hypervolume, non_dominated
from morl_agents.studies.runner import BASELINES
from tests.agents.studies import single_runs
from tests.agents.studies.single_runs import built, run, scorer_of

LAB = "tests.agents.studies.lab"
SMALL = {"net_arch": [64, 64], "learning_rate": 1e-3, "batch_size": 32}
TINY = {"net_arch": [16, 16], "learning_rate": 1e-2, "batch_size": 32}
QUICK = {
    "sb3/dqn": {"policy_kwargs": {"net_arch": [64, 64]}, "gradient_steps": 4},
    "sb3/ppo": {"learning_rate": 5e-3, "ent_coef": 0.05},
    "morl-baselines/envelope": SMALL,
    "morl-baselines/gpi-ls": SMALL,
    "morl-baselines/pcn": {
        "batch_size": 32,
        "num_model_updates": 5,
        "learning_rate": 1e-2,
    },
}
CONTINUOUS = {
    "sb3/ppo": {"learning_rate": 3e-3},
    "sb3/sac": {"learning_rate": 1e-2, "batch_size": 32, "policy_kwargs": {"net_arch": [16]}},
    "morl-baselines/capql": TINY | {"learning_starts": 100, "alpha": 0.01},
    "morl-baselines/gpi-ls": TINY | {"gradient_updates": 1, "learning_rate": 3e-3},
}
FINITE = [n for n in BASELINES if n.split("/")[1] not in ("sac", "capql", "gpi-pd", "ols-dyna")]


@pytest.fixture(params=FINITE)
def name(request):
    pytest.importorskip("stable_baselines3" if "sb3" in request.param else "morl_baselines")
    return request.param


@pytest.fixture(scope="module")
def sea():
    return scorer_of(id="deep-sea-treasure-v0", gamma=0.99, horizon=np.inf)


@pytest.fixture(scope="module")
def car():
    return scorer_of(id="mo-mountaincarcontinuous-v0", horizon=5, episodes=1, preferences=2)


def test_baseline_learns_an_action_for_each_step_and_leaves_no_trace(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contacted = []
    monkeypatch.setattr(socket.socket, "connect", lambda self, address: contacted.append(address))
    scorer = scorer_of(id=f"{LAB}:Alternating-v0")
    finished = single_runs.trained(scorer, name, checkpoints=[600], **QUICK.get(name, {}))
    record = finished.record()
    [saved] = finished.saved_agent().values()
    assert len(saved) > 50
    # Any one action for both steps loses 0.5 on average.
    assert record["rows"][-1]["mean_utility_loss"] < 0.05
    assert record["rows"][-1]["steps"] == 600
    assert not contacted
    assert not list(tmp_path.iterdir())


def test_a_seed_repeats_whatever_the_checkpoints(name, sea):
    def parameters(**terms):
        agent = single_runs.trained(sea, name, **terms, **QUICK.get(name, {})).learner.agent
        if hasattr(agent, "counts"):
            return agent.counts.tolist()
        if hasattr(agent, "policies"):
            return [{s: q.tolist() for s, q in policy.q_table.items()} for policy in agent.policies]
        names = ("policy", "q_net", "model")
        network = (
            next(filter(None, (getattr(agent, n, None) for n in names)), None) or agent.q_nets[0]
        )
        return [tensor.tolist() for tensor in network.parameters()]

    once = parameters(checkpoints=[160])
    assert parameters(checkpoints=[50, 130, 160]) == once
    assert parameters(checkpoints=[160], seed=1) != once


@pytest.mark.parametrize("name", [n for n in FINITE if not BASELINES[n].pareto], indirect=True)
def test_scores_match_episodes_played_by_the_library_itself(name, sea):
    agent, curve = trained(name, sea, 400, **QUICK.get(name, {}))
    plain = sea.problem.make_env()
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
    agent, curve = trained("morl-baselines/pql", scorer, 500)
    env = me.IntegerBoxView(scorer.problem.make_env())
    tracked = np.array([agent.track_policy(vector, env) for vector in agent.get_local_pcs(0)])
    utilities = (scorer.preferences * curve.returns).sum(axis=1)
    assert (utilities >= (scorer.preferences @ tracked.T).max(axis=1) - 1e-5).all()


@pytest.mark.parametrize("agent", ["morl-baselines/gpi-ls-dyna", "morl-baselines/gpi-ls"])
def test_steps_on_the_evaluation_environment_count(agent, sea, monkeypatch):
    pytest.importorskip("morl_baselines")
    kind, taken = type(sea.problem.make_env().unwrapped), []
    step = kind.step
    monkeypatch.setattr(kind, "step", lambda env, action: taken.append(env) or step(env, action))
    last = run(sea, agent, checkpoints=[300], **QUICK.get(agent, {}))["rows"][-1]
    assert last["steps"] == len(taken) == 300
    assert last["evaluation_steps"] == sum(env is not taken[0] for env in taken) > 0


@pytest.mark.parametrize(
    "name", ["morl-baselines/gpi-ls-dyna", "morl-baselines/gpi-ls"], indirect=True
)
def test_a_baselines_own_evaluation_episodes_can_be_cut_short(name):
    scorer = scorer_of(id="fruit-tree-v0", arguments={"depth": 5})
    learner = built(scorer, name, max_eval_steps=3)
    env = learner._evaluation_arguments()["eval_env"]
    env.reset()
    assert [env.step(0)[3] for _ in range(3)] == [False, False, True]
    for setting in ("max_eval_steps", "iterations", learner.length_setting):
        with pytest.raises(ValueError, match=f"{setting} must be"):
            built(scorer, name, **{setting: 0})
    with pytest.raises(ValueError, match="did you mean 'gpi-ls'"):
        built(scorer, "morl-baselines/gpi-ls", weight_selection_algo="gpi_ls")


def test_settings_are_checked_and_passed_on(name, sea):
    with pytest.raises(ValueError, match="no setting 'colour'"):
        built(sea, name, colour="red")
    setting = "learning_rate" if "sb3" in name or "pcn" in name else "final_epsilon"
    assert getattr(built(sea, name, **{setting: 0.0123}).agent, setting) == 0.0123


@pytest.mark.parametrize("name", BASELINES, indirect=True)
def test_every_alternative_of_a_search_can_be_built_and_is_the_same_algorithm(name, sea, car):
    assert len(BASELINES[name].alternatives) == 3
    for settings in BASELINES[name].alternatives:
        assert (
            built(sea if name in FINITE or "dyna" in name else car, name, **settings).variant
            is None
        )


@pytest.mark.parametrize(
    ("kind", "best"), [("Linear", [[2]]), ("Added", [[1, 0, 1], [0, 1, 1], [0.6, 0.6, 1.2]])]
)
def test_baseline_counts_the_objectives_that_the_outermost_wrapper_pays(name, kind, best):
    record = run(scorer_of(id=f"{LAB}:{kind}-v0"), name, checkpoints=[70], **QUICK.get(name, {}))
    assert np.shape(record["returns"])[1] == len(best[0])
    if "pql" in name:
        np.testing.assert_allclose(sorted(record["rows"][-1]["front"]), sorted(best))


@pytest.mark.parametrize(
    "name", [n for n in FINITE if BASELINES[n].view == "one-hot"], indirect=True
)
def test_networks_take_continuous_observations(name):
    scorer = scorer_of(id=f"{LAB}:Signs-v0", gamma=0.5, episodes=3, preferences=2)
    last = run(scorer, name, checkpoints=[110], **QUICK.get(name, {}))["rows"][-1]
    assert last["steps"] == 110
    assert 0 < last["expected_utility"] < 1.75


def trained(name, scorer, steps, **settings):
    pytest.importorskip("morl_baselines")
    finished = single_runs.trained(scorer, name, checkpoints=[steps], **settings)
    return finished.learner.agent, finished


def test_pql_is_scored_on_the_front_that_the_library_tracks():
    scorer = scorer_of(id="deep-sea-treasure-concave-v0", gamma=0.99, reference=[0, -25])
    agent, curve = trained("morl-baselines/pql", scorer, 3000, final_epsilon=1.0)
    env = me.IntegerBoxView(scorer.problem.make_env())
    tracked = non_dominated([agent.track_policy(vector, env) for vector in agent.get_local_pcs(0)])
    assert len(tracked) > 2
    np.testing.assert_allclose(sorted(curve.rows[-1]["front"]), sorted(tracked.tolist()), atol=1e-5)
    assert curve.rows[-1]["hypervolume"] == pytest.approx(hypervolume(tracked, [0, -25]))


def test_pcn_is_scored_on_what_the_library_plays_for_its_best_commands():
    scorer = scorer_of(id="deep-sea-treasure-concave-v0", gamma=1)
    settings = {"batch_size": 32, "num_model_updates": 30, "learning_rate": 1e-2}
    agent, curve = trained("morl-baselines/pcn", scorer, 600, **settings)
    env = me.OneHotView(scorer.problem.make_env())
    played, commands, _ = type(agent).evaluate(agent, env, np.inf, n=50)
    best = moocore.is_nondominated(commands, maximise=True, keep_weakly=True)
    expected = non_dominated(np.array(played)[best])
    assert len(expected) > 2
    np.testing.assert_allclose(sorted(curve.rows[-1]["front"]), sorted(expected.tolist()))


def test_tabular_gpi_ls_ends_its_schedule_though_evaluation_takes_steps(sea):
    agent, curve = trained(
        "morl-baselines/gpi-ls-dyna", sea, 2000, epsilon_decay_steps=1800, iterations=8
    )
    assert curve.rows[-1]["evaluation_steps"] > 200
    assert agent.learning_rate == 1
    assert agent.policies[-1].epsilon == pytest.approx(0.1)


@pytest.mark.parametrize(("name", "variant"), [("gpi-ls", "use_gpi_policy = False"), ("ols", None)])
def test_tables_without_gpi_are_scored_as_they_play_and_named_for_it(name, variant, sea):
    agent, curve = trained(f"morl-baselines/{name}-dyna", sea, 1500, use_gpi_policy=False)
    assert curve.record()["variant"] == variant
    env = me.IntegerBoxView(sea.problem.make_env(2000))
    for row in range(0, 256, 51):
        played = me.rollout(env, partial(agent.eval, w=sea.preferences[row]), gamma=0.99)
        np.testing.assert_allclose(curve.returns[row], played[0], atol=1e-5)


def test_deep_gpi_ls_runs_all_its_iterations_and_updates(monkeypatch):
    module = pytest.importorskip("morl_baselines.multi_policy.gpi_pd.gpi_pd")
    lengths, train = [], module.GPILS.train_iteration
    monkeypatch.setattr(
        module.GPILS,
        "train_iteration",
        lambda agent, **given: lengths.append(given["total_timesteps"]) or train(agent, **given),
    )
    settings = SMALL | {"gradient_updates": 3, "learning_starts": 280, "dynamics_rollout_starts": 0}
    agent, curve = trained(
        "morl-baselines/gpi-ls", scorer_of(id=f"{LAB}:Alternating-v0"), 300, **settings
    )
    assert curve.rows[-1]["evaluation_steps"] > 60
    assert len(lengths) == 10
    updates = next(iter(agent.q_optim.state.values()))["step"]
    assert updates == 3 * min(21, lengths[-1])


@pytest.mark.parametrize("name", CONTINUOUS, indirect=True)
def test_continuous_baseline_follows_the_preference_and_is_scored_as_it_plays(name):
    scorer = scorer_of(id=f"{LAB}:Dial-v0", episodes=1, preferences=2)
    agent, finished = trained(name, scorer, 640 if "ppo" in name else 400, **CONTINUOUS[name])
    seen, actions = np.zeros(1, np.float32), []
    for w in scorer.preferences:
        if "sb3" in name:
            actions.append(agent.predict(np.append(seen, w), deterministic=True)[0].item())
        else:
            actions.append(agent.eval(seen, w).item())
    np.testing.assert_allclose(np.sqrt(-finished.returns[:, 0]), actions, atol=1e-5)
    assert actions[-1] > actions[-2] + 0.2
    assert finished.saved_agent()


@pytest.mark.parametrize(
    ("problem", "threshold"),
    [
        ("mo-mountaincarcontinuous-v0", "dynamics_min_uncertainty"),
        ("minecart-v0", "dynamics_uncertainty_threshold"),
    ],
)
def test_gpi_pd_plans_in_its_model_and_is_marked_as_told_when_episodes_end(problem, threshold):
    settings = TINY | {"gradient_updates": 1, "dynamics_net_arch": [8], "learning_starts": 40}
    settings |= {"dynamics_train_freq": 50, "dynamics_rollout_freq": 50, "timesteps_per_iter": 99}
    settings |= {"dynamics_rollout_starts": 50, "dynamics_rollout_batch_size": 20, threshold: 1e9}
    scorer = scorer_of(id=problem, horizon=5, episodes=1, preferences=2)
    agent, finished = trained("morl-baselines/gpi-pd", scorer, 60, **settings)
    assert len(agent.dynamics_buffer) > 0
    assert finished.record()["given"] == ["the rule for ending"]


def test_gpi_pd_is_refused_where_its_library_has_no_rule_for_ending(sea):
    pytest.importorskip("morl_baselines")
    for scorer in (sea, scorer_of(id=f"{LAB}:Dial-v0")):
        with pytest.raises(ValueError, match='use "morl-baselines/gpi-ls"'):
            built(scorer, "morl-baselines/gpi-pd")


@pytest.mark.parametrize("name", ["sb3/ppo", "morl-baselines/capql"], indirect=True)
def test_baselines_train_on_the_listed_preferences_with_the_given_scales(name):
    scorer = scorer_of(id=f"{LAB}:Dial-v0", episodes=1, preferences=[[0.9, 0.1]])
    agent, _ = trained(name, scorer, 64, observation_scale=4, reward_scale=100)
    if "ppo" in name:
        rows, rewards = agent.rollout_buffer.observations, agent.rollout_buffer.rewards
    else:
        seen, _, w, rewards, *_ = map(np.array, zip(*agent.replay_buffer.buffer, strict=True))
        rows = np.hstack([seen, w])
    np.testing.assert_allclose(np.unique(rows.reshape(-1, 3), axis=0), [[2, 0.9, 0.1]], rtol=1e-6)
    assert rewards.min() < -10


@pytest.mark.parametrize(
    ("name", "kind"), [("sb3/dqn", "Discrete"), ("sb3/sac", "Box")], indirect=["name"]
)
def test_baseline_refuses_the_other_kind_of_action(name, kind, sea, car):
    with pytest.raises(ValueError, match=f"needs {kind} actions"):
        built(car if kind == "Discrete" else sea, name)
