"""The CUDA runtime API of cuda_runtime_api.h, with its profiler and graphics functions."""

from ._binding import export as _export

__getattr__, __dir__ = _export("runtime", globals())
