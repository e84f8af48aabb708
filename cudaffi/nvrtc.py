"""NVRTC, which compiles CUDA C++ at run time."""

from ._binding import export as _export

__getattr__, __dir__ = _export("nvrtc", globals())
