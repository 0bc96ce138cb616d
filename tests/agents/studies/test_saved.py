"""A study's folder from the first release opens whole."""

import shutil
from pathlib import Path

import pytest

from morl_agents import comparison
from morl_agents.report.page import write_report

SAVED = Path(__file__).with_name("saved") / "v1"


@pytest.fixture
def saved(bench, monkeypatch):
    shutil.copytree(SAVED, bench.out)
    monkeypatch.setattr(comparison, "versions_for", lambda agent: {"morl-envs": "9.0"})
    return bench


def test_report_and_tables_are_written_again_with_the_same_figures(saved):
    for name in ("results.csv", "summary.csv"):
        (saved.out / name).unlink()
    assert "Saved by the first release" in write_report(saved.out).read_text("utf-8")
    for name in ("results.csv", "summary.csv"):
        for old, new in zip(saved.table(name, SAVED), saved.table(name), strict=True):
            assert list(old.items()) == list(new.items())[: len(old)]


def test_resuming_the_finished_study_repeats_nothing(saved):
    before, lines = saved.stored(), []
    found = saved.compare((SAVED / "spec.toml").read_text(), progress=lines.append)
    assert lines[0].startswith("0 of 4 runs to do: morl-envs 0.1.0")
    assert saved.stored() == before
    losses = [str(row["max_utility_loss"]) for row in found.rows]
    assert losses == [row["max_utility_loss"] for row in saved.table(out=SAVED)]


def test_resuming_an_unfinished_study_mixes_no_releases_and_keeps_the_old_files(saved):
    next(saved.out.glob("runs/*.json")).unlink()
    before, lines = saved.stored(), []
    found = saved.compare((SAVED / "spec.toml").read_text(), progress=lines.append)
    assert "all are repeated" in lines[0]
    assert before.items() < saved.stored().items()
    assert len(saved.stored()) == len(before) + 4
    assert len(found.rows) == len(saved.table(out=SAVED))
