"""What a comparison needs from an agent that is not one of this package's."""

import difflib
import importlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from morl_envs._support.arrays import Floats, Ints

View = Literal["plain", "integers", "one-hot"]
BatchPolicy = Callable[[Sequence[Any], int, Floats], Ints]
"""Actions (m,) for m episodes played side by side, from their observations, the step, and the
rewards (m, d) of the step before. It may remember earlier calls, and starts afresh at step 0."""


class Context(NamedTuple):
    """What a baseline is told about its problem."""

    gamma: float
    horizon: int
    """The most steps in an episode."""
    steps: int
    seed: int
    reference: Floats | None
    """A point below the front, for the agents that steer by hypervolume."""
    deterministic: bool
    """Whether one episode is enough to evaluate a policy."""
    steps_taken: Callable[[], int]
    """The run's steps so far, on all of its environments."""


class ParetoPolicies(NamedTuple):
    """What a Pareto method offers to play."""

    targets: Floats
    """(k, d): the return that it expects of each policy."""
    policies: list[BatchPolicy]


class EnvMaker(Protocol):
    def __call__(self, *, evaluation: bool = False) -> gym.Env[Any, Any]:
        """A seeded environment in the baseline's view. Its steps count against the budget."""


class Baseline(ABC):
    """Trains in one call, during which the environment interrupts it to ask for `actions`.

    The constructor imports what the agent needs, so that imports stay out of its CPU time.
    """

    view: View
    takes_step = False
    """Whether `actions` reads `steps`. Otherwise the observations show the step, if it matters."""
    caveat: ClassVar[str | None] = None
    """What a reader should know where the environment is stochastic."""
    takes_preferences = True
    """Whether it has `actions`."""
    pareto = False
    """Whether it has `pareto_policies`."""
    alternatives: tuple[dict[str, Any], ...] = ()
    """The changes to its settings that a search tries."""

    @abstractmethod
    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuse settings that the agent does not have."""

    @abstractmethod
    def build(self, make_env: EnvMaker, context: Context, settings: Mapping[str, Any]) -> None:
        """Make the untrained agent."""

    @abstractmethod
    def train(self) -> None:
        """Learn for at least `context.steps` steps, or until the agent has no use for more."""

    def actions(self, observations: Sequence[Any], steps: Ints, preferences: Floats) -> Ints:
        """The greedy action (n, m) for each of n preferences and m observations."""
        raise NotImplementedError

    def pareto_policies(self, start: Any) -> ParetoPolicies:
        """The policies of its front, for episodes that begin at this observation."""
        raise NotImplementedError


def require(module: str, extra: str) -> Any:
    """Import a module of an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{module.partition('.')[0]} cannot be imported ({error}); "
            f'install it with: pip install "morl-envs[{extra}]"'
        ) from error


def keywords_of(function: Callable[..., Any]) -> list[str]:
    """The arguments that can be passed by name."""
    parameters = inspect.signature(function).parameters.values()
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return [p.name for p in parameters if p.kind in named and p.name != "self"]


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())


def ask_each(
    act: Callable[..., Any], observations: Sequence[Any], steps: Ints, preferences: Floats
) -> Ints:
    """Actions (n, m) from `act(observation, w)`, which gets the step if it has that argument."""
    takes_step = "step" in keywords_of(act)
    extras = [{"step": step} if takes_step else {} for step in steps.tolist()]
    places = list(zip(observations, extras, strict=True))
    return np.array([[act(seen, w, **extra) for seen, extra in places] for w in preferences])


def check_names(kind: str, given: Iterable[str], known: Collection[str], hint: str = "") -> None:
    """Refuse the first name that is not known, with the nearest one or else all of them."""
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
            cure = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}"
            raise ValueError(f"there is no {kind} {name!r}; {cure if known else 'remove it'}{hint}")


def check_settings(
    settings: Iterable[str], offered: Iterable[str], reserved: Collection[str]
) -> None:
    """Refuse settings that are not offered, and those that are the same for every agent."""
    for name in settings:
        if name in reserved:
            raise ValueError(f"the setting {name!r} is made by the comparison itself; remove it")
    check_names("setting", settings, sorted(set(offered).difference(reserved)))
