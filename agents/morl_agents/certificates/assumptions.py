"""What the user says is true of the environment, and whether the data agree."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support.arrays import Bools, Floats
from morl_envs._support.errors import Message, Option
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards

PARTS = ("transitions", "rewards", "start")
OBSERVED = "observed"
REWARD_BOUNDS = Option("reward_bounds=(low, high)", flag="--reward-bounds NAME=LOW,HIGH")
RETURN_BOUNDS = Option("return_bounds=(low, high)", flag="--return-bounds NAME=LOW,HIGH")
# Bounds and rewards often differ by a float32's rounding.
_ROUNDING = 1e-6


class UnboundedError(ValueError):
    """A certificate needs a bound on rewards or returns that nobody has given."""


class AssumptionError(ValueError):
    """The data contradict what was assumed."""


class UncheckedError(AssumptionError):
    """The budget was too small to check an assumption."""


class Exact(NamedTuple):
    """What the assumptions say that the counts have exactly right.

    Attributes:
        transitions: (S, A).
        rewards: (S, A, steps).
        start: the start distribution.
    """

    transitions: Bools
    rewards: Bools
    start: bool

    @property
    def pairs(self) -> Bools:
        """(S, A): the pairs that need no more samples."""
        return self.transitions & self.rewards.all(axis=2)

    @property
    def size(self) -> int:
        """How many rows and rewards are exact."""
        return int(self.transitions.sum() + self.rewards.sum()) + self.start


class Assumptions(NamedTuple):
    """Bounds are (2, d), and infinite where unknown. `deterministic` has `PARTS` or `OBSERVED`."""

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
        if wrong := set(parts - {*PARTS, OBSERVED}):
            raise ValueError(
                f"deterministic must be True, False, {OBSERVED!r} or some of {PARTS}, not {wrong}"
            )
        bounds = {"reward_bounds": reward_bounds, "return_bounds": return_bounds}
        given = {name: _bounds(name, ends, d) for name, ends in bounds.items() if ends is not None}
        return self._replace(deterministic=parts, **given)

    def check(
        self, experience: Experience, objectives: Sequence[str], *, bounds: bool = True
    ) -> None:
        """Raise `AssumptionError` if something was seen that these rule out."""
        (low, high), (least, most) = self.reward_bounds, experience.reward_range
        outside = (least < low - _ROUNDING * np.abs(low)) | (most > high + _ROUNDING * np.abs(high))
        if bounds and outside.any():
            i = int(outside.argmax())
            raise AssumptionError(
                Message(
                    f"rewards of {objectives[i]!r} from {least[i]:g} to {most[i]:g} were seen, "
                    f"outside its assumed bounds of {low[i]:g} to {high[i]:g}; give ",
                    REWARD_BOUNDS,
                    " that hold",
                )
            )
        starts = np.count_nonzero(experience.start_distribution)
        if "start" in self.deterministic and starts > 1:
            raise AssumptionError(
                f"the start was declared deterministic, but {starts} starts were seen; declare "
                "only its transitions and rewards deterministic, if they are"
            )
        for part in sorted(self.deterministic - {"start", OBSERVED}):
            if (varies := _varies(experience, part)).any():
                raise AssumptionError(
                    f"the {part} were declared deterministic, but those of "
                    f"{_first_pair(experience, varies)} vary; drop that assumption"
                )

    def exact(self, experience: Experience, known: KnownRewards | None = None) -> Exact:
        """What needs no confidence interval. Rewards that are `known` need none."""
        parts = self.deterministic
        observed = OBSERVED in parts and not hidden_chance(experience)
        drew_nothing = experience.drew_nothing & observed
        # A pair that drew nothing at one step may still draw its reward at another.
        rewards = (drew_nothing & (experience.reward_steps == 1)) | ("rewards" in parts)
        return Exact(
            (drew_nothing | ("transitions" in parts)) & (experience.visits > 0),
            (rewards[..., None] & (experience.reward_count > 0)) | (known is not None),
            "start" in parts
            or experience.start_is_declared
            or (observed and experience.start_drew_nothing),
        )


def hidden_chance(experience: Experience) -> str:
    """What has varied although it drew no random number, or "" if nothing has."""
    estimated_start = experience.start_drew_nothing and not experience.start_is_declared
    if estimated_start and np.count_nonzero(experience.starts) > 1:
        return "the start"
    varies = _varies(experience, "transitions") | _varies(experience, "rewards")
    varies &= experience.drew_nothing
    return _first_pair(experience, varies) if varies.any() else ""


def _varies(experience: Experience, part: str) -> Any:
    """(S, A): the pairs whose "transitions" or "rewards" were not always the same."""
    if part == "transitions":
        return np.diff(experience.counts.offsets).reshape(experience.visits.shape) > 1
    noise = (1e-12 * experience.reward_mean) ** 2 * experience.reward_count[..., None]
    return (experience.reward_spread > noise).any(axis=(2, 3))


def _first_pair(experience: Experience, pairs: Bools) -> str:
    state, action = divmod(int(pairs.argmax()), experience.n_actions)
    return f"action {experience.actions[action]!r} in state {experience.states[state]!r}"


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
