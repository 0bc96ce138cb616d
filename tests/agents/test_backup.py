import numpy as np
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st

from morl_agents import ScalarRewards
from morl_agents.algorithms.backup import greedy_policy
from morl_agents.algorithms.bonuses import VarianceBonus
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import Transitions
from morl_envs.model.index import Index


def plain_q(counts, allowed, rewards, top, scale, H, gamma):
    """The formula of the variance bonus on dense counts (S, A, S, ended), for rewards above 0."""
    S, A = allowed.shape
    visits = counts.sum((2, 3))
    onward = counts[..., 0] / np.maximum(visits, 1)[..., None]
    final = counts[..., 1].any((0, 1)) & ~visits.any(1)
    L = np.maximum(1, 2 * np.log(np.maximum(visits.sum(1), 1)[:, None] / np.maximum(visits, 1)))
    unseen = np.where(visits > 0, np.minimum(scale * np.maximum(1, L / 3) / (visits + 1), 1), 1)
    q, values, most = np.empty((H, S, A)), np.zeros(S), 0.0
    for h in reversed(range(H)):
        reward = rewards[:, min(h, rewards.shape[1] - 1)].reshape(S, A)
        mean, known = onward @ values, values[~final].max()
        sd = np.sqrt(np.maximum(onward @ values**2 - mean**2, 0))
        future = mean + scale * sd * np.sqrt(L / np.maximum(visits, 1))
        future += unseen * (known + unseen * (most - known) - mean)
        q[h] = np.where(allowed, reward + gamma * np.minimum(future, most), -np.inf)
        values, most = q[h].max(1), max(top, reward[allowed].max()) + gamma * most
    return q


@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 7, 8, 9, 25]),
    st.sampled_from([0.01, 0.05, 0.5]),
    st.sampled_from([1, 4]),
)
def test_the_backup_matches_its_formula_on_sparse_and_dense_counts(seed, S, density, reward_steps):
    rng, A, H = np.random.default_rng(seed), 3, 4
    counts = rng.integers(1, 9, (S, A, S, 2)) * (rng.random((S, A, S, 2)) < density)
    counts[rng.random(S) < 0.3] = 0
    counts[0, 0, 0, 0] = 1
    allowed = (rng.random((S, A)) < 0.7) | (np.arange(A) == rng.integers(A, size=(S, 1)))
    rewards = rng.integers(3, size=(S * A, reward_steps)) / 2
    experience = Experience(Index.of_observations(Discrete(S)), Index.of_actions(Discrete(A)), 1)
    seen = counts.nonzero()
    experience.add(Transitions.of(0, *seen, np.zeros((len(seen[0]), 1))), counts[seen])
    experience.set_allowed(slice(S), allowed)
    scalar = ScalarRewards(rewards.reshape(S, A, -1), None, None, 0.0, 0.7)
    q, visits = VarianceBonus(1.0).q_values(experience, scalar, H, 0.9), counts.sum((2, 3))
    policy = greedy_policy(q, visits)
    np.testing.assert_allclose(q, plain_q(counts, allowed, rewards, 0.7, 0.5, H, 0.9), atol=1e-6)
    tried = np.where(q == q.max(2, keepdims=True), visits.reshape(S, A), np.inf)
    np.testing.assert_array_equal(
        np.take_along_axis(tried, policy[..., None], 2)[..., 0], tried.min(2)
    )
