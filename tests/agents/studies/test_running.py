"""Studies from end to end: workers, resuming, failures and changed specs."""

import json
import os
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest

import morl_envs as me
from morl_agents import comparison
from morl_agents.studies.folder import StudyFolder

SPEC = """
seeds = 3
steps = 60
checkpoints = 2
[[environments]]
id = "lab:Fork-v0"
[[agents]]
name = "lab:Random"
"""
WITH_LEARNER = SPEC + '[[agents]]\nname = "psrl"\n'


def scores(rows):
    return [{name: cell for name, cell in row.items() if name != "cpu_seconds"} for row in rows]


def command(bench, *options):
    start = "from morl_agents.cli import main; raise SystemExit(main())"
    return [sys.executable, "-c", start, "compare", bench.spec, "--out", bench.out, *options]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def one_worker(shared_bench):
    shared_bench.compare(WITH_LEARNER)
    return shared_bench


def test_folder_holds_results_spec_and_versions(one_worker):
    rows = one_worker.table()
    assert [(row["agent"], row["seed"], row["steps"]) for row in rows] == [
        (agent, seed, steps)
        for agent in ("lab:Random", "psrl")
        for seed in "012"
        for steps in ("30", "60")
    ]
    assert {row["scored_on"] for row in rows} == {"true model"}
    assert all(bool(row["regret"]) == (row["agent"] == "psrl") for row in rows)
    assert len({row["expected_utility"] for row in rows}) > 2
    assert (one_worker.out / "spec.toml").read_text() == WITH_LEARNER
    assert "gymnasium" in json.loads((one_worker.out / "versions.json").read_text())


def test_two_workers_give_the_results_of_one(one_worker, bench, monkeypatch):
    monkeypatch.setattr(comparison, "write_report", lambda folder: None)
    assert scores(bench.compare(WITH_LEARNER, jobs=2).rows) == scores(one_worker.compare().rows)


@pytest.fixture
def cluster(tmp_path_factory):
    """A client of a scheduler and two workers: processes on loopback, in a folder of their own."""
    distributed = pytest.importorskip("distributed")
    folder, started = tmp_path_factory.mktemp("cluster"), []
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    shared += ["--scheduler-file", str(folder / "scheduler.json")]
    worker = ["worker", "--no-nanny", "--nthreads", "2"]
    try:
        for words in (["scheduler", "--port", "0"], worker, worker):
            started.append(
                subprocess.Popen(
                    [sys.executable, "-m", "dask", *words, *shared],
                    cwd=folder,
                    env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)},
                )
            )
        wait_until((folder / "scheduler.json").exists)
        with distributed.Client(scheduler_file=folder / "scheduler.json") as client:
            client.wait_for_workers(2, timeout=120)
            yield client
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_dask_gives_the_same_results_with_no_shared_files(one_worker, bench, cluster, monkeypatch):
    # The workers know the user's module only if it is sent to them.
    bench.write(WITH_LEARNER)
    subprocess.run(command(bench, "--scheduler", cluster.scheduler.address), check=True)
    counts = cluster.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(counts) == 2
    assert sum(counts.values()) == 6
    assert scores(bench.table()) == scores(one_worker.table())

    write_shop(bench.folder)
    bench.write(SHOP_SPEC.replace('name = "mine:Mine"\n[[agents]]\n', ""))
    monkeypatch.setattr(comparison, "write_report", lambda folder: None)
    assert not bench.compare(scheduler=cluster.scheduler.address).failures


def test_killed_study_resumes_without_repeating_a_run(one_worker, bench):
    gate = bench.folder / "gate"
    gate.touch()
    waiting = f'"lab:Waits"\nlabel = "lab:Random"\nsettings = {{gate = {json.dumps(str(gate))}}}'
    bench.write(SPEC.replace('"lab:Random"', waiting))
    with subprocess.Popen(command(bench)) as study:
        try:
            wait_until(gate.read_text)
            worker = psutil.Process(int(gate.read_text()))
        finally:
            study.kill()
    wait_until(lambda: has_ended(worker))
    before = bench.stored()
    assert len(before) == 2

    gate.unlink()
    bench.compare()
    assert before.items() < bench.stored().items()
    assert scores(bench.table()) == scores(one_worker.table())[:6]


def test_failing_runs_are_recorded_and_the_rest_finish(bench):
    dies = 'label = "dies"\nsettings = {how = "die"}'
    bench.write(SPEC.replace("Random", "Fails") + f'[[agents]]\nname = "lab:Fails"\n{dies}')
    finished = subprocess.run(command(bench), capture_output=True, text=True)
    assert finished.returncode == 1
    assert "2 run(s) failed" in finished.stderr
    raised, died = bench.table("failures.csv")
    assert (raised["seed"], died["seed"]) == ("1", "1")
    assert "no luck" in raised["error"]
    assert "process died, with status 1" in died["error"]
    assert len(bench.table()) == 2 * 4


def test_changed_spec_keeps_only_the_runs_that_it_still_describes(bench, quickly):
    constant = '[[agents]]\nname = "lab:Constant"\nsettings = {action = %d}\n'
    bench.compare(SPEC + constant % 0 + '[[environments]]\nid = "lab:Endless-v0"')
    before, figure = bench.stored(), bench.out / "figures" / "2-Endless-fronts-all.pdf"
    figure.parent.mkdir()
    figure.touch()
    found = bench.compare(SPEC.replace("Random", 'Random"\nlabel = "renamed') + constant % 2)
    assert before.items() < bench.stored().items()
    assert len(bench.stored()) == len(before) + 3
    assert {row["agent"] for row in found.rows} == {"renamed", "lab:Constant"}
    assert {row["environment"] for row in bench.table()} == {"lab:Fork-v0"}
    utilities = [row["expected_utility"] for row in found.rows if row["agent"] == "lab:Constant"]
    assert utilities == pytest.approx([0.6] * 6)
    assert not figure.exists()


SHOP = {
    "shop/__init__.py": "from shop import envs",
    "shop/envs.py": """
import gymnasium as gym, numpy as np, morl_envs as me
def make():
    import prices
    return me.TabularEnv(me.MOMDP(np.ones((1, 2, 1)), prices.PAY * np.eye(2)[None], horizon=1))
gym.register("Shop-v0", make)
""",
    "prices.py": "PAY = 1",
    "habit.py": "ACTION = 0",
    "mine.py": """
import lab
class Mine(lab.Constant):
    def act(self, obs, w):
        import habit
        return habit.ACTION
""",
}
SHOP_SPEC = """
seeds = 1
steps = 9
[[environments]]
id = "shop:Shop-v0"
[[agents]]
name = "mine:Mine"
[[agents]]
name = "explorer"
"""


def write_shop(folder):
    (folder / "shop").mkdir()
    for name, text in SHOP.items():
        (folder / name).write_text(text)


def test_a_run_is_repeated_when_any_module_that_it_imported_is_edited(bench, monkeypatch):
    monkeypatch.setattr(comparison, "write_report", lambda folder: None)
    write_shop(bench.folder)
    assert [row["front"] for row in stored_runs(bench, SHOP_SPEC)] == [[[1, 0]], [[0, 1], [1, 0]]]

    # Only the user's agent imports this, so the explorer's run stays.
    before = bench.stored()
    (bench.folder / "habit.py").write_text("ACTION = 1 + 0")
    assert stored_runs(bench, SHOP_SPEC)[0]["front"] == [[0, 1]]
    assert len(before.items() & bench.stored().items()) == 1

    # This edit leaves the optimum as it was, so only the text of the file shows it.
    envs = bench.folder / "shop" / "envs.py"
    envs.write_text(envs.read_text().replace("np.eye(2)", "np.eye(2)[::-1]"))
    assert stored_runs(bench, SHOP_SPEC)[0]["front"] == [[1, 0]]


def stored_runs(bench, spec):
    bench.compare(spec)
    runs = StudyFolder(bench.out).results().runs
    return [run | {"front": sorted(run["front"])} for run in runs]


def test_damaged_run_is_run_again(bench, quickly):
    first = bench.compare(SPEC).rows
    next(bench.out.glob("runs/*.json")).write_text('{"rows": [')
    assert scores(bench.compare().rows) == scores(first)


def test_an_environment_that_only_the_caller_registered_reaches_the_workers(bench, monkeypatch):
    monkeypatch.setattr(comparison, "write_report", lambda folder: None)
    model = me.MOMDP(np.ones((1, 1, 1)), [[[3, 3]]], horizon=1)
    recipe = gym.envs.registration.EnvSpec("Here-v0", lambda: me.TabularEnv(model))
    monkeypatch.setitem(gym.registry, "Here-v0", recipe)
    rows = bench.compare(SPEC.replace("lab:Fork", "Here").replace("lab:Random", "random")).rows
    assert rows[-1]["expected_utility"] == pytest.approx(3)
