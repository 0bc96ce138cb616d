"""The applied problems against their documented dynamics, worked out one case at a time."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import morl_envs as me
from morl_envs.envs.credit_decisions import credit_decisions
from morl_envs.envs.inventory import inventory
from morl_envs.envs.picky_passengers import picky_passengers


def outcomes_of(model, state, action):
    """Rows of (next state's label, probability, reward)."""
    pair = model.states.index(state) * model.n_actions + model.actions.index(action)
    rows = slice(*model.outcomes.offsets[pair : pair + 2])
    labels = [model.states[i] for i in model.outcomes.next_state[rows]]
    chances, rewards = model.outcomes.probability[rows], model.outcomes.reward[rows].tolist()
    return list(zip(labels, chances, rewards, strict=True))


@pytest.mark.parametrize("build", [credit_decisions, picky_passengers, inventory])
def test_objectives_conflict_and_each_one_matters(build):
    model = build()
    assert len(me.coverage_set(model, epsilon=1e-3).returns) >= 10
    returns = me.coverage_set(model).returns
    for objective in range(model.n_objectives):
        # Some point is on the front only because of this objective.
        others = np.delete(returns, objective, axis=1)
        assert (others[:, None] > others).all(axis=2).any()


@pytest.mark.parametrize("build", [credit_decisions, picky_passengers, inventory])
def test_states_and_actions_have_distinct_names(build):
    model = build()
    for labels in model.states, model.actions:
        assert len({label for label in labels if isinstance(label, str)}) == len(labels)
    assert model.states[-2:] == [model.states[model.n_states - 2], model.states[-1]]


@pytest.mark.parametrize("shelf_life", [1, 2, 3])
def test_inventory_matches_a_shelf_of_single_units(shelf_life):
    model = inventory(2, shelf_life, mean_demand=1.5, delivery_fee=3)
    cap = int(stats.poisson.ppf(0.999, 1.5))
    chances = [*stats.poisson.pmf(range(cap), 1.5), stats.poisson.sf(cap - 1, 1.5)]

    def label(counts):
        return f"stock {'+'.join(map(str, counts))}, oldest first"

    for *stock, order in itertools.product(range(3), repeat=shelf_life + 1):
        expected = []
        for demand, chance in enumerate(chances):
            shelf = [days for days, count in enumerate(stock) for _ in range(count)]
            left = shelf[demand:]
            kept = [left.count(days) for days in range(1, shelf_life)]
            cost = order + 3 * (order > 0) + 0.1 * sum(kept)
            reward = [-cost, -max(demand - len(shelf), 0), -left.count(0)]
            expected.append((label([*kept, order]), pytest.approx(chance), pytest.approx(reward)))
        assert outcomes_of(model, label(stock), f"order {order}") == expected[::-1]


def test_a_year_of_credit():
    rows = outcomes_of(
        credit_decisions(), "A: grade 3, limit 5 / B: grade 1, limit 5", "raise A, decline B"
    )
    by_state = {state: (chance, reward) for state, chance, reward in rows}
    chance, reward = by_state["A: grade 3, limit 10 / B: grade 2, no credit"]
    assert chance == pytest.approx(0.97 * 0.9 * 0.75 * 0.1)
    assert reward == pytest.approx([6 * 0.15 - 0.1, 0, -1, -10])
    both_default = [row for row in rows if row[2][1] < 0 and row[2][2] == 0]
    assert both_default == [
        (
            "A: grade 1, no credit / B: grade 1, no credit",
            pytest.approx(0.03 * 0.25),
            pytest.approx([-4.9, -4.8, 0, -10]),
        )
    ]


def test_fairness_is_equal_limits_whichever_group_is_favoured():
    model = credit_decisions()

    def fairness(action):
        return me.evaluate(model, np.full(model.n_states, model.actions.index(action)))[3]

    assert fairness("lower A, lower B") == pytest.approx(0)
    assert fairness("lower A, decline B") == pytest.approx(-50)
    assert fairness("decline A, lower B") == pytest.approx(-50)


def test_disparity_is_all_that_tells_the_groups_apart():
    def profits(disparity):
        model = credit_decisions(disparity=disparity)
        actions = map(model.actions.index, ["approve A, decline B", "decline A, approve B"])
        return [me.evaluate(model, np.full(model.n_states, action))[0] for action in actions]

    assert profits(0)[0] == pytest.approx(profits(0)[1])
    assert profits(0.5)[0] > profits(0.5)[1] + 0.5


def test_a_segment_of_driving():
    model = picky_passengers(1, congestion=0.25)
    rows = outcomes_of(model, "segment 1 (street), heavy traffic, gentle pace", "brisk")
    # 30 km/h, up from 18.
    energy = 2 * (0.05 + 0.1 * 0.09) + 0.2 * (0.09 - 0.0324) + 4 / 60
    smooth = pytest.approx([-4, -1.6, -energy, 0])
    near_miss = pytest.approx([-4.5, -2.6, -(energy + 0.2 * 0.09 + 0.5 / 60), -1])
    assert rows == [
        (f"arrived, {traffic} traffic, brisk pace", pytest.approx(chance * risk), reward)
        for traffic, chance in [("light", 0.3), ("heavy", 0.7)]
        for risk, reward in [(0.75, smooth), (0.25, near_miss)]
    ]
    assert model.outcomes.terminated.all()


def test_each_reset_brings_a_passenger_unless_one_is_passed():
    env = gym.make("morl_envs/PickyPassengers-v0")
    assert env.reset(seed=0, options={"preference": [1, 2, 3, 4]})[1]["preference"][3] == 4
    passengers = np.array([env.reset()[1]["preference"] for _ in range(1000)])
    assert passengers.sum(axis=1) == pytest.approx(1)
    assert passengers.mean(axis=0) == pytest.approx(0.25, abs=0.03)
    # A uniform draw from the simplex would give 25/48.
    assert passengers.max(axis=1).mean() > 0.6
    fixed = gym.make("morl_envs/PickyPassengers-v0", preference=[0, 0, 0, 1])
    assert fixed.reset()[1]["preference"].tolist() == [0, 0, 0, 1]
