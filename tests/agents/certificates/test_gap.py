import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import morl_agents as ma
import morl_envs as me
from morl_agents.certificates import intervals, kernels
from scripts import validate_certificates as validation
from tests.models import random_model

SLOW = ("many objectives", "large front", "resumed", "rare prize")


def known(model, seed=0):
    return ma.ModelBasedEVI(me.TabularEnv(model), rewards=model.rewards, seed=seed)


@pytest.mark.parametrize("case", validation.CASES)
def test_certificates_hold_on_true_models(case):
    assert validation.violations(case, runs=2 if case in SLOW else 6) == 0


def test_the_check_catches_intervals_narrowed_on_purpose():
    assert validation.violations("sparse", runs=10, narrowing=0.02) >= 5


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 5, 200]))
def test_the_inner_maximum_matches_a_linear_programme(seed, size):
    rng = np.random.default_rng(seed)
    count, values, missing = rng.integers(1, 50, size), rng.normal(size=size), rng.random() / 10
    lower, upper = intervals.probability_intervals(
        count, np.full(size, count.sum()), np.full(size, 0.01)
    )
    rows = kernels.Rows(
        np.array([0, size]), np.arange(size), lower, upper,
        np.array([missing]), np.ones((1, 1), bool), False, True,
    )  # fmt: skip
    bounds = [*zip(lower, upper, strict=True), (0, missing)]
    best = linprog(-np.append(values, 9), A_eq=np.ones((1, size + 1)), b_eq=[1], bounds=bounds)
    kernels.best_cases(rows, np.append(values, 9)[None], np.arange(size), found := np.zeros((1, 1)))
    assert found.item() == pytest.approx(-best.fun)


@pytest.mark.parametrize("p", [0.02, 0.5])
def test_intervals_hold_at_every_sample_size_at_once(p):
    n, risk, failures = np.arange(1, 401), np.full(400, 0.1), np.zeros(2)
    for seed in range(100):
        k = np.cumsum(np.random.default_rng(seed).random(400) < p)
        lower, upper = intervals.probability_intervals(k, n, risk)
        upper[k == 0] = intervals.missing_mass(np.ones(400), n, risk)[k == 0]
        radius = intervals.mean_radius(k / n * (1 - k / n), n, risk)
        failures += ((p < lower) | (p > upper)).any(), (np.abs(k / n - p) > radius).any()
        assert max(upper[-1] - lower[-1], 2 * radius[-1]) < 0.25
    assert (failures <= 10).all()


@pytest.mark.parametrize("horizon", [None, 5])
def test_the_gap_is_near_the_largest_bound_for_one_preference(horizon):
    certificate = known(random_model(0, S=8, d=2, horizon=horizon)).learn(3000).certificate()
    losses = [certificate.loss([x, 1 - x]) for x in np.linspace(0, 1, 15)]
    assert certificate.gap / 2 < max(losses) <= certificate.gap


def test_learning_to_a_gap_takes_ten_thousand_times_fewer_samples_than_the_theorem():
    agent = known(random_model(0, S=20, A=5, d=3)).learn(epsilon=0.1, delta=0.05)
    assert agent.certificate(0.05).gap <= 0.1
    assert agent.steps * 10_000 <= 100 * ma.evi_samples(20, 5, 3, 0.9, 0.1, 0.05)
    evenly = known(random_model(0, S=20, A=5, d=3)).learn(samples=agent.steps // 100)
    assert evenly.certificate(0.05).gap > 0.1


def test_the_explorer_stops_at_its_gap_or_reports_the_one_reached():
    model = random_model(0, gamma=1, horizon=3)
    agent = ma.PreferenceFreeExplorer(me.TabularEnv(model), rewards=model.rewards, seed=0)
    with pytest.warns(ma.BudgetWarning, match="certified gap of"):
        agent.learn(episodes=50, epsilon=0.2)
    assert agent.steps == 150
    assert 0.1 < agent.learn(epsilon=0.2).certificate().gap <= 0.2


def test_a_spent_budget_keeps_the_data():
    agent = known(random_model(0))
    with pytest.warns(ma.BudgetWarning):
        agent.learn(epsilon=1e-3, steps=5000)
    assert 4900 < agent.steps <= 5000


@pytest.mark.parametrize("gamma", [0.99, 1])
def test_deep_sea_treasure_is_exact_from_one_sample_once_declared_deterministic(gamma):
    agent = ma.ModelBasedEVI(mo_gym.make("deep-sea-treasure-v0"), gamma, seed=0).learn(1)
    certificate = agent.certificate(deterministic=True)
    assert (certificate.gap, certificate.informative) == (0, True)
    np.testing.assert_allclose(
        certificate.interval([1, 0]), 19.777977 if gamma < 1 else 23.7, atol=1e-5
    )


def test_a_bound_that_says_nothing_says_so_and_knowledge_narrows_it():
    agent = ma.ModelBasedEVI(mo_gym.make("deep-sea-treasure-v0"), 0.99, seed=0).learn(20)
    assert "says nothing" in str(agent.certificate())
    assert (
        agent.certificate(return_bounds=([0, -100], [23.8, 0])).gap < agent.certificate().gap / 10
    )
    with pytest.raises(ma.AssumptionError, match="past its assumed bound"):
        agent.certificate(deterministic=True, return_bounds=([0, -100], [10, 0]))


def test_many_objectives_get_a_sound_gap_that_falls():
    model = random_model(0, S=20, A=4, d=15, horizon=6, gamma=1)
    agent = known(model).learn(10**6)
    certificate = agent.certificate()
    assert not validation.violated(model, agent)
    assert agent.learn(10**8).certificate().gap < certificate.gap / 5 < 0.05


def test_later_learning_does_not_change_a_certificate():
    agent = known(random_model(0)).learn(50)
    certificate = agent.certificate()
    before = certificate.interval([0.5, 0.5])
    agent.learn(10_000)
    assert certificate.interval([0.5, 0.5]) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta": 1}, "delta"),
        ({}, "bounds on the rewards"),
        ({"reward_bounds": (0, 0.5)}, "outside its assumed bounds"),
        ({"reward_bounds": (1, 0)}, "low <= high"),
        ({"deterministic": ["transitions"]}, "declared deterministic"),
    ],
)
def test_bad_requests_name_the_cause(options, message):
    agent = ma.ModelBasedEVI(gym.make("FrozenLake-v1"), 0.9, seed=0).learn(30)
    with pytest.raises(ValueError, match=message):
        agent.certificate(**options)


@pytest.mark.parametrize(
    "options", [{"epsilon": 0}, {"epsilon": np.nan}, {"epsilon": 1, "delta": 0}]
)
def test_a_bad_target_spends_no_sample(options):
    agent = known(random_model(0))
    with pytest.raises(ValueError, match=r"epsilon|delta"):
        agent.learn(**options)
    assert agent.steps == 0
