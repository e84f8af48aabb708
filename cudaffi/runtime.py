"""The CUDA runtime API of cuda_runtime_api.h and cuda_profiler_api.h."""

from ._binding import export as _export

__getattr__, __dir__ = _export("runtime", globals())
