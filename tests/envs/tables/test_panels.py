"""Panels: a row for each unit and period, from which the reader derives the transitions."""

import gzip
import io
import itertools

import numpy as np
import pandas as pd
import pytest

from morl_envs.tables.logs import read_log
from morl_envs.tables.table import History


def panel_of(text, **options):
    return read_log(io.StringIO(text.replace(" ", "\n")), **options)


def transitions(table):
    """(state, next state) by row, with "end" after a terminal row and None after a cut-off."""
    return [
        (table.states[state], "end" if ends else table.states[after] if after >= 0 else None)
        for state, after, ends in zip(table.state, table.next_state, table.terminal, strict=True)
    ]


def on_steps(steps, **options):
    frame = pd.DataFrame({"episode": 1, "step": steps, "state": "a", "action": "go", "x": 1})
    text = frame[::-1].to_csv(index=False)
    return read_log(frame if options.pop("as_frame", False) else io.StringIO(text), **options)


@pytest.fixture(scope="module")
def customers():
    """Customers who join and leave at different times, with a fifth of the rows lost."""
    rng = np.random.default_rng(0)
    rows = []
    for unit in range(60):
        first, length, churns = rng.integers(6), rng.integers(1, 15), rng.random() < 0.5
        for t in range(first, first + length):
            rows.append({
                "customer_id": f"{unit:03}", "month": f"{2023 + t // 12}-{t % 12 + 1:02}-01",
                "plan": rng.choice(["basic", "plus"]), "use": rng.integers(100) / 2,
                "action": rng.choice(["wait", "call"]), "revenue": rng.integers(50),
                "churned": int(churns and t == first + length - 1),
            })  # fmt: skip
    return pd.DataFrame(rows).sample(frac=0.8, random_state=0)


OPTIONS = {"state": ["plan", "use"], "bands": {"use": [25]}, "columns": {"terminal": "churned"}}


@pytest.mark.parametrize("form", ["frame", "csv", "csv.gz", "parquet", "xlsx"])
def test_against_a_lookup_of_the_next_month(customers, tmp_path, form):
    rows = {(row.customer_id, pd.Period(row.month, "M")): row for row in customers.itertuples()}
    label = {key: f"{r.plan}/{'<25' if r.use < 25 else '>=25'}" for key, r in rows.items()}
    expected = [
        (label[unit, month], "end" if row.churned else label.get((unit, month + 1)))
        for (unit, month), row in sorted(rows.items())
    ]
    source, dated = tmp_path / f"t.{form}", customers.assign(month=pd.to_datetime(customers.month))
    if form == "parquet":
        dated.to_parquet(source)
    elif form == "xlsx":
        dated.to_excel(source, index=False)
    else:
        customers.to_csv(source, index=False)
    table = read_log(dated if form == "frame" else source, **OPTIONS)
    assert transitions(table) == expected
    assert table.reward[:, 0].tolist() == [row.revenue for _, row in sorted(rows.items())]
    assert (table.objectives, table.period) == (("revenue",), "1 month")
    assert any("come before a gap" in notice for notice in table.notices)


MONTHS = pd.to_datetime(["2023-11-13", "2023-12-13", "2024-01-13", "2024-03-13", "2024-04-13"])
NIGHTS = ("1 23:55", "3 00:05", "3 23:50", "6 00:10", "6 23:58")
SPELLINGS = ["%Y-%m", "%Y%m", "%Y%m%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%b-%y",
             "%B %Y", "%d %b %Y", "%m/%Y", "%m.%Y", "%YM%m", "%Y-%m-%dT10:00:00Z",
             "%m/%d/%Y 3:00 PM"]  # fmt: skip


@pytest.mark.parametrize(
    ("steps", "period"),
    [
        *((MONTHS.strftime(spelling), "1 month") for spelling in SPELLINGS),
        (MONTHS + pd.offsets.MonthEnd(), "1 month"),
        (["2024-01-30", "2024-02-21", "2024-03-25", "2024-05-01", "2024-06-20"], "1 month"),
        (pd.DatetimeIndex([f"2024-{m}-1" for m in (2, 3, 4, 6, 7)], tz="Europe/London"), "1 month"),
        (["2023Q3", "2023-Q4", "Q1 2024", "2024 Q3", "2024q4"], "1 quarter"),
        (["2023-01-02", "2023-03-29", "2023-07-01", "2024-01-03", "2024-04-01"], "1 quarter"),
        ([20233, 20234, 20241, 20243, 20244], "1 quarter"),
        (["2020-W52", "2020-W53", "2021-W01", "2021-W03", "2021-W04"], "1 week"),
        ([202351, 202352, 202401, 202403, 202404], "1 week"),
        (["2024-01-01", "2024-01-08", "2024-01-16", "2024-01-29", "2024-02-05"], "1 week"),
        (pd.date_range("2023-01-01", periods=6, freq="30D").delete(3), "30 days"),
        (pd.bdate_range("2024-01-04", periods=6).delete(3), "1 business day"),
        (pd.date_range("2024-01-04", periods=6).delete(3), "1 day"),
        ([f"2024-05-0{x}:00+09:00" for x in ("1T08", "2T09", "3T08", "5T10", "6T08")], "1 day"),
        ([f"{x} May 2024 0{8 + x % 2}:30 +0900" for x in (1, 2, 3, 5, 6)], "1 day"),
        ([f"2024-0{m}-01T0{8 + m % 2}:30+09:00" for m in (1, 2, 3, 5, 6)], "1 month"),
        (
            [f"2024-05-0{x}" for x in NIGHTS],
            "1 day",
        ),
        ([45290, 45291, 45292, 45294, 45295], "1"),
        (pd.to_timedelta([0, 6, 12, 24, 30], "h").to_series().dt.total_seconds().values, "21600"),
        (pd.date_range("2024-03-31", periods=6, freq="h", tz="CET").delete(3), "1 hour"),
        (pd.date_range("2019", periods=6, freq="YE").delete(3), "1 year"),
        ([2019, 2020, 2021, 2023, 2024], "1"),
        ([0, 3, 6, 12, 15], "3"),
        ([0.1, 0.2, 0.3, 0.5, 0.6], "0.1"),
        (["week 8", "week 9", "week 10", "week 12", "week 13"], "1"),
    ],
)
def test_periods_and_gaps(steps, period):
    table = on_steps(steps)
    assert (table.period, table.step.tolist()) == (period, [0, 1, 2, 4, 5])
    assert table.next_state.tolist() == [0, 0, -1, 0, -1]
    assert f"with a period of {period}" in table.notices[0]


@pytest.mark.parametrize(("epoch", "a_day"), [("1899-12-30", 1), (0, 86400), (0, 86400_000)])
def test_numbers_are_dates_where_the_period_is_a_time(epoch, a_day):
    steps = (MONTHS - pd.Timestamp(epoch)).days * a_day
    table = on_steps(steps, period="month")
    assert (table.dated, table.step.tolist()) == (True, [0, 1, 2, 4, 5])
    assert not on_steps(steps).dated


@pytest.mark.parametrize(
    "steps",
    [
        pd.to_timedelta([0, 6, 12, 24, 30], "h"),
        MONTHS.to_period("M"),
        MONTHS.tz_localize("CET"),
        MONTHS.date,
    ],
)
def test_a_data_frames_own_dates(steps):
    assert on_steps(steps, as_frame=True).step.tolist() == [0, 1, 2, 4, 5]


@pytest.mark.parametrize(
    ("steps", "period", "linked"),
    [
        ([0, 2, 4], 1, [False, False]),
        ([0, 5, 90], "any", [True, True]),
        (["2024-01-05", "2024-01-08", "2024-01-09"], "day", [False, True]),
        (["2024-03-31", "2024-04-01", "2024-12-01"], "quarter", [True, False]),
        (["2024-01-01", "2024-01-15", "2024-02-12"], "2 weeks", [True, False]),
        ([45290, 45291, 45293], "1", [True, False]),
    ],
)
def test_a_given_period(steps, period, linked):
    assert (on_steps(steps, period=period).next_state[:-1] >= 0).tolist() == linked


def test_ambiguous_dates_need_their_order():
    steps = ["01/01/2024", "01/02/2024", "01/03/2024"]
    with pytest.raises(ValueError, match="line 2, column 'step': '01/03/2024' is ambiguous"):
        on_steps(steps)
    assert on_steps(steps, dayfirst=True).period == "1 month"
    assert on_steps(steps, dayfirst=False).period == "1 day"


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([1, 2, 2], {}, "line 3, column 'step': .*'episode'.* same unit and step as line 2"),
        (MONTHS.append(MONTHS[:1] + pd.Timedelta("1D")), {}, r"less than one period \(1 month\)"),
        (["2024-01-01", "2024-02-30"], {}, "line 2, column 'step': '2024-02-30' is not a date"),
        (["2024-01-01", "2024-13-01"], {}, "'2024-13-01' is not a date"),
        (["13/01/2024", "01/14/2024"], {}, "'13/01/2024' is not a date"),
        (["23-01-30", "23-01-31", "23-02-01"], {}, "its year may come first or last"),
        (["30/01/24", "31/01/24"], {}, "its year may come first or last; .* dayfirst=True"),
        (["Jan-30", "Jan-31", "Feb-01"], {}, "its number may be a day or a year"),
        (["Jan", "Feb"], {}, "'Feb' is not a date"),
        ([1, 2, "soon"], {}, "line 2, column 'step': 'soon' is not a finite number"),
        ([1, None], {}, "line 2, column 'step': the cell is empty"),
        ([1], {}, "no unit has two rows"),
        ([1, 2], {"period": "month"}, "the steps are numbers"),
        ([1, 2], {"period": "fortnight"}, "period: give a number"),
        ([1, 2], {"state": ["plan"]}, "line 1: there is no column 'plan' .* spelling in state"),
        ([1, 2], {"bands": {"x": [1]}}, "'x' is not among the state's columns"),
        ([1, 2], {"bands": {"state": [2, 1]}}, "edges that rise"),
        ([1, 2], {"bands": {"state": [1]}}, "column 'state': 'a' is not a finite number"),
        ([1, 2], {"terminal_states": ["dead"]}, "has no state 'dead'; choose from 'a'"),
        ([1, 2], {"columns": {"episode": None}}, "no column 'next_state' .* for a panel"),
    ],
)
def test_faults(steps, options, message):
    with pytest.raises(ValueError, match=message):
        on_steps(steps, **options)


@pytest.mark.parametrize("rest", [",", "NA,NA", "none,0"])
def test_a_terminal_states_rows_need_no_action_or_rewards(rest):
    rows = f"1,1,Well,go,1 1,2,Dead,{rest} 1,3,Dead,{rest} 2,1,Well,go,1 2,2,Sick,go,2"
    table = panel_of(f"id,year,state,action,x {rows}", terminal_states="Dead")
    assert transitions(table) == [("Well", "end"), ("Well", "Sick"), ("Sick", None)]
    assert (table.states, table.actions, len(table.notices)) == (
        ("Well", "Dead", "Sick"),
        ("go",),
        1,
    )


def test_a_death_may_be_dated_within_a_period():
    rows = "1,2024-01-01,a,go,1 1,2024-02-01,a,go,1 1,2024-02-09,Dead,,5"
    table = panel_of(f"id,date,state,action,x {rows}", terminal_states=["Dead"], period="month")
    assert transitions(table) == [("a", "a"), ("a", "end")]
    assert "line 4: 1 row(s) are in a terminal state" in table.notices[-1]


def test_rows_that_only_show_the_next_state():
    head = "id,year,state,action,x,terminal"
    table = panel_of(f"{head} 1,1,a,go,1,0 1,2,b,,,0 2,1,a,go,1,0 2,2,,,,1 2,3,,,,1")
    assert transitions(table) == [("a", "b"), ("a", "end")]
    with pytest.raises(ValueError, match="line 2, column 'action': the cell is empty"):
        panel_of(f"{head} 1,1,a,,1,0 1,2,b,go,1,0")


def test_a_unit_may_come_back():
    table = panel_of("id,year,state,action,x,terminal 1,1,a,go,1,1 1,2,b,go,1,0")
    assert transitions(table) == [("a", "end"), ("b", None)]
    assert "line 3: 1 row(s) come after their unit's end" in table.notices[-1]


def test_the_order_of_rows_changes_nothing():
    rows = ["b,1,u,go,1", "b,2,v,stop,2", "a,1,w,go,3", "a,2,u,go,4"]
    found = {
        (*transitions(table), table.states, table.actions, *table.episode, *table.reward.flat)
        for order in itertools.permutations(rows)
        for table in [panel_of(" ".join(["id,year,state,action,x", *order]))]
    }
    assert len(found) == 1
    text = "id,year,state,action,x 9,2,a,go,1 7.0,1,a,go,1 7,2,a,go,1"
    assert panel_of(text).episode.tolist() == [0, 0, 1]


def test_units_that_stop_early_need_a_reason():
    text = "id,year,state,action,x 1,1,a,go,1 1,2,b,go,1 2,1,a,go,1 2,2,a,go,1 2,3,b,go,1"
    empty_flag = text.replace(" ", ", ").replace("x,", "x,terminal")
    for unflagged in (text, empty_flag):
        with pytest.raises(ValueError, match=r"line 3: .* give dropouts='ended' if they left"):
            panel_of(unflagged)
    rest = [("a", "a"), ("a", "b"), ("b", None)]
    assert transitions(panel_of(text, dropouts="ended")) == [("a", "b"), ("b", "end"), *rest]
    assert transitions(panel_of(text, dropouts="censored")) == [("a", "b"), ("b", None), *rest]
    assert not panel_of(text, horizon=2).terminal.any()
    with_gap = panel_of(empty_flag + " 3,1,a,go,1, 3,3,a,go,1,", dropouts="ended")
    assert with_gap.survived.tolist() == [False] * 5 + [True, False]


def test_measurements_are_not_maximised_unasked(customers):
    with pytest.raises(ValueError, match=r"'churned' looks like an ending; give columns="):
        read_log(customers, state=["plan", "use"], bands={"use": [25]})
    options = {"state": ["plan"], "columns": {"terminal": "churned"}}
    with pytest.raises(ValueError, match=r"'use' may hold measurements.* objectives=\['revenue'\]"):
        read_log(customers, **options)
    table = read_log(customers, objectives=["revenue"], **options)
    assert [(x.name, x.role) for x in table.features()] == [("plan", "state"), ("use", "none")]


def test_a_flag_that_marks_the_unit_or_the_export_is_refused(customers):
    ever = customers.groupby("customer_id").churned.transform("max")
    with pytest.raises(ValueError, match="the flag stays set on all later rows"):
        read_log(customers.assign(churned=ever), **OPTIONS)
    rows = customers[customers.month <= "2023-07-01"]
    with pytest.raises(ValueError, match=r"flagged (in the panel's last period|there)"):
        read_log(rows.assign(churned=rows.month == "2023-07-01"), **OPTIONS)


def test_raw_values_follow_the_rows(customers):
    table = read_log(customers, before=["month"], **OPTIONS)
    rows = customers.sort_values(["customer_id", "month"])
    (_, use, month), (_, next_use, _) = table.features(), table.next_features()
    np.testing.assert_array_equal(use.values, rows.use)
    np.testing.assert_array_equal(
        month.values, (pd.to_datetime(rows.month) - pd.Timestamp(0)).dt.days
    )
    linked = (table.next_state >= 0) & ~table.terminal
    np.testing.assert_array_equal(next_use.values, rows.use.shift(-1).where(linked))


def test_a_terminal_word_in_several_columns_is_asked_about():
    text = "id,year,a,b,action,x 1,1,u,v,go,1 1,2,off,v,go,1 2,1,u,v,go,1 2,2,u,off,go,1"
    with pytest.raises(ValueError, match=r"terminal_states=\['a=off', 'b=off'\]"):
        panel_of(text, state=["a", "b"], terminal_states=["off"])
    assert panel_of(text, state=["a", "b"], terminal_states=["a=off"]).terminal.sum() == 1


@pytest.mark.parametrize(
    ("values", "edges"),
    [(range(12), (3, 6, 9)), ([0] * 10 + [2, 5], (2,)), ([7] * 12, ())],
)
def test_quantile_bands_are_kept_for_later_tables(values, edges):
    frame = pd.DataFrame({"id": 1, "t": range(12), "Use": values, "action": "go", "x": 1})
    table = read_log(frame, state="use", bands={"use": 4})
    assert (table.scheme.edges, len(table.states)) == ({"Use": edges}, len(edges) + 1)
    assert (
        read_log(
            frame.assign(Use=99), earlier=History(scheme=table.scheme, objectives=["x"])
        ).states
        == table.states[-1:]
    )


def test_quantiles_are_rounded():
    use = np.random.default_rng(0).normal(size=4000)
    frame = pd.DataFrame({"use": use, "action": "go", "x": 1})
    table = read_log(frame, state="use", bands={"use": 4}, horizon=1)
    assert all(round(edge, 2) == edge for edge in table.scheme.edges["use"])
    np.testing.assert_allclose(np.bincount(table.state), 1000, atol=80)


def test_joined_labels_are_plain_and_distinct():
    head = "id,year,a,b,action,x"
    table = panel_of(f"{head} 1,1,TRUE,3.0,go,1 1,2,True,3,go,1", state=["a", "b"])
    assert table.states == ("true/3",)
    with pytest.raises(ValueError, match="give two states one label"):
        panel_of(f"{head} 1,1,u/v,w,go,1 1,2,u,v/w,go,1", state=["a", "b"])


@pytest.mark.parametrize(
    ("content", "message"),
    [(gzip.compress(b"a,b\n" * 99)[:20], "cannot be unpacked"), (b"PAR1...", "as Parquet")],
    ids=["gzip", "parquet"],  # A gzip file holds the time, and workers must agree on the ids.
)
def test_damaged_files(content, message):
    with pytest.raises(ValueError, match=message):
        read_log(io.BytesIO(content))
