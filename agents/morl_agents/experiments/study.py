from morl_agents.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
