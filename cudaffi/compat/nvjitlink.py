"""Stands in for `cuda.bindings.nvjitlink`."""

from ._raising import export as _export

__getattr__, __dir__ = _export("nvjitlink", "nvJitLink", globals())
