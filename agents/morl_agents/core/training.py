"""Training by play: episodes until a budget is spent or a callback stops them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import Any

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.errors import Message, Option
from morl_envs._support.progress import progress_bar
from morl_envs.simulation.play import AnyEnv, Step, play
from morl_envs.simulation.policy import Actor, Policy, Turn

Callback = Callable[[Any], bool | None]
Callbacks = Callback | Iterable[Callback] | None


class TrainingEpisode(ABC):
    """An episode that an agent learns from. It is the actor that `play` calls for each action.

    Attributes:
        agent: whose it is.
        preference: its w, or None.
        steps: how many have been taken.
        over: whether it has ended.
    """

    def __init__(self, agent: Any, preference: Floats | None = None) -> None:
        self.agent, self.preference = agent, preference
        self.steps, self.over = 0, False

    @abstractmethod
    def __call__(self, observation: Any, last_reward: Any = None, action_mask: Any = None) -> Any:
        """The next action, as the environment takes it."""

    @abstractmethod
    def record(self, step: Step) -> None:
        """Take note of a step, and add one to `steps`.

        Args:
            step: as `play` yields it.
        """

    def flush(self) -> None:
        """Let the agent learn from the steps that have only been noted so far."""
        return

    def end(self) -> None:
        """Stop here and learn from the episode. Ending twice is harmless."""
        if not self.over:
            self.flush()
            self.over = True
            self.agent.episodes += 1


class _TrainingPolicy(Policy):
    def __init__(self, begin: Callable[[Turn], TrainingEpisode]) -> None:
        self._begin = begin
        self.open: list[TrainingEpisode] = []

    def begin(self, turn: Any = None) -> Actor:
        self.open.append(episode := self._begin(turn))
        return episode

    def act_together(self, turns: Sequence[Turn]) -> Sequence[Any]:
        if len(turns) > 1:
            return super().act_together(turns)
        (turn,) = turns  # Every step of most runs passes here, so it is spared a loop.
        return (turn.actor.__call__(turn.observation, turn.reward, turn.action_mask),)


def callbacks_in(callback: Callbacks) -> list[Callback]:
    if callback is None:
        return []
    return [callback] if callable(callback) else list(callback)


def train(
    agent: Any,
    env: AnyEnv,
    begin: Callable[[Turn], TrainingEpisode],
    *,
    horizon: int | None,
    episodes: int | None,
    steps: int | None,
    callback: Callbacks,
    progress: bool,
) -> None:
    """The loop of every `learn` that goes by `reset` and `step`.

    An error or an interrupt keeps all that was seen. So does the end of the budget: the episodes
    that are still open in other copies of a vector environment are learned from, but not counted.

    Args:
        agent: gives the seeds, and counts its `episodes`.
        env: one environment, or a vector of them.
        begin: starts an episode.
        horizon: the most steps in one.
        episodes: a budget.
        steps: another budget.
        callback: one or several, each called with every finished episode; False stops.
        progress: show a bar.
    """
    if episodes is None and steps is None:
        cure = Option("episodes"), " or ", Option("steps")
        raise ValueError(Message("learn needs a budget; give ", *cure))
    most_episodes = math.inf if episodes is None else checks.whole_number("episodes", episodes)
    most_steps = math.inf if steps is None else checks.whole_number("steps", steps)
    callbacks, policy, played, taken = callbacks_in(callback), _TrainingPolicy(begin), 0, 0
    stream = play(env, policy, seed=agent.next_seed, horizon=horizon)
    with progress_bar(progress, "Learning") as report, closing(stream):
        try:
            for step in stream:
                episode = step.actor
                episode.record(step)
                taken += 1
                if not (step.terminated or step.truncated or taken == most_steps):
                    continue
                episode.end()
                policy.open.remove(episode)
                played += 1
                verdicts = [callback(episode) for callback in callbacks]
                if progress:
                    done = max(played / most_episodes, taken / most_steps)
                    report(done, 1.0, f"{played:,} episodes, {taken:,} steps")
                is_stopped = verdicts and any(v is not None and not v for v in verdicts)
                if is_stopped or played == most_episodes or taken == most_steps:
                    break
        except BaseException as error:
            place = f"step {policy.open[0].steps}" if policy.open else "the start"
            error.add_note(f"at {place} of episode {agent.episodes + 1}; all before it is kept")
            raise
        finally:
            for episode in policy.open:
                episode.flush()
