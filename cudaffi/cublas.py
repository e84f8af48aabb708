"""cuBLAS, which does dense linear algebra."""

from ._binding import export as _export

__getattr__, __dir__ = _export("cublas", globals())
