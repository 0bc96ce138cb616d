"""Playing episodes until a budget is spent or a callback stops them."""

import math
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import Any

from morl_envs._support import checks
from morl_envs._support.progress import progress_bar

Callbacks = Callable[[Any], Any] | Iterable[Callable[[Any], Any]] | None


def callbacks_in(callback: Callbacks) -> list[Callable[[Any], Any]]:
    return [] if callback is None else [callback] if callable(callback) else list(callback)


def spend_budget(
    play: Callable[[float], Generator[Any, None, None]],
    episodes: int | None,
    steps: int | None,
    callback: Callbacks,
    progress: bool,
) -> None:
    """Run `play(most_steps)`, which yields each episode as it ends. The rest is as in `learn`."""
    if episodes is None and steps is None:
        raise ValueError("learn needs a budget; give episodes or steps")
    most_episodes = math.inf if episodes is None else checks.whole_number("episodes", episodes)
    most_steps = math.inf if steps is None else checks.whole_number("steps", steps)
    callbacks, played, taken = callbacks_in(callback), 0, 0
    with progress_bar(progress, "Learning") as report, closing(play(most_steps)) as stream:
        for episode in stream:
            played, taken = played + 1, taken + episode.steps
            verdicts = [callback(episode) for callback in callbacks]
            if progress:
                done = max(played / most_episodes, taken / most_steps)
                report(done, 1.0, f"{played:,} episodes, {taken:,} steps")
            if played == most_episodes or any(v is not None and not v for v in verdicts):
                break
