import re
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import morl_agents as ma

FIT = (
    "fit EXAMPLES/customers.csv --columns episode=customer,step=month,terminal=churned "
    "--state plan,hours --minimize cost --gamma 0.97"
)


def test_a_raw_panel_becomes_an_applied_file_in_two_commands(morl):
    facts = morl(f"{FIT} --bands hours=10,40 --preference 1,2 --out run --json")
    advice = ma.load("run/agent.npz").recommend([1, 2])
    assert facts["advice"] == advice.to_dict()
    assert {"front", "weights", "gap", "steps", "certificate", "logged_returns"} < facts.keys()
    applied = morl("apply run EXAMPLES/customers-today.csv --out out.csv --json")
    assert (applied["advice"], applied["rows"]["no_advice"]) == (facts["advice"], 2)
    out = pd.read_csv("out.csv")
    assert len(out) == 12
    # The panel was made up so that a discount keeps light users, and is wasted on heavy ones.
    known = out[out.plan != "family"]
    assert set(known[known.hours < 10].advice_action) == {"discount"}
    assert set(known[known.hours >= 40].advice_action) == {"none"}
    assert "is an input" in morl("apply run out.csv --out out.csv", 2)


def test_fit_leads_with_the_advice_and_resumes_with_its_bands(morl):
    printed = morl(f"{FIT} --bands hours=q3 --plan --out run")
    assert printed.index("Gain over the logged behaviour") < printed.index("optimistic")
    before = ma.load("run/agent.npz")
    morl(f"{FIT} --bands hours=q3 --out run --resume")
    after = ma.load("run/agent.npz")
    assert (after.scheme, after.steps) == (before.scheme, before.steps)
    assert "fit all the files anew" in morl(f"{FIT} --bands hours=4 --out run --resume", 2)
    assert "hours=q4" in morl.notes


def test_apply_takes_an_old_fit_and_names_the_cure_for_a_model(morl):
    for kind in ("log", "model"):
        shutil.copytree(Path(__file__).parents[1] / "saved/v1" / kind, kind)
    assert "morl query" in morl("apply model EXAMPLES/pump-log.csv --out out.csv", 2)
    assert not Path("out.csv").exists()
    assert morl("apply log EXAMPLES/pump-log.csv --out out.csv --json")["rows"]["no_advice"] == 0


def test_later_commands_keep_the_weights_of_the_run_and_spare_its_files(morl):
    morl(f"{FIT} --bands hours=10,40 --preference 3,1 --out run")
    apply, saved = "apply run EXAMPLES/customers-today.csv", Path("run/run.json").read_bytes()
    assert morl("query run --always none --json")["scores"][0]["preference"] == [3, 1]
    paying = morl(f"{apply} --willingness-to-pay 2 --out out.csv --json")
    assert paying["advice"]["preference"] == [2, 1]
    assert "did not write" in morl(f"{apply} --out run/run.json", 2)
    assert Path("run/run.json").read_bytes() == saved
    assert "ends in .csv" in morl("query run --preference 1,1 --out policy.xlsx", 2)


def test_a_column_with_no_role_stops_the_fit_with_the_option_to_paste(morl, panel):
    panel.assign(complained=(panel.action == "call") * 1).to_csv("log.csv", index=False)
    fit = (
        FIT.replace("EXAMPLES/customers", "log") + " --bands hours=10,40 --objectives revenue,cost"
    )
    refusal = morl(fit, 2)
    assert "--before complained" in refusal
    assert "--after complained" in refusal
    assert morl(f"{fit} --after complained --json")["advice"]["adjusted_for"] == ["plan", "hours"]


def test_a_tree_and_a_limit_go_from_the_fit_to_the_file(morl):
    tree = FIT.replace("--state", "--before")
    printed = morl(f"{tree} --objectives revenue,cost --out run")
    assert re.search(r"if hours < \d+: discount\n  otherwise: none", printed)
    assert "optimistic" not in printed
    apply = "apply run EXAMPLES/customers-today.csv --out out.csv"
    advice = morl(f"{apply} --maximize revenue --at-most cost=1 --json")["advice"]
    assert advice["goal"] == {"maximize": "revenue", "at_least": {}, "at_most": {"cost": 1}}
    lower, upper = advice["return_intervals"][1]
    assert lower <= 1 < upper < 3  # The logged behaviour costs 23.
    assert "only one of" in morl(f"{apply} --maximize revenue --preference 1,1", 2)
    assert "no rule" in morl(f"{apply} --maximize revenue --at-least revenue=9999", 2)


BANDED = f"{FIT} --bands hours=10,40".replace("EXAMPLES/customers.csv", "{}")


@pytest.fixture
def panel():
    return pd.read_csv(Path(__file__).parents[3] / "examples/customers.csv")


def answer(facts):
    return pytest.approx([facts["steps"], facts["advice"]["gain"], *facts["logged_returns"]])


def test_a_panel_that_leaves_a_role_open_is_refused(morl, panel):
    fit = BANDED.format("EXAMPLES/customers.csv")
    assert "churned" in morl(re.sub(r"--columns \S+", "", fit), 2)
    assert "--objectives" in morl(fit.replace("plan,hours", "plan").split(" --bands")[0], 2)
    panel.drop(columns="churned").to_csv("dropped.csv", index=False)
    panel.assign(churned="").to_csv("empty.csv", index=False)
    without = BANDED.format("dropped.csv").replace(",terminal=churned", "")
    assert "--dropouts" in morl(without, 2)
    assert "--dropouts" in morl(BANDED.format("empty.csv"), 2)
    revenue, _ = morl(f"{without} --dropouts ended --json")["logged_returns"]
    assert revenue == pytest.approx(273, rel=0.03)


def test_files_that_split_or_repeat_a_panel_give_what_one_file_does(morl, panel):
    whole = morl(BANDED.format("EXAMPLES/customers.csv") + " --json")
    expected = [whole["steps"], whole["advice"]["gain"], *whole["logged_returns"]]
    months, names = sorted(set(panel.month)), []
    for top in range(0, len(months), 3):
        names.append(f"quarter{top}.csv")
        panel[panel.month.isin(months[top : top + 3])].to_csv(names[-1], index=False)
    assert answer(morl(BANDED.format(" ".join(names)) + " --json")) == expected

    morl(BANDED.format(" ".join(names[:-1])) + " --out run")
    assert answer(morl(f"fit {names[-1]} --resume --out run --json")) == expected
    assert answer(morl("fit EXAMPLES/customers.csv --resume --out run --json")) == expected
    with zipfile.ZipFile("run/agent.npz") as saved:
        assert not any(b"C1013" in saved.read(name) for name in saved.namelist())


def test_a_second_file_that_disagrees_is_refused(morl, panel):
    others = panel.assign(customer="new" + panel.customer)
    panel.assign(revenue=panel.revenue + 1).to_csv("revised.csv", index=False)
    others.replace("call", "Call").to_csv("capitals.csv", index=False)
    panel.rename(columns={"cost": "cost (EUR)"}).to_csv("euros.csv", index=False)
    others.rename(columns={"cost": "cost (cents)"}).to_csv("cents.csv", index=False)
    assert "revenue" in morl(BANDED.format("EXAMPLES/customers.csv revised.csv"), 2)
    assert "'Call'" in morl(BANDED.format("EXAMPLES/customers.csv capitals.csv"), 2)
    assert "cents" in morl(BANDED.format("euros.csv cents.csv"), 2)


def test_the_applied_file_follows_the_verdict(morl, panel):
    panel[panel.customer.isin(sorted(set(panel.customer))[:100])].to_csv("few.csv", index=False)
    assert morl(BANDED.format("few.csv") + " --out run --json")["advice"]["status"] == "unconfirmed"
    apply = "apply run EXAMPLES/customers-today.csv --out out.csv"
    assert "--unconfirmed" in morl(apply)
    out = pd.read_csv("out.csv")
    assert out.advice_action.isna().all()
    assert not out.advice_reason.str.startswith("change").any()
    morl(f"{apply} --unconfirmed")
    changed = pd.read_csv("out.csv").dropna(subset="advice_action")
    assert set(changed.advice_reason.str.split().str[0]) == {"unconfirmed"}
