import shutil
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
    assert (after.scheme, after.steps) == (before.scheme, 2 * before.steps)
    assert "fit a new agent" in morl(f"{FIT} --bands hours=4 --out run --resume", 2)
    assert "hours=q4" in morl.notes


@pytest.mark.parametrize(("kind", "cure"), [("log", "fit its logs again"), ("model", "morl query")])
def test_apply_names_the_cure_for_a_run_without_advice(morl, kind, cure):
    shutil.copytree(Path(__file__).parents[1] / "saved/v1" / kind, "run")
    assert cure in morl("apply run EXAMPLES/pump-log.csv --out out.csv", 2)
    assert not Path("out.csv").exists()


def test_later_commands_keep_the_weights_of_the_run_and_spare_its_files(morl):
    morl(f"{FIT} --bands hours=10,40 --preference 3,1 --out run")
    apply, saved = "apply run EXAMPLES/customers-today.csv", Path("run/run.json").read_bytes()
    assert morl("query run --always none --json")["scores"][0]["preference"] == [3, 1]
    paying = morl(f"{apply} --willingness-to-pay 2 --out out.csv --json")
    assert paying["advice"]["preference"] == [2, 1]
    assert "did not write" in morl(f"{apply} --out run/run.json", 2)
    assert Path("run/run.json").read_bytes() == saved
    assert "ends in .csv" in morl("query run --preference 1,1 --out policy.xlsx", 2)
