"""Logging episodes to TensorBoard."""

import os
import time
from typing import Any, Self

from morl_agents.core.episode import Episode


class TensorBoardLogger:
    """A callback that logs each episode's returns, utility and length against the agent's steps.

    It needs the extra `tensorboard`. Use it in a `with` block, or `close` it, to write the last.

    Args:
        folder: what `tensorboard --logdir` is given, or a folder in it.

    Raises:
        ImportError: TensorBoard is not installed.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        try:
            from tensorboard.compat.proto import event_pb2
            from tensorboard.summary.writer.event_file_writer import EventFileWriter
        except ImportError as error:
            raise ImportError(
                f'{error}; install it with: pip install "morl-envs[tensorboard]"'
            ) from error
        self._event, self._writer = event_pb2.Event, EventFileWriter(os.fspath(folder))

    def __call__(self, episode: Episode) -> None:
        agent, returns = episode.agent, episode.returns
        scalars = {f"return/{n}": x for n, x in zip(agent.objectives, returns, strict=True)}
        scalars |= {"episode/length": episode.steps, "episode/states": agent.experience.live.sum()}
        if episode.preference is not None:
            scalars["episode/utility"] = returns @ episode.preference
        event = self._event(wall_time=time.time(), step=agent.steps)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=float(value))
        self._writer.add_event(event)

    def close(self) -> None:
        """Write what is waiting, and close the file."""
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
