"""Guards for `--out`: one writer at a time, which replaces only what it wrote before."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

LOCK_FILE, LOCK_SECONDS = ".morl-lock", 20.0
_LONGEST_HEADER = 1 << 16


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a folder, after a short wait for any other holder. The lock leaves no trace.

    A folder that had to be made is removed again if nothing was written to it.

    Raises:
        ValueError: another command holds it.
    """
    import filelock  # It is slow to import, and most commands only read.

    created = [place for place in (path, *path.parents) if not place.exists()]
    with ExitStack() as cleanup:
        for place in reversed(created):
            cleanup.callback(_ignoring_errors, place.rmdir)
        path.mkdir(parents=True, exist_ok=True)
        try:
            cleanup.enter_context(filelock.FileLock(path / LOCK_FILE, timeout=LOCK_SECONDS))
        except filelock.Timeout:
            raise ValueError(
                f"another command is writing to {path}; let it finish, or choose another --out"
            ) from None
        cleanup.callback(_ignoring_errors, (path / LOCK_FILE).unlink)
        yield


def refuse_overwriting(
    files: Iterable[Path], is_ours: Callable[[Path], bool], inputs: Iterable[Path] = ()
) -> None:
    """Stop a command before it replaces a file of the user's.

    Args:
        files: all that the command may write.
        is_ours: whether a file that exists is an earlier output of this command.
        inputs: what the command reads. These are never replaced, whoever wrote them.

    Raises:
        ValueError: one of the files exists, is not empty, and is an input or not ours.
    """
    read = [path for path in inputs if path.exists()]
    for file in files:
        if not file.is_file() or file.stat().st_size == 0:
            continue
        if any(file.samefile(path) for path in read):
            raise ValueError(f"--out would replace {file}, which is an input; choose another name")
        if not is_ours(file):
            raise ValueError(
                f"--out would replace {file}, which this command did not write; choose another "
                "name, or move that file away"
            )


def check_table(
    out: Path, is_our_header: Callable[[list[str]], bool], inputs: Iterable[Path] = ()
) -> None:
    """`refuse_overwriting` for one CSV file, which is known as ours by its first row."""
    from morl_envs.tables.write import require_text_name

    require_text_name(out)
    if out.is_dir():
        raise ValueError(f"--out: {out} is a folder; give the name of a file")
    refuse_overwriting([out], lambda file: is_our_header(_header_of(file)), inputs)


def _ignoring_errors(tidy: Callable[[], None]) -> None:
    with suppress(OSError):
        tidy()


def _header_of(file: Path) -> list[str]:
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        line = text.readline(_LONGEST_HEADER)
    delimiter = max(",;\t|", key=re.sub('"[^"]*"', "", line).count)
    return next(csv.reader([line], delimiter=delimiter), [])
