from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog

import morl_envs as me
from tests import reference
from tests.models import random_arrays

PUMP = Path(__file__).parents[2] / "examples" / "pump.csv"


def occupancy_optimum(model, goal, at_least, at_most):
    """The best `goal @ returns` over occupancy measures; None if infeasible, inf if unbounded."""
    n_states, n_actions, d = model.n_states, model.n_actions, model.n_objectives
    live = np.repeat(~model.terminal, n_actions)
    leaving = np.kron(np.eye(n_states), np.ones(n_actions))[~model.terminal][:, live]
    entering = model.gamma * model.transitions.toarray().T[~model.terminal][:, live]
    steps = model.horizon or 1
    onward = np.eye(steps, k=-1) if model.horizon else np.eye(1)
    flow = np.kron(np.eye(steps), leaving) - np.kron(onward, entering)
    start = np.pad(model.initial[~model.terminal], (0, len(flow) - len(leaving)))
    rewards = np.broadcast_to(model.rewards, (steps, n_states, n_actions, d))
    paid = rewards.reshape(steps, -1, d)[:, live].reshape(-1, d).T
    rows = [-paid[i] for i in at_least] + [paid[i] for i in at_most]
    bounds = [-x for x in at_least.values()] + list(at_most.values())
    result = linprog(-goal @ paid, rows, bounds, flow, start, options={"presolve": False})
    return {2: None, 3: np.inf}[result.status] if result.status else -result.fun


def random_question(seed, setting):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(6, 0.5), (6, 3))
    if setting == "loops":
        transitions[:, :2] = np.pad(rng.dirichlet(np.ones(5), (6, 2)), ((0, 0), (0, 0), (0, 1)))
    options = {"discount": {"gamma": 0.9}, "horizon": {"horizon": 4}}.get(
        setting, {"terminal": [5]}
    )
    rewards = rng.normal(size=(4, 6, 3, 4) if setting == "horizon" else (6, 3, 4))
    model = me.MOMDP(transitions, rewards, minimize=[seed % 4], **options)
    levels = me.evaluate(model, np.full((6, 3), 1 / 3)) + 2 * rng.normal(size=4)
    return model, {1: levels[1], 3: levels[3]}, {2: levels[2]}


@pytest.mark.parametrize("setting", ["discount", "horizon", "terminal", "loops"])
def test_it_matches_the_occupancy_programme(setting):
    answered = 0
    for seed in range(16):
        model, at_least, at_most = random_question(seed, setting)
        sign = (-1) ** (seed // 4)
        question = {"maximize" if sign > 0 else "minimize": 0}
        question |= {"at_least": at_least, "at_most": at_most}
        expected = occupancy_optimum(model, sign * np.eye(4)[0], at_least, at_most)
        if expected in (None, np.inf):
            with pytest.raises(me.InfeasibleError if expected is None else me.InfiniteReturnError):
                me.solve_constrained(model, **question)
            continue
        mixture = me.solve_constrained(model, **question)
        played = np.array([me.evaluate(model, policy) for policy in mixture.policies])
        np.testing.assert_allclose(played, mixture.policy_returns, atol=1e-8)
        np.testing.assert_allclose(mixture.weights @ played, mixture.returns, atol=1e-8)
        assert sign * mixture.returns[0] == pytest.approx(expected, abs=1e-7)
        assert all(mixture.returns[i] >= x - 1e-8 for i, x in at_least.items())
        assert mixture.returns[2] <= at_most[2] + 1e-8
        assert len(mixture.weights) <= 4
        assert mixture.weights.sum() == pytest.approx(1)
        raised = occupancy_optimum(model, sign * np.eye(4)[0], at_least, {2: at_most[2] + 1e-4})
        slope = sign * (raised - expected) / 1e-4
        assert mixture.prices["objective_2"] == pytest.approx(slope, abs=1e-4)
        answered += 1
    assert answered >= 4


@pytest.fixture(scope="module")
def pump():
    return me.read_model(PUMP, gamma=0.95, minimize=["cost"])


def test_the_pump(pump):
    mixture = me.solve_constrained(pump, "output", at_most={"cost": 15})
    np.testing.assert_allclose(mixture.returns, [131.476815, 15], atol=1e-6)
    slope = (179.178082 - 52.037983) / (22.123288 - 3.137304)
    assert mixture.prices == {"cost": pytest.approx(slope)}
    dual = me.solve_constrained(pump, minimize="cost", at_least={"output": mixture.returns[0]})
    assert (dual.returns[1], dual.prices["output"]) == pytest.approx((15, 1 / slope))


@pytest.mark.parametrize("units", [(1e-9, 1e9), (1e12, 1e-6), (1e-12, 1e-12)])
def test_units_do_not_matter(pump, units):
    model = pump.replace(rewards=pump.rewards * units)
    mixture = me.solve_constrained(model, "output", at_most={"cost": 15 * units[1]})
    np.testing.assert_allclose(mixture.returns / units, [131.476815, 15], atol=1e-6)


def test_limits_that_are_slack_extreme_or_on_the_goal(pump):
    for limits in (None, {"cost": 100}, {"cost": 1e300}):
        slack = me.solve_constrained(pump, "output", at_most=limits)
        assert slack.returns[0] == pytest.approx(179.178082)
        assert (slack.weights.tolist(), any(slack.prices.values())) == ([1], False)
    assert me.solve_constrained(pump, 0, at_most={1: 0}).returns == pytest.approx([0, 0])
    most = me.solve_constrained(pump, minimize=1, at_least={0: slack.returns[0] * (1 + 1e-14)})
    assert most.returns[1] == pytest.approx(22.123288)
    assert me.solve_constrained(pump, 0, at_most={0: 99}).returns[0] == pytest.approx(99)
    exact = me.solve_constrained(pump, 0, at_least={1: 15}, at_most={1: 15})
    assert exact.returns[0] == pytest.approx(131.476815)


def test_an_infeasible_request_says_what_can_be_reached(pump):
    with pytest.raises(me.InfeasibleError, match=r"the least cost that can be reached is 0$"):
        me.solve_constrained(pump, "output", at_most={"cost": -1})
    with pytest.raises(me.InfeasibleError, match=r"the most output .* is 131\.4768") as caught:
        me.solve_constrained(pump, "output", at_least={"output": 150}, at_most={"cost": 15})
    cost = np.interp(150, [52.037983, 179.178082], [3.137304, 22.123288])
    assert caught.value.reachable == pytest.approx({"output": 131.476815, "cost": cost})
    simplex = me.MOMDP(np.ones((1, 3, 1)), np.eye(3)[None], horizon=1)
    with pytest.raises(me.InfeasibleError, match="nor all but one"):
        me.solve_constrained(simplex, 0, at_least=dict.fromkeys(range(3), 0.6))


def test_a_loop_that_gains_for_ever():
    # Work pays (1, 1) and stays; the two ways out pay (0, 0) and (6, 3).
    model = me.MOMDP.from_outcomes(
        [0, 0, 0], [0, 1, 2], [0, 0, 0], [1, 1, 1], [[1, 1], [0, 0], [6, 3]], [0, 1, 1]
    )
    unused = me.solve_constrained(model, 0, at_most={1: 2})
    assert (unused.returns.tolist(), unused.policies.dtype.kind) == (pytest.approx([4, 2]), "i")
    used = me.solve_constrained(model, 0, at_most={1: 10})
    assert me.evaluate(model, used.policies[0]) == pytest.approx([13, 10])
    with pytest.raises(me.InfiniteReturnError, match="objective_0"):
        me.solve_constrained(model, 0, at_least={1: 2})


def test_a_loop_that_must_be_left_by_the_clock_is_refused():
    work_or_idle = me.MOMDP(np.ones((1, 2, 1)), [[[1, 1], [0, 0]]])
    with pytest.raises(me.InfiniteReturnError, match="give a gamma below 1 or a horizon"):
        me.solve_constrained(work_or_idle, 0, at_most={1: 15})


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({}, "either maximize or minimize"),
        ({"maximize": 0, "minimize": 1}, "either maximize or minimize"),
        ({"maximize": "profit"}, "no objective 'profit'"),
        ({"maximize": 0, "at_most": {"cost": np.nan}}, r"at_most\['cost'\] must be a finite"),
        ({"maximize": 0, "at_most": [15]}, "at_most must map"),
    ],
)
def test_bad_questions(pump, question, message):
    with pytest.raises((ValueError, TypeError), match=message):
        me.solve_constrained(pump, **question)


@pytest.mark.parametrize("gamma", [0.9999, 0.999999])
def test_a_limit_at_what_can_be_reached_is_met_and_so_is_the_one_that_an_error_quotes(gamma):
    for seed in range(12):
        P, R = random_arrays(seed, S=4, A=2, successors=2 + seed % 3)
        model = me.MOMDP(P, R, gamma=gamma)
        cheapest = me.solve(model, [0, -1], tolerance=0).policy
        least = reference.discounted_returns(P, R, gamma, cheapest)[0, 1]
        with pytest.raises(me.InfeasibleError) as caught:
            me.solve_constrained(model, 0, at_most={1: least * (1 - 1e-7)})
        for limit in (least, float(str(caught.value).split()[-1])):
            met = me.solve_constrained(model, 0, at_most={1: limit})
            assert met.returns[1] == pytest.approx(least, rel=2e-8)


@pytest.mark.parametrize("others", [{}, {"cost": 10}])
def test_a_limit_that_only_an_infinite_cost_meets_says_so(others):
    # The gain of 5 leads to a state that costs 1 at every step, for ever.
    model = me.MOMDP.from_outcomes(
        [0, 0, 1], [0, 1, 0], [0, 1, 1], [1, 1, 1], [[0, 0, 1], [5, 0, 0], [0, 1, 0]], [1, 0, 0],
        objectives=["gain", "cost", "rest"],
    )  # fmt: skip
    for kind in (me.InfiniteReturnError, me.InfeasibleError):
        with pytest.raises(kind, match="gain at least 3 only if its return of 'cost' is infinite"):
            me.solve_constrained(model, minimize="cost", at_least={"gain": 3}, at_most=others)
    with pytest.raises(me.InfeasibleError, match=r"^no policy has gain at least 6"):
        me.solve_constrained(model, minimize="cost", at_least={"gain": 6}, at_most=others)
