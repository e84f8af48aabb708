"""cuBLASLt, which multiplies matrices with a choice of layouts, algorithms and epilogues."""

from ._binding import export as _export

__getattr__, __dir__ = _export("cublaslt", globals())
