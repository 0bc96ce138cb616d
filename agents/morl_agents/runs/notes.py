"""The names of a run's files, and `run.json`: what it remembers beside its agent or model."""

from pathlib import Path
from typing import Final, Literal

import msgspec

from morl_envs._support.archive import FORMAT_VERSION

AGENT_FILE: Final = "agent.npz"
MODEL_FILE: Final = "model.npz"
NOTES_FILE = "run.json"
UNFINISHED_FILE, UNFINISHED_NOTES = "unfinished.npz", "unfinished.json"
REPORT_FILES = ("report.html", "figures/front.png", "figures/front.pdf")
RESULT_FILES = (AGENT_FILE, MODEL_FILE, NOTES_FILE, "front.csv", "front.png", *REPORT_FILES)
UNFINISHED_FILES = (UNFINISHED_FILE, UNFINISHED_NOTES)


class Environment(msgspec.Struct):
    """How `morl train` made its environment, so that `--resume` samples the same one."""

    name: str
    arguments: dict[str, str] = {}
    """The values of `--env-arg`, as they were typed."""
    horizon: int | None = None
    max_states: int | None = None


class Notes(msgspec.Struct, kw_only=True):
    """A run's title, and the settings under which it is shown."""

    version: int = FORMAT_VERSION
    file: Literal["agent.npz", "model.npz"] = AGENT_FILE
    title: str
    epsilon: float = 0.0
    """The front's tolerance."""
    pareto: bool = False
    """Whether to show the Pareto front, and not the coverage set."""
    delta: float = 0.05
    logged_actions_only: bool = False
    preference: list[float] | None = None
    """The preference for which a log's advice is shown first."""
    labels: dict[str, list[str]] = {}
    """Names for `states` and `actions` that the agent knows only by number."""
    action_names: list[str] = []
    """What each action means, where a policy must keep the number that `step` takes."""
    sources: dict[str, str] = {}
    """Where "gamma", "horizon", "start" or "objectives" came from, if only the command knows."""
    environment: Environment | None = None
    played: dict[int, list[float]] = {}
    """Of a heuristic agent: the returns measured by play, for some rows of the front."""
    extends_result: bool = False
    """Of unfinished samples: whether they include those of the result beside them."""

    def encoded(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


class _Version(msgspec.Struct):
    version: int


def read_notes(path: Path) -> Notes:
    """The notes in a file of this or an earlier format."""
    text = path.read_bytes().removeprefix(b"\xef\xbb\xbf")  # An editor may have added this mark.
    try:
        if msgspec.json.decode(text, type=_Version).version > FORMAT_VERSION:
            raise ValueError(f"{path.parent} was written by a newer release; upgrade morl-envs")
        return msgspec.json.decode(text, type=Notes)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is damaged ({error}); delete it, or run again") from None
