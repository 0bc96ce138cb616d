"""Checks of plain arguments, each with an error that names the argument and the cure."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from morl_envs._support.arrays import Floats
from morl_envs._support.text import canonical

_NUMBERS = (int, float, np.integer, np.floating)


def whole_number(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> int:
    """`value` as an int. A float such as 5e8 is accepted when it is whole."""
    if isinstance(value, bool) or not isinstance(value, _NUMBERS):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not math.isfinite(value) or value != int(value) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value}")
    if maximum is not None and int(value) > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, not {value}")
    return int(value)


def number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> float:
    """`value` as a finite float from `low` to `high`; `strict` leaves the two ends out."""
    if isinstance(value, bool) or not isinstance(value, _NUMBERS):
        raise TypeError(f"{name} must be a number, not {value!r}")
    result = float(value)
    if not (math.isfinite(result) and (low < result < high if strict else low <= result <= high)):
        ends = []
        if low > -math.inf:
            ends.append(f"above {low:g}" if strict else f"at least {low:g}")
        if high < math.inf:
            ends.append(f"below {high:g}" if strict else f"at most {high:g}")
        wanted = f"a finite number {' and '.join(ends)}".rstrip()
        raise ValueError(f"{name} must be {wanted}, not {value}")
    return result


def float_array(name: str, value: Any) -> Floats:
    """A private float64 copy of `value`."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("complex numbers have no order")
        return np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers ({error})") from None


def objective_names(objectives: Iterable[str] | None, count: int) -> tuple[str, ...]:
    """The given names, checked, or `objective_0`, `objective_1` and so on."""
    if objectives is None:
        return tuple(f"objective_{i}" for i in range(count))
    names = (objectives,) if isinstance(objectives, str) else tuple(map(str, objectives))
    if len(names) != count or len(set(names)) != count:
        raise ValueError(f"objectives must be {count} distinct names, one a reward, not {names}")
    return names


def objective_index(name: str, objective: int | str, objectives: Sequence[str]) -> int:
    """The position of an objective that is given by index, or by a name that fits only one."""
    if isinstance(objective, str):
        for spell in (str, str.casefold, _loose_spelling):
            alike = [i for i, known in enumerate(objectives) if spell(known) == spell(objective)]
            if len(alike) == 1:
                return alike[0]
    elif isinstance(objective, int | np.integer) and 0 <= objective < len(objectives):
        return int(objective)
    raise ValueError(f"{name}: no objective {objective!r}; choose from {', '.join(objectives)}")


def _loose_spelling(name: str) -> str:
    """`canonical`, but with any leading minus, which marks a negated cost and not the cost."""
    return "-" + canonical(name) if name.startswith("-") else canonical(name)


def objective_signs(minimize: Iterable[int | str] | str, objectives: Sequence[str]) -> Floats:
    """+1 for each objective to maximise and -1 for each that `minimize` names."""
    signs = np.ones(len(objectives))
    for objective in [minimize] if isinstance(minimize, str) else minimize:
        signs[objective_index("minimize", objective, objectives)] = -1.0
    return signs
