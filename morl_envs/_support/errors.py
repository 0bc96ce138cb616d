"""Errors and warnings that a caller may tell apart, and messages that carry their cure."""

import math
import shlex
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self


class Option(NamedTuple):
    """An argument that a message names: `horizon=50` in Python, `--horizon 50` in a command."""

    name: str
    value: object = None
    """None shows the name alone, and `...` a value that is the user's to choose."""
    flag: str | None = None
    """The whole text for the command line, where it does not follow from the name and value."""

    def in_python(self) -> str:
        if self.value is None:
            return self.name
        if self.value is ...:
            return f"{self.name}=..."
        if isinstance(self.value, float) and self.value == math.inf:
            return f"{self.name}=math.inf"
        return f"{self.name}={self.value!r}"

    def in_command(self) -> str:
        if self.flag is not None:
            return self.flag
        flag = "--" + self.name.replace("_", "-")
        if self.value is None or self.value is ... or self.value is True:
            return flag
        if isinstance(self.value, Mapping):
            text = ",".join(f"{key}={item}" for key, item in self.value.items())
        elif isinstance(self.value, list | tuple):
            text = ",".join(map(str, self.value))
        else:
            text = str(self.value)
        return f"{flag} {shlex.quote(text)}"  # It is there to be pasted.


class Message(str):
    """Text that remembers the options it names. It serves in any error, warning or note.

        raise ValueError(Message("episodes end at step 50; give ", Option("horizon", 50)))

    The parts are text, options, other messages, and errors to quote. As a string it is worded for
    Python, and `worded` gives it for the command line. An f-string or `+` forgets the options.
    """

    parts: tuple[object, ...]

    def __new__(cls, *parts: object) -> Self:
        message = super().__new__(cls, "".join(worded(part, Option.in_python) for part in parts))
        message.parts = parts
        return message


def worded(message: object, spell: Callable[[Option], str] = Option.in_command) -> str:
    """The text of a message, an error or a warning, with each option as `spell` writes it."""
    if isinstance(message, BaseException) and message.args and isinstance(message.args[0], Message):
        message = message.args[0]
    if isinstance(message, Message):
        return "".join(worded(part, spell) for part in message.parts)
    return spell(message) if isinstance(message, Option) else str(message)


class InfiniteReturnError(ValueError):
    """With no discount and no horizon, an objective's return has no finite value."""


class InfeasibleError(ValueError):
    """No policy, or mixture of policies, meets the limits. The message says what can be reached."""

    reachable: dict[str, float]
    """For each limit at fault, the nearest value that can be reached."""


class TooLargeError(ValueError):
    """The work is past a stated limit, or cannot fit in memory."""


class SimulationError(ValueError):
    """An environment cannot be sampled faithfully as a generative model."""


class FrontLimitWarning(UserWarning):
    """A front stopped at its limit, with a larger gap than was asked for."""


class NotConcaveWarning(UserWarning):
    """A utility is not known to be concave, so its SER answer has no proven gap."""
