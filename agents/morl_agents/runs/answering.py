"""Filling an `AnswerBook`: choosing the weights to answer, and answering as `morl query` does."""

import math
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, cast

import numpy as np

import morl_envs as me
from morl_agents.runs.answer_book import Answer, AnswerBook, StateTables
from morl_agents.runs.compute import Findings, advice_for, best_policy
from morl_agents.runs.quality import certificate_of, estimated_losses, loss_of
from morl_agents.runs.result import TradeOffs
from morl_agents.runs.run import Run
from morl_agents.runs.state_tables import nodes_of, reached_states, state_tables
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.text import label_text
from morl_envs.model.preferences import check_preference
from morl_envs.planning.fronts.everywhere import optimal_everywhere
from morl_envs.planning.solving import planner_for

if TYPE_CHECKING:
    from morl_agents.continuous.measuring import MeasuredFront

Weights = list[float]

# Budgets, in seconds of an ordinary core. They are reckoned from sizes, so no clock changes a page.
_SECONDS_TO_SEARCH, _SECONDS_TO_SOLVE, _SECONDS_TO_CERTIFY = 8.0, 6.0, 12.0
# From this size `morl solve` saves the answers, so that the report need not load the model. They
# then get a small share of the budgets, since everyone who solves pays for them.
MANY_STATES = 1_000
_LARGE_SEARCH_SHARE, _LARGE_SOLVING_SHARE = 1 / 25, 1 / 3
_FEWEST_ANSWERS, _MOST_ANSWERS = 5, 1_000
# Advice takes about a second for 40,000 rows.
_ROWS_TO_ADVISE, _MOST_ADVICE = 400_000, 15
# With more objectives, even a few policies have too many corners.
_MOST_OBJECTIVES_TO_SEARCH = 6
_MOST_TABLE_ENTRIES = 50_000_000

# The notches of a slider, as multiples of its objective's usual weight. The finest come first.
_NOTCHES = (
    (0, 0.1, 0.2, 0.5, 1, 2, 3, 5, 10),
    (0, 0.2, 0.5, 1, 2, 5, 10),
    (0, 0.5, 1, 2, 5),
    (0, 1, 2, 5),
    (0, 1, 2),
)
# Factors by which one weight may grow, the most wanted first.
_FACTORS = (2, 5, 10, 3, 1.5, 20, 50, 100, 4, 7, 30, 1.2, 2.5, 15, 200, 500, 1000)


def with_answers(
    run: Run, findings: Findings, preferences: Sequence[Sequence[float]] = ()
) -> Findings:
    """The findings with the `answers` for the run's page, among them those for `preferences`."""
    result, d = findings.result, len(run.objectives)
    given = [check_preference(w, d).tolist() for w in preferences]
    if any(min(w) < 0 for w in given):
        raise ValueError("a page takes no negative weights; morl query answers those")
    book = AnswerBook(asked=_distinct([*given, result.preference or [1.0] * d]), answers=[])
    if run.kind == "measured":
        _answer_from_the_list(book, findings)
    elif run.kind == "log":
        _advise(book, run, findings)
    elif run.kind == "counts" or not _answer_any_weights(book, run, findings):
        _choose_weights(book, run, _affordable_answers(run), result.front)
        _plan(book, run, findings)
    return findings._replace(answers=book)


def _answer_from_the_list(book: AnswerBook, findings: Findings) -> None:
    """A measured front answers any weights with one of its rows."""
    front = cast("MeasuredFront", findings.front)
    book.any_weights = True
    # Rows are chosen by other episodes than those that measured them.
    scores = (front.expected * front.signs).tolist()
    for row, (returns, score) in enumerate(zip(front.returns.tolist(), scores, strict=True)):
        book.answers.append(Answer(weights=[], returns=returns, row=row, score=score))


def _advise(book: AnswerBook, run: Run, findings: Findings) -> None:
    result = findings.result
    count = np.clip(_ROWS_TO_ADVISE // run.agent.steps, _FEWEST_ANSWERS, _MOST_ADVICE)
    _choose_weights(book, run, int(count), None)
    for answer in book.answers:
        if result.advice and result.advice["preference"] == answer.weights:
            answer.advice = result.advice
        else:
            answer.advice, answer.no_advice = advice_for(run, answer.weights)
    if result.shows_front and result.front:
        _plan(book, run, findings)


def _answer_any_weights(book: AnswerBook, run: Run, findings: Findings) -> bool:
    """Answer with the policies that are optimal everywhere, if they are few enough to find."""
    model, front = run.model, findings.result.front
    assert front is not None
    solving = 3e-4 + 1e-8 * _sweep_work(model) * (model.horizon or 5)
    share = 1 if model.n_states < MANY_STATES else _LARGE_SEARCH_SHARE
    most_solves = int(share * _SECONDS_TO_SEARCH / solving)
    # Each listed policy has at least one of them, which takes some solves for each objective.
    least_solves = sum(w is not None for w in front.weights) * (model.n_objectives + 1)
    if model.n_objectives > _MOST_OBJECTIVES_TO_SEARCH or least_solves > most_solves:
        return False
    found = optimal_everywhere(model, most_solves)
    if found is None:
        return False
    book.any_weights = True
    for w, returns, score in zip(found.weights, found.returns, found.scores, strict=True):
        answer = Answer(weights=w.tolist(), returns=returns.tolist(), score=score.tolist())
        book.answers.append(answer)
    # Round weights are often exact ties, at which the page should open with the command's choice.
    asked = [Answer(weights=w) for w in book.asked]
    book.answers += asked
    _add_tables(book, run, findings, [*found.policies, *_solve(run, asked)], found.tied)
    return True


def _affordable_answers(run: Run) -> int:
    """How many preferences can each be solved and, for a learned model, certified."""
    model = run.model
    solving = 1e-3 + 1e-9 * _sweep_work(model) * (2 * model.horizon if model.horizon else 500)
    if run.kind == "model":
        share = 1 if model.n_states < MANY_STATES else _LARGE_SOLVING_SHARE
        count = share * _SECONDS_TO_SOLVE / solving
    else:
        count = _SECONDS_TO_CERTIFY / (12 * solving)
    return int(np.clip(count, _FEWEST_ANSWERS, _MOST_ANSWERS))


def _sweep_work(model: me.MOMDP) -> int:
    return planner_for(model).flat.sweep_work


def _choose_weights(book: AnswerBook, run: Run, count: int, front: TradeOffs | None) -> None:
    """Give the book about `count` blank answers: round weights, then those of the listed rows."""
    usual, d = run.notes.preference or _usual_weights(run.model), len(run.objectives)
    notches = next((some for some in _NOTCHES if len(some) ** d <= 0.75 * count), None)
    if d > 2 and notches and run.kind != "log":
        book.levels = [[_short(weight * notch) for notch in notches] for weight in usual]
        chosen = [list(w) for w in product(*book.levels) if any(w)]
    else:
        chosen = _around(usual)[:count]
    if front is not None:
        typed = [text for text in front.typed if text]
        room = min(len(typed), count - len(chosen))
        spaced = np.linspace(0, len(typed) - 1, room).round().astype(int)
        chosen += [[float(weight) for weight in typed[j].split(",")] for j in spaced]
    book.answers = [Answer(weights=w) for w in _distinct([*book.asked, *chosen])]


def _usual_weights(model: me.MOMDP) -> Weights:
    """Weights of 1, but for powers of ten where objectives' units are far apart."""
    sizes = planner_for(model).flat.reward_scale
    decades = [round(math.log10(sizes.max() / size)) if size else 0 for size in sizes]
    return [10.0**exponent if exponent > 1 else 1.0 for exponent in decades]


def _around(usual: Weights) -> list[Weights]:
    """These weights, each objective alone, and each weight raised in turn."""
    axes = np.eye(len(usual))
    if len(usual) == 1:
        return [usual]
    raised = [(1 + (factor - 1) * axis) * usual for factor in _FACTORS for axis in axes]
    found = [np.array(usual), *raised[: len(axes)], *axes, *raised[len(axes) :]]
    return _distinct([[_short(weight) for weight in w] for w in found])


def _short(weight: float) -> float:
    """Without the digits that rounding adds to a product."""
    return float(f"{weight:.12g}")


def _distinct(preferences: Sequence[Weights]) -> list[Weights]:
    return [list(w) for w in dict.fromkeys(map(tuple, preferences))]


def _shares(answers: Sequence[Answer]) -> Floats:
    weights = np.array([answer.weights for answer in answers])
    shares: Floats = weights / np.abs(weights).sum(axis=1, keepdims=True)
    return shares


def _plan(book: AnswerBook, run: Run, findings: Findings) -> None:
    """Give each answer its policy and, on a learned model, what that may lose."""
    answers = book.answers
    policies = _solve(run, answers)
    if run.agent is not None:
        certificate, _ = certificate_of(run)
        shares = _shares(answers)
        estimates = estimated_losses(run, shares)
        for answer, w, policy, estimate in zip(answers, shares, policies, estimates, strict=True):
            answer.bound = None if certificate is None else loss_of(run, certificate, w, policy)
            answer.estimated_loss = estimate
    _add_tables(book, run, findings, policies, None)


def _solve(run: Run, answers: Sequence[Answer]) -> list[Ints]:
    """Give the answers their returns, and return their policies."""
    policies = []
    for answer, w in zip(answers, _shares(answers), strict=True):
        policy, returns, _ = best_policy(run, w)
        answer.returns = returns.tolist()
        policies.append(policy)
    return policies


def _add_tables(
    book: AnswerBook, run: Run, findings: Findings, policies: list[Ints], tied: Bools | None
) -> None:
    """Pack the answers' policies, and those of the listed rows that no answer has.

    Args:
        policies: one for each answer.
        tied: the tied actions of the first policies.
    """
    front = findings.front
    assert front is not None
    book.actions = _action_names(run)
    for answer in book.answers:
        answer.row = _row_with(front, answer.returns)
    others = sorted(set(range(len(front))) - {answer.row for answer in book.answers})
    if front.kind == "pareto":
        book.nodes, others = nodes_of(front), []
    elif len(others) * front.policies[0].size > _MOST_TABLE_ENTRIES:
        others = []
    tables = _pack(book, run, front, policies, tied, others)
    if others and len(tables.states) < tables.total:  # The states matter more than those rows.
        tables = _pack(book, run, front, policies, tied, [])
    book.tables = tables


def _pack(
    book: AnswerBook,
    run: Run,
    front: me.Front,
    policies: list[Ints],
    tied: Bools | None,
    others: list[int],
) -> StateTables:
    """The tables of the answers and of the rows `others`, whose numbers go in the book."""
    model = run.model
    tables = [*policies, *(front.policies[j] for j in others)]
    shape = (max(table.size for table in tables) // model.n_states, model.n_states)
    actions = np.empty((len(tables), *shape), np.min_scalar_type(model.n_actions))
    for place, table in zip(actions, tables, strict=True):
        place[:] = table
    # Searching for each of thousands of rows would take as long as planning them did.
    reached = np.ones((len(tables), model.n_states), np.bool_)
    reached[: len(policies)] = reached_states(model, actions[: len(policies)])
    if tied is not None:
        tied = np.pad(tied, [(0, len(tables) - len(tied)), (0, 0), (0, 0), (0, 0)])

    # Policies with similar returns mostly agree, and so pack well side by side.
    returns = np.array([*(answer.returns for answer in book.answers), *front.returns[others]])
    order = np.lexsort(returns.T[::-1])
    numbers = order.argsort().tolist()
    for answer, number in zip(book.answers, numbers, strict=False):
        answer.table = number
    book.row_tables = dict(zip(others, numbers[len(policies) :], strict=True))
    visits = None if run.agent is None else run.agent.experience.visits
    return state_tables(
        model, actions[order], reached[order], None if tied is None else tied[order], visits
    )


def _row_with(front: me.Front, returns: Weights | None) -> int | None:
    """The row whose returns differ from these only by rounding."""
    sizes = np.abs(front.returns).max(axis=0)
    errors = (np.abs(front.returns - np.array(returns)) / np.where(sizes, sizes, 1)).max(axis=1)
    return int(errors.argmin()) if errors.min() <= 1e-9 else None


def _action_names(run: Run) -> list[str]:
    labels, meanings = [label_text(action) for action in run.model.actions], run.notes.action_names
    if len(meanings) != len(labels):
        return labels
    return [f"{meaning} ({label})" for meaning, label in zip(meanings, labels, strict=True)]
