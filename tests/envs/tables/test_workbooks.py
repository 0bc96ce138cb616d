"""What only a workbook can hold: merged cells, errors, and a size that its file does not show."""

import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import morl_envs as me
from morl_envs.tables.logs import read_log

PUMP = pd.read_csv(Path(__file__).parents[3] / "examples" / "pump.csv")


def rows_of(path):
    return read_log(path, columns={"propensity": "probability"})


def saved(path, cells=(), merged=()):
    book = openpyxl.Workbook()
    for row in [list(PUMP), *PUMP.to_numpy().tolist()]:
        book.active.append(row)
    for cell, value in dict(cells).items():
        book.active[cell] = value
    for cell_range in merged:
        book.active.merge_cells(cell_range)
    book.save(path / "t.xlsx")
    return path / "t.xlsx"


def rewritten(path, old, new, **added):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    assert any(old in text for text in parts.values())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in (parts | {f"xl/{k}.xml": v for k, v in added.items()}).items():
            archive.writestr(name, text.replace(old, new))
    return path


def test_merged_cells_stand_for_every_row(tmp_path):
    table = rows_of(saved(tmp_path, merged=["A2:A4", "B2:B3", "A5:A8", "A14:A15"]))
    assert [table.states[i] for i in table.state] == PUMP.state.tolist()
    assert [table.actions[i] for i in table.action] == PUMP.action.tolist()


@pytest.mark.parametrize(
    ("cell", "column"), [("F3", "cost"), ("D3", "probability"), ("A3", "state")]
)
@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A"])
def test_an_error_is_named(tmp_path, cell, column, error):
    with pytest.raises(
        ValueError, match=f"line 3, column '{column}': '{error}' is a spreadsheet's"
    ):
        rows_of(saved(tmp_path, {cell: error}))


def test_an_error_may_stand_in_its_own_formula(tmp_path):
    path = rewritten(saved(tmp_path, {"F3": "#REF!"}), "<v>#", "<f>#REF!*2</f><v>#")
    with pytest.raises(ValueError, match="line 3, column 'cost': '#REF!'"):
        rows_of(path)


@pytest.mark.parametrize("result", ["<v />", "", "<v>0</v>"])
def test_a_formula_that_was_never_calculated(tmp_path, result):
    path = rewritten(saved(tmp_path, {"F3": "=2*7"}), "<v />", result)
    with pytest.raises(ValueError, match="cell F3: the formula was never calculated"):
        me.read_model(path)


@pytest.mark.parametrize("result", [0, 14])
def test_a_formula_that_a_spreadsheet_calculated(tmp_path, result):
    path = rewritten(saved(tmp_path, {"F3": "=2*7"}), "<v />", f"<v>{result}</v>")
    assert rows_of(rewritten(path, ' fullCalcOnLoad="1"', "")).reward[1, 1] == result


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="openpyxl") as book:
        PUMP.assign(cost=-1).to_excel(book, sheet_name="old", index=False)
        PUMP.to_excel(book, sheet_name="current", index=False)
        book.sheets["old"].sheet_state = "hidden"
    assert me.read_model(tmp_path / "t.xlsx").rewards.min() == 0
    assert me.read_model(tmp_path / "t.xlsx", sheet="old").rewards.min() == -1


def test_the_size_is_that_of_the_cells_and_not_of_the_tag(tmp_path):
    assert len(rows_of(rewritten(saved(tmp_path), "A1:F15", "A1:XFD1048576")).state) == 14
    stray = rewritten(saved(tmp_path, {"XFD1048576": 1}), "A1:XFD1048576", "A1:F15")
    with pytest.raises(me.TooLargeError, match="reaches cell XFD1048576"):
        rows_of(stray)


def test_a_repeated_text_counts_each_time(tmp_path):
    rows = "".join(f'<row r="{r}"><c r="A{r}" t="s"><v>0</v></c></row>' for r in range(16, 1016))
    texts = f"<sst><si><t>{'x' * 1_000_000}</t></si></sst>"
    path = rewritten(saved(tmp_path), "</sheetData>", f"{rows}</sheetData>", sharedStrings=texts)
    with pytest.raises(me.TooLargeError, match="unpacks to 1,001 MB"):
        rows_of(path)
