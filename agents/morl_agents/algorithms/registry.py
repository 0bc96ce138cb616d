"""The agents by the names that the command line and studies use."""

from pkgutil import resolve_name
from typing import Any

AGENTS = {
    "evi": "algorithms.evi:ModelBasedEVI",
    "ucbvi": "algorithms.ucbvi:MOUCBVI",
    "explorer": "algorithms.explorer:PreferenceFreeExplorer",
    "psrl": "algorithms.psrl:PosteriorSampling",
    "q-learning": "algorithms.q_learning:OptimisticQLearning",
    "continuous": "continuous.grid.agent:ContinuousExplorer",
    "neural": "continuous.neural.agent:NeuralExplorer",
}


def agent_class(name: str) -> Any:
    """Imported only now, so that a command does not wait for the other agents."""
    return resolve_name(f"morl_agents.{AGENTS[name]}")
