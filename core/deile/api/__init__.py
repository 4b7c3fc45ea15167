"""Everything that a plugin may import, besides `deile.hookspecs`. `__init__.pyi` lists the names.

These keep working in later releases. Members that start with an underscore are private, and so are the constructors
of the objects that DEILE gives to a plugin, such as `App`.
"""

from deile._exports import LazyExports

_exports = LazyExports(__name__, __file__)
__all__ = _exports.names
__getattr__ = _exports.load
