"""`NeuralExplorer`: explore with no preference, fit one model, and plan for all inside it."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from morl_agents.continuous.base import ContinuousAgent
from morl_agents.continuous.neural.actor import (
    Actor,
    ActorPolicy,
    Clock,
    Encoder,
    Layers,
    new_actor_and_critic,
)
from morl_agents.continuous.neural.steps import Controls, Replay
from morl_agents.continuous.spaces import NEEDS_TORCH, neural_spaces
from morl_agents.core.training import Callbacks, train
from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.errors import Message, Option
from morl_envs.model.preferences import check_preference
from morl_envs.simulation.play import AnyEnv

# The lattice of preferences that a front chooses among has so many divisions, by objectives.
_DIVISIONS = {2: 10, 3: 5, 4: 3, 5: 2, 6: 2}


class NeuralExplorer(ContinuousAgent):
    """Explores, fits a neural model of its steps, and trains one actor for all preferences in it.

    It is a heuristic, with no certificate; the returns that it reports are measured by play. It
    learns with PyTorch, from the extra `[neural]`, on one thread of a CPU.

    Args:
        env: an environment with a Box of numbers as observations, and finite actions or a bounded
            Box of them; or a synchronous or asynchronous vector of such environments.
        gamma: the discount; by default the environment's own, or 0.99, or 1 with a horizon.
        horizon: the most steps that count; by default the time limit. `math.inf` says that the
            problem goes on.
        budget: the steps that all calls of `learn` will take together. The agent explores first
            and settles later, over this budget; without it, over each call.
        effort: multiplies the fitting and planning that are done for each real step.
        exploration: "novelty", or "random" for uniformly random actions, as a control.
        n_objectives: for vector rewards where the environment has no `reward_space`.
        seed: repeats a run exactly on one machine; it seeds the environment too.

    Attributes:
        episodes: how many it has learned from.

    Raises:
        ValueError: the spaces are of another kind, or the discount is 1 and nothing ends episodes.
        ModuleNotFoundError: PyTorch is not installed.
    """

    effort: Annotated[float, Meta(gt=0)]
    _rounds_done: Annotated[int, Meta(ge=0)]
    _spaces_of = staticmethod(neural_spaces)

    def __init__(
        self,
        env: AnyEnv,
        gamma: float | None = None,
        horizon: float | None = None,
        *,
        budget: int | None = None,
        effort: float = 1.0,
        exploration: Literal["novelty", "random"] = "novelty",
        n_objectives: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, gamma, horizon, n_objectives, seed)
        _require_torch()
        if exploration not in ("novelty", "random"):
            raise ValueError(f"exploration must be 'novelty' or 'random', not {exploration!r}")
        self.exploration = exploration
        self.effort = checks.number("effort", effort, 0.001, 1000)
        self._span = 0, 0 if budget is None else checks.whole_number("budget", budget)
        self._rounds_done = 0
        # The step at which the environment itself has cut episodes off; 0 if it varies.
        self._cut_off_at: int | None = None
        self._tilings = int(self.rng.integers(2**31))

        n, d, controls = self._bounds[0].size, len(self.objectives), Controls(self._actions)
        self._columns = tuple(Replay.empty(n, controls, d))
        self._model: Layers = []  # Learning makes it.
        self._actor, self._critic = new_actor_and_critic(n, controls, d, self.rng)
        self._rehearsed: tuple[Floats, Floats] | None = None
        self._encoder = np.zeros(n, np.float32), np.ones(n, np.float32)
        self._sizes, self._scales = np.zeros(n + 2 * d, np.float32), np.ones(d, np.float32)

    @property
    def replay(self) -> Replay:
        """Every step so far, as arrays."""
        return Replay(*self._gathered())

    def learn(
        self,
        episodes: int | None = None,
        *,
        steps: int | None = None,
        callback: Callbacks = None,
        progress: bool = False,
    ) -> Self:
        """Take so many more steps. An error or an interrupt keeps all that was seen.

        Args:
            episodes: stop sooner, after so many.
            steps: how many to take. It is needed, since exploration is laid out over it.
            callback: one or several, each called with every finished episode, which has the
                `agent`, its `steps` and its `returns`; False stops.
            progress: show a bar.

        Returns:
            The agent.

        Raises:
            ValueError: there are no `steps` or no environment, or an observation or a reward is
                not finite numbers of the right shape.
        """
        _require_torch()
        from morl_agents.continuous.neural.learning import Learning  # It imports PyTorch.

        env = self._require_env()
        if steps is None:
            problem = "NeuralExplorer lays its exploration out over a number of steps; give "
            raise ValueError(Message(problem, Option("steps")))
        end = self.steps + checks.whole_number("steps", steps)
        if end > self._span[1]:
            self._span, self._rounds_done = (self.steps, end), 0
        # Nothing outlives a call but what is saved, so a loaded agent goes on as this one would.
        self._env_seed = None
        train(
            self, env, Learning(self).begin, horizon=self.horizon,
            episodes=episodes, steps=steps, callback=callback, progress=progress,
        )  # fmt: skip
        return self

    def policy(self, w: ArrayLike) -> ActorPolicy:
        """The actor's policy for a preference. Further learning does not change it.

        Args:
            w: (d,), a weight of at least 0 for each objective.

        Returns:
            A function of the observation, the step and the action mask.

        Raises:
            ValueError: `w` is not d finite numbers, or one is negative.
        """
        weights = check_preference(w, len(self.objectives))
        if weights.min() < 0:
            raise ValueError(
                f"the preference {weights.tolist()} has a negative weight, which NeuralExplorer "
                "has not planned for; to have less of an objective, negate it in the environment"
            )
        weights /= weights.sum()
        return self.cached(weights.tobytes(), lambda: self._policy(weights))

    def _policy(self, w: Floats) -> ActorPolicy:
        frozen = self.cached("actor", lambda: self._actor_over(_copied(self._actor)))
        if self._rehearsed is not None:
            w = frozen.best_for(w, *self._rehearsed)
        return ActorPolicy(frozen, w, self.task)

    def _candidates(self) -> tuple[Floats, None]:
        divisions = _DIVISIONS.get(len(self.objectives), 1)
        return self._actor_over(self._actor).lattice(divisions), None

    def _actor_over(self, layers: Layers) -> Actor:
        # With no horizon `act` needs no step, so only the critic knows of a cut-off that was seen.
        goes_on = self.task.sources.get("horizon") == "given"
        limit = self.horizon or (None if goes_on else self._cut_off_at)
        clock = Clock(self.gamma, limit, is_shown=self.horizon is not None)
        return Actor(layers, Controls(self._actions), Encoder(*self._encoder), self._scales, clock)

    def _change_task(self, name: str, value: Any) -> None:
        if name != "objectives" and value != getattr(self, name) and self.steps:
            raise ValueError(
                f"this agent's actor was trained for {name}={getattr(self, name)}; for another, "
                "train a new agent"
            )
        super()._change_task(name, value)

    def _restore_parts(self, header: dict[str, Any], arrays: Mapping[str, Any]) -> None:
        n, d, controls = self._bounds[0].size, len(self.objectives), Controls(self._actions)
        rng = np.random.default_rng(0)
        expected = new_actor_and_critic(n, controls, d, rng)
        for saved, new in zip((self._actor, self._critic), expected, strict=True):
            for x, y in zip(sum(saved, ()), sum(new, ()), strict=True):
                if (x.shape, x.dtype) != (y.shape, y.dtype) or not np.isfinite(x).all():
                    raise ValueError("its networks do not fit its spaces")
        # These are changed in place, and a file's arrays may be read-only.
        self._actor, self._critic = _copied(self._actor), _copied(self._critic)
        self._model, self._sizes = _copied(self._model), self._sizes.copy()


def _require_torch() -> None:
    if find_spec("torch") is None:
        raise ModuleNotFoundError(NEEDS_TORCH, name="torch")


def _copied(layers: Layers) -> Layers:
    return [(matrix.copy(), bias.copy()) for matrix, bias in layers]
