"""Advice and scores from a log, against closed forms and against models that are known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import morl_agents as ma
import morl_envs as me
from scripts import panels

pytestmark = pytest.mark.filterwarnings("ignore::morl_envs.TableWarning", "ignore:the policy comes")
EXAMPLES = Path(__file__).parents[2] / "examples"


def counted(*rows):
    names = ["state", "action", "next_state", "terminal", "count", "gain", "cost"]
    return pd.DataFrame(rows, columns=names[: len(rows[0])])


def bandit(means, shares, rows, seed, states=1):
    """Episodes of one step, whose rewards have a standard deviation of 1."""
    rng = np.random.default_rng(seed)
    state, action = rng.integers(states, size=rows), rng.choice(len(shares), rows, p=shares)
    gain = np.asarray(means)[action] + rng.normal(size=rows)
    return {
        "state": state,
        "action": action,
        "next_state": state,
        "terminal": [1] * rows,
        "x": gain,
    }


def test_the_gain_is_in_the_units_of_the_weights_as_given():
    log = counted(("s", "dear", "s", 0, 3000, 10, 7), ("s", "cheap", "s", 0, 1000, 6, 1))
    agent = ma.fit(log, gamma=0.5, minimize=["cost"])
    advice = agent.recommend([1, 1])
    assert advice.probabilities("s") == {"cheap": 1}
    assert advice.effects == pytest.approx([-6, -9], rel=1e-3)
    assert advice.gain == pytest.approx(3, rel=1e-3)
    assert 2.8 < advice.interval[0] < 3 < advice.interval[1] < 3.2
    assert advice.changes == (("s", "cheap", True, 1000, 1.5, advice.changes[0].reason),)
    assert agent.recommend([10, 10]).gain == pytest.approx(10 * advice.gain)
    assert agent.recommend([1, 0]).probabilities("s") == {"dear": 1}
    agent.gamma = 0.75
    assert agent.recommend([1, 1]).gain == pytest.approx(6, rel=1e-3)


def test_a_few_lucky_rows_change_nothing():
    log = counted(
        ("s", "usual", "s", 1, 500, 0), ("s", "usual", "s", 1, 500, 2), ("s", "rare", "s", 1, 3, 9)
    )
    agent = ma.fit(log)
    advice = agent.recommend([1])
    assert (agent.act("s", [1]), advice.changes, advice.gain) == ("rare", (), 0)
    assert advice.probabilities("s") == pytest.approx({"usual": 1000 / 1003, "rare": 3 / 1003})
    assert (advice.status, advice.rule) == ("keep", "always: as before")
    assert advice.decision("s").reason.startswith("keep")
    assert (advice.probabilities("other"), advice.decision("other").action) == ({}, None)
    assert advice.decision("S.").reason.endswith("'S.' is unseen in the log, which has 's'")


@pytest.mark.parametrize(("horizon", "action", "gain"), [(1, "spend", 0.5), (3, "invest", 6.625)])
def test_a_horizon_decides_what_pays(horizon, action, gain):
    log = counted(
        ("poor", "spend", "poor", 0, 5000, 1),
        ("poor", "invest", "rich", 0, 5000, 0),
        ("rich", "spend", "rich", 0, 100, 10),
    )
    agent = ma.fit(log, horizon=horizon)
    advice = agent.recommend([1])
    exact = me.evaluate(agent.model(), advice.policy) - agent.logged_returns()
    assert advice.probabilities("poor") == {action: 1}
    assert advice.gain == pytest.approx(exact[0], rel=1e-2)
    assert exact[0] == pytest.approx(gain)


def test_with_no_discount_the_advice_still_ends():
    log = counted(("s", "stay", "s", 0, 900, 1), ("s", "leave", "s", 1, 100, 0))
    assert ma.fit(log, gamma=1).recommend([1]).changes == ()
    thin_loop = counted(("s", "leave", "rare", 0, 1, 0), ("rare", "stay", "rare", 0, 2, 1))
    assert ma.fit(pd.concat([log, thin_loop]), gamma=1).recommend([1]).gain == 0
    with pytest.raises(ValueError, match="for ever"):
        ma.fit(log[:1], gamma=1).recommend([1])


@pytest.mark.parametrize("as_counts", [False, True])
def test_where_actions_do_not_matter_the_gain_is_not_overstated(as_counts):
    gains, lower_ends, claims = [], [], []
    for seed in range(20):
        log = pd.DataFrame(bandit([0] * 4, [0.7, 0.1, 0.1, 0.1], 1000, seed, states=10)).round()
        agent = ma.fit(log.value_counts().reset_index() if as_counts else log)
        advice = agent.recommend([1])
        gains.append(advice.gain)
        lower_ends.append(advice.interval[0])
        claims.append(agent.front().returns[0, 0] - agent.logged_returns()[0])
    assert np.count_nonzero(np.array(lower_ends) > 0) <= 1
    assert np.mean(gains) < 0.03 < 0.15 < np.mean(claims)


def test_advice_from_panels_gains_on_the_true_model():
    business = panels.machines()
    runs = np.array([panels.trial(business, 5000, seed) for seed in range(6)])
    true, estimated, lower, upper, _ = runs.T
    assert true.min() > 0
    assert true.mean() > 0.7 * business.possible_gain()
    assert np.count_nonzero((lower <= true) & (true <= upper)) >= 5
    assert estimated.mean() == pytest.approx(true.mean(), abs=2.5)


def test_units_whose_rows_are_alike_widen_the_interval():
    # Each unit keeps one action and one level of pay, so 4,000 rows hold only 100 observations.
    misses = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        unit, step = np.divmod(np.arange(4000), 40)
        panel = {"episode": unit, "step": step, "state": ["s"] * 4000, "action": unit % 2}
        score = ma.fit(panel | {"gain": rng.normal(size=100)[unit]}, gamma=0.5).score(1)
        misses += not score.interval[0] <= 0 <= score.interval[1]
    assert misses <= 3  # An interval for independent rows would be six times too narrow.


def test_last_rows_that_survived_count_against_endings():
    # Units are watched for two periods, and half of them leave in each.
    units = [[1]] * 4 + [[0, 1]] * 2 + [[0, 0]] * 2
    panel = pd.DataFrame(
        (f"{action}{i}", step, "s", action, ended, gain)
        for action, gain in (("low", 1), ("high", 2))
        for i, unit in enumerate(units * 50)
        for step, ended in enumerate(unit)
    ).set_axis(["episode", "step", "state", "action", "terminal", "gain"], axis=1)
    agent = ma.fit(panel, gamma=1)
    assert agent.score("high").gain == pytest.approx(0.5 * 2)
    assert agent.front().returns[0, 0] == pytest.approx(2 * 2)


def test_order_saving_and_splitting_do_not_change_the_advice(tmp_path):
    business = panels.machines()
    panel = pd.DataFrame(panels.simulate(business, 4000, seed=0))
    expected = panels.fit(business, panel).recommend([1, 1])
    panel = panel.sample(frac=1, random_state=0)
    panels.fit(business, panel[panel.episode % 3 == 0]).save(tmp_path / "agent.npz")
    advice = ma.add_log(ma.load(tmp_path / "agent.npz"), panel[panel.episode % 3 > 0]).recommend(
        [1, 1]
    )
    assert {d[:4] for d in advice.changes} == {d[:4] for d in expected.changes} != set()
    assert (advice.gain, *advice.interval) == pytest.approx((expected.gain, *expected.interval))


def test_an_agent_of_version_1_advises_from_its_counts(tmp_path):
    agent = ma.load(Path(__file__).parent / "saved/v1/log/agent.npz")
    anew = ma.fit(EXAMPLES / "pump-log.csv", gamma=agent.gamma, minimize=["cost"])
    for _ in range(2):
        assert agent.score("idle").gain == pytest.approx(anew.score("idle").gain)
        old, new = agent.recommend([1, 1]), anew.recommend([1, 1])
        assert old.decision("new")[:3] == new.decision("new")[:3]
        assert new.interval[0] < old.gain < new.interval[1]
        agent.save(tmp_path / "agent.npz")
        agent = ma.load(tmp_path / "agent.npz")
        if agent.steps == 240:
            for each in (agent, anew):
                ma.add_log(each, EXAMPLES / "pump-log-2.csv")
    assert agent.steps == anew.steps > 240


def test_an_agent_of_version_2_takes_more_rows_and_says_what_it_lacks():
    agent = ma.load(Path(__file__).parent / "saved/v2/log/agent.npz")
    before, panel = agent.recommend([1, 1]), pd.read_csv(EXAMPLES / "customers.csv")
    assert "fit the logs again" in before.notes[0]
    roles = {"episode": "customer", "step": "month", "terminal": "churned"}
    with pytest.raises(ValueError, match="may be one action or two"):
        ma.add_log(agent, panel.replace("call", "Call"), columns=roles)
    ma.add_log(agent, panel.assign(customer="new" + panel.customer), columns=roles)
    after = agent.recommend([1, 1])
    assert agent.steps == 2 * len(panel)
    assert before.interval[0] < after.interval[0] < before.gain < after.interval[1]


def test_what_is_returned_cannot_change_later_answers():
    agent = ma.fit(EXAMPLES / "pump-log.csv", gamma=0.95, minimize=["cost"])
    advice, score = agent.recommend([1, 1]), agent.score("idle")
    expected = advice.to_dict()
    names = ("effects", "effect_intervals", "returns", "preference", "policy", "counts", "margins")
    for array in [*(getattr(advice, name) for name in names), score.effects, score.returns]:
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0
    advice.gain = 0
    advice.to_dict()["decisions"].clear()
    assert agent.recommend([1, 1]).to_dict() == expected


def test_a_named_policy_is_scored_beside_the_front(tmp_path):
    agent = ma.fit(EXAMPLES / "pump-log.csv", gamma=0.95, minimize=["cost"])
    model = agent.model()
    best = me.solve(model, [1, 1])
    table = {state: model.actions[a] for state, a in zip(model.states, best.policy, strict=True)}
    pd.Series(table, name="action").rename_axis("state").to_csv(tmp_path / "policy.csv")
    for policy in (table, str(tmp_path / "policy.csv"), best.policy, np.eye(4)[best.policy]):
        score = agent.score(policy)
        assert score.returns == pytest.approx(best.returns)
        assert score.effects == pytest.approx(best.returns - agent.logged_returns())
        assert score.interval[0] < score.gain < score.interval[1]
        assert score.unlogged == []
    with pytest.raises(ValueError, match="no action 'rnu'"):
        agent.score("rnu")


def test_a_score_says_what_was_never_logged():
    log = counted(("a", "x", "b", 0, 9, 1), ("a", "y", "b", 0, 9, 0), ("b", "y", "b", 1, 9, 5))
    with pytest.warns(UserWarning, match="action 'x' in state 'b'.* 50.0% of its decisions"):
        score = ma.fit(log, gamma=1, start="a").score("x")
    assert (score.unlogged, score.returns[0], score.gain) == ([("b", "x")], 6, 0.5)


def test_the_interval_of_a_score_has_the_textbook_width():
    log = bandit([0, 0], [0.8, 0.2], 10_000, seed=0)
    lower, upper = ma.fit(log).score(1).interval
    assert (upper - lower) / 2 == pytest.approx(1.96 * np.sqrt(1 / 2000 - 1 / 10_000), rel=0.05)
