"""The page of `morl solve`, `train` and `fit`, as a browser shows it."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from morl_agents.runs import answer_book
from morl_agents.runs.files import open_findings, open_run
from morl_agents.studies.sources import importing_from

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
    assert "has all these words" in reader.text(".count")


def test_a_page_that_cannot_hold_every_state_says_so(care, show, tmp_path, monkeypatch):
    monkeypatch.setattr(answer_book, "_MOST_CHARACTERS", 1000)
    ma.write_report(copy := shutil.copytree(care, tmp_path / "copy"))
    assert f"nearest the start, of {UNREACHED + 3}" in show(copy).text(".limit")


def test_a_search_takes_words_in_any_order_and_starts_from_the_top(show, tmp_path):
    labels = [f"grade {grade}, limit {limit}k" for grade in range(1, 13) for limit in (2, 5, 25)]
    stay = np.eye(len(labels))[:, None]
    model = me.MOMDP(stay, np.ones((len(labels), 1, 2)), gamma=0.5, states=labels, actions=["hold"])
    me.save_model(model, tmp_path / "model.npz")
    ma.write_report(tmp_path)
    reader = show(tmp_path)
    search, frame = reader.page.get_by_role("searchbox"), reader.page.locator(".policy .scroll")
    for words in ("grade 2 limit 5", "Limit=5k GRADE=2", "hol limit 5 grade 2"):
        search.fill(words)
        assert [state for state, _ in reader.states()] == ["grade 2, limit 5k"]
    search.fill("")
    sort = reader.page.get_by_role("button", name="State")
    for act in (lambda: search.fill("grade"), sort.click):
        assert frame.evaluate("frame => (frame.scrollTop = 400, frame.scrollTop)") == 400
        act()
        assert frame.evaluate("frame => frame.scrollTop") == 0


def test_a_tie_is_shown_as_one(care, show):
    reader = show(care)
    for price, actions in ((9999, {"none"}), (10000, {"none", "basic"}), (40001, {"good"})):
        reader.type(price, 1)
        assert set(reader.rows(".policy")[0][1].replace("tied with", " ").split()) == actions
        assert ("tied" in reader.text(".remark")) == (len(actions) > 1)


@pytest.mark.parametrize(
    ("locale", "typed", "read"),
    [
        ("en-GB", "0,1", "0.1"),
        ("en-GB", "0,125", "0.125"),
        ("en-GB", "1.125", "1.125"),
        ("de-DE", "2e4", "20000"),
        ("de-DE", "1.125", "Type 1125, or 1.1250"),
        ("en-GB", "40,000", "Type 40000, or 40,0000"),
        ("en-GB", "1,000.5", "no separator"),
        ("en-GB", "-1", "0 or more"),
        ("en-GB", "", "Type a number"),
        ("en-GB", "0", "At least one"),
    ],
)
def test_a_weight_is_read_as_it_was_meant_or_gets_no_answer(care, show, locale, typed, read):
    reader = show(care, locale)
    reader.type(typed, 0)
    if " " not in read:
        assert reader.text(".command").endswith(f"--preference {read},0")
    else:
        assert read in reader.text(".problem")
    assert reader.page.locator(".policy").is_visible() == (" " not in read)


def test_the_weights_shown_select_their_policy_and_the_sliders_reach_each(care, show):
    reader = show(care)
    sliders = reader.page.get_by_role("slider").all()
    assert [slider.input_value() for slider in sliders] == ["500", "500"]
    reached = set()
    for position in (0, 860, 888, 1000):
        sliders[0].fill(str(position))
        reached.add(reader.policy())
    assert reached == {0, 1, 2, 3}
    table = reader.rows(".policies")
    assert [row[3] for row in table] == ["", "10,000", "40,000", "50,000"]
    for policy, *_, weights in table:
        reader.type(*weights.split(" : "))
        assert reader.policy() == int(policy)


def test_the_list_of_policies_can_be_sorted(care, show):
    reader = show(care)
    heading = reader.page.locator(".policies").get_by_role("button", name="cost (less")
    heading.click()
    heading.click()
    assert [row[0] for row in reader.rows(".policies")] == list("3210")
    reader.page.get_by_role("button", name="Policy 3", exact=True).click()
    reader.page.keyboard.press("ArrowDown")
    assert reader.returns() == list(CARE["good"])


def test_points_rows_and_sliders_work_by_keyboard(care, show):
    reader = show(care)
    page = reader.page
    page.get_by_role("button", name="Next policy").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    assert "Policy 1: qaly 1, cost 10,000" in page.evaluate("document.activeElement.textContent")
    assert reader.rows(".policy")[0] == ["ill", "basic"]
    page.locator(".policies [tabindex='0']").focus()
    page.keyboard.press("End")
    assert reader.returns() == list(CARE["best"])
    assert page.locator(".policies [aria-current]").inner_text() == "3"
    reader.type(1, 1)
    (slider := page.get_by_role("slider", name="qaly")).press("ArrowRight")
    assert reader.weights() == [1.32, 1]
    assert slider.get_attribute("aria-valuetext") == "weight 1.32"


def test_after_back_the_weights_and_the_results_agree(care, show):
    reader = show(care)
    reader.type(45000, 1)
    reader.page.goto("about:blank")
    reader.page.go_back()
    assert (reader.weights(), reader.returns()) == ([45000, 1], list(CARE["good"]))


def test_long_names_and_figures_fit_a_phone(care, customers, show):
    reader = show(care)
    assert not reader.faults_on_a_phone()
    reader.page.get_by_role("searchbox").fill("long_name")
    assert reader.rows(".policy")[0][1] == LONG_ACTION
    assert reader.page.locator(".policy .scroll").evaluate("e => e.scrollWidth <= e.clientWidth")
    assert not show(customers).faults_on_a_phone()


def test_a_page_gives_its_terms_with_their_sources(care, show):
    reader = show(care)
    for term in ("gamma 0.9 source: --gamma", "Start ill source: --start", "cost (minimised)"):
        assert term in reader.text(".terms")
    assert "4 optimal trade-offs for weighted sums" in reader.text()


def test_solving_again_removes_the_old_page(care, care_table, morl, tmp_path):
    copy = shutil.copytree(care, tmp_path / "copy")
    morl("solve", care_table, "--gamma", 0.5, "--start", "ill", "--out", copy)
    assert not (copy / "report.html").exists()


def test_a_pareto_page_tells_the_points_that_weights_miss(reported, care_table, show):
    reader = show(reported("solve", care_table, "--gamma 0.9 --minimize cost --start ill --pareto"))
    assert "5 optimal trade-offs on the Pareto front" in reader.text()
    reader.page.locator(".chart .hollow").click()
    assert reader.returns() == list(CARE["poor"])
    assert reader.rows(".policy")[0][1] == "poor"
    assert "No weights select" in reader.text(".remark")
    assert reader.text(".command").endswith("--trade-off 2")


def test_a_log_explains_its_advice_and_shows_its_plan_only_if_asked(
    customers, show, morl, tmp_path
):
    reader = show(customers)
    assert reader.text("h2") == "Advice"
    assert "“none” is an action like the others" in reader.text(".method")
    assert "optimistic" not in reader.text()
    morl("report", copy := shutil.copytree(customers, tmp_path / "copy"), "--plan")
    assert "optimistic return" in show(copy).text(".stepper")


def test_a_rule_without_states_is_a_tree_whose_names_stay_text(reported, show, tmp_path):
    rng, rows = np.random.default_rng(0), [["age", "action", "spend", "cost"]]
    for age, treated in zip(rng.integers(20, 80, 600), rng.random(600) < 0.5, strict=True):
        spend = treated * (5 if age >= 50 else -5) + rng.normal()
        rows.append([age, MARKUP if treated else "none", spend, int(treated)])
    options = "--horizon 1 --before age --objectives spend,cost --minimize cost"
    reader = show(reported("fit", write_table(tmp_path / "log.csv", rows), options))
    assert reader.text(".tree:visible").startswith("If age")
    assert set(reader.page.locator(".tree:visible .action").all_inner_texts()) == {MARKUP, "none"}
    assert not reader.faults_on_a_phone()


def test_a_log_whose_plan_is_infinite_still_shows_its_advice(reported, show, tmp_path):
    rows = [["episode", "state", "action", "next_state", "terminal", "gain"]]
    rows += [[i, "s", "ab"[i % 2], "s", 1, 1 + i % 2] for i in range(200)]
    rows.append([200, "s", "wait", "s", 0, 0.1])
    reader = show(reported("fit", write_table(tmp_path / "log.csv", rows), "--gamma 1 --plan"))
    assert reader.rows(".advised")[0][1].startswith("b so far")
    assert "is infinite" in reader.text(".notice")
    assert not reader.page.locator(".weights").is_visible()  # It has one objective.


def test_a_log_that_cannot_tell_advises_no_change(customers, show, tmp_path, monkeypatch):
    advice = open_findings(customers, open_run(customers)).result.advice
    advice |= {"status": "cannot tell", "gain": None, "interval": None}
    for decision in advice["decisions"]:
        decision["margin"] = None
    monkeypatch.setattr(answer_book, "advice_for", lambda run, w: (advice, ""))
    ma.write_report(copy := shutil.copytree(customers, tmp_path / "copy"), preferences=[[3, 7]])
    reader = show(copy)
    assert all(advised.startswith("as before") for _, advised, _ in reader.rows(".advised"))
    assert "to test: " in reader.text(".advised")
    assert not reader.page.locator(".gain:visible").count()


def test_a_weight_of_zero_still_leaves_other_preferences_to_choose(reported, show):
    log = Path(__file__).parents[3] / "examples" / "pump-log.csv"
    reader = show(reported("fit", log, "--gamma 0.9 --minimize cost --preference 1,0"))
    assert {"1 : 0", "1 : 1", "1 : 2"} <= set(reader.page.locator("option").all_inner_texts())


def test_a_continuous_run_answers_with_a_measured_row(reported, show, lab):
    with importing_from(lab):
        folder = reported("train", "lab:Signs-v0", "--agent continuous --steps 60 --gamma 0.5")
    reader, front = show(folder), open_run(folder).agent.front()
    assert "Certified" not in reader.text()
    for w in np.random.default_rng(0).random((5, 2)).round(2):
        reader.type(*w)
        assert reader.returns() == pytest.approx(front.returns[front.best(w)], rel=1e-4)
        to_play = reader.text(".remark").split("weights ")[1].removesuffix(".").split(",")
        assert np.array(to_play, float) == pytest.approx(front.weights[front.best(w)])
    assert not reader.faults_on_a_phone()


@pytest.mark.parametrize("kind", ["model", "log", "explorer"])
def test_a_run_of_the_first_release_has_a_page(kind, show, tmp_path):
    copy = shutil.copytree(SAVED / kind, tmp_path / kind)
    saved = np.loadtxt(copy / "front.csv", delimiter=",", skiprows=1, ndmin=2)
    returns, weights = np.split(saved[-1], 2)
    ma.write_report(copy, preferences=[weights], plan=True)
    assert show(copy).returns() == pytest.approx(returns, rel=1e-4)


def test_a_folder_that_holds_no_run_is_refused(tmp_path):
    with pytest.raises(ValueError, match="train"):
        ma.write_report(tmp_path)
