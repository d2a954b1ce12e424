"""Hypothesis spaces, the stage, the search over a tuple of stages, clustering and training.

The names are listed in `__init__.pyi` and imported on first use, so that detection does not load
the training code or its libraries.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
