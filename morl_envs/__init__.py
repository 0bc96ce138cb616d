"""Finite decision problems with several objectives, and their exact answers.

The public names are those of `__init__.pyi`. They load on first use, so that importing the
package costs neither numba nor SciPy. Importing it registers the suite's ids with Gymnasium.
"""

import lazy_loader

from morl_envs.envs import register_suite as _register_suite

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_register_suite()
