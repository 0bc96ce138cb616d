"""Progress, messages, files and the memory guard."""

import math
import pickle
import resource
import time
import tracemalloc
import zipfile

import numpy as np
import psutil
import pytest

import morl_envs as me
from morl_envs._support import progress
from morl_envs._support.errors import Message, Option, worded
from morl_envs._support.files import write_atomically
from tests.models import random_model


def test_only_long_work_is_shown_and_with_the_latest_report_from_within(capsys, monkeypatch):
    with progress.progress_bar(True, "Planning") as report:
        report(1, 2, "half")
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "_SECONDS_TO_BAR", 0.05)
    monkeypatch.setattr(progress, "_SECONDS_TO_LINE", 0.05)
    with progress.progress_bar(True, "Planning"), progress.progress_bar(True, "Inner") as report:
        report(3, None, "3 points")
        while "points" not in (shown := capsys.readouterr().err):
            time.sleep(0.01)
    assert "Planning: 3 points (" in shown


def test_a_message_is_worded_for_python_and_for_the_command_line():
    cause = TypeError(Message("a {brace}; give ", Option("horizon", math.inf)))
    options = Option("max_states"), Option("observed", True), Option("minimize", ["a", "b c"])
    error = ValueError(Message(cause, ", ", options[0], ", ", options[1], " or ", options[2]))
    error = pickle.loads(pickle.dumps(error))  # As it comes back from a worker.
    assert str(error) == (
        "a {brace}; give horizon=math.inf, max_states, observed=True or minimize=['a', 'b c']"
    )
    assert worded(error) == (
        "a {brace}; give --horizon inf, --max-states, --observed or --minimize 'a,b c'"
    )


def test_a_failed_write_keeps_the_earlier_file_and_a_finished_one_keeps_its_mode(tmp_path):
    path = tmp_path / "private.csv"
    path.write_text("earlier")
    path.chmod(0o640)
    with pytest.raises(ZeroDivisionError), write_atomically(path) as file:
        file.write(b"%d" % (1 / 0))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")
    with write_atomically(path) as file:
        file.write(b"later")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "later")
    assert path.stat().st_mode & 0o777 == 0o640


def test_the_memory_guard_heeds_the_limit_on_address_space():
    model, before = random_model(0, horizon=10**7), resource.getrlimit(resource.RLIMIT_AS)
    me.solve(random_model(0, horizon=2), [1, 1])  # Libraries load before the limit is set.
    limit = psutil.Process().memory_info().vms + 200_000_000
    resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        with pytest.raises(me.TooLargeError, match=r"0\.5 GB of memory and 0\.2 GB is available"):
            me.solve(model, [1, 1])
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def test_an_unused_array_of_a_saved_file_is_not_loaded(tmp_path):
    path = tmp_path / "model.npz"
    me.save_model(random_model(0), path)
    with zipfile.ZipFile(path, "a") as archive, archive.open("unused.npy", "w") as file:
        np.save(file, np.zeros(2_000_000))
    tracemalloc.start()
    model = me.load_model(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4_000_000
    np.testing.assert_array_equal(model.rewards, random_model(0).rewards)
