"""When an agent seeds its environment: at first, and again whenever someone else has.

After an evaluation with `reset(seed=0)`, learning would otherwise go on from that seed. Each
evaluation would then replay the same draws, and the counts would take them for new ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def last_seed(env: Any) -> str:
    """The seed of the environment's generator, as text, since it may not fit in 64 bits."""
    # `np_random_seed` would create a generator where there is none.
    return str(getattr(env.unwrapped, "_np_random_seed", None))


def next_seed(env: Any, rng: np.random.Generator, left_at: str | None) -> int | None:
    """The seed for the next reset, given the `last_seed` after the agent's own latest one."""
    if left_at != last_seed(env):
        return int(rng.integers(2**31))
    return None


@contextmanager
def keeping_generator(env: Any) -> Iterator[None]:
    """Seeded episodes within this block leave the draws of learning as they would have been."""
    inner = env.unwrapped
    before = inner._np_random, inner._np_random_seed
    try:
        yield
    finally:
        inner._np_random, inner._np_random_seed = before
