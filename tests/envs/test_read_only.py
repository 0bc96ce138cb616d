"""Nothing that a caller does to an answer, or to an argument, changes a later answer."""

import numpy as np
import pytest

import morl_envs as me
from tests.envs.beyond.oracles import varied_model

ANSWERS = {
    "model": lambda model: model,
    "solution": lambda model: me.solve(model, [1, 1]),
    "solutions": lambda model: me.solve(model, np.eye(2)),
    "coverage set": me.coverage_set,
    "menu": lambda model: me.coverage_set(model).menu(1),
    "Pareto front": me.pareto_front,
    "Pareto menu": lambda model: me.pareto_front(model).menu(2),
    "mixture": lambda model: me.solve_constrained(model, 0, at_least={1: 0}),
    "SER": lambda model: me.solve_utility(model, "maximin"),
    "ESR": lambda model: me.solve_utility(model, "maximin", "esr"),
    "lexicographic": lambda model: me.solve_utility(model, "lexicographic"),
    "elicited": lambda model: me.elicit(me.coverage_set(model), lambda a, b: a[0] >= b[0]),
}


def public_arrays(value):
    """Every array that public attributes lead to."""
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from public_arrays(item)
    elif type(value).__module__.startswith("morl_envs"):
        for name in dir(value):
            if not name.startswith("_") and name != "supported":  # That is made afresh.
                yield from public_arrays(getattr(value, name))


@pytest.mark.parametrize("name", ANSWERS)
def test_every_array_of_an_answer_is_read_only(name):
    arrays = list(public_arrays(ANSWERS[name](varied_model(1))))
    assert arrays
    assert not any(array.flags.writeable for array in arrays)


def test_a_model_keeps_its_own_copies():
    P, R, start, labels = np.full((2, 1, 2), 0.5), np.ones((2, 1, 1)), np.eye(2)[0], np.eye(2)
    model = me.MOMDP(P, R, start, gamma=0.5, states=labels)
    for array in (P, R, start, labels, model.transitions.indptr):
        array[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        model.transitions.data[:] = 0
    assert me.solve(model, [1]).value == 2
    assert model.states[0].tolist() == [1, 0]
