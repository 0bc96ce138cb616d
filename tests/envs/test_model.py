import copy
import pickle

import numpy as np
import pytest
from scipy import sparse

import morl_envs as me
from tests.models import random_arrays

P, R = random_arrays(0, S=4, A=2)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def test_dense_sparse_and_outcome_forms_agree():
    s, a, y = np.nonzero(P)
    for model in (
        me.MOMDP(P, R),
        me.MOMDP(sparse.coo_matrix(P.reshape(8, 4)), R),
        me.MOMDP([sparse.csr_matrix(P[:, 0]), sparse.coo_array(P[:, 1])], R),
        me.MOMDP((P[:, 0], sparse.lil_matrix(P[:, 1])), R),
        me.MOMDP(np.array([sparse.csr_matrix(P[:, k]) for k in (0, 1)], dtype=object), R),
        me.MOMDP.from_outcomes(s, a, y, P[s, a, y], R[s, a]),
    ):
        np.testing.assert_allclose(model.transitions.toarray(), P.reshape(8, 4))
        np.testing.assert_allclose(model.rewards, R)


def test_reward_and_termination_belong_to_the_outcome():
    model = me.MOMDP.from_outcomes(
        ["s"] * 2, ["go"] * 2, ["s"] * 2, [0.75, 0.25], [[1], [9]], [0, 1]
    )
    assert (model.states, model.actions) == (("s",), ("go",))
    assert model.transitions.toarray().item() == 1
    assert me.solve(model, [1]).value == pytest.approx(3 / 0.25)


def test_a_model_is_immutable_and_detached_from_its_inputs():
    rewards = R.copy()
    original = me.MOMDP(P, rewards)
    rewards[:] = 0
    for model in (original, pickle.loads(pickle.dumps(original)), copy.deepcopy(original)):
        np.testing.assert_array_equal(model.rewards, R)
        with pytest.raises(AttributeError, match="replace"):
            model.gamma = 0.5
        for array in (model.rewards, model.initial, model.terminal, model.transitions.data):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 0


def test_ignored_rows_may_hold_anything():
    allowed = changed(np.ones((4, 2), bool), (0, 1), False)
    junk = changed(changed(P, 3, -5), (0, 1), np.nan)
    model = me.MOMDP(junk, changed(R, (0, 1), -np.inf), terminal=[3], allowed=allowed, gamma=0.9)
    assert me.solve(model, [1, 1]).policy[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transitions": changed(P, (2, 1), 0.3)}, "state 2, action 1 sum to 1.2"),
        ({"transitions": changed(P, (2, 1), [2, -1, 0, 0])}, "state 2, action 1 .*negative"),
        ({"transitions": changed(P, (1, 0, 0), np.nan)}, "state 1, action 0 .*NaN"),
        ({"transitions": P[:3]}, "shape"),
        ({"transitions": [P[:, 0], P[:, 1]]}, r"np.stack\(transitions, axis=1\)"),
        ({"transitions": [sparse.csr_array(P[:, 0])] * 3}, "lists 3 matrices .* 2 actions"),
        ({"rewards": changed(R, (3, 1, 0), np.nan)}, "state 3, action 1 pays NaN"),
        ({"rewards": R[..., 0]}, "rewards has shape"),
        ({"rewards": np.stack([R, R]), "horizon": 3}, "horizon is 3"),
        ({"allowed": changed(np.ones((4, 2)), 1, 0)}, "state 1 has no action"),
        ({"initial": 4}, "initial"),
        ({"initial": [0.5, 0.4, 0, 0]}, "initial sums to 0.9"),
        ({"terminal": [-1]}, "terminal"),
        ({"gamma": 1.1}, "gamma"),
        ({"horizon": 0}, "horizon"),
        ({"objectives": ["a", "a"]}, "distinct"),
        ({"minimize": ["cost"]}, "no objective 'cost'"),
    ],
)
def test_bad_arguments_name_the_place(arguments, message):
    with pytest.raises(ValueError, match=message):
        me.MOMDP(**{"transitions": P, "rewards": R} | arguments)


def test_a_live_state_with_no_outcome_is_named():
    with pytest.raises(ValueError, match="'limbo' is entered but has no action"):
        me.MOMDP.from_outcomes(["here"], ["go"], ["limbo"], [1], [[0]])


def test_a_setting_keeps_its_source_until_it_is_changed(tmp_path):
    sources = {"start": "the first row", "gamma": "the file"}
    me.save_model(me.MOMDP(P, R, sources=sources), tmp_path / "model.npz")
    model = me.load_model(tmp_path / "model.npz")
    assert model.sources == model.replace(horizon=3).sources == sources
    assert model.replace(initial=1).sources == {"gamma": "the file"}


def test_a_named_objective_answers_only_to_its_own_name():
    with pytest.raises(ValueError, match="no objective 'objective_1'; choose from a, b"):
        me.MOMDP(P, R, objectives=["a", "b"], minimize=["objective_1"])
    swapped = me.MOMDP(P, R, objectives=["objective_1", "b"], minimize=["objective_1"])
    assert swapped.signs.tolist() == [-1, 1]
