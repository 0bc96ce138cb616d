"""Filling an `AnswerBook`: what `morl query --preference` answers, worked out ahead for a page.

The list of trade-offs cannot stand in for it. A listed policy is best from the start, but what it
does in a state that it never reaches may suit other weights. So we choose weights, answer each as
the command does, and pack the policies small enough for a page.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy import sparse

import morl_envs as me
from morl_agents.runs.compute import Findings, advice_for, best_policy
from morl_agents.runs.quality import certificate_of, estimated_losses, loss_of
from morl_agents.runs.result import Answer, AnswerBook, Nodes, StateTables
from morl_agents.runs.run import Run
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs._support.text import label_text
from morl_envs.model.preferences import check_preference
from morl_envs.planning.fronts.everywhere import optimal_everywhere
from morl_envs.planning.planners.graphs import state_graph, steps_from
from morl_envs.planning.solving import planner_for

if TYPE_CHECKING:
    from morl_agents.continuous.measuring import MeasuredFront

# Budgets, in seconds of an ordinary core. They are reckoned from sizes, so no clock changes a page.
_SECONDS_TO_SEARCH, _SECONDS_TO_SOLVE, _SECONDS_TO_CERTIFY = 8.0, 6.0, 12.0
_SOLVES_TO_CERTIFY = 12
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
# The size of the tables as JSON. The states farthest from the start are left out to keep within it.
_MOST_CHARACTERS, _MOST_STATES = 4_000_000, 200_000
_CHARACTERS_PER_INDEX, _CHARACTERS_PER_COUNT = 3, 8
_MOST_COUNTS = _MOST_CHARACTERS // _CHARACTERS_PER_COUNT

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
    by_kind = {"model": _solved, "counts": _learned, "log": _fitted, "measured": _measured}
    by_kind[run.kind](book, run, findings)
    return findings._replace(answers=book)


def _solved(book: AnswerBook, run: Run, findings: Findings) -> None:
    """Answer any weights where that is affordable, and otherwise as many as is."""
    if _answer_any_weights(book, run, findings):
        return
    share = 1 if run.model.n_states < MANY_STATES else _LARGE_SOLVING_SHARE
    _choose_weights(book, run, findings, share * _SECONDS_TO_SOLVE)
    _add_tables(book, run, findings, _solve(run, book.answers), None)


def _learned(book: AnswerBook, run: Run, findings: Findings) -> None:
    _choose_weights(book, run, findings, _SECONDS_TO_CERTIFY / _SOLVES_TO_CERTIFY)
    _plan_and_certify(book, run, findings)


def _fitted(book: AnswerBook, run: Run, findings: Findings) -> None:
    """Advise for a few weights around the run's own."""
    result = findings.result
    count = np.clip(_ROWS_TO_ADVISE // run.agent.steps, _FEWEST_ANSWERS, _MOST_ADVICE)
    centre = _usual_weights(run.model)
    if result.preference:  # Raising a weight of 0 would give the same preference again.
        centre = [own or usual for own, usual in zip(result.preference, centre, strict=True)]
    for w in _distinct([*book.asked, *_around(centre)[:count]]):
        is_saved = result.advice and result.advice["preference"] == w
        advice, no_advice = (result.advice, "") if is_saved else advice_for(run, w)
        book.answers.append(Answer(weights=w, advice=advice, no_advice=no_advice))
    if result.shows_front and result.front:
        _plan_and_certify(book, run, findings)


def _measured(book: AnswerBook, run: Run, findings: Findings) -> None:
    """A measured front answers any weights with one of its rows."""
    front = cast("MeasuredFront", findings.front)
    book.any_weights = True
    # Rows are chosen by other episodes than those that measured them.
    scores = (front.expected * front.signs).tolist()
    for row, (returns, score) in enumerate(zip(front.returns.tolist(), scores, strict=True)):
        book.answers.append(Answer(weights=[], returns=returns, row=row, score=score))


def _answer_any_weights(book: AnswerBook, run: Run, findings: Findings) -> bool:
    """Answer with the policies that are optimal everywhere, if they are few enough to find.

    Returns:
        Whether they were. If not, the book is unchanged.
    """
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


def _sweep_work(model: me.MOMDP) -> int:
    return planner_for(model).flat.sweep_work


def _choose_weights(book: AnswerBook, run: Run, findings: Findings, seconds: float) -> None:
    """Add as many blank answers as can be solved in this time.

    Round weights come first, and then those that select the listed rows.
    """
    model, front = run.model, findings.result.front
    assert front is not None
    solving = 1e-3 + 1e-9 * _sweep_work(model) * (2 * model.horizon if model.horizon else 500)
    count = int(np.clip(seconds / solving, _FEWEST_ANSWERS, _MOST_ANSWERS))
    usual, d = _usual_weights(model), model.n_objectives
    notches = next((some for some in _NOTCHES if len(some) ** d <= 0.75 * count), None)
    if d > 2 and notches:
        book.levels = [[_short(weight * notch) for notch in notches] for weight in usual]
        chosen = [list(w) for w in product(*book.levels) if any(w)]
    else:
        chosen = _around(usual)[:count]
    typed = [text for text in front.typed if text]
    room = min(len(typed), count - len(chosen))
    spaced = np.linspace(0, len(typed) - 1, room).round().astype(int)
    chosen += [[float(weight) for weight in typed[j].split(",")] for j in spaced]
    book.answers = [Answer(weights=w) for w in _distinct([*book.asked, *chosen])]


def _usual_weights(model: me.MOMDP) -> list[float]:
    """Weights of 1, but for powers of ten where objectives' units are far apart."""
    sizes = planner_for(model).flat.reward_scale
    decades = [round(math.log10(sizes.max() / size)) if size else 0 for size in sizes]
    return [10.0**exponent if exponent > 1 else 1.0 for exponent in decades]


def _around(usual: list[float]) -> list[list[float]]:
    """These weights, each objective alone, and each weight raised in turn."""
    axes = np.eye(len(usual))
    if len(usual) == 1:
        return [usual]
    raised = [(1 + (factor - 1) * axis) * usual for factor in _FACTORS for axis in axes]
    found = [np.array(usual), *raised[: len(axes)], *axes, *raised[len(axes) :]]
    return _distinct([[_short(weight) for weight in w] for w in found])


def _short(weight: float) -> float:
    """0.3 in place of 0.30000000000000004."""
    return float(f"{weight:.12g}")


def _distinct(preferences: Sequence[list[float]]) -> list[list[float]]:
    return [list(w) for w in dict.fromkeys(map(tuple, preferences))]


def _shares(answers: Sequence[Answer]) -> Floats:
    """Their weights, scaled to sum to 1."""
    weights = np.array([answer.weights for answer in answers])
    shares: Floats = weights / np.abs(weights).sum(axis=1, keepdims=True)
    return shares


def _plan_and_certify(book: AnswerBook, run: Run, findings: Findings) -> None:
    """Give each answer its policy on the empirical model, and what that may lose in truth."""
    answers, (certificate, _) = book.answers, certificate_of(run)
    policies, shares = _solve(run, answers), _shares(answers)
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
    other_rows = sorted(set(range(len(front))) - {answer.row for answer in book.answers})
    if front.kind == "pareto":
        book.nodes, other_rows = _nodes_of(front), []
    elif len(other_rows) * front.policies[0].size > _MOST_TABLE_ENTRIES:
        other_rows = []
    tables = _pack(book, run, front, policies, tied, other_rows)
    if other_rows and len(tables.states) < tables.total:  # The states matter more than those rows.
        tables = _pack(book, run, front, policies, tied, [])
    book.tables = tables


def _pack(
    book: AnswerBook,
    run: Run,
    front: me.Front,
    policies: list[Ints],
    tied: Bools | None,
    other_rows: list[int],
) -> StateTables:
    """Pack the answers' policies and those of these rows, and note in the book where each is."""
    model = run.model
    tables = [*policies, *(front.policies[j] for j in other_rows)]
    shape = (max(table.size for table in tables) // model.n_states, model.n_states)
    actions = np.empty((len(tables), *shape), np.min_scalar_type(model.n_actions))
    for place, table in zip(actions, tables, strict=True):
        place[:] = table
    # Searching for each of thousands of rows would take as long as planning them did.
    reached = np.ones((len(tables), model.n_states), np.bool_)
    reached[: len(policies)] = _reached_states(model, actions[: len(policies)])
    if tied is not None:
        tied = np.pad(tied, [(0, len(tables) - len(tied)), (0, 0), (0, 0), (0, 0)])

    # Policies with similar returns mostly agree, and so pack well side by side.
    returns = np.array([*(answer.returns for answer in book.answers), *front.returns[other_rows]])
    order = np.lexsort(returns.T[::-1])
    numbers = order.argsort().tolist()
    for answer, number in zip(book.answers, numbers, strict=False):
        answer.table = number
    book.row_tables = dict(zip(other_rows, numbers[len(policies) :], strict=True))
    visits = None if run.agent is None else run.agent.experience.visits
    return _state_tables(
        model, actions[order], reached[order], None if tied is None else tied[order], visits
    )


def _row_with(front: me.Front, returns: list[float] | None) -> int | None:
    """The row whose returns differ from these only by rounding."""
    sizes = np.abs(front.returns).max(axis=0)
    errors = (np.abs(front.returns - np.array(returns)) / np.where(sizes, sizes, 1)).max(axis=1)
    return int(errors.argmin()) if errors.min() <= 1e-9 else None


def _action_names(run: Run) -> list[str]:
    labels, meanings = [label_text(action) for action in run.model.actions], run.notes.action_names
    if len(meanings) != len(labels):
        return labels
    return [f"{meaning} ({label})" for meaning, label in zip(meanings, labels, strict=True)]


def _state_tables(
    model: me.MOMDP, policies: Ints, reached: Bools, tied: Bools | None, visits: Ints | None
) -> StateTables:
    """Pack k policies. Similar ones should be neighbours.

    Args:
        policies: (k, steps, S), where `steps` is 1 if no action depends on the step.
        reached: (k, S), the states that each can come to.
        tied: (k, steps, S, A), the actions that are as good as the policy's own.
        visits: (S, A), the samples behind each action of a learned model.
    """
    graph = state_graph(planner_for(model).continuation, model.allowed)
    order = steps_from(graph, model.initial > 0).argsort(stable=True)
    live = order[~model.terminal[order]]
    chosen, options = _with_ties(policies, tied, model.n_actions)
    changes = np.ones(reached.shape, np.bool_)
    changes[1:] = (chosen[1:] != chosen[:-1]).any(axis=1) | (reached[1:] != reached[:-1])

    numbers: dict[tuple[bool, bytes], int] = {}
    choices: list[list[int]] = []
    states, runs, size = [], [], 0
    for state in live[:_MOST_STATES].tolist():
        row = []
        for policy in np.flatnonzero(changes[:, state]).tolist():
            by_step, is_reached = chosen[policy, :, state], bool(reached[policy, state])
            key = (is_reached, by_step.tobytes())
            if key not in numbers:
                numbers[key] = len(choices)
                choices.append([int(is_reached), *_runs(by_step)])
                size += _CHARACTERS_PER_INDEX * len(choices[-1])
            row += [policy, numbers[key]]
        states.append(label_text(model.states[state]))
        runs.append(row[1:])
        size += len(states[-1]) + _CHARACTERS_PER_INDEX * (len(row) + 1)
        if size > _MOST_CHARACTERS:
            break

    counts = None
    if visits is not None and len(states) * model.n_actions <= _MOST_COUNTS:
        counts = visits[live[: len(states)]].astype(np.int64).tolist()
    return StateTables(
        states=states, total=len(live), runs=runs, choices=choices, options=options, visits=counts
    )


def _reached_states(model: me.MOMDP, policies: Ints) -> Bools:
    """(k, S): the states that each of the policies (k, steps, S) can come to."""
    continuation, (k, steps, n_states) = planner_for(model).continuation, policies.shape
    first_pair = np.arange(n_states) * model.n_actions
    reached = np.tile(model.initial > 0, (k, 1))
    if steps == 1:  # One search of a graph in which each policy has its own copy of the states.
        moves = continuation[(first_pair + policies[:, 0]).ravel()].tocoo()
        targets = moves.col + moves.row // n_states * n_states
        graph = sparse.csr_array((moves.data, (moves.row, targets)), (k * n_states,) * 2)
        distance = steps_from(graph, reached.ravel()).reshape(k, n_states)
        return distance < (model.horizon or np.inf)
    policy, state = np.nonzero(reached)
    for step in range(steps - 1):
        pairs = first_pair[state] + policies[policy, step, state]
        taken = sparse.csr_array((np.ones(len(pairs)), (policy, pairs)), (k, continuation.shape[0]))
        policy, state = (taken @ continuation).nonzero()
        reached[policy, state] = True
    return reached


def _nodes_of(front: me.Front) -> Nodes | None:
    """The nodes of a Pareto front's policies; None if they are too many for a page."""
    model, nodes = front.policies[0].model, front.policies[0].controller
    starts = [policy.starts.tolist() for policy in front.policies]
    if 4 * len(nodes.state) + len(nodes.children) + sum(map(len, starts)) > _MOST_COUNTS:
        return None
    states, numbers = np.unique(nodes.state, return_inverse=True)
    return Nodes(
        states=[label_text(model.states[state]) for state in states.tolist()],
        state=numbers.tolist(),
        step=nodes.step.tolist() if model.horizon else None,
        action=nodes.action.tolist(),
        offsets=nodes.offsets.tolist(),
        children=nodes.children.tolist(),
        starts=starts,
    )


def _with_ties(policies: Ints, tied: Bools | None, n_actions: int) -> tuple[Ints, list[list[int]]]:
    """The policies as indices into `StateTables.options`, and that list.

    Its first entries are the actions with no tie, so without ties the policies are unchanged.
    """
    options = [[action] for action in range(n_actions)]
    if tied is None:
        return policies, options
    has_tie = tied.sum(axis=-1) > 1
    described = np.column_stack([policies[has_tie], np.packbits(tied[has_tie], axis=1)])
    _, first, numbers = np.unique(described, axis=0, return_index=True, return_inverse=True)
    for action, mask in zip(policies[has_tie][first].tolist(), tied[has_tie][first], strict=True):
        options.append([action, *(a for a in np.flatnonzero(mask).tolist() if a != action)])
    chosen = policies.astype(np.int32)
    chosen[has_tie] = n_actions + numbers.ravel()
    return chosen, options


def _runs(values: Ints) -> list[int]:
    """[5, 5, 7, 7] becomes [5, 2, 7]: 5, and from index 2 on, 7."""
    starts = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()]
    return [number for start in starts for number in (start, int(values[start]))][1:]
