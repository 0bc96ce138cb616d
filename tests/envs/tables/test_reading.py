"""The same table in the forms that people save it in, and the messages for broken ones."""

import io
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import morl_envs as me
from morl_envs.tables import load
from morl_envs.tables.logs import read_log

PUMP = Path(__file__).parents[3] / "examples" / "pump.csv"
TEXT = PUMP.read_text()
HEADER, BODY = TEXT.split("\n", 1)
GERMAN = TEXT.replace(",", ";").replace(".", ",")

pytestmark = pytest.mark.filterwarnings("error::morl_envs.tables.table.TableWarning")


@pytest.fixture
def save(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return tmp_path / "t.csv"

    return save


def rows_of(source, columns=(), **options):
    """The pump's rows as they were read, with its probabilities in place of propensities."""
    return read_log(source, columns={"propensity": "probability", **dict(columns)}, **options)


def assert_is_pump(source, **options):
    table, expected = rows_of(source, **options), pd.read_csv(PUMP)
    assert [table.states[i] for i in table.state] == expected.state.tolist()
    assert [table.actions[i] for i in table.action] == expected.action.tolist()
    assert [table.states[i] for i in table.next_state] == expected.next_state.tolist()
    assert table.propensity.tolist() == expected.probability.tolist()
    assert table.reward.tolist() == expected[["output", "cost"]].to_numpy().tolist()
    return table


FORMS = {
    "clean": TEXT,
    "semicolons": TEXT.replace(",", ";"),
    "decimal commas": GERMAN,
    "tabs": TEXT.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', TEXT),
    "byte-order mark": "\ufeff" + TEXT,
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "title": 'Pump 3; state of wear, 12" model\n\n' + TEXT,
    "separator line": "sep=;\n" + GERMAN,
    "blank rows": TEXT.replace("\nworn", "\n\n,,,,,\n  \nworn"),
    "headers": " State ,ACTION,Next State,Probability (%),Output,cost\n" + BODY,
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', TEXT),
    "quoted after spaces": re.sub(r"[^,\n]+", r' "\g<0>"', TEXT),
    "padded": TEXT.replace(",", " , "),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "percentages": re.sub(r"([a-z]),0\.(\d),", r"\1,\g<2>0%,", TEXT),
    "currency": re.sub(r"([\d,]+)\n", "\\1\u00a0€\n", GERMAN),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_text(save, form):
    assert assert_is_pump(save(FORMS[form])).notices == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_encodings(save, encoding):
    table = rows_of(save(TEXT.replace("broken", "cassé – Größe"), encoding))
    assert table.states == ("new", "worn", "failing", "cassé – Größe")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(save, encoding):
    table = rows_of(save(TEXT + BODY * 3000 + "cassé,idle,cassé,1,0,0\n", encoding))
    assert table.states[-1] == "cassé"
    assert len(table.notices) == (encoding != "utf-8")


def test_a_given_encoding_is_used(save):
    path = save(TEXT.replace("worn", "изношен"), "cp1251")
    assert rows_of(path, encoding="cp1251").states[1] == "изношен"
    with pytest.raises(ValueError, match="line 3: the text is not utf-8"):
        rows_of(path, encoding="utf-8")


def test_labels_are_kept_as_typed(save):
    labels = ("NA", "007", "7", "7.0", "null", "TRUE", "a,b", "1e3")
    rows = "".join(f'"{label}",None,"{label}",1\n' for label in labels * 3)
    table = read_log(save("state,action,next_state,x\n" + rows))
    assert (table.states, table.actions) == (labels, ("None",))


def test_two_spellings_of_an_accent_are_one_label(save):
    text = TEXT.replace("worn", "use\u0301", 1).replace("worn", "us\u00e9")
    assert rows_of(save(text)).states == ("new", "usé", "failing", "broken")


def test_flags(save):
    words = ["TRUE", "yes", "1", "1.0", "Y", "false", "No", "0", ""]
    rows = "".join(f"a,go,a,1,{word}\n" for word in words)
    table = read_log(save(f"state,action,next_state,x,Done\n{rows}a,go,a,1\na,go,,1,yes\n"))
    assert table.terminal.tolist() == [True] * 5 + [False] * 5 + [True]
    assert (table.objectives, table.states) == (("x",), ("a",))


@pytest.mark.parametrize(
    ("delimiter", "cells", "decimal", "expected"),
    [
        (",", ['"1,234.5"', '"2,000"', "1.234"], None, [1234.5, 2000, 1.234]),
        (";", ["1.234", "0,5", "1 234 567,5"], None, [1234, 0.5, 1234567.5]),
        (",", [" $-   ", " $1.50 ", "- $", " -   ", " $ (2.50)"], None, [0, 1.5, 0, 0, -2.5]),
        (";", ["3,50-", "1.200,00 EUR", "CHF 1'000", "(5%)"], None, [-3.5, 1200, 1000, -0.05]),
        (";", ["1,234"], None, [1.234]),
        (";", ["1.234"], ".", [1.234]),
        (",", ['"1,234"'], ".", [1234]),
        (",", ["−2", "($3.50)", "1E-2", "12.5 %"], None, [-2, -3.5, 0.01, 0.125]),
    ],
)
def test_numbers(save, delimiter, cells, decimal, expected):
    rows = [("state", "action", "next_state", "x")] + [("a", "b", "a", cell) for cell in cells]
    path = save("\n".join(delimiter.join(row) for row in rows))
    assert read_log(path, decimal=decimal).reward[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("4,14", "4,n/a"), "line 13, column 'cost': 'n/a' is not a finite number"),
        (TEXT.replace("4,14", "inf,14"), "line 13, column 'output': 'inf' is not a finite"),
        (TEXT.replace("4,14", "4,x"), "line 13, column 'cost': 'x' is not a finite number"),
        (TEXT.replace("4,14", "4,-"), "line 13, column 'cost': '-' is not a finite number"),
        (TEXT.replace("4,14", "4,#DIV/0!"), "column 'cost': '#DIV/0!' is a spreadsheet's error"),
        (TEXT.replace("4,14", "4,"), "line 13, column 'cost': the cell is empty"),
        ("Title\n\n" + TEXT.replace("failing,replace", ",,\n\nx,"), "line 17, column 'action'"),
        (TEXT.replace("4,14", "4,14,5"), "line 13, column 7: the row has 7 cells"),
        (TEXT.replace("4,14", '4,"14'), "line 13: a quote is not closed"),
        (GERMAN.replace("4;14", "4;1.5"), "line 13, column 'cost': '1.5' has a decimal point"),
        ("state;action;next_state;x\na;b;a;1.234", "line 2, column 'x': '1.234' is ambiguous"),
        ('state,action,next_state,x\na,b,a,"1,234"', "line 2, column 'x': '1,234' is ambiguous"),
        ("state,action,next_state,x\na,b,a,3 kg", "line 2, column 'x': '3 kg' is not a finite"),
        ("state,action,next_state,x\na,b,a,$3\na,b,a,€3", "'€3' is among amounts in $"),
        ("state,action,next_state,x,terminal\na,b,a,1,2", "'2' is neither yes nor no"),
        (TEXT.replace("next_state", "to"), "line 1: there is no column 'next_state' among 'state'"),
        (TEXT.replace("output", "cost"), "line 1: columns 5 and 6 are both called 'cost'"),
        ("state,action,next_state\na,b,a", "no column among"),
        (HEADER, "has no rows below its header"),
        ("", "is empty"),
        ("\x01\x02\x03" * 50, "is neither text nor a workbook"),
    ],
)  # fmt: skip
def test_a_fault_is_placed_in_one_line(save, text, message):
    with pytest.raises(ValueError, match=rf"^[^\n]*t\.csv[^\n]*{re.escape(message)}[^\n]*$"):
        (me.read_model if "probability" in text else read_log)(save(text))


def test_other_columns_get_a_notice(save):
    text = f"{HEADER},Remarks\n" + BODY.replace("\n", ",checked\n")
    assert "left out column 'Remarks'" in assert_is_pump(save(text)).notices[0]


@pytest.mark.parametrize("slip", ["Run", "run."])
def test_labels_that_look_like_one_are_refused(save, slip):
    with pytest.raises(ValueError, match=f"line 2: '{slip}' and 'run' may be one action or two"):
        me.read_model(save(TEXT.replace("run", slip, 1)))


def test_a_quote_that_swallows_rows_is_refused(save):
    text = f"{HEADER},note\n" + BODY.replace("\n", ",\n").replace(",\n", ',"12 inch\n', 1)
    with pytest.raises(ValueError, match="line 2: a quote is not closed"):
        me.read_model(save(text))


def test_lines_are_counted_past_cells_that_span_them_and_rows_that_are_short(save):
    text = 'state,action,next_state,x,note\na,b,a,1,"one\r\ntwo"\na,b,a,2\n\na,b,a,3,,\na,b,a,4,'
    table = read_log(save(text))
    assert table.reward[:, 0].tolist() == [1, 2, 3, 4]
    assert [table.place(row)[-6:] for row in range(4)] == ["line 2", "line 4", "line 6", "line 7"]


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    frame = pd.read_csv(PUMP)
    frame[:5].to_parquet(tmp_path / "part-0.parquet", index=False)
    frame[5:].to_parquet(tmp_path / "part-1.parquet", index=False)
    (tmp_path / "_SUCCESS").touch()
    assert_is_pump(tmp_path)
    assert me.read_model(tmp_path).states == me.read_model(PUMP).states


@pytest.mark.parametrize("form", ["frame", "xlsx", "csv", "parquet"])
def test_a_duration_is_no_number(tmp_path, form):
    frame = pd.read_csv(PUMP).assign(downtime=pd.to_timedelta(2, "h"))
    source = frame if form == "frame" else tmp_path / f"t.{form}"
    if form == "xlsx":
        book = openpyxl.Workbook()
        for row in [list(frame), *frame.astype(object).to_numpy().tolist()]:
            book.active.append(row)
        book.save(source)
    elif form != "frame":
        getattr(frame, f"to_{form}")(source, index=False)
    for options in ({}, {"minimize": ["downtime"]}):
        with pytest.raises(ValueError, match=r"column 'downtime': .* is a duration; write"):
            me.read_model(source, **options)


def test_columns_are_mapped_chosen_and_ordered(save):
    path = save("Title\nvon,tat,nach,p,Output,Cost (EUR)\n" + BODY)
    columns = {"state": "von", "action": "Tat", "next_state": "nach", "propensity": "p"}
    assert assert_is_pump(path, columns=columns, minimize="cost").minimize == ("Cost (EUR)",)
    table = read_log(path, columns=columns, objectives=["cost", "output"])
    assert table.reward[0].tolist() == [0, 10]
    with pytest.raises(ValueError, match=r"no column 'price' among .* spelling in minimize"):
        read_log(path, columns=columns, minimize=["price"])
    with pytest.raises(ValueError, match=r"the role comes first, as in columns=\{'state': 'von'"):
        read_log(path, columns={"von": "state"})


def test_tables_in_memory():
    frame = pd.read_csv(PUMP)
    for source in (
        frame,
        frame.astype({"state": "category", "cost": str}),
        frame.set_index(["state", "action"]),
        frame.to_dict("list"),
        frame.to_dict("records"),
        frame.to_records(index=False),
        {name: frame[name].to_numpy() for name in frame},
        pa.Table.from_pandas(frame),
        io.StringIO(TEXT),
    ):
        assert_is_pump(source)
    with pytest.raises(ValueError, match="row 3, column 'cost': the cell is empty"):
        rows_of(frame.assign(cost=frame.cost.where(frame.index != 3)))
    with pytest.raises(TypeError, match="source must be"):
        read_log(np.zeros((3, 5)))


def test_numbers_in_arrays_stay_numbers():
    source = {"state": [5, 3], "action": [0, 0], "next_state": [3.0, 5.0], "r": np.eye(2)}
    table = read_log(source)
    assert (table.states, table.actions, table.objectives) == ((5, 3), (0,), ("r_0", "r_1"))
    table = read_log(source | {"action": np.eye(2, dtype=int), "r": [[1, 2], [3, 4]]})
    assert (table.actions, table.reward.tolist()) == (("[1, 0]", "[0, 1]"), [[1, 2], [3, 4]])


def test_workbooks(tmp_path):
    frame = pd.read_csv(PUMP)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Notes": ["made up"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Pump", startrow=2, startcol=1, index=False)
        odd = frame.astype(object).replace({"new": 7, "worn": "007", 14.0: "soon"})
        odd.to_excel(book, sheet_name="Odd", startrow=2, index=False)
    with pytest.raises(ValueError, match=r"each of the sheets 'Pump', 'Odd' .* sheet='Pump'"):
        me.read_model(tmp_path / "t.xlsx")
    assert_is_pump(tmp_path / "t.xlsx", sheet="Pump")
    table = rows_of(tmp_path / "t.xlsx", sheet="Odd", objectives=["output"])
    assert table.states == ("7", "007", "failing", "broken")
    with pytest.raises(ValueError, match="sheet 'Odd', line 15, column 'cost': 'soon'"):
        rows_of(tmp_path / "t.xlsx", sheet="Odd")
    (tmp_path / "t.xlsx").write_bytes((tmp_path / "t.xlsx").read_bytes()[:999])
    with pytest.raises(ValueError, match="cannot be read as a workbook"):
        rows_of(tmp_path / "t.xlsx")


def test_missing_and_oversized_files(tmp_path, monkeypatch):
    for path in (tmp_path / "nothing.csv", tmp_path):
        with pytest.raises(ValueError, match="cannot read"):
            read_log(path)
    monkeypatch.setattr(load, "MAX_FILE_BYTES", 100)
    with pytest.raises(me.TooLargeError, match="larger than the limit"):
        read_log(PUMP)
