"""The baselines, by the names that a spec gives them."""

from morl_agents.baselines.base import Baseline
from morl_agents.baselines.morl_deep import GPILS, Envelope
from morl_agents.baselines.morl_tabular import PQL, GPILSDyna
from morl_agents.baselines.sb3 import DQN, PPO

BASELINES: dict[str, type[Baseline]] = {
    "sb3/dqn": DQN,
    "sb3/ppo": PPO,
    "morl-baselines/envelope": Envelope,
    "morl-baselines/gpi-ls": GPILS,
    "morl-baselines/gpi-ls-dyna": GPILSDyna,
    "morl-baselines/pql": PQL,
}
