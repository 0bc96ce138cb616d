"""The report, as a browser shows it."""

import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import morl_envs as me
from morl_agents.report.page import write_report
from morl_agents.report.problem import describe_front
from morl_agents.report.summary import estimate

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"> $\\frac{$ {{7*7}} 日本"
SPEC = f"""
title = '''{MARKUP}'''
seeds = 2
steps = 40
checkpoints = 2
[[environments]]
id = "lab:Fork-v0"
label = '''../{MARKUP}'''
objectives = ['''{MARKUP}''', "second"]
actions = ["left", "right", '''{MARKUP}''']
[[agents]]
name = "lab:Constant"
label = "=1+1"
[[agents]]
name = "ucbvi"
known_rewards = true
label = '''_{MARKUP}'''
[[agents]]
name = "lab:Fails"
"""


@pytest.fixture(scope="module")
def study(shared_bench):
    shared_bench.compare(SPEC)
    return shared_bench


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a copy of a report, alone and offline. It may ask for nothing and raise nothing."""
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    alone = tmp_path / "alone.html"
    allowed = ("data:", alone.as_uri())
    page.on("request", lambda sent: sent.url.startswith(allowed) or trouble.append(sent.url))

    def show(report):
        shutil.copy(report, alone)
        page.goto(alone.as_uri())
        return page

    yield show
    page.close()
    assert not trouble


def slide(page, *positions):
    for slider, position in zip(page.get_by_role("slider").all(), positions, strict=True):
        slider.fill(str(position))
    cells = page.locator(".returns td").all_inner_texts()
    return [float(cell.replace("−", "-").replace(",", "")) for cell in cells]


def test_sliders_show_the_best_policy_and_its_return(study, show):
    page = show(study.out / "report.html")
    for positions, shown, action, constant_loses in [
        ((1000, 0), [1, 0, 1], "left", 0),
        ((100, 400), [0, 1, 0.8], "right", 0.6),
        ((500, 500), [0.6, 0.6, 0.6], MARKUP, 0.1),
        ((0, 0), [0.6, 0.6, 0.6], MARKUP, 0.1),
    ]:
        assert slide(page, *positions) == shown
        assert page.locator(".policy td").all_inner_texts() == [action]
        loss = page.locator(".agents tbody tr").first.locator("td").last.inner_text()
        assert float(loss) == pytest.approx(constant_loses, abs=0.005)
    page.locator(".chart circle").first.click()
    assert page.locator(".policy td").all_inner_texts() == ["right"]


def test_names_stay_text_and_every_figure_shows(study, show):
    page = show(study.out / "report.html")
    assert page.title() == page.inner_text("h1") == MARKUP
    assert page.inner_text("section h2") == f"../{MARKUP}"
    assert page.inner_text(".sliders span") == MARKUP
    assert f"_{MARKUP} ‡" in page.inner_text(".summary")
    assert "seed 1: RuntimeError: <b>no luck</b>" in page.inner_text(".failures")
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) == 2
    assert all(widths)
    assert study.table()[0]["agent"] == study.table("summary.csv")[0]["agent"] == "'=1+1"
    assert sorted(file.suffix for file in (study.out / "figures").iterdir()) == [
        *[".pdf"] * 2,
        *[".png"] * 2,
    ]


def test_report_of_an_unfinished_study_says_so(study, tmp_path):
    copy = shutil.copytree(study.out, tmp_path / "copy")
    shutil.rmtree(copy / "runs")
    assert "6 of 6 runs did not finish" in write_report(copy).read_text("utf-8")


def test_report_of_a_trained_agent(show, tmp_path):
    from morl_agents.cli import app

    out = str(tmp_path / "trained")
    for words in (
        ["train", "deep-sea-treasure-v0", "--gamma", "0.99", "--samples", "1", "--out", out],
        ["report", out],
    ):
        assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    page = show(tmp_path / "trained" / "report.html")
    assert slide(page, 1000, 0)[-1] == pytest.approx(19.777977, abs=1e-3)
    assert slide(page, 100, 900) == pytest.approx([0.7, -1, -0.83])
    assert "estimates" in page.inner_text(".notice")


def test_folder_that_holds_no_run_is_refused(tmp_path):
    with pytest.raises((ValueError, OSError), match="train"):
        write_report(tmp_path)


def test_policy_is_listed_in_the_order_that_it_reaches_states():
    model = me.MOMDP.from_outcomes(
        ["a", "a", "b", "c", "unreached"], ["go", "go", "go", "go", "go"],
        ["b", "c", "a", "c", "a"], [0.1, 0.9, 1, 1, 1], np.ones((5, 1)), initial="a", gamma=0.5,
    )  # fmt: skip
    described = describe_front(model, me.coverage_set(model))
    [policy] = described["policies"]
    listed = [(step, described["states"][state]) for step, state, _ in policy["rows"]]
    assert listed == [(0, "a"), (1, "c"), (1, "b")]


def test_bootstrap_interval_approaches_the_normal_one():
    sample = np.random.default_rng(0).normal(5, 2, 400)
    half = 1.96 * sample.std() / 20
    assert estimate(sample) == pytest.approx(sample.mean() + np.array([0, -half, half]), abs=0.02)
    assert estimate([3.0]) == (3, 3, 3)
