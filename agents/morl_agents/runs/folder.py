"""Writing a run's folder without ever losing what it held.

A folder holds at most one result and, beside it, one set of unfinished samples. Either is
overwritten only by a run that includes it. Otherwise it moves to a subfolder, `previous-1`.
"""

import filecmp
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

import morl_agents as ma
from morl_agents.runs.compute import Findings
from morl_agents.runs.files import read_notes, write_notes, write_run
from morl_agents.runs.outputs import refuse_overwriting
from morl_agents.runs.run import (
    AGENT_FILE,
    MODEL_FILE,
    NOTES_FILE,
    RESULT_FILES,
    UNFINISHED_FILE,
    UNFINISHED_FILES,
    UNFINISHED_NOTES,
    Notes,
    Run,
)
from morl_agents.runs.transaction import Transaction


class SavedAgent(NamedTuple):
    """An agent in the folder from which a run can go on."""

    path: Path
    notes: Notes
    includes: frozenset[str]
    """The files whose samples it also has, and which a run that goes on from it may overwrite."""


class RunFolder:
    """A folder that this process alone may change, since it holds `outputs.locked`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.kept: list[Path] = []
        """The subfolders to which earlier runs have moved."""
        self.finished = False
        """Whether `write` has succeeded."""
        # The files that may be overwritten. Any other that is in the way moves to a subfolder.
        self._included: set[str] = set()
        self._transaction = Transaction(path, (*RESULT_FILES, *UNFINISHED_FILES))
        self._transaction.recover()
        # Without a saved agent or model beside them, files with our names are the user's own.
        holds_a_run = self._has(AGENT_FILE, MODEL_FILE, UNFINISHED_FILE)
        refuse_overwriting((path / name for name in RESULT_FILES), lambda _: holds_a_run)

    def saved_agents(self) -> list[SavedAgent]:
        """The agents that the folder holds, the latest first."""
        notes = read_notes(self.path / NOTES_FILE) if self._has(NOTES_FILE) else None
        if notes is None or notes.file != AGENT_FILE:
            # Python's `save` wrote it, or version 1 did, beside a solved model.
            result = frozenset([AGENT_FILE] if notes else RESULT_FILES)
            notes = Notes(title="")
        else:
            result = frozenset(RESULT_FILES)
        found = [SavedAgent(self.path / AGENT_FILE, notes, result)] if self._has(AGENT_FILE) else []
        if not self._has(UNFINISHED_FILE):
            return found
        latest = SavedAgent(self.path / UNFINISHED_FILE, notes, frozenset(UNFINISHED_FILES))
        if not self._has(UNFINISHED_NOTES):
            # Version 1 does not say which is later, so the one with more samples goes first.
            return sorted([latest, *found], key=lambda saved: -ma.load(saved.path).steps)
        notes = read_notes(self.path / UNFINISHED_NOTES)
        includes = latest.includes.union(RESULT_FILES if notes.extends_result else ())
        return [SavedAgent(latest.path, notes, includes), *found]

    def has_result(self, saved: SavedAgent) -> bool:
        """Whether planning ever succeeded on these samples, or on some of them."""
        return "front.csv" in saved.includes and self._has("front.csv")

    def go_on_from(self, saved: SavedAgent) -> None:
        """Let what is written from now on overwrite this agent."""
        self._included = set(saved.includes)

    def checkpoint(self, agent: ma.Agent, notes: Notes) -> Path:
        """Save samples that have no result yet, leaving any earlier result whole."""
        extends = self._included.issuperset(RESULT_FILES)
        # They take the result's own names only where that displaces no result and no other run.
        beside = self._has(*UNFINISHED_FILES) or (
            self._has(AGENT_FILE, MODEL_FILE) and (self._has("front.csv") or not extends)
        )
        name, notes_name = UNFINISHED_FILES if beside else (AGENT_FILE, NOTES_FILE)
        notes = replace(notes, extends_result=beside and extends)
        with self._drafting() as draft:
            agent.save(draft / name)
            write_notes(draft / notes_name, notes)
            self._commit(draft, UNFINISHED_FILES if beside else RESULT_FILES)
        return self.path / name

    def write(self, run: Run, findings: Findings, picture: bytes | None) -> list[str]:
        """Write a result, and return the names of its files."""
        with self._drafting() as draft:
            names = write_run(draft, run, findings, picture)
            self._commit(draft, (*RESULT_FILES, *UNFINISHED_FILES))
        self.finished = True
        return names

    @contextmanager
    def _drafting(self) -> Iterator[Path]:
        try:
            with self._transaction.drafting() as draft:
                yield draft
        except OSError as error:
            cause = error.strerror or str(error)
            raise OSError(
                error.errno, f"{cause}; what it held is still whole", self.path
            ) from error

    def _commit(self, draft: Path, names: tuple[str, ...]) -> None:
        """Put the drafts in the place of the files with these names."""
        if any(self._same(draft, name) for name in (AGENT_FILE, MODEL_FILE)):
            self._included.update(RESULT_FILES)
        kept = [name for name in names if self._has(name) and name not in self._included]
        subfolders = (self.path / f"previous-{number}" for number in itertools.count(1))
        keep_in = next(path for path in subfolders if not path.exists())
        self._transaction.commit(names, kept, keep_in)
        self._included.update(names)
        self.kept += [keep_in] if kept else []

    def _has(self, *names: str) -> bool:
        return any((self.path / name).is_file() for name in names)

    def _same(self, draft: Path, name: str) -> bool:
        """Whether the folder already has this very file, as after the same command twice."""
        filecmp.clear_cache()
        return filecmp.cmpfiles(draft, self.path, [name], shallow=False)[0] == [name]
