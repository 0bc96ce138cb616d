"""`Learner`, all that a study needs of an agent, and the two forms in which it gives policies."""

import importlib
import inspect
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from morl_agents.studies.budget import Budget
from morl_agents.studies.spec import Settings, check_names
from morl_envs._support.arrays import Floats, Ints
from morl_envs.simulation.policy import Actor, Policy, Turn

Actions = Callable[[Sequence[Any], int, Ints, Ints], Any]
"""`(observations, step, which, rows)` to an array of actions: the i-th is what the policy for
preference number `rows[i]` does on `observations[which[i]]`."""


class Conditioned(Policy):
    """One memoryless policy for each of n preferences. Episode i plays for preference i mod n.

    A scorer can ask it for many states and preferences at once, and so evaluate it exactly.

    Args:
        actions: answers a batch.
        n: how many preferences there are.
        by_step: whether the answers can depend on the step.
    """

    def __init__(self, actions: Actions, n: int, by_step: bool) -> None:
        self.actions, self.n, self.by_step = actions, n, by_step

    def begin(self, turn: Turn | None = None) -> Actor:
        row, steps = np.array([turn.episode % self.n if turn else 0]), count()
        return lambda observation, *_: self.actions([observation], next(steps), 0 * row, row)[0]

    def act_together(self, turns: Sequence[Turn]) -> Sequence[Any]:
        """The episodes began together, so they are all at the same step."""
        rows = np.array([turn.episode for turn in turns]) % self.n
        observations = [turn.observation for turn in turns]
        return list(self.actions(observations, turns[0].step, np.arange(len(turns)), rows))


class Lineup(Policy):
    """Any n policies, with memory or without. Episode i is played by member i mod n."""

    def __init__(self, members: Sequence[Policy]) -> None:
        self.members, self.n = members, len(members)

    def begin(self, turn: Turn | None = None) -> Actor:
        return self.members[turn.episode % self.n if turn else 0].begin(turn)

    def act_together(self, turns: Sequence[Turn]) -> Sequence[Any]:
        by_member = defaultdict(list)
        actions: dict[int, Any] = {}
        for turn in turns:
            by_member[turn.episode % self.n].append(turn)
        for member, own in by_member.items():
            answers = self.members[member].act_together(own)
            actions.update(zip((turn.episode for turn in own), answers, strict=True))
        return [actions[turn.episode] for turn in turns]


class EnvMaker(Protocol):
    def __call__(self, *, evaluation: bool = False, simulator: bool = False) -> gym.Env[Any, Any]:
        """A seeded environment whose steps count. A `simulator`'s are the caller's to add."""


class Context(NamedTuple):
    """What a learner is told. The true model is not among it."""

    make_env: EnvMaker
    budget: Budget
    seed: int
    gamma: float
    horizon: int | None
    """None where the problem goes on for ever."""
    episode_limit: int
    finite: bool
    deterministic: bool
    """Whether one episode is enough to evaluate a policy."""
    show_step: bool
    """Whether a policy has to see the step."""
    reference: Floats | None
    """A point below the front, for the agents that steer by hypervolume."""
    draw_preference: Callable[[np.random.Generator], Floats]
    """Draws a training preference from where the scored ones come from."""
    rewards: Any
    """The mean rewards, where the spec gives them to the agent; otherwise None."""
    after_episode: Callable[[Any], None] | None
    """Measures the regret of an `Episode`, where there is a model."""


class Learner(ABC):
    """Is built, trains in one call, and gives policies whenever its budget interrupts it.

    The constructor imports what the agent needs, so that imports stay out of its CPU time.

    Attributes:
        agent: the agent itself, once it is built.
        alternatives: the changes to its settings that a search tries.
        scheduled: whether its defaults depend on the budget, so that it is run with several.
        pareto: whether it is always scored on `pareto_policies` too.
        can_save: whether it has `save`.
        given: its advantages over an agent that only resets and steps.
        variant: where its settings make it another algorithm, the words that its name gains.
        caveat: what a reader of its scores should know.
    """

    agent: Any
    alternatives: tuple[Settings, ...] = ()
    scheduled = False
    pareto = False
    can_save = True
    given: tuple[str, ...] = ()
    variant: str | None = None
    caveat: str | None = None

    @abstractmethod
    def check(self, settings: Settings, known_rewards: bool, pareto: bool) -> None:
        """Refuse what the spec asks for and the agent does not have."""

    @abstractmethod
    def build(self, context: Context, settings: Settings) -> None:
        """Make the untrained agent."""

    def try_building(self, context: Context, settings: Settings) -> None:
        """Refuse bad values among the settings, without learning."""
        self.build(context, settings)

    @abstractmethod
    def train(self) -> None:
        """Learn until the budget raises `BudgetSpent`, or the agent has no use for more steps."""

    @abstractmethod
    def policy(self, w: Floats) -> Conditioned | Lineup:
        """What it would play now for each of the preferences (n, d), on plain observations."""

    def pareto_policies(self) -> list[Policy]:
        """The policies of a Pareto method's own front."""
        return []

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the trained agent into an empty folder, in its own library's format."""


def asking_each(act: Callable[..., Any], w: Floats) -> Conditioned:
    """The policies of `act(observation, w)`, which gets the step if it has that argument."""
    takes_step, preferences = "step" in keywords_of(act), list(w)

    def actions(observations: Sequence[Any], step: int, which: Ints, rows: Ints) -> Any:
        extra = {"step": step} if takes_step else {}
        pairs = zip(which.tolist(), rows.tolist(), strict=True)
        return np.array([act(observations[i], preferences[row], **extra) for i, row in pairs])

    return Conditioned(actions, len(w), takes_step)


def require(module: str, extra: str) -> Any:
    """Import a module of an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{module.partition('.')[0]} cannot be imported ({error}); "
            f'install it with: pip install "morl-envs[{extra}]"'
        ) from error


@cache
def load_torch(extra: str) -> Any:
    """PyTorch on one thread, so that results and CPU times do not depend on the machine's cores."""
    torch = require("torch", extra)
    torch.set_num_threads(1)
    # The first optimiser spends seconds on imports, which no agent should be charged for.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()
    return torch


def keywords_of(function: Callable[..., Any]) -> list[str]:
    """The arguments that can be passed by name."""
    parameters = inspect.signature(function).parameters.values()
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return [p.name for p in parameters if p.kind in named and p.name != "self"]


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())


def check_settings(
    settings: Iterable[str], offered: Iterable[str], reserved: Collection[str]
) -> None:
    """Refuse settings that are not offered, and those that are the same for every agent."""
    for name in settings:
        if name in reserved:
            raise ValueError(f"the setting {name!r} is made by the comparison itself; remove it")
    check_names("setting", settings, sorted(set(offered).difference(reserved)))
