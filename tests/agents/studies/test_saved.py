"""A study's folder from each release opens whole."""

import shutil
from pathlib import Path

import pytest

from morl_agents import comparison
from morl_agents.studies import sources

SAVED = Path(__file__).with_name("saved")
pytestmark = pytest.mark.usefixtures("quickly")


@pytest.fixture(params=["v1", "v2", "v3"])
def saved(request, bench, monkeypatch):
    shutil.copytree(SAVED / request.param, bench.out)
    shutil.copy(bench.out / "spec.toml", bench.spec)
    monkeypatch.setattr(sources, "versions_for", lambda agent="": {"morl-envs": "9.0"})
    return SAVED / request.param


def test_tables_are_written_again_with_the_same_figures(saved, bench):
    for name in ("results.csv", "summary.csv"):
        (bench.out / name).unlink()
    comparison.write_report(bench.out)
    for name in ("results.csv", "summary.csv"):
        for old, new in zip(bench.table(name, saved), bench.table(name), strict=True):
            assert list(old) == list(new)[: len(old)]
            for column, cell in old.items():
                assert new[column] == cell or float(new[column]) == pytest.approx(float(cell))


def test_resuming_the_finished_study_repeats_nothing(saved, bench):
    before, lines = bench.stored(), []
    found = bench.compare(progress=lines.append)
    assert lines[0].startswith("0 of ")
    assert bench.stored() == before
    losses = [float(row["max_utility_loss"]) for row in bench.table(out=saved)]
    assert [row["max_utility_loss"] for row in found.rows] == pytest.approx(losses)


@pytest.mark.parametrize("saved", ["v1"], indirect=True)
def test_resuming_an_unfinished_study_mixes_no_releases_and_keeps_the_old_files(saved, bench):
    next(bench.out.glob("runs/*.json")).unlink()
    before, lines = bench.stored(), []
    found = bench.compare(progress=lines.append)
    assert "all are repeated" in lines[0]
    assert before.items() < bench.stored().items()
    assert len(bench.stored()) == len(before) + 4
    assert len(found.rows) == len(bench.table(out=saved))
