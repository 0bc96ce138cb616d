"""The examples in the README and the docs run as they are written."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from morl_agents.cli import main

ROOT = Path(__file__).parents[1]
# These pages' examples train baselines or need a peer's data; their own tests and scripts run them.
COSTLY = ("comparisons.md", "icu-sepsis.md", "performance.md")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(
        r"^```(python|sh|bash)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.name not in COSTLY and blocks(p)], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names, ran = {}, 0
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            ran += 1
            continue
        for line in code.replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            if words[:1] in (["morl"], ["scripts/morl"]):
                assert main(words[1:]) == 0, line
                ran += 1
    assert ran


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_training_example(capsys):
    runpy.run_path(str(ROOT / "scripts/train_example.py"))
    assert capsys.readouterr().out.count(": 10 trade-offs") == 2
