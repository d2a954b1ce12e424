"""Finds an anatomical object's directed box and landmarks in 2D and 3D medical images.

The public names are listed in `__init__.pyi`. Each is imported on first use, so the command line
answers `--help` without loading JAX.
"""

import lazy_loader

__version__ = "0.4.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
