"""Finding the attributes that count an episode's steps, where the observation does not."""

from typing import Any, NamedTuple

import numpy as np

from morl_envs.wrappers import stack


class Clock(NamedTuple):
    """An attribute whose value after t steps is `start + t * tick`."""

    layer: Any
    name: str
    start: Any
    tick: Any

    def set(self, step: int) -> None:
        vars(self.layer)[self.name] = self.start + step * self.tick


class ClockFinder:
    """Notes the whole-number attributes of an environment and its wrappers during play."""

    def __init__(self, env: stack.Env) -> None:
        self._layers = [layer for layer in stack.layers(env) if not stack.is_transparent(layer)]
        self._readings: list[tuple[int, Any, dict[tuple[int, str], Any]]] = []

    def note(self, step: int, key: Any) -> None:
        """The episode goes on from the observation `key`, after so many steps."""
        numbers = {
            (i, name): value
            for i, layer in enumerate(self._layers)
            for name, value in vars(layer).items()
            if type(value) is int or isinstance(value, np.signedinteger)
        }
        self._readings.append((step, key, numbers))

    def hidden_clocks(self) -> list[Clock]:
        """The clocks, if some observation was seen at two different steps."""
        visits = {(step, key) for step, key, _ in self._readings}
        if len(visits) == len({key for _, key in visits}):
            return []
        by_step = {step: numbers for step, _, numbers in self._readings}
        clocks = []
        for (i, name), start in by_step[0].items():
            tick = by_step[1].get((i, name), start) - start
            if tick and all(n.get((i, name)) == start + t * tick for t, _, n in self._readings):
                clocks.append(Clock(self._layers[i], name, start, tick))
        return clocks


def limits_within_repeats(env: stack.Env) -> list[Clock]:
    """The counts of the `TimeLimit`s that can cut a repeated action short."""
    clocks, stride = [], 1
    for layer in stack.layers(env):
        if stride > 1 and stack.kind_of(layer) == "TimeLimit":
            clocks.append(Clock(layer, "_elapsed_steps", 0, stride))
        stride *= stack.repeats(layer)
    return clocks
