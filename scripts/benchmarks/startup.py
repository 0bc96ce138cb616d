"""The first and second run of the README's command, from a copy of the packages."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import morl_agents
import morl_envs
from benchmarks.measuring import duration, show, verdict

COMMAND = ("train", "deep-sea-treasure-v0", "--gamma", "0.99", "--out")
# numba announces every compilation, whether or not it can cache the result.
PROGRAM = """
import atexit, sys
from numba.core import event
from morl_agents.cli import main
recorder = event.RecordingListener()
event.register("numba:compile", recorder)
atexit.register(lambda: print(len(recorder.buffer) // 2))
main()
"""


def run_command(installation: Path, home: Path, out: Path) -> tuple[float, float, int]:
    """CPU seconds, seconds by the clock, and the functions compiled."""
    variables = os.environ | {"PYTHONPATH": str(installation), "XDG_CACHE_HOME": str(home)}
    variables.pop("NUMBA_CACHE_DIR", None)
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, *COMMAND, str(out)], cwd=home, env=variables, text=True
    )
    after, clock = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - began
    return sum(after[:2]) - sum(before[:2]), clock, int(printed.split()[-1])


def install(folder: Path, writable: bool) -> None:
    for package in (morl_envs, morl_agents):
        source = Path(package.__file__).parent
        shutil.copytree(source, folder / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    if not writable:
        # A file in the place of each cache folder stops root too, which permissions do not.
        for inner in [path for path in folder.rglob("*") if path.is_dir()]:
            (inner / "__pycache__").touch()


def run() -> None:
    for name, writable in (("writable", True), ("read-only", False)):
        with tempfile.TemporaryDirectory() as scratch:
            home = Path(scratch)
            install(home / "installation", writable)
            for turn in ("first", "second"):
                cpu, clock, compiled = run_command(home / "installation", home, home / turn)
                result = f"{duration(cpu)} ({duration(clock)} by the clock), {compiled} compiled"
                if turn == "second":
                    result += f" {verdict(cpu < 10 and not compiled, '10 s and none')}"
                show(f"{name} installation, {turn} run", result)
