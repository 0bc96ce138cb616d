"""The code that a run's result depends on: packages by their versions, a user's by its text."""

import hashlib
import importlib
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import morl_agents
import morl_envs

Sources = dict[str, str]
"""The SHA-256 of each file, by its path."""

_PACKAGES = ("morl-envs", "gymnasium", "mo-gymnasium", "numpy", "scipy", "numba")
_PACKAGES_OF = {
    "neural": ("torch",),
    "sb3": ("torch", "stable-baselines3"),
    "morl-baselines": ("torch", "morl-baselines"),
}


@cache
def versions_for(agent: str = "") -> dict[str, str]:
    """The versions of the packages that decide this agent's results."""
    found = {}
    for package in (*_PACKAGES, *_PACKAGES_OF.get(agent.partition("/")[0], ())):
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def packages_in(*names: str) -> tuple[str, ...]:
    """The top-level modules in those of the ids and agents that have the form `module:Name`."""
    tops = {name.partition(":")[0].partition(".")[0] for name in names if ":" in name}
    return tuple(sorted(tops - {"morl_agents", "morl_envs"}))


def imported_sources(packages: Collection[str]) -> Sources:
    """The user's modules in this process: all of `packages`, and all that is not installed."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.startswith("__"):
            continue
        is_users = name.partition(".")[0] in packages or not file.startswith(_library_folders())
        if is_users and Path(file).is_absolute() and (digest := _digest_when_first_seen(file)):
            found[file] = digest
    return found


def digest_of(file: Path) -> str | None:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None


def relative_to(sources: Sources, home: Path) -> Sources:
    """With paths from the spec's folder where they lie in it, so that a project can be moved."""
    paths = {Path(file).resolve(): digest for file, digest in sources.items()}
    return {
        (path.relative_to(home) if path.is_relative_to(home) else path).as_posix(): digest
        for path, digest in paths.items()
    }


def are_unchanged(sources: Sources, home: Path) -> bool:
    return all(digest_of(home / file) == digest for file, digest in sources.items())


def modules_in(sources: Sources, folders: Collection[Path]) -> list[Path]:
    """The top-level files and packages in these folders that hold the sources."""
    found = set()
    for file in (Path(name).resolve() for name in sources):
        if holders := [folder for folder in folders if file.is_relative_to(folder)]:
            nearest = max(holders, key=lambda folder: len(folder.parts))
            found.add(nearest / file.relative_to(nearest).parts[0])
    return sorted(found)


@contextmanager
def importing_from(*folders: Path) -> Iterator[None]:
    """Let modules in these folders be imported, here and in the processes started meanwhile."""
    added = [str(folder) for folder in dict.fromkeys(folders) if str(folder) not in sys.path]
    sys.path.extend(added)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for folder in added:
            sys.path.remove(folder)


@cache
def _digest_when_first_seen(file: str) -> str | None:
    """A process keeps the code that it imported, however the file is edited during the study."""
    return digest_of(Path(file))


@cache
def _library_folders() -> tuple[str, ...]:
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    ours = [*morl_agents.__path__, *morl_envs.__path__]
    return (*standard, *site.getsitepackages(), site.getusersitepackages(), *ours)
