"""Finding the agent that a spec names."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from morl_agents.algorithms.registry import AGENTS, agent_class
from morl_agents.studies.agent_runner import AGENT_KINDS, AgentRunner
from morl_agents.studies.baseline_runner import BaselineRunner
from morl_agents.studies.baselines.base import check_names
from morl_agents.studies.baselines.custom import Custom
from morl_agents.studies.baselines.registry import BASELINES
from morl_agents.studies.trial import Runner


def find_runner(name: str) -> Runner:
    """By the name of an agent or a baseline, or by an import path such as `module:Class`."""
    if name in BASELINES:
        return BaselineRunner(BASELINES[name]())
    if name in AGENTS:
        return AgentRunner(agent_class(name))
    if ":" not in name:
        check_names("agent", [name], [*AGENTS, *BASELINES, "your_module:YourClass"])
    found = _imported(name)
    if isinstance(found, type) and issubclass(found, AGENT_KINDS):
        return AgentRunner(found)
    return BaselineRunner(Custom(found))


def _imported(path: str) -> Any:
    module_name, _, attribute = path.partition(":")
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise ImportError(
            f"{module_name} cannot be imported ({type(error).__name__}: {error}); "
            "put a working module beside the spec, or install it"
        ) from error
    if not hasattr(module, attribute):
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        check_names("class", [attribute], classes)
    return getattr(module, attribute)


def source_file(name: str) -> Path | None:
    """The file of the module in an import path or an id such as `module:Name`, once imported."""
    module = sys.modules.get(name.partition(":")[0]) if ":" in name else None
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file and Path(file).is_file() else None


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
