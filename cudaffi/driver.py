"""The CUDA driver API of cuda.h and cudaProfiler.h."""

from ._binding import export as _export

__getattr__, __dir__ = _export("driver", globals())
