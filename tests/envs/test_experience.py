from collections import Counter

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from morl_envs._support.arrays import row_of_each
from morl_envs.counts import experience as store
from morl_envs.counts.empirical import empirical_model
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import Transitions, packed_reward
from morl_envs.model.index import Index


@given(st.integers(0, 10**6), st.integers(1, 30), st.lists(st.integers(1, 400), max_size=8))
def test_counts_match_a_plain_tally_however_they_arrive(seed, n_states, batches):
    rng = np.random.default_rng(seed)
    states, actions = (
        Index.of_observations(spaces.Discrete(n_states)),
        Index.of_actions(spaces.Discrete(3)),
    )
    experience, expected, paid = Experience(states, actions, 1), Counter(), np.zeros(3 * n_states)
    for size in batches:
        pair, outcome = rng.integers(3 * n_states, size=size), rng.integers(2 * n_states, size=size)
        reward, times = rng.normal(size=(size, 1)), rng.integers(1, 4, size)
        experience.add(
            Transitions.of(0, *np.divmod(pair, 3), *np.divmod(outcome, 2), reward), times
        )
        expected.update(zip(pair.repeat(times), outcome.repeat(times), strict=True))
        np.add.at(paid, pair, reward[:, 0] * times)
    offsets, next_state, terminated, count = experience.counts
    keys = zip(row_of_each(offsets), 2 * next_state + terminated, strict=True)
    assert list(zip(keys, count, strict=True)) == sorted(expected.items())
    np.testing.assert_allclose(
        (experience.reward_mean[..., 0, 0] * experience.visits).ravel(), paid, atol=1e-9
    )


@pytest.mark.parametrize("dtype", ["f8", ">f8", "f4", "i8", "O"])
def test_a_reward_of_any_numeric_type_is_read(dtype):
    reward = np.array([3, 0, -2, 0], dtype)[::2]
    assert np.frombuffer(packed_reward(reward, 2)).tolist() == [3, -2]


@pytest.mark.parametrize("value", [1.7e308, -1.7e308, 5e-324])
def test_the_extremes_of_float64_are_finite(value):
    assert np.frombuffer(packed_reward(np.array([1, value]), 2))[1] == value


@pytest.mark.parametrize(
    ("reward", "cause"),
    [
        (np.array([0, np.inf]), "NaN or infinity"),
        (np.array([-np.inf, 0], "f4"), "NaN or infinity"),
        ([1, -np.nan], "NaN or infinity"),
        (np.array([1, 1j]), "not numeric"),
        (np.array(["1", "2"]), "not numeric"),
        (np.zeros(3), "wrong length"),
        (1.0, "wrong length"),
    ],
)
def test_a_bad_reward_is_named(reward, cause):
    with pytest.raises(ValueError, match=cause):
        packed_reward(reward, 2)


def two_states(**options):
    index = Index.of_observations(spaces.Discrete(2)), Index.of_actions(spaces.Discrete(1))
    experience = Experience(*index, 1, **options)
    experience.add_starts(0)
    return experience


def test_an_interrupt_leaves_counts_that_can_be_saved(monkeypatch):
    def interrupted(*arguments):
        add_to_pairs(*arguments)
        raise KeyboardInterrupt

    experience, add_to_pairs = two_states(), store._add_to_pairs
    experience.add(Transitions.of(0, 0, 0, 0, False, [[1]]))
    monkeypatch.setattr(store, "_add_to_pairs", interrupted)
    with pytest.raises(KeyboardInterrupt):
        experience.add(Transitions.of(0, 0, 0, 1, False, [[3]]))
    model = empirical_model(experience.snapshot(), 0.5, None, ["gain"], np.zeros(1))
    assert (experience.visits.sum(), model.rewards[0, 0, 0]) == (1, 2)


def test_a_cut_off_step_shares_its_reward_among_the_successors():
    experience = two_states()
    experience.add(Transitions.of(0, 0, 0, [0, 1, -1], [0, 1, 0], [[0], [1], [5]]), [3, 1, 4])
    outcomes = empirical_model(experience, 0.5, None, ["gain"], np.zeros(1)).outcomes
    found = zip(outcomes.next_state, outcomes.reward[:, 0], 8 * outcomes.probability, strict=True)
    assert sorted(found) == [(0, 0, 3), (0, 5, 3), (1, 1, 1), (1, 5, 1)]


@pytest.mark.parametrize(("values", "means"), [(1, False), (32, False), (33, True)])
def test_only_the_means_of_rewards_with_many_values_are_kept(values, means):
    experience = two_states()
    experience.add(Transitions.of(0, 0, 0, 0, False, np.arange(values)[:, None]))
    model = empirical_model(experience, 0.5, None, ["gain"], np.zeros(1))
    assert (model.rewards_are_means, model.rewards[0, 0, 0]) == (means, (values - 1) / 2)
