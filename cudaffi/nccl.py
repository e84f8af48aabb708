"""NCCL, which communicates between GPUs and between machines."""

from ._binding import export as _export

__getattr__, __dir__ = _export("nccl", globals())
