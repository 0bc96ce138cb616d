"""Telling one observation from a batch of them, and answering a batch row by row."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from morl_envs.model.index import Index


def rows_of(observations: Any, states: Index) -> list[Any] | None:
    """The observations of a batch, or None for anything that can be read as a single one.

    A batch is a list, an array or a column of them, or is laid out as a vector environment's.
    """
    if states.form["kind"] == "label":
        is_column = isinstance(observations, list) or getattr(observations, "ndim", 0) > 0
        return list(observations) if is_column and observations not in states else None
    try:
        states.find(observations)
    except ValueError as error:
        try:
            rows = _unstacked(observations, states.form)
            for row in rows[:1]:
                states.checked_key(row)
        except (TypeError, ValueError, KeyError):
            raise error from None
        return rows
    return None


def _unstacked(batch: Any, form: dict[str, Any]) -> list[Any]:
    if "parts" not in form or not isinstance(batch, tuple | Mapping):
        return list(batch)
    names = form.get("names", range(len(batch)))
    columns = [_unstacked(batch[n], part) for n, part in zip(names, form["parts"], strict=True)]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def act_on_each(
    act: Callable[..., Any], observation: Any, rows: list[Any] | None, w: Any, step: Any, mask: Any
) -> Any:
    """`act(observation, w, step, mask)`; a list of these if any argument has a row for each."""
    columns = {
        "observation": rows,
        "w": list(np.asarray(w)) if np.ndim(w) == 2 else None,
        "step": list(step) if np.ndim(step) == 1 else None,
        "action_mask": list(mask) if np.ndim(mask) == 2 else None,
    }
    sizes = {name: len(column) for name, column in columns.items() if column is not None}
    if not sizes:
        return act(observation, w, step, mask)
    if len(set(sizes.values())) > 1:
        raise ValueError(
            f"a batch needs as many rows of each argument, not {sizes}; give an argument that is "
            "the same for all without the batch's axis"
        )
    n, single = max(sizes.values()), (observation, w, step, mask)
    filled = [column or [one] * n for column, one in zip(columns.values(), single, strict=True)]
    return list(map(act, *filled))
