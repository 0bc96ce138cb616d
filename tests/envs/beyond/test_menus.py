"""Menus, questions, costs per unit gained, and the picture of a front."""

import io
import itertools

import mo_gymnasium as mo_gym
import numpy as np
import pytest
from scipy.optimize import linprog

import morl_envs as me
from tests.envs.beyond.oracles import shortfall
from tests.models import one_shot, random_model


def sphere(seed, count, d, **options):
    points = np.abs(np.random.default_rng(seed).normal(size=(count, d)))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    points[:, options.get("minimize", [])] *= -1
    return one_shot(points * np.arange(1, d + 1), **options)


def worst_loss(points, menu, answers=()):
    """By a linear programme for each rival, over the weights with w·lead >= 0 for each answer."""
    d = points.shape[1]
    rows = [[*point, -1] for point in menu] + [[*-lead, 0] for lead in answers]
    bounds = [(0, 1)] * d + [(None, None)]
    return max(
        -linprog([*-rival, 1], rows, [0] * len(rows), [[1] * d + [0]], [1], bounds).fun
        for rival in points
    )


@pytest.fixture(scope="module")
def fruit():
    model = me.GenerativeModel(mo_gym.make("fruit-tree-v0", depth=6), seed=0).estimate(1, 0.99)
    return me.coverage_set(model)


@pytest.mark.parametrize(("d", "k"), [(2, 1), (2, 3), (3, 2), (5, 2)])
def test_a_menu_is_the_best_subset(d, k):
    model = sphere(d + k, 6, d, minimize=[1])
    front = me.coverage_set(model)
    menu, points = front.menu(k), front.returns * front.signs
    assert len(menu) == k
    assert menu.gap == pytest.approx(worst_loss(points, menu.returns * menu.signs))
    assert menu.gap == pytest.approx(
        min(worst_loss(points, m) for m in itertools.combinations(points, k))
    )
    assert np.allclose([me.evaluate(model, policy) for policy in menu.policies], menu.returns)
    assert menu.best(menu.weights).tolist() == list(range(k))


def test_a_menu_adds_to_the_gap_of_its_front():
    model = random_model(0, S=12, d=3)
    exact, rough = me.coverage_set(model), me.coverage_set(model, 0.2)
    assert worst_loss(exact.returns, rough.menu(2).returns) <= rough.menu(2).gap + 1e-9
    assert exact.menu(10**6) is exact
    with pytest.raises(ValueError, match="k must be"):
        exact.menu(0)


@pytest.mark.parametrize("d", [2, 3])
def test_a_menu_of_a_pareto_front_covers_its_points(d):
    front = me.pareto_front(sphere(0, 12, d))
    menu = front.menu(3)
    losses = (front.returns[:, None] - front.returns).max(axis=2)
    least = min(losses[:, rows].min(axis=1).max() for rows in itertools.combinations(range(12), 3))
    assert (menu.kind, len(menu.policies)) == ("pareto", 3)
    assert menu.gap == pytest.approx(shortfall(menu, front.returns)) == least


def test_fruit_tree_takes_few_questions(fruit):
    counts = []
    for w in me.sample_preferences(6, 21, seed=0):
        answer = me.elicit(fruit, lambda a, b, w=w: w @ a >= w @ b)
        assert (answer.index, answer.regret) == (fruit.best(w), 0)
        assert fruit.best(answer.weights) == answer.index
        counts.append(answer.questions)
    assert np.median(counts) <= 25


@pytest.mark.parametrize("seed", range(6))
def test_the_regret_is_that_of_the_answers(seed):
    front = me.coverage_set(sphere(seed, 15, 2 + seed % 4, minimize=[0]))
    rng, leads = np.random.default_rng(seed), []

    def at_random(a, b):
        answer = rng.random() < 0.5
        leads.append((a - b if answer else b - a) * front.signs)
        return answer

    answer, points = me.elicit(front, at_random, max_questions=seed), front.returns * front.signs
    assert answer.questions == len(leads) <= seed
    assert answer.regret == pytest.approx(
        worst_loss(points, [points[answer.index]], leads), abs=1e-7
    )


@pytest.mark.parametrize("mistakes", [0, 1])
@pytest.mark.parametrize("answers", [[True], [False], [True, False]])
def test_any_answers_come_to_an_end(answers, mistakes):
    grid = [p for p in itertools.product(range(4), repeat=3) if np.dot(p, p) <= 11]
    for front in (me.coverage_set(one_shot(grid)), me.pareto_front(one_shot(grid))):
        script = itertools.cycle(answers)
        answer = me.elicit(front, lambda a, b, s=script: next(s), mistakes=mistakes)
        assert answer.regret == 0
        assert answer.questions <= (1 + 2 * mistakes) * len(front)


@pytest.mark.parametrize("wrong", range(5))
def test_a_wrong_answer_is_outvoted(wrong):
    front, w, asked = (
        me.coverage_set(sphere(0, 20, 3)),
        np.array([0.5, 0.3, 0.2]),
        itertools.count(),
    )
    answer = me.elicit(front, lambda a, b: (w @ a >= w @ b) != (next(asked) == wrong), mistakes=1)
    assert (answer.index, answer.regret) == (front.best(w), 0)


def test_stopping_early_and_bad_answers(fruit):
    script = iter([True, False])
    assert me.elicit(fruit, lambda a, b: next(script)).questions == 2
    assert 0 < me.elicit(fruit, lambda a, b: a[0] > b[0], epsilon=2).regret <= 2
    assert me.elicit(fruit.menu(1), lambda a, b: True).regret == fruit.menu(1).gap
    for answer in (None, "no", np.ones(6, bool)):
        with pytest.raises(TypeError, match="True or False"):
            me.elicit(fruit, lambda a, b, answer=answer: answer)


def test_incremental_ratios_leave_out_extended_dominance():
    model = one_shot(
        [[100, 1], [400, 1.5], [500, 3], [1500, 4]], objectives=["cost", "qaly"], minimize="cost"
    )
    assert me.pareto_front(model).incremental_ratios() == [
        (0, 2, 2, 400, 200),
        (2, 3, 1, 1000, 1000),
    ]
    front = me.coverage_set(model)
    assert [step.ratio for step in front.incremental_ratios()] == [200, 1000]
    assert [step.ratio for step in front.incremental_ratios(cost="qaly")] == [1 / 1000, 1 / 200]
    with pytest.raises(ValueError, match="two objectives"):
        me.coverage_set(one_shot(np.eye(3))).incremental_ratios()


@pytest.mark.parametrize("d", [2, 3, 5])
def test_plots_say_what_weights_can_reach(d):
    model = one_shot(np.vstack([np.eye(d), np.full(d, 0.8 / d)]))
    pareto, coverage = me.plot_front(me.pareto_front(model)), me.plot_front(me.coverage_set(model))
    assert "weighted sums" in coverage.get_suptitle()
    assert f"{d + 1} Pareto-optimal" in pareto.get_suptitle()
    labels = [text.get_text() for text in pareto.axes[0].get_legend().get_texts()]
    assert labels == [f"best for some weights ({d})", "best for no weights (1)"]
    pareto.savefig(io.BytesIO(), dpi=20)
