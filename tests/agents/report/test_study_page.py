"""The page of a study, as a browser shows it."""

import csv
import re
import shutil
import warnings
from itertools import combinations
from pathlib import Path
from unittest import mock

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb

import morl_agents as ma
from morl_agents.report import study_figures
from morl_agents.report.figures import STYLE, Grid
from morl_agents.studies.summary import Series
from morl_agents.studies.workers import Processes
from tests.agents.studies.single_runs import in_this_process

SAVED = Path(__file__).parents[1] / "studies" / "saved"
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
[[agents]]
name = "lab:Random"
"""
ONE_SEED = """
seeds = 1
steps = 60
checkpoints = 2
[[environments]]
id = "lab:Concave-v0"
[[agents]]
name = "explorer"
pareto = true
"""
NO_MODEL = """
seeds = 2
steps = 6
checkpoints = 1
[[environments]]
id = "lab:Signs-v0"
gamma = 0.5
episodes = 5
preferences = 3
[[agents]]
name = "lab:Threshold"
[[agents]]
name = "lab:Constant"
"""


@pytest.fixture(scope="module")
def compare(lab, tmp_path_factory):
    def compare(spec):
        (lab / "spec.toml").write_text(spec, encoding="utf-8")
        with mock.patch.object(Processes, "run", in_this_process):
            return ma.compare(lab / "spec.toml", tmp_path_factory.mktemp("study")).report.parent

    return compare


@pytest.fixture(scope="module")
def study(compare):
    return compare(SPEC)


def table(folder, name):
    with (folder / name).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_page_opens_with_who_did_best(study, show):
    reader = show(study)
    assert reader.text(".verdict").startswith(f"_{MARKUP} did best at equal steps")
    assert "may be chance" in reader.text(".verdict")
    best, *_ = reader.rows(".ranking")
    assert (best[1], best[-1]) == ("0", "100%")


def test_weights_show_the_best_policy_and_each_agent_beside_the_optimum(study, show):
    reader = show(study)
    options = reader.page.eval_on_selector_all(".weights option", "all => all.map(o => o.value)")
    for option in options[::51]:
        reader.page.select_option(".weights select", option)
        w = np.array(option.split(","), float)
        returns = max([[1, 0], [0, 1], [0.6, 0.6]], key=lambda point: w @ point)
        assert reader.returns() == returns
        constant, *_, optimum = reader.rows(".agents")
        assert reader.number(constant[1]) == pytest.approx(w @ returns - w[0], abs=0.002)
        assert optimum == ["Optimal", "0", *map(str, returns)]


def test_scores_have_intervals_and_the_optimum(study, show):
    reader, random = show(study), table(study, "summary.csv")[-1]
    *_, shown, optimum = reader.rows(".summary")
    mean, low, _, high = shown[3].split()
    expected = [float(random[f"expected_utility_iqm{end}"]) for end in ("", "_low", "_high")]
    assert [float(mean), float(low), float(high)] == pytest.approx(expected, rel=1e-3)
    # The mean of max(w, 1 - w, 0.6) is 0.76, and the front has three points.
    assert (optimum[0], optimum[3], optimum[-1]) == ("Optimal front", "0.7600", "3")
    assert "gamma 0.9 source: the environment's own" in reader.text(".terms")
    assert "second source: the spec" in reader.text(".terms")


def test_the_page_and_the_summary_give_the_cost_to_reach_a_quality(study, show):
    reader, (constant, ucbvi, *_) = show(study), table(study, "summary.csv")
    assert float(ucbvi["loss_within_1"]) == pytest.approx(0.0076, rel=1e-3)
    assert (ucbvi["steps_within_1"], constant["steps_within_10"]) == ("20", "")
    assert "Within 1% mean loss ≤ 0.00760" in reader.text(".costs")
    never, soon, *_ = reader.rows(".costs")
    assert never[1] == "not reached"
    assert soon[3].startswith("20 steps")


def test_names_stay_text_and_the_page_fits_a_phone(study, show):
    reader = show(study)
    assert reader.page.title() == reader.text("h1") == MARKUP
    assert reader.text("section h2") == f"../{MARKUP}"
    assert reader.text(".weight > span") == f"{MARKUP} : second"
    assert f"_{MARKUP} ‡" in reader.text(".summary")
    assert "seed 1: RuntimeError: <b>no luck</b>" in reader.text(".failures")
    assert table(study, "results.csv")[0]["agent"] == "'=1+1"
    assert table(study, "summary.csv")[0]["agent"] == "'=1+1"
    suffixes = sorted(file.suffix for file in (study / "figures").iterdir())
    # Two grids, and a panel for each of six curves and for the fronts.
    assert suffixes == [".pdf"] * 9 + [".png"] * 2
    assert not reader.faults_on_a_phone()


def test_one_seed_has_no_intervals_and_a_pareto_method_its_whole_front(compare, show):
    reader = show(compare(ONE_SEED))
    assert "interval" not in reader.text().lower()
    assert "no weights select them" in reader.text()
    explorer, _ = reader.rows(".summary")
    assert reader.text(".summary thead").endswith("IGD ↓ Sparsity Cardinality")
    assert explorer[-3:] == ["0", "8.50", "3"]


def test_a_study_without_a_model_is_against_the_best_found(compare, show):
    reader = show(compare(NO_MODEL))
    threshold, constant, best = reader.rows(".summary")
    assert best[0] == "Best that any agent found"
    assert reader.number(constant[1]) > reader.number(threshold[1]) == 0
    assert "±" in threshold[3]
    assert "optimal" not in reader.text("section").lower()
    reader.page.select_option(".weights select", "0,1")
    assert reader.number(reader.rows(".agents")[1][1]) == pytest.approx(
        reader.returns()[1], rel=0.01
    )


def test_agents_with_fewer_seeds_are_not_said_to_have_all(compare, show):
    text = show(compare(NO_MODEL + "seeds = 1")).text()
    assert "over 1 to 2 seeds." in text
    assert "The best is in bold. ± is" in text


def test_an_unfinished_study_says_so(study, show, tmp_path):
    copy = shutil.copytree(study, tmp_path / "copy")
    shutil.rmtree(copy / "runs")
    ma.write_report(copy)
    assert "8 of 8 runs did not finish" in show(copy).text(".notice")


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_a_study_of_an_earlier_release_shows_its_agents(release, show, tmp_path):
    ma.write_report(copy := shutil.copytree(SAVED / release, tmp_path / "saved"))
    reader = show(copy)
    assert reader.rows(".agents")[0][0].endswith(table(SAVED / release, "summary.csv")[0]["agent"])
    assert "stays this low to the end" in reader.text()


@pytest.mark.parametrize("ends", [(0, 1), (-123456.7, -123456.1), (1e-9, 3e-9), (0, 2.5e11)])
def test_ticks_stay_within_their_panel(ends):
    grid = Grid(["title"])
    (axes,) = grid.axes
    axes.set(xlim=ends, ylim=ends, xlabel="across", ylabel="up")
    figure, (panel,) = grid.finished(), grid.panels
    drawn = axes.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
    frame = panel.box.transformed(figure.dpi_scale_trans)
    assert (frame.min <= drawn.min).all()
    assert (drawn.max <= frame.max).all()
    assert len({label.get_text() for label in axes.get_xticklabels()}) >= 2


@pytest.mark.parametrize(("label", "fonts"), [("evi † 1e−05", 1), ("Größe", 2)])
def test_a_panel_embeds_its_font_as_truetype_and_has_every_letter(label, fonts, tmp_path):
    plot = study_figures.Plot("", "", lambda axes: axes.set(xlabel=label), [])
    with mpl.rc_context(STYLE), warnings.catch_warnings(action="error"):
        study_figures.write_single_panel(plot, tmp_path / "panel.pdf")
    pdf = (tmp_path / "panel.pdf").read_bytes()
    assert len(re.findall(rb"/FontName /\S*STIXGeneral", pdf)) == fonts
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


def test_a_thinned_front_keeps_the_best_of_each_objective():
    points = np.random.default_rng(0).random((5000, 3))
    shown = study_figures._thinned(points)
    assert len(shown) < 400
    assert (shown.max(axis=0) == points.max(axis=0)).all()


def test_no_two_agents_look_alike():
    agents = [Series("agent", position, {}, 2) for position in range(11)]
    for first, second in combinations(agents, 2):
        assert np.linalg.norm(np.subtract(to_rgb(first.colour), to_rgb(second.colour))) > 0.25
    assert len({agent.dashes for agent in agents}) == 9
