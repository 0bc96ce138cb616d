"""The errors and warnings that a caller may want to tell apart."""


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
    """A utility was found not to be concave, so its SER answer has no proven gap."""
