"""What the user says is true of the environment, and whether the data agree."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support.arrays import Floats, row_sums
from morl_envs.counts.experience import Experience

PARTS = ("transitions", "rewards", "start")
# Bounds and rewards often differ by a float32's rounding.
_ROUNDING = 1e-6


class UnboundedError(ValueError):
    """A certificate needs a bound on rewards or returns that nobody has given."""


class AssumptionError(ValueError):
    """The data contradict what was assumed."""


class Assumptions(NamedTuple):
    """Bounds are (2, d), and infinite where unknown. `deterministic` holds some of `PARTS`."""

    reward_bounds: Floats
    return_bounds: Floats | None = None
    deterministic: frozenset[str] = frozenset()

    def updated(
        self,
        deterministic: bool | Collection[str] | None,
        reward_bounds: ArrayLike | None,
        return_bounds: ArrayLike | None,
    ) -> "Assumptions":
        """These assumptions, with each one that is given replaced."""
        d, parts = self.reward_bounds.shape[1], self.deterministic
        if isinstance(deterministic, bool | np.bool_):
            parts = frozenset(PARTS if deterministic else ())
        elif deterministic is not None:
            parts = frozenset([deterministic] if isinstance(deterministic, str) else deterministic)
        if wrong := set(parts - set(PARTS)):
            raise ValueError(f"deterministic must be True, False or some of {PARTS}, not {wrong}")
        bounds = {"reward_bounds": reward_bounds, "return_bounds": return_bounds}
        given = {name: _bounds(name, ends, d) for name, ends in bounds.items() if ends is not None}
        return self._replace(deterministic=parts, **given)

    def check(
        self, experience: Experience, objectives: Sequence[str], *, bounds: bool = True
    ) -> None:
        """Raise `AssumptionError` if something was seen that these rule out."""
        (low, high), (least, most) = self.reward_bounds, experience.reward_range
        outside = (least < low - _ROUNDING * np.abs(low)) | (most > high + _ROUNDING * np.abs(high))
        for i in np.flatnonzero(outside & bounds).tolist():
            raise AssumptionError(
                f"rewards of {objectives[i]!r} from {least[i]:g} to {most[i]:g} were seen, "
                f"outside its assumed bounds of {low[i]:g} to {high[i]:g}; "
                "give reward bounds that hold"
            )
        starts = np.count_nonzero(experience.start_distribution)
        if "start" in self.deterministic and starts > 1:
            raise AssumptionError(
                f"the start was declared deterministic, but {starts} starts were seen; declare "
                "only its transitions and rewards deterministic, if they are"
            )
        for part in sorted(self.deterministic - {"start"}):
            if part == "transitions":
                varies = row_sums(experience.counts.offsets, experience.counts.count > 0) > 1
            else:
                noise = (1e-12 * experience.reward_mean) ** 2 * experience.reward_count[..., None]
                varies = (experience.reward_spread > noise).any(axis=(2, 3)).ravel()
            if varies.any():
                state, action = divmod(int(varies.argmax()), experience.n_actions)
                raise AssumptionError(
                    f"the {part} were declared deterministic, but those of action "
                    f"{experience.actions[action]!r} in state {experience.states[state]!r} vary; "
                    "drop that assumption"
                )


def _bounds(name: str, given: Any, n_objectives: int) -> Floats:
    try:
        low, high = (np.broadcast_to(np.asarray(end, np.float64), n_objectives) for end in given)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be (low, high), each a number or {n_objectives} numbers, not {given!r}"
        ) from None
    if not (low <= high).all():
        raise ValueError(f"{name} must have low <= high and no NaN, not {low} and {high}")
    return np.array([low, high])
