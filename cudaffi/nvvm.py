"""libNVVM, which compiles NVVM IR to PTX."""

from ._binding import export as _export

__getattr__, __dir__ = _export("nvvm", globals())
