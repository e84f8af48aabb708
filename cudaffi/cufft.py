"""cuFFT, which computes Fourier transforms."""

from ._binding import export as _export

__getattr__, __dir__ = _export("cufft", globals())
