"""A study's folder. Each run is a file named for all that decides its result."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from morl_envs._support.files import write_atomically

FORMAT = 1


def key_of(*parts: Any) -> str:
    """A name that changes whenever any of the parts does."""
    text = json.dumps([FORMAT, *parts], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


class Store:
    """Plain JSON files, each written atomically."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)

    def read(self, name: str) -> dict[str, Any] | None:
        """None for a file that is missing or damaged, whose work is then done again."""
        try:
            content = json.loads((self.folder / f"{name}.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return content if isinstance(content, dict) else None

    def write(self, name: str, content: dict[str, Any], indent: int | None = None) -> None:
        self.write_text(f"{name}.json", json.dumps(content, indent=indent, default=str))

    def write_text(self, name: str, text: str) -> None:
        with write_atomically(self.folder / name) as file:
            file.write(text.encode())

    def finished(self, key: str) -> bool:
        return "rows" in (self.read(f"runs/{key}") or {})
