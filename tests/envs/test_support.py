"""Long waits, files and the memory guard."""

import logging
import os
import resource
import subprocess
import sys
import time
import tracemalloc
import zipfile

import numpy as np
import psutil
import pytest

import morl_envs as me
from morl_envs._support import progress
from morl_envs._support.files import write_atomically
from tests.models import random_model


def test_only_a_long_wait_is_shown_and_with_its_latest_news(capsys, monkeypatch):
    with progress.waiting("Planning"):
        logging.getLogger("morl_envs.compiled").info("compiling")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "_SECONDS_A_LINE", 0.2)
    with progress.waiting("Planning"):
        logging.getLogger("morl_envs.compiled").info("compiling")
        while not (shown := capsys.readouterr().err):
            time.sleep(0.01)
    assert shown.startswith("Planning: compiling (")


def test_the_next_write_removes_what_a_killed_one_left_and_nothing_else(tmp_path):
    code = (
        "import os, sys; from morl_envs._support.files import write_atomically\n"
        "with write_atomically(sys.argv[1]): os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "killed"], check=False)
    assert len(list(tmp_path.iterdir())) == 1
    others = {".notes.tmp": 0, ".old.0123abcd.tmp": 0, ".new.0123abcd-1-0123abcd.tmp": time.time()}
    for name, modified in others.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (modified, modified))
    with write_atomically(tmp_path / "slow"), write_atomically(tmp_path / "quick"):
        pass
    left = {path.name for path in tmp_path.iterdir()}
    assert left == {"slow", "quick", ".notes.tmp", ".new.0123abcd-1-0123abcd.tmp"}


def test_the_memory_guard_heeds_the_limit_on_address_space():
    model, before = random_model(0, horizon=10**7), resource.getrlimit(resource.RLIMIT_AS)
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
