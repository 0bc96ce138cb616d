"""The agents by the names that the command line and studies use."""

from pkgutil import resolve_name
from typing import Any

AGENTS = {
    "evi": "evi:ModelBasedEVI",
    "ucbvi": "ucbvi:MOUCBVI",
    "explorer": "explorer:PreferenceFreeExplorer",
    "psrl": "psrl:PosteriorSampling",
    "q-learning": "q_learning:OptimisticQLearning",
    "continuous": "continuous.agent:ContinuousExplorer",
}


def agent_class(name: str) -> Any:
    """Imported only now, so that a command does not wait for the other agents."""
    return resolve_name(f"{__package__}.{AGENTS[name]}")
