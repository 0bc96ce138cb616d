"""The loss for one preference: its bound, and its estimate."""

import json
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import morl_agents as ma
import morl_envs as me
from morl_agents.certificates import loss
from scripts import validate_certificates as validation
from tests.models import random_model


def sampled(model, samples, known=True):
    return validation.evi(model, 0, known, samples=samples)[1]


def true_loss(model, policy, w):
    return me.solve(model, w).value - me.evaluate(model, policy.on(model)) @ w


def test_the_bound_falls_far_below_the_width_and_then_to_zero():
    model, preferences = random_model(0, S=20, A=5, d=15), me.sample_preferences(15, 40, seed=0)
    certificate = sampled(model, 10**4).certificate()
    assert np.median([certificate.loss(w) for w in preferences]) < 0.015
    certificate = sampled(model, 10**6).certificate()
    proven = [w for w in preferences if certificate.loss(w) == 0]
    assert len(proven) > 25
    assert max(true_loss(model, certificate.policy(w, exact=True), w) for w in proven) < 1e-12


@pytest.mark.parametrize("horizon", [None, 4])
@pytest.mark.parametrize("limit", ["_MOST_NODES", "_MOST_ADVANTAGES"])
def test_a_model_too_large_for_the_method_gets_a_wider_bound(limit, horizon, monkeypatch):
    certificate, w = sampled(random_model(1, horizon=horizon), 1000).certificate(), [0.4, 0.6]
    tight, table = certificate.loss(w), certificate.policy(w, exact=True).table
    monkeypatch.setattr(loss, limit, 0)
    assert tight <= certificate.loss(w) <= np.ptp(certificate.interval(w, policy=table))


def test_with_no_discount_a_cycle_that_ties_is_not_taken_for_no_loss():
    """Waiting pays 0 for ever, and leaving costs 1. Under leaving, waiting has no advantage."""
    model = me.MOMDP.from_outcomes(
        [0] * 4, [0, 1, 2, 2], [0] * 4, [1, 1, 0.5, 0.5], [[0], [-1], [-2], [-3]], [0, 1, 1, 1]
    )
    agent = sampled(model, 10**6, known=False)
    certificate = agent.certificate(deterministic="observed", return_bounds=(-3, 0))
    assert certificate.loss([1], policy=[1]) == pytest.approx(1)


def test_an_exact_certificate_gives_any_policy_its_exact_loss():
    model = random_model(0, successors=1)
    certificate, table = sampled(model, 1).certificate(deterministic=True), np.zeros(6, int)
    expected = me.solve(model, [1, 2]).value - me.evaluate(model, table) @ [1, 2]
    assert certificate.loss([1, 2], policy=table) == pytest.approx(expected)
    assert certificate.loss([1, 2]) == 0


@pytest.mark.parametrize("w", [[1], [np.nan, 1], [0, 0]])
def test_a_bad_preference_is_refused(w):
    agent = sampled(random_model(0), 10)
    for ask in (agent.certificate().loss, agent.estimated_loss):
        with pytest.raises(ValueError, match="preference"):
            ask(w)


def test_the_estimate_covers_the_true_loss_and_is_near_it():
    runs = [validation.evi(random_model(seed), seed, seed % 2, samples=100) for seed in range(6)]
    true, estimated = np.array(
        [(validation.worst_loss(*run), run[1].estimated_loss()) for run in runs]
    ).T
    assert np.count_nonzero(true <= estimated) >= 5
    assert np.median(estimated) < 6 * np.median(true)


def test_the_estimate_is_a_labelled_float_that_repeats_and_draws_nothing_of_the_agents():
    agent = sampled(random_model(1), 3)
    state, estimate = agent.rng.bit_generator.state, agent.estimated_loss([1, 1])
    assert agent.rng.bit_generator.state == state
    assert estimate == agent.estimated_loss([1, 1]) == json.loads(json.dumps(estimate)) > 0
    assert agent.estimated_loss([2, 2]) == pytest.approx(2 * estimate)
    for text in (str(estimate), f"{estimate}", repr(pickle.loads(pickle.dumps(estimate)))):
        assert text == f"{estimate:.4g} (an estimate, not a bound)"


def test_the_estimate_is_of_the_policy_that_the_agent_plays():
    class Stubborn(ma.ModelBasedEVI):
        def exploit(self, w):
            return np.zeros(self.experience.n_states, int)

    model, w = random_model(0), np.array([1.0, -0.5])
    agent = Stubborn(me.TabularEnv(model), seed=0).learn(10**7)
    assert agent.estimated_loss(w) == pytest.approx(true_loss(model, agent.policy(w), w), rel=0.01)


def test_the_estimate_follows_a_scalarize_function():
    """Action 0 is the best for any weighted sum, on average, and action 1 for the minimum."""
    model = me.MOMDP.from_outcomes(
        [0] * 3, [0, 0, 1], [0] * 3, [0.5, 0.5, 1], [[4, 0], [0, 4], [1, 1]], horizon=1
    )
    agent = ma.MOUCBVI(me.TabularEnv(model), scalarize=lambda r, w: (r * w).min(), seed=0)
    assert agent.learn(episodes=200).estimated_loss([1, 1]) < 0.3


def test_a_log_needs_no_bounds_and_its_estimate_falls_with_its_length():
    def estimate(rows):
        rng = np.random.default_rng(0)
        state, action, reached = rng.integers(3, size=(3, rows))
        log = {"state": state, "action": action, "next_state": reached, "episode": range(rows)}
        log["cost"] = rng.normal(action / 10, 1)
        return ma.fit(pd.DataFrame(log), gamma=0.8, minimize=["cost"]).estimated_loss()

    assert estimate(100_000) < 0.05 < 0.2 < estimate(300) < 20


def test_with_no_discount_the_estimate_is_finite():
    agent = ma.ModelBasedEVI(gym.make("FrozenLake-v1"), 1.0, seed=0).learn(300)
    assert 0 < agent.estimated_loss() < 0.5
