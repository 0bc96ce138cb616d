"""The examples in the README and the docs run as they are written."""

import dataclasses
import inspect
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import morl_agents
import morl_envs
from morl_agents.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(
        r"^```(python|sh|bash)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names, ran = {"__name__": "__main__"}, 0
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


def public_callables():
    for package in (morl_envs, morl_agents):
        for name in package.__all__:
            yield name, (item := getattr(package, name))
            for member in vars(item) if isinstance(item, type) else ():
                inherited = any(hasattr(base, member) for base in item.__mro__[1:])
                if not (member.startswith("_") or inherited) and callable(getattr(item, member)):
                    yield f"{name}.{member}", getattr(item, member)


def test_every_public_callable_documents_its_arguments():
    missing = {}
    for name, item in public_callables():
        text = inspect.getdoc(item) or ""
        if isinstance(item, type) and not inspect.isfunction(vars(item).get("__init__")):
            arguments = []  # An error, or a record whose fields are documented where they stand.
        elif dataclasses.is_dataclass(item):
            arguments = []
        else:
            arguments = [p for p in inspect.signature(item).parameters if p != "self"]
        if unlisted := [a for a in arguments if not re.search(rf"\b{a}\b", text)] or not text:
            missing[name] = unlisted
    assert missing == {}
