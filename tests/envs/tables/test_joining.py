"""Several files give what one would, whether they come together or one after another."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from morl_envs.tables import units
from morl_envs.tables.logs import log_of, read_log
from morl_envs.tables.table import History

EXAMPLES = Path(__file__).parents[3] / "examples"
CUSTOMERS = pd.read_csv(EXAMPLES / "customers.csv").query("customer < 'C1150'")
PUMP = pd.read_csv(EXAMPLES / "pump-log.csv")
OPTIONS = {
    "columns": {"episode": "customer", "step": "month", "terminal": "churned"},
    "state": ["plan", "hours"],
    "bands": {"hours": [10, 40]},
    "minimize": ["cost"],
}
EARLY, LATE = CUSTOMERS.query("month < '2023-07'"), CUSTOMERS.query("month >= '2023-07'")


def content(log):
    """The rows, in an order that does not depend on how the labels were numbered."""
    states = np.array([*map(str, log.states), ""])
    rows = pd.DataFrame(log.reward, columns=log.objectives).assign(
        state=states[log.state],
        action=np.array(log.actions)[log.action],
        next_state=states[log.next_state],
        terminal=log.terminal,
        position=log.position,
        unit=0 if log.units is None else log.units[log.episode],
        **{f"next {x.name}": x.values for x in log.next_features() if x.labels is None},
    )
    return rows.sort_values(list(rows)).fillna(-1).to_dict("list")


def one_by_one(frames, **options):
    log = read_log(frames[0], **options)
    for frame in frames[1:]:
        log = read_log(frame, earlier=History.from_plain(log.history.to_plain()))
    return log


@pytest.mark.parametrize("read", [read_log, one_by_one])
@pytest.mark.parametrize(
    "frames",
    [
        [part for _, part in CUSTOMERS.groupby(pd.PeriodIndex(CUSTOMERS.month, freq="Q"))],
        [LATE, EARLY],
        [EARLY, CUSTOMERS],
        [CUSTOMERS, EARLY],
        [CUSTOMERS, CUSTOMERS[::-1]],
        [EARLY, CUSTOMERS.query("month >= '2023-05'").rename(columns=str.upper).iloc[:, ::-1]],
        [EARLY, LATE.assign(month=LATE.month.str.replace("-", ""))],
        [
            pd.concat([EARLY, LATE.query("month == '2023-07'").assign(revenue=None, cost=None)]),
            LATE,
        ],
    ],
)
def test_a_panel_in_parts(read, frames):
    assert content(read(frames, **OPTIONS)) == content(read_log(CUSTOMERS, **OPTIONS))


def test_a_list_of_mappings_holds_tables_or_records():
    assert len(read_log([PUMP[:9].to_dict("list"), PUMP[50:60].to_dict("list")]).state) == 19
    record = {"state": [0, 1], "action": [1, 1], "next_state": [0, 1], "r": [2.0, 3.0]}
    assert read_log([record] * 3).reward.tolist() == [[2, 3]] * 3


def test_bands_are_cut_on_all_the_files():
    options = OPTIONS | {"bands": {"hours": 3}}
    parts = [CUSTOMERS.query("hours < 20"), CUSTOMERS.query("hours >= 20")]
    assert read_log(parts, **options).scheme == read_log(CUSTOMERS, **options).scheme


def test_a_saved_history_gives_the_log_again_and_holds_no_id():
    log = read_log(CUSTOMERS.assign(name="Ann " + CUSTOMERS.customer), **OPTIONS)
    plain = log.history.to_plain()
    assert content(log_of(History.from_plain(plain), None)) == content(log)
    assert "C1" not in repr(plain)


def saved_rows(frame):
    (table,) = read_log(frame, **OPTIONS).history.shuffled().to_plain()["tables"]
    return table


def test_a_guessed_id_cannot_be_checked_without_the_key(monkeypatch):
    ours, ids = saved_rows(CUSTOMERS), sorted(set(CUSTOMERS.customer))
    assert set(ours["units"]) == set(units.pseudonyms(ids))
    monkeypatch.setenv("MORL_UNIT_KEY", "a reader's")
    assert not set(ours["units"]) & set(units.pseudonyms(ids))
    plain = (hashlib.blake2b(x.encode(), digest_size=8).digest() for x in ids)
    assert not set(ours["units"]) & set(np.frombuffer(b"".join(plain), "<u8"))
    theirs = saved_rows(CUSTOMERS)
    np.testing.assert_equal(theirs["units"] % 5, ours["units"] % 5)
    np.testing.assert_equal(theirs["reward"], ours["reward"])


def test_the_order_of_a_saved_panel_says_nothing_of_its_ids():
    number = CUSTOMERS.customer.str[1:].astype(int)
    renamed = saved_rows(CUSTOMERS.assign(customer=9999 - number))
    np.testing.assert_equal(renamed["reward"], saved_rows(CUSTOMERS)["reward"])
    in_cents = saved_rows(CUSTOMERS.assign(cost=100 * CUSTOMERS.cost).replace("call", "ring"))
    np.testing.assert_equal(in_cents["reward"], renamed["reward"] * [1, 100])


def test_units_go_on_only_under_the_same_key(monkeypatch):
    panel, log = read_log(EARLY, **OPTIONS).history, read_log(PUMP).history
    monkeypatch.setenv("MORL_UNIT_KEY", "a colleague's")
    with pytest.raises(ValueError, match="another key; fit all the files anew"):
        read_log(LATE, earlier=History.from_plain(panel.to_plain()))
    assert len(read_log(EXAMPLES / "pump-log-2.csv", earlier=log).state) > len(PUMP)


def test_the_key_is_made_once_and_kept_private(monkeypatch, tmp_path):
    monkeypatch.delenv("MORL_UNIT_KEY")
    monkeypatch.setattr(units, "KEY_FILE", str(path := tmp_path / "folder" / "key"))
    name = units.key_name()
    assert (list(path.parent.iterdir()), path.stat().st_mode & 0o077) == ([path], 0)
    monkeypatch.setattr(units, "KEY_FILE", str(path / "cannot be written"))
    assert units.key_name() == units.key_name() != name
    monkeypatch.setenv("MORL_UNIT_KEY", path.read_text())
    assert units.key_name() == name


@pytest.mark.parametrize("read", [read_log, one_by_one])
@pytest.mark.parametrize(
    ("later", "message"),
    [
        (CUSTOMERS.assign(cost=CUSTOMERS.cost + 1), "column 'cost': the cell differs"),
        (CUSTOMERS.assign(hours=CUSTOMERS.hours + 0.5), "column 'hours': the cell differs"),
        (LATE.replace("call", "Call"), "'[cC]all' and '[cC]all' may be one action or two"),
        (LATE.replace("plus", "Plus"), "may be one state or two"),
        (LATE.rename(columns={"cost": "cost (cents)"}), r"'cost \(cents\)' may not be in the unit"),
        (LATE.rename(columns={"hours": "hours [min]"}), "may not be in the unit of 'hours'"),
        (LATE.assign(churned=None), "stop early, as here, and nothing says why"),
        (LATE.drop(columns="churned"), "no column 'churned'"),
        (LATE.assign(month=LATE.month.str[-2:]), "the steps are numbers"),
    ],
)
def test_files_that_disagree(read, later, message):
    with pytest.raises(ValueError, match=message):
        read([EARLY, later], **OPTIONS)


def test_a_unit_in_the_header_must_stay():
    euros, cents = (PUMP.rename(columns={"cost": f"cost ({x})"}) for x in ("EUR", "cents"))
    with pytest.raises(ValueError, match=r"'cost \(cents\)' may not be in the unit of 'cost \(EUR"):
        one_by_one([euros, cents])


@pytest.mark.parametrize("read", [read_log, one_by_one])
@pytest.mark.parametrize("steps", [False, True])
def test_logs_that_number_their_episodes_alike_add_up(read, steps):
    frames = [PUMP, pd.read_csv(EXAMPLES / "pump-log-2.csv")]
    if steps:
        frames = [x.assign(step=x.groupby("episode").cumcount()) for x in frames]
    log = read(frames)
    assert len(log.state) == sum(map(len, frames))
    assert (log.position == 0).sum() == sum(x.episode.nunique() for x in frames)


@pytest.mark.parametrize("read", [read_log, one_by_one])
def test_a_log_in_parts_or_in_a_longer_export(read):
    for frames in ([PUMP[:100], PUMP], [PUMP, PUMP[100:]], [PUMP, PUMP]):
        assert content(read(frames)) == content(read_log(PUMP))
    steps = PUMP.assign(step=PUMP.groupby("episode").cumcount())
    parts = [steps.query("step < 9"), steps.query("step >= 5")]
    assert content(read(parts)) == content(read_log(steps))


def test_rows_that_overlap_with_no_key_are_refused():
    noisy = PUMP.assign(output=np.random.default_rng(0).random(len(PUMP)))
    with pytest.raises(ValueError, match="repeats 50 rows"):
        read_log([noisy[:150], noisy[100:]])


@pytest.mark.parametrize("read", [read_log, one_by_one])
@pytest.mark.parametrize("later", [slice(90, None), slice(40, 120)])
def test_an_overlap_is_found_where_rows_often_repeat_anyway(read, later):
    frames = [PUMP[:170].drop(columns="episode"), PUMP[later].drop(columns="episode")]
    for order in (frames, frames[::-1]):
        with pytest.raises(ValueError, match="repeats 80 rows"):
            read(order)


@pytest.mark.parametrize("chance", [0, 0.02, 0.5])
def test_logs_that_follow_one_routine_do_not_overlap(chance):
    rng = np.random.default_rng(0)

    def rounds(start, size):
        place = np.arange(start, start + size) % 30
        found = rng.random(size) < chance
        return pd.DataFrame(
            {"state": place, "action": 0, "next_state": (place + 1) % 30, "r": found * 1}
        )

    for _ in range(5):
        assert len(read_log([rounds(0, 200), rounds(7, 310)]).state) == 510


def test_an_experiments_exports_overlap_by_their_ids_in_any_order():
    rng, options = np.random.default_rng(0), {"horizon": 1, "objectives": ["bought"]}
    one, other = (
        pd.DataFrame(rng.random((300, 2)) < [0.5, 0.1], columns=["action", "bought"])
        .assign(customer_id=range(300))
        .sample(frac=1, random_state=seed)
        for seed in range(2)
    )
    with pytest.raises(ValueError, match="repeats 100 rows"):
        read_log([one[:200], one[100:].sort_index()], **options)
    assert len(read_log([one, other], **options).state) == 600


def test_logs_of_different_forms_add_up():
    bare = pd.read_csv(EXAMPLES / "pump-log-2.csv").drop(columns="episode").assign(count=2)
    log = read_log([PUMP, bare])
    assert log.count.sum() == len(PUMP) + 2 * len(bare)
    assert (log.position == 0).sum() == PUMP.episode.nunique()


def test_dayfirst_is_true_or_false():
    with pytest.raises(ValueError, match="dayfirst: give True or False, not 'no'"):
        read_log(EARLY, dayfirst="no", **OPTIONS)
