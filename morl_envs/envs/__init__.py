"""The suite: environments that carry their own model, so that every policy has an exact score.

Each has a builder, which returns a `MOMDP`, and beside it the environment that plays that model.
"""

from morl_envs.envs.registry import SUITE, register_suite

__all__ = ["SUITE", "register_suite"]
