"""Finite decision problems with several objectives, and their exact answers.

The public names are those of `__init__.pyi`. They load on first use, so that importing the
package costs neither numba nor SciPy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
