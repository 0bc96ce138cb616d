"""The agents by the names that the command line, studies and saved files use."""

from morl_agents.algorithms.continuous.agent import ContinuousExplorer
from morl_agents.algorithms.evi import ModelBasedEVI
from morl_agents.algorithms.explorer import PreferenceFreeExplorer
from morl_agents.algorithms.psrl import PosteriorSampling
from morl_agents.algorithms.q_learning import OptimisticQLearning
from morl_agents.algorithms.ucbvi import MOUCBVI

AGENTS = {
    "evi": ModelBasedEVI,
    "ucbvi": MOUCBVI,
    "explorer": PreferenceFreeExplorer,
    "psrl": PosteriorSampling,
    "q-learning": OptimisticQLearning,
    "continuous": ContinuousExplorer,
}
