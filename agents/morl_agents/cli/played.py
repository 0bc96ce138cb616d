"""Returns measured by play, for an agent whose model is only an approximation."""

from typing import TYPE_CHECKING, Any

from morl_agents.cli.environments import make_env
from morl_agents.cli.fronts import spaced_rows
from morl_agents.cli.output import named
from morl_agents.cli.waiting import shown, wait_for
from morl_envs._support.arrays import Floats

if TYPE_CHECKING:
    from morl_agents.runs.run import Run

_EPISODES, _MOST_ROWS = 10, 12
HOW = f"the mean of {_EPISODES} episodes, each within the environment's time limit"


def measure(run: "Run") -> None:
    """Play some of the front's preferences, and keep their returns in the run's notes."""
    agent, front = run.heuristic, wait_for("Planning", lambda: run.front)
    rows = spaced_rows(len(front), _MOST_ROWS)
    with shown("Playing"):
        returns = agent.played_returns(front.weights[rows], _EPISODES)
    run.notes.played = dict(zip(rows, returns.tolist(), strict=True))


def of_preference(run: "Run", w: Floats) -> tuple[dict[str, Any], list[str]]:
    """JSON and lines for one preference, which is played now if that is safe."""
    agent, made = run.heuristic, run.notes.environment
    # An id of the form module:id would have a saved file name the code to import.
    if made is None or ":" in made.name:
        cure = "ma.load(path, env).played_returns(w) measures it"
        return {"played_returns": None}, [
            f"Played return: not measured here; {cure}.",
            agent.caveat,
        ]
    env = make_env(made.name, made.arguments, made.horizon)
    returns = agent.played_returns(w, _EPISODES, env=env)
    line = f"Played return: {named(run, returns)} ({HOW})"
    return {"played_returns": returns}, [line]
