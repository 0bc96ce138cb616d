"""Changing several files of a folder as a whole or not at all.

New files are drafted in a hidden folder. The old ones are then linked into a second hidden folder,
the backup, and the drafts take their places. Renaming the backup away commits the change. While a
backup exists it is the truth: readers read it, and the next writer restores it.
"""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_DRAFT, _BACKUP = ".morl-draft", ".morl-backup"


def committed(folder: Path) -> Path:
    """Where to read the folder's files, even if a writer was killed halfway."""
    return folder / _BACKUP if (folder / _BACKUP).is_dir() else folder


class Transaction:
    """Changes the files with these names in a folder, and no others. One writer at a time."""

    def __init__(self, folder: Path, names: Collection[str]) -> None:
        self._folder, self._names = folder, names
        self._draft, self._backup = folder / _DRAFT, folder / _BACKUP

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """Yield an empty folder for new files. Unless `commit` succeeds, nothing changes."""
        try:
            (self._draft / "new").mkdir(parents=True)
            yield self._draft / "new"
        finally:
            self.recover()

    def commit(self, changed: Collection[str], kept: Collection[str], keep_in: Path) -> None:
        """Replace each `changed` file by its draft, or remove it if it has none.

        The old files that `kept` names end up in the new folder `keep_in`.
        """
        old = self._draft / "old"
        old.mkdir()
        for name in self._names:
            if (self._folder / name).is_file():
                _link(self._folder / name, old / name)
        old.rename(self._backup)
        for name in changed:
            with suppress(FileNotFoundError):  # A file that is rewritten keeps its mode.
                shutil.copymode(self._folder / name, self._draft / "new" / name)
            self._put(self._draft / "new" / name, name)
        self._backup.rename(keep_in if kept else old)
        with suppress(OSError):  # The change is made, and a spare copy does no harm.
            for name in set(self._names).difference(kept) if kept else ():
                _remove(keep_in, name)

    def recover(self) -> None:
        """Undo a change that was not committed, and remove what killed writers left."""
        shutil.rmtree(self._draft, ignore_errors=True)
        if self._backup.is_dir():
            self._draft.mkdir()
            for name in self._names:
                if (self._backup / name).is_file():
                    _link(self._backup / name, self._draft / name)
                self._put(self._draft / name, name)
            self._backup.rename(self._draft / "old")
            shutil.rmtree(self._draft, ignore_errors=True)
        for file in (self._folder / name for name in self._names):
            for draft in file.parent.glob(f".{file.name}.*.tmp"):
                draft.unlink(missing_ok=True)

    def _put(self, source: Path, name: str) -> None:
        if source.is_file():
            (self._folder / name).parent.mkdir(exist_ok=True)
            source.replace(self._folder / name)
        else:
            _remove(self._folder, name)


def _remove(folder: Path, name: str) -> None:
    """Remove a file, and its subfolder if that leaves it empty."""
    if (file := folder / name).is_file():
        file.unlink()
        if file.parent != folder and not any(file.parent.iterdir()):
            file.parent.rmdir()


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # Not every file system has hard links.
        shutil.copy2(source, target)
