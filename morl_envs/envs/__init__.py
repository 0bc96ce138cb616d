"""The suite: environments that carry their own model, so that every policy has an exact score.

Each module holds one builder, which returns a `MOMDP`, and the environment that plays it.
"""

from morl_envs.envs.registry import SUITE, register_suite

__all__ = ["SUITE", "register_suite"]
