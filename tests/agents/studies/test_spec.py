"""A mistake in a spec is named, in one line, before anything runs."""

import re
import sys
from itertools import pairwise

import pytest

from morl_agents.studies.spec import geometric_steps, read_spec

pytestmark = pytest.mark.usefixtures("quickly")

FORK = 'id = "lab:Fork-v0"'
CONSTANT = 'name = "lab:Constant"'


def spec(top="steps = 10", environment=FORK, agent=CONSTANT):
    return f"{top}\n[[environments]]\n{environment}\n[[agents]]\n{agent}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = = 3", "not TOML in UTF-8.*line 1"),
        ("steps = 3", r"one or more \[\[environments\]\]"),
        (spec(top=""), "steps is missing"),
        (spec(top="step = 10"), "no key 'step'; did you mean 'steps'"),
        (spec(top="steps = -1"), r"`int` >= 1 - at `\$.steps`"),
        (spec(top='steps = "many"'), r"got `str` - at `\$.steps`"),
        (spec(top="steps = 9\nseeds = [1, 1]"), "distinct"),
        (spec(top="steps = 9\nseeds = 1e12"), "past the limit"),
        (spec(top="steps = 9\ncheckpoints = []"), "checkpoints"),
        (spec(top="steps = 9\ncpu_limit = 0"), "> 0.0 .*cpu_limit"),
        (spec(environment="gamma = 0.9"), "environment 1 has no id"),
        (spec(environment=FORK + "\ngamma = 1.5"), r"environment 1 \(lab:Fork-v0\): .*gamma"),
        (spec(environment=FORK + "\nreference = [0]"), "reference has 1 entries; give 2"),
        (spec(environment=FORK + "\n[[environments]]\n" + FORK), "its own label"),
        (spec(environment='id = "deep-sea-tresure-v0"'), "deep-sea-treasure"),
        (spec(environment='id = "morl_envs/RiverSwim-v0"\narguments = {size = 3}'), "'size'"),
        (spec(environment='id = "water-reservoir-v0"'), "bound them"),
        (spec(environment=FORK + "\nhorizon = 2.5"), "whole number or inf"),
        (spec(environment='id = "lab:Dial-v0"', agent='name = "random"'), "continuous"),
        (spec(top="steps = 9\nkeep_agents = true"), r"no save\(path\)"),
        (spec(agent=CONSTANT + "\nsteps = {Spoon = 3}"), "no environment 'Spoon'"),
        ('benchmark = "finit"', "did you mean 'finite'"),
        (spec(top='benchmark = "finite"'), "fixes the environments"),
        ('benchmark = "finite"\nsteps = 5', r"give steps under \[\[agents"),
        (spec(environment='id = "lab:Endless-v0"\ngamma = 1'), "give a horizon"),
        (spec(environment='id = "lab:Alternating-v0"\nhorizon = 3'), "end after 2 steps"),
        (spec(environment='id = "lab:Limited-v0"\nhorizon = 3'), "end after 2 steps"),
        (spec(environment=FORK + '\nscore_on = "episode"'), "did you mean 'episodes'"),
        (spec(environment=FORK + "\npreferences = 3"), "is for score_on"),
        (spec(environment='id = "lab:Signs-v0"\npreferences = [[1, 0, 0]]'), "preference"),
        (spec(environment='id = "lab:Signs-v0"', agent='name = "ucbvi"'), "continuous"),
        (spec(environment=FORK + "\nreference = [0, nan]"), r"reference\[1\]"),
        (spec(top="steps = 9\nsearch = {seed = 2}"), "search .*did you mean 'seeds'"),
        (spec(agent=CONSTANT + "\nsearch = [{acton = 1}]"), "did you mean 'action'"),
        (spec(agent=CONSTANT + "\nsearch = {action = [1, 2]}"), "`array.*search"),
        (spec(agent=CONSTANT + "\npareto = true"), "remove pareto"),
        (spec(agent='name = "lab:Only"\nsettings = {acton = 1}'), "did you mean 'action'"),
        (spec(environment=FORK + "\ngamma = 0.5", agent='name = "lab:Narrow"'), r"add \*\*options"),
        (spec(agent='name = "explorre"'), "did you mean 'explorer'"),
        (spec(agent='name = "absent:Agent"'), "absent cannot be imported"),
        (spec(agent='name = "lab:Konstant"'), "did you mean 'Constant'"),
        (spec(agent='name = "lab:fork"'), "a class with learn"),
        (spec(agent='name = "lab:Waits"'), "missing a required argument: 'gate'"),
        (spec(agent=CONSTANT + "\naction = 1"), "go in settings"),
        (spec(agent=CONSTANT + "\ncheckpoints = 1"), "move it above"),
        (spec(agent=CONSTANT + "\nsettings = {acton = 1}"), "did you mean 'action'"),
        (spec(agent=CONSTANT + '\nenvironments = ["Spoon"]'), "no environment 'Spoon'"),
        (spec(agent=CONSTANT + "\nknown_rewards = true"), "cannot use known rewards"),
        (spec(agent='name = "ucbvi"\nsettings = {gamma = 0.5}'), "made by the comparison"),
        (spec(agent='name = "ucbvi"\nsettings = {bonus = "huge"}'), "ucbvi on lab:Fork-v0.*bonus"),
    ],
)
def test_mistake_is_named_before_anything_is_written(bench, text, message):
    with pytest.raises((ValueError, TypeError, ImportError), match=message) as caught:
        bench.compare(text)
    assert "\n" not in str(caught.value)
    assert not bench.out.exists()


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("sb3/ppo", "stable_baselines3", "sb3"),
        ("morl-baselines/pql", "morl_baselines.multi_policy.pareto_q_learning.pql", "baselines"),
    ],
)
def test_missing_library_names_its_install_command(bench, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=re.escape(f'pip install "morl-envs[{extra}]"')):
        bench.compare(spec(agent=f'name = "{name}"'))


def test_other_files_called_results_are_not_overwritten(bench):
    bench.out.mkdir()
    (bench.out / "results.csv").write_text("mine")
    with pytest.raises(ValueError, match="did not write"):
        bench.compare(spec())
    assert (bench.out / "results.csv").read_text() == "mine"


def test_smaller_budget_keeps_the_shared_checkpoints(bench):
    bench.write(spec(top="steps = 100\ncheckpoints = 4", agent=CONSTANT + "\nsteps = 60"))
    study, _ = read_spec(bench.spec)
    assert study.budgets_for(study.environments[0], study.agents[0], False) == [60]
    assert study.checkpoints_for(study.environments[0], 60) == [25, 50, 60]


@pytest.mark.parametrize("steps", [1, 99, 101, 2999, 20_000, 10**9])
def test_default_checkpoints_are_at_most_1_3_apart(steps):
    marks = geometric_steps(100, steps)
    assert (marks[0], marks[-1]) == (min(100, steps), steps)
    assert all(1 < b / a <= 1.3 for a, b in pairwise(marks))


def test_an_agent_with_a_schedule_gets_smaller_budgets_unless_the_spec_lists_them(bench):
    bench.write(spec(top="steps = 60000") + '[[agents]]\nname = "psrl"\nbudgets = [7, 70000]')
    study, _ = read_spec(bench.spec)
    [entry], (unlisted, listed) = study.environments, study.agents
    assert study.budgets_for(entry, unlisted, scheduled=True) == [60_000, 20_000, 6_300]
    assert study.budgets_for(entry, listed, scheduled=True) == [60_000, 7]


def test_a_second_spec_never_replaces_the_users_first(bench):
    bench.compare(first := spec(), out=bench.folder)
    bench.spec = bench.folder / "second.toml"
    with pytest.raises(ValueError, match=r"would replace .*spec\.toml"):
        bench.compare(spec(top="steps = 11"), out=bench.folder)
    assert (bench.folder / "spec.toml").read_text() == first


def test_the_studys_copy_of_its_spec_is_replaced_unless_the_user_has_edited_it(bench):
    bench.compare(spec())
    bench.compare(second := spec(top="steps = 11"))
    copy = bench.out / "spec.toml"
    assert copy.read_text() == second
    copy.write_text(second + "# my notes")
    with pytest.raises(ValueError, match=r"would replace .*spec\.toml"):
        bench.compare(spec())
