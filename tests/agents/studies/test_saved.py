"""A study's folder from the first release opens whole."""

import shutil
from pathlib import Path

import pytest

from morl_agents.report.page import write_report

SAVED = Path(__file__).with_name("saved") / "v1"


@pytest.fixture
def saved(bench):
    shutil.copytree(SAVED, bench.out)
    return bench


def test_report_and_tables_are_written_again_with_the_same_figures(saved):
    for name in ("results.csv", "summary.csv"):
        (saved.out / name).unlink()
    assert "Saved by the first release" in write_report(saved.out).read_text("utf-8")
    for name in ("results.csv", "summary.csv"):
        for old, new in zip(saved.table(name, SAVED), saved.table(name), strict=True):
            assert list(old.items()) == list(new.items())[: len(old)]


def test_resuming_after_the_upgrade_says_why_it_repeats_runs_and_keeps_the_old_files(saved):
    (saved.out / "versions.json").write_text('{"morl-envs": "0.0.1"}')
    before, lines = saved.stored(), []
    found = saved.compare((SAVED / "spec.toml").read_text(), progress=lines.append)
    assert "run with morl-envs 0.0.1" in lines[0]
    assert before.items() < saved.stored().items()
    assert not found.failures
    assert len(found.rows) == len(saved.table(out=SAVED))
