"""The agents by the names that the command line, studies and saved files use."""

from morl_agents.evi import ModelBasedEVI
from morl_agents.online.explorer import PreferenceFreeExplorer
from morl_agents.online.posterior import PosteriorSampling
from morl_agents.online.single_objective import OptimisticQLearning
from morl_agents.online.ucbvi import MOUCBVI

AGENTS = {
    "evi": ModelBasedEVI,
    "ucbvi": MOUCBVI,
    "explorer": PreferenceFreeExplorer,
    "psrl": PosteriorSampling,
    "q-learning": OptimisticQLearning,
}
