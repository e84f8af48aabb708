"""cuRAND, which generates random numbers."""

from ._binding import export as _export

__getattr__, __dir__ = _export("curand", globals())
