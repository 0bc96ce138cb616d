"""Long waits, files and the memory guard."""

import logging
import time

from morl_envs._support import progress


def test_only_a_long_wait_is_shown_and_with_its_latest_news(capsys, monkeypatch):
    with progress.waiting("Planning"):
        logging.getLogger("morl_envs.compiled").info("compiling")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "_SECONDS_UNSHOWN", 0.2)
    with progress.waiting("Planning"):
        logging.getLogger("morl_envs.compiled").info("compiling")
        while not (shown := capsys.readouterr().err):
            time.sleep(0.01)
    assert shown.startswith("Planning: compiling (")
