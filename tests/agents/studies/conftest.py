import csv
import shutil
from pathlib import Path

import pytest

from morl_agents import comparison
from morl_agents.comparison import compare
from morl_agents.studies import summary, tables, workers
from morl_agents.studies.folder import StudyFolder
from tests.agents.studies.single_runs import in_this_process


class Workbench:
    """A folder with a spec and, beside it, a user's own module."""

    def __init__(self, folder):
        self.folder, self.spec, self.out = folder, folder / "spec.toml", folder / "out"
        shutil.copy(Path(__file__).with_name("lab.py"), folder)

    def write(self, text):
        self.spec.write_text(text, encoding="utf-8")

    def compare(self, text=None, **options):
        if text is not None:
            self.write(text)
        return compare(self.spec, options.pop("out", self.out), **options)

    def table(self, name="results.csv", out=None):
        with ((out or self.out) / name).open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def stored(self):
        """When each run's file was written."""
        return {file.name: file.stat().st_mtime_ns for file in self.out.glob("runs/*.json")}


@pytest.fixture
def bench(tmp_path):
    return Workbench(tmp_path)


@pytest.fixture(scope="module")
def shared_bench(tmp_path_factory):
    return Workbench(tmp_path_factory.mktemp("study"))


@pytest.fixture
def quickly(monkeypatch):
    """Jobs stay in this process and nothing is drawn. Other tests cover workers and reports."""

    def write_tables(path):
        folder = StudyFolder(path)
        results = folder.results()
        groups = {label: summary.series_of(results, label) for label in results.environments}
        tables.write_tables(folder, results, groups, summary.Ranking(results, groups))

    monkeypatch.setattr(workers.Processes, "run", in_this_process)
    monkeypatch.setattr(comparison, "write_report", write_tables)
