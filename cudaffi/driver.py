"""The CUDA driver API of cuda.h, with its profiler and graphics functions."""

from ._binding import export as _export

__getattr__, __dir__ = _export("driver", globals())
