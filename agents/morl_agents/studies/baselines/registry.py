"""The baselines, by the names that a spec gives them."""

from morl_agents.studies.baselines.base import Baseline
from morl_agents.studies.baselines.morl_deep import Envelope
from morl_agents.studies.baselines.morl_gpi import GPILS, GPILSDyna
from morl_agents.studies.baselines.morl_pareto import PCN, PQL
from morl_agents.studies.baselines.sb3 import DQN, PPO

BASELINES: dict[str, type[Baseline]] = {
    "sb3/dqn": DQN,
    "sb3/ppo": PPO,
    "morl-baselines/envelope": Envelope,
    "morl-baselines/gpi-ls": GPILS,
    "morl-baselines/gpi-ls-dyna": GPILSDyna,
    "morl-baselines/pcn": PCN,
    "morl-baselines/pql": PQL,
}
