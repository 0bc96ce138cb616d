"""Scores against closed forms, with agents whose policies are known."""

import math

import mo_gymnasium as mo_gym
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from morl_agents.algorithms.registry import agent_class
from morl_agents.evaluation.metrics import played_returns
from morl_agents.studies.views import PlainEnv
from tests.agents.studies.single_runs import run, scorer_of, trained

LAB = "tests.agents.studies.lab"


def test_constant_policy_gets_its_closed_form_scores():
    scorer = scorer_of(id=f"{LAB}:Fork-v0", reference=[-1, -1])
    last = run(scorer, f"{LAB}:Constant", action=2)["rows"][-1]
    assert last["max_utility_loss"] == pytest.approx(0.4)
    assert last["expected_utility"] == pytest.approx(0.6)
    # Two triangles of base and height 0.4.
    assert last["mean_utility_loss"] == pytest.approx(0.16, abs=1e-4)
    assert last["hypervolume"] == pytest.approx(1.6**2)


def test_preferences_reach_every_optimal_policy_of_fruit_tree():
    scorer = scorer_of(id="fruit-tree-v0", gamma=0.99)
    fruits = np.array(scorer.problem.make_env().unwrapped.pareto_front(0.99))
    utilities = scorer.preferences @ fruits.T
    assert len(set(utilities.argmax(axis=1))) == 64
    np.testing.assert_allclose(scorer.optimal_values, utilities.max(axis=1), atol=1e-5)
    assert (scorer.problem.samples, scorer.problem.episode_limit) == (None, 6)


def test_policy_that_never_ends_is_scored_over_the_time_limit():
    scorer = scorer_of(id="deep-sea-treasure-v0", gamma=1)
    record = run(scorer, f"{LAB}:Constant", action=0)
    assert record["returns"] == [[0, -100]]
    assert not scorer.show_step


def test_endless_discounted_episodes_stop_where_the_discount_leaves_a_hundredth():
    scorer = scorer_of(id=f"{LAB}:Endless-v0")
    assert scorer.problem.episode_limit == 7
    np.testing.assert_allclose(run(scorer, f"{LAB}:Constant")["returns"], [[2, 0]])


@pytest.mark.parametrize("agent", ["FollowsStep", "EchoesObservation"])
def test_agents_see_the_step_where_it_matters(agent):
    record = run(scorer_of(id=f"{LAB}:Alternating-v0"), f"{LAB}:{agent}")
    assert record["returns"] == [[1, 1]]
    assert record["rows"][-1]["max_utility_loss"] == 0


def test_the_step_can_be_hidden():
    scorer = scorer_of(id=f"{LAB}:Alternating-v0", show_step=False)
    assert run(scorer, f"{LAB}:EchoesObservation")["returns"] == [[1, 0]]


def test_disallowed_action_is_played_as_the_first_allowed_and_costs_count_against():
    record = run(scorer_of(id=f"{LAB}:Masked-v0"), f"{LAB}:Constant", action=0)
    assert record["returns"] == [[2, 3]]
    assert record["rows"][-1]["max_utility_loss"] == pytest.approx(2)


def test_agent_that_never_stops_is_stopped_at_the_budget():
    record = run(scorer_of(id=f"{LAB}:Fork-v0"), f"{LAB}:Constant", checkpoints=[3, 7, 20])
    assert [row["steps"] for row in record["rows"]] == [3, 7, 20]
    assert not record["cut_short"]


def test_agent_that_stops_early_keeps_its_score():
    scorer = scorer_of(id=f"{LAB}:Fork-v0")
    rows = run(scorer, f"{LAB}:Constant", checkpoints=[3, 7, 20], stop_after=5)["rows"]
    assert [(row["checkpoint"], row["steps"]) for row in rows] == [(3, 3), (7, 5), (20, 5)]


@pytest.mark.parametrize("agent", [f"{LAB}:Constant", "ucbvi", "evi"])
def test_cpu_limit_cuts_a_run_short_and_says_so(agent):
    scorer = scorer_of(id="deep-sea-treasure-v0")
    record = run(scorer, agent, checkpoints=[10**9], cpu_limit=0.05)
    assert record["cut_short"]
    assert 0 < record["rows"][-1]["steps"] < 10**9


@pytest.mark.parametrize("agent", [f"{LAB}:Random", "ucbvi", "psrl", "explorer", "random"])
def test_checkpoints_do_not_change_training(agent):
    scorer = scorer_of(id="morl_envs/RiverSwim-v0", arguments={"n_objectives": 2})
    for seed in range(3):
        often = run(scorer, agent, seed=seed, checkpoints=[7, 33, 50, 91, 200])
        once = run(scorer, agent, seed=seed, checkpoints=[200])
        assert often["returns"] == once["returns"]
        assert often["rows"][-1].get("regret") == once["rows"][-1].get("regret")


@pytest.mark.parametrize(
    ("agent", "known", "given", "has_regret"),
    [
        ("evi", False, ["simulator"], False),
        ("explorer", False, [], False),
        ("random", False, [], False),
        ("ucbvi", True, ["known rewards"], True),
        ("morl_agents:PosteriorSampling", False, [], True),
    ],
)
def test_own_agents_solve_the_fork_and_are_marked(agent, known, given, has_regret):
    record = run(scorer_of(id=f"{LAB}:Fork-v0"), agent, checkpoints=[300], known_rewards=known)
    assert record["rows"][-1]["max_utility_loss"] == 0
    assert record["given"] == given
    assert ("regret" in record["rows"][-1]) == has_regret


def test_known_rewards_reach_an_agent_whose_observations_are_not_indices():
    scorer = scorer_of(id="fruit-tree-v0", gamma=0.99, arguments={"depth": 5})
    record = run(scorer, "explorer", checkpoints=[1000], known_rewards=True)
    assert record["rows"][-1]["max_utility_loss"] == 0


@pytest.mark.parametrize("name", ["evi", "ucbvi", "explorer", "psrl", "q-learning"])
@pytest.mark.parametrize(
    "keys",
    [
        {"id": "deep-sea-treasure-v0", "gamma": 0.99, "horizon": math.inf},
        {"id": "deep-sea-treasure-v0", "horizon": 9},
        {"id": "morl_envs/RiverSwim-v0", "arguments": {"n_objectives": 2}},
    ],
)
def test_run_scores_what_the_same_agent_plays_outside_a_study(name, keys):
    scorer = scorer_of(**keys)
    model, finished = scorer.problem.model, trained(scorer, name, checkpoints=[150])
    env, horizon = scorer.problem.make_env(), model.horizon or math.inf
    env = env if name == "evi" else PlainEnv(env, model.n_objectives)
    agent = agent_class(name)(env, gamma=model.gamma, horizon=horizon, seed=0)
    alone = played_returns(agent.learn(steps=150), model, scorer.preferences)
    np.testing.assert_allclose(finished.returns, alone, atol=1e-9)
    assert finished.rows[-1]["steps"] == agent.steps


@pytest.mark.parametrize(
    ("agent", "settings", "played"),
    [
        ("Only", {"action": 2}, [[0.6, 0.6]]),
        ("AvoidsFirst", {"instead": 1}, [[0, 1]]),
        ("AvoidsFirst", {"instead": 2, "bonus": "paper", "planned_episodes": 60}, [[0.6, 0.6]]),
    ],
)
def test_subclass_of_an_agent_runs_with_its_own_settings(agent, settings, played):
    name = f"{LAB}:{agent}"
    record = run(
        scorer_of(id=f"{LAB}:Fork-v0"),
        name,
        checkpoints=[60],
        **settings,
    )
    np.testing.assert_allclose(record["returns"], played)
    assert record["rows"][-1]["regret"] > 0


@pytest.mark.parametrize("agent", [f"{LAB}:Constant", "explorer", "evi"])
@pytest.mark.parametrize(
    ("keys", "first_action"),
    [
        ({"id": f"{LAB}:Doubled-v0"}, [2, 0]),
        ({"id": f"{LAB}:Added-v0"}, [1, 0, 1]),
        ({"id": f"{LAB}:Linear-v0"}, [1]),
        ({"id": f"{LAB}:Limited-v0", "gamma": 1}, [2, 0]),
    ],
)
def test_registered_wrappers_act_once_and_the_shortest_time_limit_holds(agent, keys, first_action):
    last = (record := run(scorer_of(**keys), agent, checkpoints=[2000]))["rows"][-1]
    if "Constant" in agent:
        assert record["returns"] == [first_action]
    else:
        assert last["max_utility_loss"] == 0


def test_continuous_explorer_is_scored_by_what_it_plays_whatever_the_checkpoints():
    scorer = scorer_of(id=f"{LAB}:Signs-v0", gamma=0.5, episodes=5, preferences=2)
    once, often = (run(scorer, "continuous", checkpoints=c) for c in ([300], [1, 50, 200, 300]))
    assert once["returns"] == often["returns"]
    optimal = run(scorer, f"{LAB}:Threshold")["rows"][-1]["expected_utility"]
    assert once["rows"][-1]["expected_utility"] == pytest.approx(optimal, rel=0.02)


def test_action_out_of_range_is_the_run_s_error():
    scorer = scorer_of(id=f"{LAB}:Fork-v0")
    record = run(scorer, f"{LAB}:Constant", may_fail=True, action=-1, stop_after=0)
    assert "outside 0 to 2" in record["error"]


@pytest.mark.parametrize(("horizon", "steps"), [(None, 100), (math.inf, math.inf), (7, 7)])
@pytest.mark.parametrize("score_on", ["model", "episodes"])
def test_a_time_limit_is_the_horizon_unless_the_spec_says_inf(horizon, steps, score_on):
    more = {"episodes": 1, "preferences": 1} if score_on == "episodes" else {}
    scorer = scorer_of(
        id="deep-sea-treasure-v0", gamma=0.98, horizon=horizon, score_on=score_on, **more
    )
    [(_, time)] = run(scorer, f"{LAB}:Constant", action=0)["returns"]
    assert time == pytest.approx(-(1 - 0.98**steps) / 0.02, rel=2e-4)


def test_a_time_limit_that_costs_almost_nothing_is_not_shown_to_baselines():
    assert not scorer_of(id="resource-gathering-v0", gamma=0.9).show_step


def test_continuous_actions_are_clipped_and_scored_by_their_closed_form():
    scorer = scorer_of(id=f"{LAB}:Dial-v0", episodes=2, preferences=[[0.5, 0.5], [0.1, 0.9]])
    finished = trained(scorer, f"{LAB}:Turns", offset=0.25)
    np.testing.assert_allclose(finished.returns, [[-(0.75**2), -(0.25**2)], [-1, 0]])


def test_episodes_get_the_same_luck_from_the_global_generator_whatever_plays_beside_them():
    few, many = (scorer_of(id=f"{LAB}:Lottery-v0", episodes=4, preferences=n) for n in (1, 5))
    alone = run(few, f"{LAB}:Constant")["returns"]
    assert len(alone) == 1
    assert run(many, f"{LAB}:Random")["returns"] == alone


def test_training_draws_the_preferences_that_are_scored():
    listed = [[0.2, 0.8], [1.0, 0.0]]
    scorer = scorer_of(id=f"{LAB}:Fork-v0", score_on="episodes", episodes=1, preferences=listed)
    finished = trained(scorer, f"{LAB}:Notes", checkpoints=[40])
    assert sorted(map(list, set(finished.learner.agent.served))) == listed


def test_three_objectives_get_evenly_spread_preferences():
    uniform = scorer_of(id=f"{LAB}:Added-v0").preferences[:256]
    np.testing.assert_allclose(uniform.mean(axis=0), 1 / 3)
    assert (uniform > 0.5).sum(axis=0).tolist() == [64] * 3


@pytest.mark.parametrize(
    ("env_id", "gamma", "weights", "values"),
    [
        ("deep-sea-treasure-v0", 0.9, [[1, 0], [0.5, 0.5], [0.1, 0.9]], [7.54515, 1.966, -0.83]),
        ("fruit-tree-v0", 0.99, [np.eye(6)[0], np.ones(6) / 6], [9.12156, 3.760609]),
        ("resource-gathering-v0", 0.9, [[0, 1, 0], [0.8, 0.1, 0.1]], [0.38742, 0.038742]),
        ("resource-gathering-v0", 0.99, [[0, 1, 0], [0.2, 0.4, 0.4]], [0.895338, 0.674355]),
    ],
)
def test_exact_fronts_give_the_known_optimal_values(env_id, gamma, weights, values):
    front = ma.exact_front(env_id, gamma, math.inf)
    np.testing.assert_allclose((weights @ front.returns.T).max(axis=1), values, atol=1e-5)


def test_exact_front_of_resource_gathering_has_the_safe_tour_and_play_confirms_its_chances():
    front, env = ma.exact_front("resource-gathering-v0", 0.99), mo_gym.make("resource-gathering-v0")
    assert np.abs(front.returns - [0, 0.99**17, 0.99**17]).max(axis=1).min() < 1e-9
    boldest = front.returns[:, 0].argmin()
    played = me.rollout(env, front.policies[boldest], 1500, seed=0)
    np.testing.assert_allclose(played.mean(axis=0), front.returns[boldest], atol=0.035)


def test_exact_front_is_refused_where_the_true_model_is_not_known():
    with pytest.raises(ValueError, match="not known; learn a front with ModelBasedEVI"):
        ma.exact_front("FrozenLake-v1")
