"""The folder that `--out` names: holding it, resuming from it, and saving samples to it."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import morl_agents as ma
import morl_envs as me
from morl_agents.cli.terminal import note, shown
from morl_agents.runs.outputs import locked
from morl_agents.runs.run import AGENT_FILE, STUDY_FILE, Run

if TYPE_CHECKING:
    from morl_agents.runs.folder import RunFolder, SavedAgent

CHECKPOINT_SECONDS = 5.0, 60.0
"""The least and the most time between checkpoints."""


@contextmanager
def writing(out: Path | None) -> Iterator["RunFolder | None"]:
    """Lock `--out` for a whole command, which then fails before its work if it cannot write."""
    if out is None:
        yield None
        return
    from morl_agents.runs.folder import RunFolder

    place = next(place for place in (out, *out.absolute().parents) if place.exists())
    if not (place.is_dir() and os.access(place, os.W_OK)):
        raise ValueError(f"--out: {place} is not a folder that can be written to; choose another")
    if (out / STUDY_FILE).exists():
        raise ValueError(f"--out: {out} holds a study of morl compare; choose another folder")
    with ExitStack() as stack:
        with shown(f"Waiting for another command that is writing to {out}"):
            stack.enter_context(locked(out))
        folder = RunFolder(out)
        try:
            yield folder
        finally:
            for kept in folder.kept:
                note(f"{out} held other results, which are kept in {kept}")


def saved_agents(folder: "RunFolder | None") -> list["SavedAgent"]:
    """The agents that `--resume` can go on from, the latest first."""
    if folder is None or not (found := folder.saved_agents()):
        empty = "" if folder is None else f"{folder.path} holds no agent; "
        raise ValueError(f"{empty}--resume needs the --out of an earlier morl fit or morl train")
    return found


def resumed(folder: "RunFolder | None") -> Run:
    """The folder's result, with any samples that were added to it since. Its source is an agent."""
    found = saved_agents(folder)
    saved = next((saved for saved in found if AGENT_FILE in saved.includes), found[0])
    assert folder is not None
    folder.go_on_from(saved)
    saved.notes.title = saved.notes.title or saved.path.stem
    return Run(ma.load(saved.path), saved.notes)


class Checkpoints:
    """Saves a run's samples now and then, and when anything ends its `with` block early."""

    def __init__(self, folder: "RunFolder | None", run: Run) -> None:
        self._folder, self._agent, self._notes = folder, run.agent, run.notes
        self._saved_steps = run.agent.steps
        self._began = time.monotonic()
        self._due = self._began + CHECKPOINT_SECONDS[0]
        self._path: Path | None = None
        self._learned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._rescue(error)

    def __call__(self, *_: Any) -> None:
        """The callback for `learn`."""
        if (now := time.monotonic()) < self._due:
            return
        try:
            self.save()
        except OSError as error:  # Learning goes on, since the disk may have room later.
            note(f"no checkpoint was saved: {error.strerror}")
        least, most = CHECKPOINT_SECONDS
        interval = min(max((now - self._began) / 4, least), most)
        # Saving takes at most a twentieth of the time, however large the agent is.
        self._due = now + max(interval, 20 * (time.monotonic() - now))

    def before_planning(self) -> None:
        """Save the samples of a long run, since running out of memory gives no warning."""
        self._learned, self._due = True, self._began + CHECKPOINT_SECONDS[0]
        self()

    def save(self) -> None:
        if self._folder is not None and self._agent.steps != self._saved_steps:
            self._path = self._folder.checkpoint(self._agent, self._notes)
            self._saved_steps = self._agent.steps

    def _rescue(self, error: BaseException) -> None:
        """Save what `error` would lose, and add to its message where it is."""
        if self._folder is None or self._folder.finished:
            return
        if isinstance(error, me.SimulationError):
            if self._path is not None:
                error.add_note(f"the samples in {self._path} are of that simulation; delete them")
            return
        early = not self._learned and time.monotonic() - self._began < CHECKPOINT_SECONDS[0]
        if early and isinstance(error, me.TooLargeError) and self._path is None:
            return  # An environment that is refused at once is a mistake, and changes nothing.
        try:
            self.save()
        except OSError as failure:
            error.add_note(f"the latest samples could not be saved ({failure.strerror})")
        if self._path is not None:
            count = f"{self._saved_steps:,}"
            error.add_note(f"the {count} samples so far are in {self._path}; --resume adds to them")
