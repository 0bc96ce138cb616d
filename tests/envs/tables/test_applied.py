"""Today's file: every row gets its state, and every cell comes back as it was."""

import io

import numpy as np
import pandas as pd
import pytest

from morl_envs.tables.applied import read_applied
from morl_envs.tables.table import Feature, StateScheme

SCHEME = StateScheme(("plan", "use"), {"use": (10.0, 50.0)}, ("Dead",))


def states_of(rows):
    return [rows.states[i] if i >= 0 else None for i in rows.state]


def test_states_and_reasons():
    text = "Title\nUse,Plan\n9.9,plus\n10,plus\n\n50,basic\n,plus\nn/a,plus\n3,\n,Dead\n"
    rows = read_applied(io.StringIO(text), SCHEME)
    assert states_of(rows) == ["plus/<10", "plus/10 to <50", "basic/>=50", None, None, None, "Dead"]
    assert rows.problems == {
        3: "column 'Use': the cell is empty",
        4: "column 'Use': 'n/a' is not a finite number",
        5: "column 'Plan': the cell is empty",
    }
    assert "line 7" in rows.sheet.notices[0]
    with pytest.raises(ValueError, match="line 1: there is no column 'use'"):
        read_applied(io.StringIO("plan,x\nplus,1"), SCHEME)


def test_a_data_frame_keeps_every_row_and_finds_known_labels():
    frame = pd.DataFrame({"state": [2, None, 7]})
    rows = read_applied(frame, StateScheme(("from",)), known=["1.0", "2.0"])
    assert states_of(rows) == ["2.0", None, 7]


def test_a_state_that_looks_like_a_known_one_gets_a_notice():
    rows = read_applied(io.StringIO("plan,use\nPlus.,1"), SCHEME, known=["plus/<10"])
    assert "'plus/<10' and 'Plus./<10' count as different" in rows.sheet.notices[0]


def test_features_are_read_as_the_logs_were():
    like = [Feature("age", "before", [], None), Feature("ward", "before", [], ("east", "west"))]
    text = "Ward;Age (years)\nWest;1,5\nnorth;\neast;old"
    rows = read_applied(io.StringIO(text), StateScheme(()), like=like)
    np.testing.assert_equal([x.values for x in rows.features], [[1.5, np.nan, np.nan], [1, 2, 0]])
    assert states_of(rows) == ["all", "all", None]
    assert rows.problems == {2: "column 'Age (years)': 'old' is not a finite number"}


def test_cells_come_back_as_typed(tmp_path):
    cells = [
        "007",
        "1e3",
        "NA",
        "-3,5",
        " padded ",
        "'=A1",
        '"a;""b""\nc"',
        "2,50",
        "01/02/24",
        "-",
    ]
    lines = [f"{cell};plus;2,5" for cell in [*cells, "=1+1", "@x"]]
    rows = read_applied(io.StringIO("\n".join(["note;plan;use", *lines])), SCHEME)
    rows.write(tmp_path / "out.csv", {"action": ["=call"] * 12, "margin": [0.5] * 11 + [None]})
    expected = [f"{cell};plus;2,5;'=call;0,5" for cell in [*cells, "'=1+1"]]
    assert (tmp_path / "out.csv").read_bytes().decode().split("\r\n") == [
        "note;plan;use;action;margin", *expected, "'@x;plus;2,5;'=call;", ""
    ]  # fmt: skip
    with pytest.raises(ValueError, match=r"ends in \.csv"):
        rows.write(tmp_path / "out.xlsx", {})


def test_a_workbooks_long_ids_and_dates(tmp_path):
    frame = pd.DataFrame({"id": [123456789012], "on": pd.Timestamp("2024-01-31"), "state": "007"})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    read_applied(tmp_path / "t.xlsx", StateScheme()).write(tmp_path / "out.csv", {})
    assert (tmp_path / "out.csv").read_text() == "id,on,state\n123456789012,2024-01-31,007\n"
