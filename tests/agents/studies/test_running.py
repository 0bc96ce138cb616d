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

from morl_agents.studies import budget
from morl_envs.simulation.draws import DrawWatcher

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


def test_two_workers_give_the_results_of_one(one_worker, bench):
    bench.compare(WITH_LEARNER, jobs=2)
    assert scores(bench.table()) == scores(one_worker.table())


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


def test_dask_gives_the_same_results_with_no_shared_files(one_worker, bench, cluster):
    # The workers know the user's module only if it is sent to them.
    bench.write(WITH_LEARNER)
    subprocess.run(command(bench, "--scheduler", cluster.scheduler.address), check=True)
    counts = cluster.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(counts) == 2
    assert sum(counts.values()) == 6
    assert scores(bench.table()) == scores(one_worker.table())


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


@pytest.mark.parametrize(("how", "error"), [("raise", "no luck"), ("die", "TerminatedWorker")])
def test_failing_run_is_recorded_and_the_rest_finish(bench, how, error):
    bench.write(SPEC + f'[[agents]]\nname = "lab:Fails"\nsettings = {{how = "{how}"}}')
    finished = subprocess.run(command(bench), capture_output=True, text=True)
    assert finished.returncode == 1
    assert "1 run(s) failed" in finished.stderr
    [failure] = bench.table("failures.csv")
    assert (failure["agent"], failure["seed"]) == ("lab:Fails", "1")
    assert error in failure["error"]
    assert len(bench.table()) == 2 * 5


def test_changed_spec_keeps_only_the_runs_that_it_still_describes(bench):
    constant = '[[agents]]\nname = "lab:Constant"\nsettings = {action = %d}\n'
    bench.compare(SPEC + constant % 0 + '[[environments]]\nid = "lab:Endless-v0"')
    before = bench.stored()
    found = bench.compare(SPEC.replace("Random", 'Random"\nlabel = "renamed') + constant % 2)
    assert before.items() < bench.stored().items()
    assert len(bench.stored()) == len(before) + 3
    assert {row["agent"] for row in found.rows} == {"renamed", "lab:Constant"}
    assert {row["environment"] for row in bench.table()} == {"lab:Fork-v0"}
    utilities = [row["expected_utility"] for row in found.rows if row["agent"] == "lab:Constant"]
    assert utilities == pytest.approx([0.6] * 6)
    assert not list(bench.out.glob("figures/*Endless*"))


def test_damaged_run_and_edited_agent_are_run_again(bench):
    module = bench.folder / "mine.py"
    source = (
        "import lab\nclass Mine(lab.Constant):\n    def act(self, obs, w):\n        return %s\n"
    )
    module.write_text(source % "0")
    first = bench.compare(SPEC.replace("lab:Random", "mine:Mine")).rows
    next(bench.out.glob("runs/*.json")).write_text('{"rows": [')
    assert scores(bench.compare().rows) == scores(first)
    module.write_text(source % "1 + 1")
    assert bench.compare().rows[0]["expected_utility"] == pytest.approx(0.6)


def test_watching_for_draws_does_not_search_the_agent_behind_the_step_counter():
    agents_own = np.random.default_rng(0)
    counter = budget.StepCounter([10], budget.Clock(None), lambda: agents_own)
    env = budget.CountedEnv(gym.make("CartPole-v1"), counter)
    assert agents_own not in DrawWatcher(env).generators()
