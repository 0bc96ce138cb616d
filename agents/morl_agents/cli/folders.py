"""The folder that `--out` names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from morl_agents.runs.run import Run


@contextmanager
def writing(out: Path | None) -> Iterator[Path | None]:
    """Find out before the work, and not after it, that its results have nowhere to go."""
    if out is not None:
        place = next(place for place in (out, *out.absolute().parents) if place.exists())
        if not (place.is_dir() and os.access(place, os.W_OK)):
            raise ValueError(f"--out: {place} is not a folder that can be written to")
    yield out


def resumed(folder: Path | None) -> "Run":
    """The run that `--resume` goes on from. Its source is an agent."""
    from morl_agents.runs.run import open_run

    if folder is None or (run := open_run(folder)).agent is None:
        raise ValueError("--resume needs the --out of an earlier morl fit or morl train")
    return run
