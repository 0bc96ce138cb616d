"""A log's units, such as customers, in a form that can be saved without saying who they are.

A later file must find a unit again, and whoever has only the saved rows must not. So each id
becomes a hash under a secret key, which stays with the user and is never saved with the rows.
"""

import hashlib
import os
import secrets
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
from numpy.typing import NDArray

from morl_envs._support.arrays import Floats, Ints

N_FOLDS = 5
KEY_VARIABLE = "MORL_UNIT_KEY"
KEY_FILE = "~/.morl-envs/unit-key"


def pseudonyms(ids: Iterable[str]) -> NDArray[np.uint64]:
    """A number for each id, from which only its fold can be told without the key.

    The fold is the remainder by `N_FOLDS`. It comes from a hash with no key, so that the same log
    gives the same advice to everyone.
    """
    key, texts = _key(), [text.encode() for text in ids]
    return (_hashes(texts, key) >> 3) * N_FOLDS + _hashes(texts, b"") % N_FOLDS


def key_name() -> str:
    """What tells this user's key from another, and gives neither away."""
    return hashlib.blake2b(key=_key(), digest_size=8, person=b"key name").hexdigest()


def shuffled_units(
    units: NDArray[np.uint64], unit: Ints, step: Floats | None, columns: Iterable[Floats]
) -> Ints:
    """A new number for each unit, in an order that looks random and follows from its rows alone.

    An order by id would give away ids that run from 1 up, and the order of the rows would depend
    on how the files were sorted and split. Rescaling a column or the steps changes nothing.

    Args:
        units: their `pseudonyms`. Units whose rows are alike go by their folds.
        unit: (n,), each row's index into them.
        step: (n,), if the rows have steps.
        columns: each (n,), numbers that describe the rows.
    """
    rng, score = np.random.default_rng(0), np.ones(len(unit))
    for values in columns:
        weight, size = rng.random(), max(np.fmax.reduce(values), -np.fmin.reduce(values))
        if 0 < size < np.inf:
            scaled = values * (weight / size)
            scaled[np.isnan(scaled)] = 0
            score += scaled
    if step is not None:
        steps = np.unique(step)
        score *= rng.random(len(steps))[steps.searchsorted(step)]
    order = np.lexsort((units % N_FOLDS, np.bincount(unit, score, len(units))))
    number = np.empty(len(order), np.int32)
    number[order] = rng.permutation(len(order))  # Otherwise like units would be neighbours.
    return number


def _hashes(texts: Iterable[bytes], key: bytes) -> NDArray[np.uint64]:
    digests = (hashlib.blake2b(text, digest_size=8, key=key).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8").astype(np.uint64)


def _key() -> bytes:
    secret = os.environ.get(KEY_VARIABLE) or _secret_in(KEY_FILE)
    return hashlib.blake2b(secret.strip().encode()).digest()


@cache
def _secret_in(name: str) -> str:
    """The file's secret, which is made on first use.

    Where it cannot be kept, it lasts for this process. `key_name` then differs the next time.
    """
    secret = secrets.token_hex(32)
    try:
        path = Path(name).expanduser()
        if not path.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
                draft.write(secret)
            Path(draft.name).replace(path)
        return path.read_text(errors="replace").strip() or secret
    except (OSError, RuntimeError):  # The second is for a user with no home folder.
        return secret
