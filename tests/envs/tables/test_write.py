import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from morl_envs.tables.write import escaped, unescaped, write_csv


def cells_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_formulas_stay_text_in_headers_and_cells(tmp_path):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    write_csv(tmp_path / "t.csv", texts, [texts])
    assert cells_of(tmp_path / "t.csv") == [[f"'{text}" for text in texts]] * 2


def test_numbers_stay_numbers_at_full_precision(tmp_path):
    row = [-1 / 3, np.float64(-1e-300), np.int64(-7), np.True_, None, np.nan, "007", "-1"]
    write_csv(tmp_path / "t.csv", "abcdefgh", [row])
    assert cells_of(tmp_path / "t.csv")[1] == [
        *("-0.3333333333333333", "-1e-300", "-7", "TRUE", "", "", "007", "-1")
    ]


def test_accents_get_the_mark_that_excel_needs(tmp_path):
    write_csv(tmp_path / "t.csv", ["état"], [])
    assert (tmp_path / "t.csv").read_bytes() == "\ufeffétat\r\n".encode()


def test_a_failure_keeps_the_old_file(tmp_path):
    write_csv(tmp_path / "t.csv", ["a"], [[1]])
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "t.csv", ["a"], ([1 / n] for n in (1, 0)))
    assert cells_of(tmp_path / "t.csv") == [["a"], ["1"]]


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("'=-+@ \t1a", max_size=5))
def test_escaping_can_be_undone(text):
    assert unescaped(escaped(text)) == text
