"""The cache of compiled code, which must be used whenever it is right and never when it is not."""

import importlib
import sys

import numba
import pytest

from morl_envs._support import compiled

FILES = {
    "__init__": "",
    "constants": "FACTOR = 2",
    "pieces": (
        "from morl_envs._support.compiled import internal\n"
        "from .constants import FACTOR\n"
        "@internal\n"
        "def scale(x): return FACTOR * x"
    ),
    "kernel": (
        "from morl_envs._support.compiled import compiled\n"
        "from scratch import pieces\n"
        "@compiled\n"
        "def kernel(x): return pieces.scale(x)"
    ),
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    for name, source in FILES.items():
        (tmp_path / "scratch" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "", raising=False)
    return tmp_path / "scratch"


def run_afresh():
    """The kernel's answer for 10 as a new process would find it, and whether it was cached."""
    compiled._hash_of.cache_clear()
    importlib.invalidate_caches()
    kernel = importlib.import_module("scratch.kernel").kernel
    answer = kernel(10)
    for name in [name for name in sys.modules if name.partition(".")[0] == "scratch"]:
        del sys.modules[name]
    return answer, bool(kernel.stats.cache_hits)


def test_the_cache_follows_edits_and_moves_of_what_a_kernel_is_made_of(package):
    assert [run_afresh(), run_afresh()] == [(20, False), (20, True)]

    (package / "constants.py").write_text("FACTOR = 3")
    assert [run_afresh(), run_afresh()] == [(30, False), (30, True)]

    (package / "pieces.py").unlink()
    (package / "moved.py").write_text(FILES["pieces"].replace("* x", "+ x"))
    (package / "kernel.py").write_text(FILES["kernel"].replace("pieces", "moved"))
    assert [run_afresh(), run_afresh()] == [(13, False), (13, True)]

    (package / "moved.py").write_text(FILES["pieces"].replace("* x", "- x"))
    assert [run_afresh(), run_afresh()] == [(-7, False), (-7, True)]


def test_a_cache_with_nowhere_to_go_says_so(package, monkeypatch):
    # A file in a folder's place stops every user, which permissions do not.
    (package / "__pycache__").touch()
    for variable in ("XDG_CACHE_HOME", "HOME"):
        monkeypatch.setenv(variable, str(package / "__pycache__"))
    with pytest.warns(RuntimeWarning, match="NUMBA_CACHE_DIR"):
        assert run_afresh() == (20, False)
