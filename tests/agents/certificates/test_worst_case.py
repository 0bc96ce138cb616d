"""The bounds against the worst model that the counts allow.

Bounds this loose would pass a count of violations on true models with a bug in them.
"""

import gymnasium as gym
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from morl_agents.certificates.assumptions import Assumptions
from morl_agents.certificates.confidence import ConfidenceSet
from morl_agents.certificates.gap import Gap, GapFinder
from morl_envs.counts.empirical import empirical_model
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards
from morl_envs.counts.transitions import Transitions
from morl_envs.model.index import Index
from tests.agents.certificates.worst_model import Search

CASES = {
    "known rewards": {},
    "learned rewards": {"known": False},
    "termination": {"ending": 0.2},
    "open list of states": {"known": False, "listed": False, "ending": 0.1},
    "untried pairs": {"untried": 0.15},
    "a state never seen": {"hidden": 1, "ending": 0.1},
    "cut-off steps": {"known": False, "untried": 0.15, "cut_off": True},
    "horizon": {"horizon": 3, "gamma": 1.0, "ending": 0.1},
    "rewards by step": {"horizon": 3, "known": False, "by_step": True, "untried": 0.1},
    "masks": {"masked": 0.3, "untried": 0.1},
    "minimised": {"minimize": [1], "known": False},
    "estimated start": {"starts": 300},
    "no discount": {"gamma": 1.0, "ending": 0.4, "returns": (-6, 6)},
    "declared returns": {"known": False, "untried": 0.1, "ending": 0.3, "returns": (-3.5, 3.5)},
    "observed": {"known": False, "certain": 0.6, "listed": False, "untried": 0.05},
}


def blank(n_states, n_actions, d, steps=1, listed=True):
    states = Index.of_observations(gym.spaces.Discrete(n_states))
    states = states if listed else Index(keys=map(str, range(n_states)))
    return Experience(states, Index.of_actions(gym.spaces.Discrete(n_actions)), d, steps)


def counted(
    seed, *, known=True, listed=True, gamma=0.8, horizon=None, by_step=False, ending=0.0,
    untried=0.0, cut_off=False, masked=0.0, certain=0.0, minimize=(), starts=0, returns=None,
    hidden=0,
):  # fmt: skip
    """A certificate's arguments, from counts of 4 states whose actions are close to a tie."""
    rng, (S, A, d), steps = np.random.default_rng(seed), (4, 3, 2), horizon if by_step else 1
    experience = blank(S, A, d, steps, listed)
    samples = 10 ** (2 + seed % 4)
    rewards = rng.uniform(-0.7, 0.7, (S, 1, steps, d)) + rng.uniform(-0.1, 0.1, (S, A, steps, d))
    masks = (rng.random((S, A)) >= masked) | (np.arange(A) == rng.integers(A, size=(S, 1)))
    masks, rewards[S - hidden :] = masks[: S - hidden], [[[0.9]], [[-0.9]], [[0.0]]]
    experience.set_allowed(np.arange(len(masks)), masks)
    for s, a in np.argwhere(masks):
        exact = rng.random() < certain
        targets = rng.choice(len(masks), 3, replace=False)
        chances = np.append(rng.dirichlet([2, 2]) * (1 - ending), ending)
        for step in range(steps):
            reward = np.tile(rewards[s, a, step], (3, 1))
            times = rng.multinomial(
                int(samples * rng.uniform(0.3, 1)), [1, 0, 0] if exact else chances
            )
            if rng.random() < untried:
                if cut_off:
                    experience.add(Transitions.of(step, s, a, -1, False, reward[:1]), samples)
                continue
            reward += 0 if known or exact else rng.uniform(-0.2, 0.2, (3, d))
            seen = times > 0
            ends = np.array([False, False, True])[seen]
            experience.add(
                Transitions.of(step, s, a, targets[seen], ends, reward[seen]), times[seen]
            )
        if exact:
            experience.add_drew_nothing(s, a)
    if starts:
        experience.add_starts(np.arange(3), rng.multinomial(starts, [0.6, 0.3, 0.1]))
    else:
        experience.declare_start(np.array([0]), np.array([1.0]))
    table, worst = rewards if known else None, np.where(np.isin(range(d), minimize), 1.0, -1.0)
    model = empirical_model(experience, gamma, horizon, ("x", "y"), worst, minimize, table)
    assumed = Assumptions(np.zeros((2, d))).updated(
        "observed" if certain else None, (-1, 1), returns
    )
    return experience, model, KnownRewards(rewards, None, True) if known else None, assumed, 0.05


def losses(seed, **case):
    """For a few preferences: the bound, and the worst loss that the search finds."""
    arguments, rng = counted(seed, **case), np.random.default_rng(seed)
    certificate, model = ma.Certificate(*arguments), arguments[1]
    search = Search(ConfidenceSet(*arguments).within_space(), arguments[3].return_bounds)
    for w in (rng.dirichlet([1, 1]), rng.normal(size=2) * 3):
        table = certificate.policy(w, exact=True).table
        lower, upper = certificate.interval(w, policy=table)
        assert certificate.loss(w) <= upper - lower
        yield certificate.loss(w), search.worst_loss(w * model.signs, table, seed)
    other = certificate.policy([1, 0], exact=True).table
    yield certificate.loss([0, 1], policy=other), search.worst_loss(model.signs * [0, 1], other)


def gaps(seed, **case):
    """At each axis and between them: the gap, and the worst loss that the search finds."""
    arguments = counted(seed, **case)
    certificate, signs = ma.Certificate(*arguments), arguments[1].signs
    search = Search(ConfidenceSet(*arguments).within_space(), arguments[3].return_bounds)
    for w in np.array([[1, 0], [0.5, 0.5], [0, 1]]):
        yield certificate.gap, search.worst_loss(w * signs, certificate.policy(w).table, restarts=3)


WAYS = {
    "the exact front's cells": GapFinder.of_optimal_policies,
    "coarse cells": GapFinder._gap_of_coarse_cells,
    "one cell": lambda finder: Gap(finder._of_any_policy),
}


@pytest.mark.parametrize("case", CASES)
def test_loss_covers_the_worst_model_and_is_near_it(case):
    bound, found = np.array([pair for seed in range(4) for pair in losses(seed, **CASES[case])]).T
    assert (found <= bound + 1e-10).all()
    # So the search would catch a bound that was too small by a quarter.
    assert (found > 0.75 * bound)[bound > 0].any()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CASES)
def test_the_gap_covers_the_worst_model(case, way, monkeypatch):
    monkeypatch.setattr(GapFinder, "of_optimal_policies", WAYS[way])
    monkeypatch.setattr("morl_agents.certificates.gap._MOST_COARSE_CORNERS", 5)
    gap, found = np.array([pair for seed in (1, 3) for pair in gaps(seed, **CASES[case])]).T
    assert (found <= gap + 1e-10).all()
    assert found.max() > 0


def test_a_loss_that_is_tiny_is_not_called_zero():
    """The actions of state 0 are told apart and those of state 1 are not, but it is very rare."""
    experience = blank(2, 2, 1)
    seen = Transitions.of(0, [0, 0, 1, 1], [0, 1, 0, 1], 0, True, [[1], [0], [0.5], [0.5]])
    experience.add(seen, 1000)
    experience.declare_start(np.arange(2), np.array([1, 1e-9]))
    arguments = experience, empirical_model(experience, 0.5, None, ["x"], np.zeros(1)), None
    assumed = Assumptions(np.array([[0.0], [1.0]]), None, frozenset(["transitions"]))
    assert 1e-11 < ma.Certificate(*arguments, assumed, 0.05).loss([1]) < 1e-8


def penalty_and_a_state_never_left():
    """The stand-in for state 1 pays the penalty for ever, far below the declared returns."""
    truth = me.MOMDP.from_outcomes(
        [0, 0, 0, 0, 1, 1, 1], [0, 1, 1, 2, 0, 1, 2], [0, 0, 1, 0, 0, 0, 0],
        [1, 0.995, 0.005, 1, 1, 1, 1], [[1], [40], [40], [-100], [0], [0], [0]],
        [1, 1, 0, 1, 1, 1, 1], gamma=0.99,
    )  # fmt: skip
    experience = blank(2, 3, 1)
    seen = Transitions.of(0, 0, [0, 1, 1, 2], [0, 0, 1, 0], [1, 1, 0, 1], [[1], [40], [40], [-100]])
    experience.add(seen, np.array([1000, 995, 5, 1000]) * 10**6)
    return truth, experience, [-100], (-100, 40), (-100, 100)


def a_reward_unseen_at_one_step():
    """State 1 was only seen at step 0, so at step 1 the model gives it 0, below the bounds."""
    truth = me.MOMDP.from_outcomes(
        [0, 0, 0, 0, 1, 1, 2, 2], [0, 0, 1, 1, 0, 1, 0, 1], [1, 2, 2, 2, 2, 2, 2, 2],
        [0.5, 0.5, 0.55, 0.45, 1, 1, 1, 1], np.full((8, 1), 10.5), [0, 0, 0, 1, 0, 0, 0, 0],
        horizon=2,
    )  # fmt: skip
    experience, (offsets, next_state, chance, ends, reward) = blank(3, 2, 1, 2), truth.outcomes
    state, action = np.divmod(np.repeat(np.arange(6), np.diff(offsets)), 2)
    for step, kept in enumerate([state >= 0, state != 1]):
        columns = (column[kept] for column in (state, action, next_state, ends, reward))
        experience.add(Transitions.of(step, *columns), (chance[kept] * 10**9).astype(int))
    return truth, experience, [0], (10, 11), None


@pytest.mark.parametrize("case", [penalty_and_a_state_never_left, a_reward_unseen_at_one_step])
@pytest.mark.parametrize("way", WAYS)
def test_the_gap_allows_for_stand_ins_outside_the_bounds(case, way, monkeypatch):
    monkeypatch.setattr(GapFinder, "of_optimal_policies", WAYS[way])
    truth, experience, stand_in, *bounds = case()
    experience.add_starts(0, 10**9)
    model = empirical_model(
        experience, truth.gamma, truth.horizon, ["x"], np.array(stand_in, float)
    )
    assumed = Assumptions(np.zeros((2, 1))).updated(None, *bounds)
    certificate = ma.Certificate(experience, model, None, assumed, 0.05)
    loss = me.solve(truth, [1]).value - me.evaluate(truth, certificate.policy([1]).on(truth))[0]
    assert 4 < loss <= certificate.gap
