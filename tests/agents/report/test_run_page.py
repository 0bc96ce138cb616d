"""The page of `morl solve`, `train` and `fit`, as a browser shows it."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from morl_agents.report import packing
from morl_agents.report.old_run import open_run
from morl_agents.studies.lookup import importing_from

EXAMPLES = Path(__file__).parents[3] / "examples"
SAVED = Path(__file__).parents[1] / "saved" / "v1"
MARKUP = "</script><img/src=x/onerror=alert(1)>{{7*7}}"
LONG_STATE, LONG_ACTION = "a_state_with_a_long_name_" * 5, "an_action_with_a_long_name_" * 4
UNREACHED = 320
# The objectives' scales are far apart. No weights select "poor", and the prices at which the
# others take over are 10,000, 40,000 and 50,000.
CARE = {"none": (0, 0), "basic": (1, 1e4), "poor": (1.5, 3.5e4), "good": (2, 5e4), "best": (3, 1e5)}


def write_table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.fixture(scope="module")
def care_table(tmp_path_factory):
    rows = [["state", "action", "next_state", "probability", "terminal", "qaly", "cost"]]
    rows += [["ill", action, "end", 1, 1, *returns] for action, returns in CARE.items()]
    rows += [[f"ward {i}", "none" if i else "basic", "end", 1, 1, 0, 0] for i in range(UNREACHED)]
    rows += [[LONG_STATE, LONG_ACTION, "end", 1, 1, 0, 0], [MARKUP, MARKUP, "end", 1, 1, 0, 0]]
    return write_table(tmp_path_factory.mktemp("table") / "care.csv", rows)


@pytest.fixture(scope="module")
def care(reported, care_table):
    return reported("solve", care_table, "--gamma 0.9 --minimize cost --start ill")


@pytest.fixture(scope="module")
def customers(reported):
    options = "--columns episode=customer,step=month,terminal=churned --state plan,hours"
    options += " --bands hours=10,40 --minimize cost --gamma 0.97"
    return reported("fit", EXAMPLES / "customers.csv", options)


def test_any_state_can_be_found_and_the_list_sorted(care, show):
    reader = show(care)
    page, search = reader.page, reader.page.get_by_role("searchbox")
    assert reader.rows(".policy")[0] == ["ill", "none"]
    while page.get_by_text("Show more").is_visible():
        page.get_by_text("Show more").click()
    assert len(reader.rows(".policy")) == UNREACHED + 3
    search.fill("Ward 319")
    assert reader.rows(".policy") == [["ward 319 never reached", "none"]]
    search.fill("onerror")
    assert reader.rows(".policy") == [[f"{MARKUP} never reached", MARKUP]]
    search.fill("ward")
    for first in ([0, 1, 2], [319, 318, 317]):
        page.get_by_role("button", name="State").click()
        assert [int(state.split()[1]) for state, _ in reader.rows(".policy")[:3]] == first
    search.fill("nowhere")
    assert "Nothing found" in reader.text(".count")


def test_a_page_that_cannot_hold_every_state_says_so(care, show, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "MOST_CHARACTERS", 1000)
    ma.write_report(copy := shutil.copytree(care, tmp_path / "copy"))
    assert f"nearest the start, of {UNREACHED + 3}" in show(copy).text(".limit")


def test_a_typed_preference_selects_what_query_does_also_at_ties(care, show, morl):
    reader = show(care)
    for weights in ("9999,1", "10000,1", "40000,1", "40001,1", "0,1", "1,2.1e-5"):
        reader.type(*weights.split(","))
        answer = json.loads(morl("query", care, "--preference", weights, "--json"))
        assert reader.returns() == answer["returns"], weights
        assert ("tie" in reader.text(".remark")) == weights.endswith("0000,1")
    reader.type(-1, 1)
    assert "0 or more" in reader.text(".problem")


def test_a_tie_goes_neither_to_the_first_policy_nor_to_the_last(show, tmp_path):
    model = me.MOMDP(np.ones((1, 3, 1)), [[[3, 3], [0, 4], [4, 0]]], gamma=0)
    me.save_model(model, tmp_path / "model.npz")
    ma.write_report(tmp_path)
    reader = show(tmp_path)
    for w in ([1, 3], [3, 1]):
        reader.type(*w)
        assert reader.returns() == me.solve(model, w).returns.tolist() == [3, 3]


def test_the_weights_shown_select_their_policy_and_the_sliders_reach_each(care, show):
    reader = show(care)
    table = reader.rows(".summary")
    assert [row[3] for row in table] == ["", "10,000", "40,000", "50,000"]
    for policy, *_, weights in table:
        reader.type(*weights.split(","))
        assert reader.policy() == int(policy)
    reader.type(1e5, 1)
    reached = set()
    for position in (0, 250, 450, 1000):
        reader.page.get_by_role("slider").first.fill(str(position))
        reached.add(reader.policy())
    assert reached == {0, 1, 2, 3}


def test_points_rows_and_sliders_work_by_keyboard(care, show):
    reader = show(care)
    page = reader.page
    page.get_by_role("button", name="Next policy").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    assert "Policy 1: qaly 1, cost 10,000" in page.evaluate("document.activeElement.textContent")
    assert reader.rows(".policy")[0] == ["ill", "basic"]
    page.locator(".summary [tabindex='0']").focus()
    page.keyboard.press("End")
    assert reader.returns() == list(CARE["best"])
    assert page.locator(".summary [aria-current]").inner_text() == "3"
    reader.type(40000, 1)
    (slider := page.get_by_role("slider", name="qaly")).press("ArrowRight")
    assert reader.weights() == [41000, 1]
    assert slider.get_attribute("aria-valuetext") == "weight 41000"


def test_after_back_the_weights_and_the_results_agree(care, show):
    reader = show(care)
    reader.type(45000, 1)
    reader.page.goto("about:blank")
    reader.page.go_back()
    assert (reader.weights(), reader.returns()) == ([45000, 1], list(CARE["good"]))
    assert reader.page.get_by_role("slider").first.input_value() == "450"


def test_long_names_and_figures_fit_a_phone(care, customers, show):
    reader = show(care)
    assert not reader.faults_on_a_phone()
    reader.page.get_by_role("searchbox").fill("long_name")
    assert reader.rows(".policy")[0][1] == LONG_ACTION
    assert reader.page.locator(".policy .scroll").evaluate("e => e.scrollWidth <= e.clientWidth")
    assert not show(customers).faults_on_a_phone()


def test_a_page_gives_its_terms_with_their_sources(care, show):
    reader = show(care)
    for term in ("gamma 0.9 source: --gamma", "Start ill source: the start", "cost (minimised)"):
        assert term in reader.text(".terms")
    assert "4 policies for weighted sums" in reader.text()


def test_solving_again_removes_the_old_page(care, care_table, morl, tmp_path):
    copy = shutil.copytree(care, tmp_path / "copy")
    morl("solve", care_table, "--gamma", 0.5, "--start", "ill", "--out", copy)
    assert not (copy / "report.html").exists()


def test_a_pareto_page_tells_the_points_that_weights_miss(reported, care_table, show):
    reader = show(reported("solve", care_table, "--gamma 0.9 --minimize cost --start ill --pareto"))
    assert "5 policies, and weights can select 4" in reader.text()
    reader.page.locator(".chart .hollow").click()
    assert reader.returns() == list(CARE["poor"])
    assert reader.rows(".policy")[0][1] == "poor"
    assert "No weights select" in reader.text(".remark")
    assert reader.text(".command").endswith("--trade-off 2")


def test_a_log_leads_with_its_gain_its_interval_and_its_counts(customers, show):
    reader, advice = show(customers), open_run(customers).log.recommend([1, 1])
    assert reader.text("h2") == "Advice"
    shown = [float(text) for text in re.findall(r"\d+\.\d+", reader.text(".gain"))[:3]]
    assert shown == pytest.approx([advice.gain, *advice.interval], rel=1e-3)
    for row, decision in zip(reader.rows(".advised"), advice.decisions, strict=True):
        assert (row[0], reader.number(row[2])) == (decision.state, decision.count)
        assert row[1].startswith(decision.action if decision.changed else "keep as logged")
    assert "optimistic return" in reader.text(".stepper")


def test_a_log_whose_plan_is_infinite_still_shows_its_advice(reported, show, tmp_path):
    rows = [["episode", "state", "action", "next_state", "terminal", "gain"]]
    rows += [[i, "s", "ab"[i % 2], "s", 1, 1 + i % 2] for i in range(200)]
    rows.append([200, "s", "wait", "s", 0, 0.1])
    reader = show(reported("fit", write_table(tmp_path / "log.csv", rows), "--gamma 1"))
    assert reader.rows(".advised")[0][1].startswith("b logged")
    assert "is infinite" in reader.text(".notice")


def test_sliders_show_a_certified_loss_and_the_estimate_is_labelled(show, tmp_path):
    rng = np.random.default_rng(1)
    model = me.MOMDP(rng.dirichlet(np.ones(3), (3, 2)), rng.random((3, 2, 2)), gamma=0.7)
    agent = ma.ModelBasedEVI(me.TabularEnv(model), seed=0).learn(samples=300)
    agent.save(tmp_path / "agent.npz")
    ma.write_report(tmp_path)
    reader, certificate = show(tmp_path), agent.certificate()

    def bound_at(w):
        reader.type(*w)
        return float(re.match(r"Certified loss: (?:at most )?([\d.]+)", reader.text(".bound"))[1])

    preferences = [(0.5, 0.5), (1, 0), (0, 1), (0.13, 0.87), (0.71, 0.29)]
    proven = np.array([certificate.loss(w) for w in preferences])
    shown = np.array([bound_at(w) for w in preferences])
    assert proven.max() > 0
    assert (shown >= 0.98 * proven).all()
    assert shown == pytest.approx(proven, abs=0.1 * proven.max())
    quality = reader.text(".quality")
    assert reader.number(quality.split("gap: ")[1]) == pytest.approx(certificate.gap, rel=1e-3)
    assert re.search(r"Estimated loss: \S+ .* an estimate, not a bound", quality)


def test_a_continuous_run_shows_played_returns_beside_its_estimates(reported, show, lab):
    with importing_from(lab):
        folder = reported("train", "lab:Signs-v0", "--agent continuous --steps 60 --gamma 0.5")
    reader, played = show(folder), open_run(folder).notes.played
    assert "estimates" in reader.text(".notice")
    assert "Certified" not in reader.text()
    reader.page.get_by_role("button", name="Policy 0", exact=True).click()
    shown = [reader.number(cell.split("played:")[1]) for _, cell in reader.rows(".returns")[:2]]
    assert shown == pytest.approx(played[0], rel=1e-4)


@pytest.mark.parametrize("kind", ["model", "log", "explorer"])
def test_a_run_of_the_first_release_has_a_page(kind, show, tmp_path):
    ma.write_report(copy := shutil.copytree(SAVED / kind, tmp_path / kind))
    reader = show(copy)
    saved = np.loadtxt(copy / "front.csv", delimiter=",", skiprows=1, ndmin=2)
    returns, weights = np.split(saved[-1], 2)
    reader.type(*weights)
    assert reader.returns() == pytest.approx(returns, rel=1e-4)


def test_a_folder_that_holds_no_run_is_refused(tmp_path):
    with pytest.raises(ValueError, match="train"):
        ma.write_report(tmp_path)
