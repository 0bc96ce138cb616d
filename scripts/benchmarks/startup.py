"""Whole commands from a new installation, in CPU time and as multiples of the bare imports."""

import compileall
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import morl_agents
import morl_envs
from benchmarks.measuring import REPEATS, duration, show

IMPORTS = ("-c", "import mo_gymnasium, scipy.sparse, numba")
PUMP = Path(__file__).parents[2] / "examples" / "pump.csv"
STUDY = """
seeds = 3
steps = 2000
[[environments]]
id = "morl_envs/RiverSwim-v0"
[[agents]]
name = "evi"
[[agents]]
name = "ucbvi"
"""


class Installation:
    """A copy of the packages as pip leaves them, and a home with no caches."""

    def __init__(self, home: Path, writable: bool) -> None:
        self.home, folder = home, home / "installation"
        for package in (morl_envs, morl_agents):
            source = Path(package.__file__).parent
            shutil.copytree(source, folder / source.name, ignore=shutil.ignore_patterns("__py*"))
        if writable:
            compileall.compile_dir(folder, quiet=1)
        else:  # A file in the place of each cache folder stops root too, which permissions do not.
            for inner in [path for path in folder.rglob("*") if path.is_dir()]:
                (inner / "__pycache__").touch()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_CACHE")}
        self.variables = inherited | {"PYTHONPATH": str(folder), "XDG_CACHE_HOME": str(home)}

    def python(self, *arguments: str) -> float:
        """The CPU seconds of one run."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=self.home, env=self.variables, check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])

    def morl(self, line: str) -> float:
        shutil.rmtree(self.home / "out", ignore_errors=True)
        return self.python("-m", "morl_agents", *line.split())

    def measure(self, work: str, line: str, repeats: int = REPEATS) -> None:
        """The command's least time, over that of the imports, which run before and after it."""
        imports, seconds = [self.python(*IMPORTS)], []
        for _ in range(repeats):
            seconds.append(self.morl(line))
            imports.append(self.python(*IMPORTS))
        ratio = min(seconds) / min(imports)
        show(work, f"{duration(min(seconds)):>8} over {duration(min(imports))}: {ratio:5.1f}×")


def run() -> None:
    train = "train deep-sea-treasure-v0 --gamma 0.99 --out out"
    online = "train morl_envs/RiverSwim-v0 --agent ucbvi --episodes 100 --out out"
    with tempfile.TemporaryDirectory() as home:
        new = Installation(Path(home), writable=True)
        new.measure("train, first run", train, repeats=1)
        new.measure("train, again", train)
        new.measure("ucbvi, first run after that", online, repeats=1)
        new.measure("ucbvi, again", online)
        shutil.copy(PUMP, home)
        new.morl("solve pump.csv --gamma 0.95 --minimize cost --out pump")
        new.measure("query on the pump", "query pump --preference 1,1")
        Path(home, "study.toml").write_text(STUDY)
        new.morl("compare study.toml --out study")
        new.measure("report on a study of RiverSwim", "report study")
    with tempfile.TemporaryDirectory() as home:
        new = Installation(Path(home), writable=False)
        new.measure("read-only installation: train, first run", train, repeats=1)
        new.measure("read-only installation: train, again", train)
