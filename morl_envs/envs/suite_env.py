"""What the suite's environments share: each plays the model that its builder returns."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from morl_envs.envs.registry import ENTRIES
from morl_envs.model.momdp import MOMDP
from morl_envs.wrappers.tabular_env import PreferenceSource, TabularEnv


class SuiteEnv(TabularEnv):
    """Takes the keyword arguments of `build`, and those of `TabularEnv`."""

    build: ClassVar[Callable[..., MOMDP]]
    draw_preference: PreferenceSource | None = None
    """Set where episodes bring preferences of their own."""

    def __init__(
        self,
        *,
        preference: ArrayLike | PreferenceSource | None = None,
        render_mode: str | None = None,
        **arguments: Any,
    ) -> None:
        kind = type(self)
        defaults = {n: p.default for n, p in inspect.signature(kind.build).parameters.items()}
        for name in arguments.keys() - defaults.keys():
            raise TypeError(
                f"{kind.__name__} has no argument {name!r}; "
                f"choose from {', '.join(defaults)}, preference, render_mode"
            )
        self._arguments = defaults | arguments
        super().__init__(
            kind.build(**arguments),
            preference=kind.draw_preference if preference is None else preference,
            render_mode=render_mode,
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        # Gymnasium applies the registered time limit even if `horizon` is longer. An environment
        # cannot see its wrappers, so that shows only once an episode has been cut short.
        if self.horizon and self.running and self.spec:
            entry = ENTRIES.get(self.spec.name)
            if entry and self.elapsed == entry.time_limit:
                warnings.warn(
                    f"the time limit of {self.spec.id} ended an episode after {self.elapsed} of "
                    f"horizon={self.horizon} steps; pass max_episode_steps={self.horizon} too",
                    stacklevel=2,
                )
        return super().reset(seed=seed, options=options)
