"""A front that says that its returns are estimates."""

from dataclasses import fields
from typing import Self

import numpy as np

from morl_envs.model.momdp import MOMDP
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.solving import solve

CAVEAT = (
    "The returns are estimates from a model on a grid, with no certificate; "
    "those measured by play are the ones to rely on."
)
_PRECISION = 0.01


class EstimatedFront(Front):
    """The coverage set of an approximate model. Its `gap` holds in that model alone."""

    @classmethod
    def of(cls, front: Front) -> Self:
        return cls(**{field.name: getattr(front, field.name) for field in fields(front)})

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{CAVEAT}"


def front_precision(model: MOMDP) -> float:
    """A loss that is small beside the returns. An exact front mostly lists the grid's noise."""
    extremes = solve(model, np.eye(model.n_objectives)).returns
    return _PRECISION * float(np.ptp(extremes, axis=0).max())
