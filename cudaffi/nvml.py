"""NVML, which monitors and manages GPUs."""

from ._binding import export as _export

__getattr__, __dir__ = _export("nvml", globals())
