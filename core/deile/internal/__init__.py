"""The parts of the core that DEILE's own plugins use, listed in `__init__.pyi`. They can change in any release."""

from deile._exports import LazyExports

_exports = LazyExports(__name__, __file__)
__all__ = _exports.names
__getattr__ = _exports.load
