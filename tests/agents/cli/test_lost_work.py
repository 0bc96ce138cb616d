"""Whatever ends a command, its folder holds the old run or the new one, and every sample."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import morl_agents as ma
from morl_agents.cli import folders, summary, terminal
from morl_agents.runs import files as run_files
from morl_agents.runs import folder as run_folder
from morl_agents.runs import outputs
from morl_agents.runs.compute import compute
from morl_agents.runs.files import open_run
from morl_agents.runs.transaction import Transaction, committed

SAVED = Path(__file__).parents[1] / "saved/v1"
WALK = "train my_walk:Walk-v0 --gamma 0.5 --horizon 6 --out run"
BUDGETS = {"evi": "--samples", "explorer": "--episodes"}
PUMP = "solve EXAMPLES/pump.csv --minimize cost --out run --gamma"
FINISHED = ["agent.npz", "front.csv", "front.npz", "front.png", "result.json", "run.json"]
LOG = "fit EXAMPLES/pump-log.csv --out run"


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(run_files, "draw", lambda findings: findings.front.returns.tobytes())


def contents(folder="run"):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("agent", BUDGETS)
@pytest.mark.parametrize(
    ("how", "status"), [("error", 2), ("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)]
)
def test_samples_outlive_whatever_ends_learning(morl, walk, agent, how, status):
    line = f"{WALK} --agent {agent} --env-arg prize=8 {BUDGETS[agent]}"
    walk(how, 3000)
    (message,) = morl(f"{line} 9999", status).splitlines()
    kept = ma.load("run/agent.npz").steps
    assert kept >= 2900
    assert f"the {kept:,} samples so far are in run/agent.npz; --resume" in message
    result = morl(f"{line} 5 --resume --json")
    assert result["steps"] > kept
    assert result["front"] == [[0, 0], [4, -1.5]]
    assert sorted(contents()) == FINISHED


def test_samples_outlive_an_error_in_planning_and_serve_another_discount(morl):
    morl(f"{PUMP} 0.95")
    before = contents()
    message = morl("train fishwood-v0 --horizon inf --gamma 1 --samples 9 --out run", 2)
    assert "infinite" in message
    assert before.items() <= contents().items()
    kept = ma.load("run/unfinished.npz").steps
    result = morl("train fishwood-v0 --gamma 0.9 --samples 9 --out run --resume --json")
    assert (result["gamma"], result["steps"] > kept) == (0.9, True)
    assert contents("run/previous-1") == before
    assert "unfinished.npz" not in contents()


@pytest.mark.parametrize("agent", BUDGETS)
def test_checkpoints_outlive_a_kill(morl, walk, agent):
    walk("SIGKILL", 70_000 if agent == "evi" else 300)
    line = f"{WALK} --agent {agent} {BUDGETS[agent]}"
    program = "from morl_agents import cli; cli.folders.CHECKPOINT_SECONDS = 0, 0; cli.main()"
    killed = subprocess.run([sys.executable, "-c", program, *line.split(), "99999"], check=False)
    assert killed.returncode == -signal.SIGKILL
    kept = open_run("run").agent.steps
    assert morl(f"{line} 1 --resume --json")["steps"] > kept > 0
    assert sorted(contents()) == FINISHED


def test_a_closed_pipe_after_the_result_leaves_nothing_unfinished(morl, walk, monkeypatch):
    def fail(_):
        raise BrokenPipeError

    monkeypatch.setattr(summary, "print_json", fail)
    morl(f"{WALK} --json", 141)
    assert sorted(contents()) == FINISHED


def test_a_failed_checkpoint_does_not_end_learning(morl, walk, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(folders, "CHECKPOINT_SECONDS", (0, 0))
    monkeypatch.setattr(run_folder.RunFolder, "checkpoint", fail)
    assert morl(f"{WALK} --agent explorer --steps 30 --json")["steps"] == 30
    assert "no checkpoint was saved: No space" in morl.notes


def test_file_times_do_not_decide_what_is_resumed(morl, walk):
    morl(WALK)
    walk("SIGINT", 2000)
    morl(f"{WALK} --samples 9999 --resume", 130)
    kept = ma.load("run/unfinished.npz").steps
    os.utime("run/unfinished.npz", (0, 0))
    morl("query run --preference 1,1")
    assert "unfinished samples" in morl.notes
    shutil.copytree("run", "old")
    Path("old/unfinished.json").unlink()  # As version 1 left it.
    for folder in ("run", "old"):
        line = WALK.replace("run", folder)
        assert morl(f"{line} --samples 1 --resume --json")["steps"] > kept
    assert not Path("run/previous-1").exists()


def test_resume_remembers_the_environment_and_refuses_another(morl, walk):
    morl(f"{WALK} --env-arg prize=8 --delta 0.01")
    before = contents()
    for line, cause in [
        (f"{WALK} --env-arg prize=9", "prize=8, not with --env-arg prize=9"),
        (f"{WALK} --env-arg slip=0.5", "no slip"),
        (f"{WALK} --agent ucbvi", "is evi, not ucbvi"),
        (WALK.replace("0.5", "0.6"), "leave out --gamma"),
        ("train FrozenLake-v1 --out run", "learned on my_walk:Walk-v0, not on FrozenLake-v1"),
    ]:
        assert cause in morl(f"{line} --resume", 2)
        assert contents() == before
    for same in ("", "--env-arg prize=8.0"):
        result = morl(f"train my_walk:Walk-v0 --out run --resume --json {same}")
        assert result["front"] == [[0, 0], [4, -1.5]]
        assert result["certificate"]["delta"] == 0.01


def test_a_run_of_version_1_resumes_on_its_own_environment_only(morl):
    shutil.copytree(SAVED / "evi", "run")
    assert "not on" in morl("train deep-sea-treasure-concave-v0 --resume --out run", 2)
    steps = open_run("run").agent.steps
    assert morl("train deep-sea-treasure-v0 --samples 1 --resume --out run --json")["steps"] > steps
    assert "does not record its --env-arg" in morl.notes


def test_another_run_is_kept_with_its_report_and_the_users_files_stay(morl):
    Path("run/figures").mkdir(parents=True)
    morl(f"{PUMP} 0.95")
    Path("run/report.html").write_text("a page")
    for name in ("figures/front.png", "figures/front.pdf", "figures/mine.png", "notes.txt"):
        Path("run", name).write_text(name)
    first = contents()
    mine = {name: first.pop(name) for name in ("figures/mine.png", "notes.txt")}
    morl(f"{PUMP} 0.9")
    assert "kept in run/previous-1" in morl.notes
    assert contents("run/previous-1") == first
    assert mine.items() <= contents().items()
    assert not {"report.html", "figures/front.png"} & set(contents())
    assert morl("query run/previous-1 --preference 1,1 --json")["gamma"] == 0.95

    Path("run/report.html").write_text("of the run with every trade-off")
    morl(f"{PUMP} 0.9 --front-epsilon 50")
    assert not morl.notes
    assert not {"report.html", "previous-2/model.npz"} & set(contents())


def test_no_file_of_a_real_report_outlives_its_run(morl):
    morl(f"{PUMP} 0.95")
    files = set(contents())
    morl("report run")
    morl(f"{PUMP} 0.95 --front-epsilon 50")
    assert set(contents()) == files


@pytest.mark.filterwarnings("ignore::morl_envs.TableWarning")
def test_a_failure_at_any_write_leaves_the_folder_as_it_was(morl, monkeypatch):
    morl(f"{LOG} --gamma 0.95 --minimize cost")
    Path("run/report.html").write_text("a page")
    before, countdown = contents(), [0]

    def failing(function):
        def call(*args, **kwargs):
            countdown[0] -= 1
            if countdown[0] == 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            return function(*args, **kwargs)

        return call

    findings = compute(open_run("run"))
    for name in ("fsync", "replace", "rename"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    for failure in itertools.count(1):
        countdown[0] = failure
        with folders.writing(Path("run")) as folder:
            run = folders.resumed(folder)
            ma.add_log(run.agent, {key: [value] for key, value in ROW.items()})
            try:
                folder.write(run, findings, b"")
                break
            except OSError:
                pass
        assert contents() == before
    assert failure > 10
    assert open_run("run").agent.steps == 241


ROW = {"state": "new", "action": "run", "next_state": "new", "output": 10, "cost": 0}


@pytest.mark.parametrize("survived", range(5))
def test_a_writer_killed_halfway_changes_nothing(tmp_path, monkeypatch, survived):
    names = ["a", "b", "c/d", "e"]
    (tmp_path / "c").mkdir()
    for name in names[:3]:
        (tmp_path / name).write_text("old")
    before, files, moves = contents(tmp_path), Transaction(tmp_path, names), itertools.count()

    def killing(function):
        return lambda *paths: sys.exit() if next(moves) == survived else function(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(files, "recover", lambda: None)  # A killed process tidies nothing.
        for name in ("replace", "rename"):
            patch.setattr(os, name, killing(getattr(os, name)))
        with pytest.raises(SystemExit), files.drafting() as draft:  # noqa: PT012
            for name in ("a", "b", "e"):
                (draft / name).write_text("new")
            files.commit(names, (), tmp_path / "previous")
    assert {
        name: data for name, data in contents(committed(tmp_path)).items() if name in names
    } == before
    (tmp_path / ".a.0123abcd.tmp").write_text("half")
    files.recover()
    assert contents(tmp_path) == before


def test_overlapping_commands_wait_or_are_refused(morl, monkeypatch):
    morl(f"{LOG} --gamma 0.95 --minimize cost")
    holding, done = threading.Event(), threading.Event()

    def slow_resume():
        with folders.writing(Path("run")) as folder:
            run = folders.resumed(folder)
            holding.set()
            done.wait()
            ma.add_log(run.agent, {key: [value] for key, value in ROW.items()})
            folder.write(run, compute(run), b"")

    other = threading.Thread(target=slow_resume, daemon=True)
    other.start()
    holding.wait()
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "LOCK_SECONDS", 0)
        assert "another command is writing" in morl(f"{LOG} --resume", 2)
    morl("query run --maximize output")
    threading.Timer(0.2, done.set).start()
    Path("more.csv").write_text(f"{','.join(ROW)}\nworn,run,worn,7,0\n")
    assert morl("fit more.csv --out run --resume --json")["steps"] == 242
    other.join()


def test_a_mistake_leaves_no_new_folder(morl):
    morl("solve missing.csv --out new/run", 2)
    assert not list(Path().iterdir())


def test_a_signal_ends_a_wait_without_waiting_for_the_work():
    finished = threading.Event()

    def work():
        os.kill(os.getpid(), signal.SIGTERM)
        finished.wait()

    with terminal.handling_signals(), pytest.raises(terminal.Terminated):
        terminal.wait_for("Planning", work)
    assert terminal.work_was_abandoned()
    finished.set()
