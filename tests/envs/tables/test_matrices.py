"""The Sick-Sicker teaching model (Alarid-Escudero and others, 2023), typed as matrices."""

import numpy as np
import pandas as pd
import pytest

import morl_envs as me

pytestmark = pytest.mark.filterwarnings("error::morl_envs.tables.table.TableWarning")

STATES = ["Healthy", "Sick", "Sicker", "Dead"]
FRONT = [(22.522, 163_343), (24.258, 200_270), (25.154, 253_994)]


def matrix(worsens):
    rows = [[0.848, 0.15, 0, 0.002], [0.5, 0.494 - worsens, worsens, 0.006], [0, 0, 0.98, 0.02]]
    return pd.DataFrame([*rows, [0, 0, 0, 1]], index=STATES, columns=STATES)


MATRICES = {"usual": matrix(0.105), "A": matrix(0.105), "B": matrix(0.0657), "AB": matrix(0.0657)}
REWARDS = pd.DataFrame(
    [("Healthy", None, 1, 2000), ("Dead", None, 0, 0)]
    + [
        (state, action, qaly, cost + 12_000 * ("A" in action) + 13_000 * ("B" in action))
        for action in MATRICES
        for state, qaly, cost in [
            ("Sick", 0.95 if "A" in action else 0.75, 4000),
            ("Sicker", 0.5, 15_000),
        ]
    ],
    columns=["state", "action", "qaly", "cost"],
)


def assert_is_sick_sicker(source, **options):
    model = me.read_model(source, gamma=1 / 1.03, minimize=["cost"], **options)
    np.testing.assert_allclose(sorted(me.coverage_set(model).returns.tolist()), FRONT, rtol=3e-5)
    assert (model.states, model.terminal.tolist()) == (tuple(STATES), [False, False, False, True])
    return model


@pytest.mark.parametrize(
    "typed",
    [
        lambda m: m,
        lambda m: m.rename_axis("From").reset_index(),
        lambda m: m.reset_index(drop=True),
        lambda m: m.replace(0, np.nan),
        lambda m: m.assign(Sum=1),
        lambda m: pd.concat([m, m.sum().to_frame("Total").T]),
        lambda m: m.rename(columns=str.upper),
        lambda m: m[STATES[::-1]],
        lambda m: m.drop(index="Dead"),
        lambda m: m.map("{:.2%}".format).replace("0.00%", "-"),
    ],
)
def test_data_frames(typed):
    matrices = {action: typed(m) for action, m in MATRICES.items()}
    assert assert_is_sick_sicker(matrices, rewards=REWARDS).actions == tuple(MATRICES)


def test_a_folder_and_a_mapping_of_paths(tmp_path):
    for action, m in MATRICES.items():
        m.to_csv(tmp_path / f"{action}.csv", sep=";", decimal=",")
    REWARDS.to_csv(tmp_path / "Rewards.csv", index=False)
    assert_is_sick_sicker(tmp_path)
    assert_is_sick_sicker({path.stem: str(path) for path in tmp_path.iterdir()})
    assert_is_sick_sicker(tmp_path, rewards=(tmp_path / "Rewards.csv").rename(tmp_path / "pay.csv"))


@pytest.mark.parametrize(("title", "rewards"), [("Rewards", None), ("Costs", "Costs")])
def test_a_workbook(tmp_path, title, rewards):
    with pd.ExcelWriter(tmp_path / "m.xlsx") as book:
        pd.DataFrame({"About": ["rounded"]}).to_excel(book, sheet_name="Notes")
        REWARDS.to_excel(book, sheet_name=title, index=False)
        for action, m in MATRICES.items():
            m.to_excel(book, sheet_name=action, startrow=2, startcol=1)
    with pytest.warns(me.TableWarning, match="left out .*sheet 'Notes'"):
        assert_is_sick_sicker(tmp_path / "m.xlsx", rewards=rewards)


def test_a_state_with_no_rewards_and_no_way_out_is_terminal():
    alive = REWARDS[REWARDS.state != "Dead"]
    assert_is_sick_sicker(MATRICES, rewards=alive, terminal_states=["Dead"])
    with pytest.warns(me.TableWarning, match="episodes end in 'Dead'"):
        assert_is_sick_sicker(MATRICES, rewards=alive)


def test_numbered_states_start_weights_and_actions_that_are_not_allowed(tmp_path):
    (tmp_path / "stay.csv").write_text(",0,1\n0,1,0\n1,0,1\n")
    (tmp_path / "move.csv").write_text("Title\n,0,1\n0,0,1\n1,,\n")
    (tmp_path / "rewards.csv").write_text("state,x,initial\n0,1,1\n1,2,3\n")
    model = me.read_model(tmp_path, gamma=0.5)
    assert model.allowed.tolist() == [[True, True], [False, True]]
    assert me.solve(model, [1]).value == pytest.approx(0.25 * 3 + 0.75 * 4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": matrix(0.105).T}, "matrix of 'A': its columns sum to 1"),
        (
            {"A": matrix(0.105).replace(0.5, 0.4)},
            "of 'A', row 1: .* 'Sick', action 'A' sum to 0.9,",
        ),
        ({"A": matrix(0.105).replace(0.5, "C")}, "row 1, column 'Healthy': 'C' is not a finite"),
        ({"A": matrix(0.105).rename(index={"Sicker": "Sick"})}, "state 'Sick' has two rows"),
        ({"A": matrix(0.105).rename(columns={"Sicker": "Siker"})}, "'Siker' is in some matrices"),
        ({"rewards": REWARDS[:-1]}, "has no row for state 'Sicker', action 'AB'"),
        ({"rewards": REWARDS.replace("AB", "C")}, "column 'action': 'C' is no action"),
        ({"rewards": pd.concat([REWARDS, REWARDS[-1:]])}, "row 10, .* same state and action"),
        ({"rewards": pd.DataFrame({"state": STATES, "A": 1, "B": 2})}, "'A', 'B' are actions"),
    ],
)
def test_faults(changes, message):
    with pytest.raises(ValueError, match=message):
        me.read_model(MATRICES | {"rewards": REWARDS} | changes)


def test_a_hidden_sheet_is_no_action(tmp_path):
    with pd.ExcelWriter(tmp_path / "m.xlsx", engine="openpyxl") as book:
        REWARDS.to_excel(book, sheet_name="Rewards", index=False)
        for action, m in (MATRICES | {"draft": matrix(0.01)}).items():
            m.to_excel(book, sheet_name=action)
        book.sheets["draft"].sheet_state = "hidden"
    with pytest.warns(me.TableWarning, match="sheet 'draft', which is hidden"):
        assert_is_sick_sicker(tmp_path / "m.xlsx")
