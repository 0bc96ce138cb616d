"""Returns measured by play, for an agent whose model is only an approximation."""

from typing import TYPE_CHECKING, Any

import morl_envs as me
from morl_agents.cli.environments import make_env
from morl_agents.cli.fronts import spaced_rows
from morl_agents.cli.output import Answer, named
from morl_agents.cli.waiting import shown, wait_for
from morl_envs._support.arrays import Floats

if TYPE_CHECKING:
    from morl_agents.runs.run import Run

_MOST_ROWS = 12
# A table is quicker to play than the agent's look ahead, and a mixture of them varies more.
_EPISODES, _TABLE_EPISODES = 10, 50


def how(episodes: int = _EPISODES) -> str:
    return f"the mean of {episodes} episodes, each within the environment's time limit"


def measure(run: "Run") -> None:
    """Play some of the front's preferences, and keep their returns in the run's notes."""
    agent, front = run.heuristic, wait_for("Planning", lambda: run.front)
    rows = spaced_rows(len(front), _MOST_ROWS)
    with shown("Playing"):
        returns = agent.played_returns(front.weights[rows], _EPISODES)
    run.notes.played = dict(zip(rows, returns.tolist(), strict=True))


def beside(run: "Run", answer: Answer, policy: Any, w: Floats | None = None) -> Answer:
    """A heuristic's answer, with what `policy` earns in play. With a `w` the agent itself plays."""
    if not run.heuristic:
        return answer
    made, returns = run.notes.environment, None
    # An id of the form module:id would have a saved file name the code to import.
    if made is None or ":" in made.name:
        line = "Played return: not measured here; morl_envs.rollout measures it."
    else:
        env = make_env(made.name, made.arguments, made.horizon)
        player, episodes = (policy, _TABLE_EPISODES) if w is None else (run.heuristic, _EPISODES)
        returns = me.rollout(env, player, episodes, seed=0, preference=w).mean(axis=0)
        line = f"Played return: {named(run, returns)} ({how(episodes)})"
    facts = answer.facts | {"played_returns": returns}
    return answer._replace(facts=facts, lines=[*answer.lines, line])
