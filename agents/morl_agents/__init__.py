"""Agents that learn every optimal trade-off of a finite environment, and ways to measure them.

The public names are those of `__init__.pyi`. They load on first use, so that `morl --help` is
quick.
"""

import lazy_loader

import morl_envs  # noqa: F401  (registers the suite)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
