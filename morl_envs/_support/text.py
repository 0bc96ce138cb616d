"""Users' names and labels: comparing them, and showing them in messages."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

_UNIT = re.compile(r"\(.*\)$|\[.*\]$")
_SHOWN_NAMES = 12


def canonical(name: str) -> str:
    """`name` without letter case, spacing, punctuation or a unit in brackets."""
    plain = unicodedata.normalize("NFKC", name).casefold().strip()
    return re.sub(r"[\W_]+", "", _UNIT.sub("", plain)) or plain


def label_text(label: Any) -> str:
    """A label or an observation as a table spells it."""
    if isinstance(label, np.ndarray | np.generic):
        label = label.tolist()
    return unicodedata.normalize("NFC", str(label))


def quoted(value: object) -> str:
    """The user's text on one short line."""
    return repr(f"{value[:40]}..." if isinstance(value, str) and len(value) > 43 else value)


def counted(number: int, noun: str) -> str:
    """Such as "1 state" or "1,000 states"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listing(names: Sequence[object]) -> str:
    """Some of `names`, short enough for a one-line message."""
    shown = ", ".join(quoted(name) for name in names[:_SHOWN_NAMES])
    if len(names) > _SHOWN_NAMES:
        return f"{shown} and {len(names) - _SHOWN_NAMES:,} more"
    return shown
