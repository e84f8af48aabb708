"""Stands in for `cuda.bindings.nvfatbin`."""

from ._raising import export as _export

__getattr__, __dir__ = _export("nvfatbin", "nvFatbin", globals())
