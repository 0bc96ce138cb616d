"""A study's folder from the first release opens whole."""

import json
import shutil
from pathlib import Path

import pytest

from morl_agents.experiments import plan
from morl_agents.report.page import write_report

SAVED = Path(__file__).with_name("saved") / "v1"


@pytest.fixture
def saved(bench, monkeypatch):
    """A copy of the folder, with the package versions that its runs are stored under."""
    shutil.copytree(SAVED, bench.out)
    versions = json.loads((SAVED / "versions.json").read_text())
    del versions["python"]
    monkeypatch.setattr(plan, "versions_for", lambda agent: versions)
    return bench


def test_report_and_tables_are_written_again_with_the_same_figures(saved):
    for name in ("results.csv", "summary.csv"):
        (saved.out / name).unlink()
    assert "Saved by the first release" in write_report(saved.out).read_text("utf-8")
    for name in ("results.csv", "summary.csv"):
        for old, new in zip(saved.table(name, SAVED), saved.table(name), strict=True):
            assert list(old.items()) == list(new.items())[: len(old)]


def test_resuming_keeps_every_run_and_adds_the_new_seed(saved):
    before = saved.stored()
    found = saved.compare((SAVED / "spec.toml").read_text().replace("seeds = 2", "seeds = 3"))
    assert before.items() < saved.stored().items()
    assert len(saved.stored()) == len(before) + 2
    kept = [str(row["max_utility_loss"]) for row in found.rows if row["seed"] < 2]
    assert kept == [row["max_utility_loss"] for row in saved.table(out=SAVED)]
