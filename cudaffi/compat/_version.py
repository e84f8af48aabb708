"""Stands in for `cuda.bindings._version`."""

from ._install import VERSION as _VERSION

__version__ = version = _VERSION
__version_tuple__ = version_tuple = tuple(map(int, _VERSION.split(".")))
