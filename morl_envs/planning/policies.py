"""Tables of actions that know which model they are for."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from morl_envs.model.momdp import MOMDP


class PolicyArray(np.ndarray[Any, Any]):
    """An ordinary array of actions or probabilities, which also holds its `model`.

    The model tells `rollout` the discount, and which observation each row stands for. Rows and
    copies keep it; the results of arithmetic are plain arrays.
    """

    model: MOMDP | None

    def __new__(cls, table: ArrayLike, model: MOMDP | None) -> Self:
        view = np.asarray(table).view(cls)
        view.model = model
        return view

    def __array_finalize__(self, source: Any) -> None:
        self.model = getattr(source, "model", None)

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return result[()] if return_scalar else np.asarray(result)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (np.asarray(self), self.model)

    def __repr__(self) -> str:
        return repr(np.asarray(self))
