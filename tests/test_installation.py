import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_both_packages_whole_and_works_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
        packed = {name for name in archive.namelist() if ".dist-info" not in name}
    sources = {
        path.relative_to(package.parent).as_posix()
        for package in (ROOT / "morl_envs", ROOT / "agents/morl_agents")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert packed == sources
    code = (
        "import morl_agents as ma, morl_envs as me\n"
        "[getattr(package, name) for package in (ma, me) for name in package.__all__]\n"
        "print(ma.__file__, me.__file__)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.count(str(tmp_path)) == 2
