"""Stands in for `cuda.bindings.nvvm`."""

from ._raising import export as _export

__getattr__, __dir__ = _export("nvvm", "nvvm", globals())
