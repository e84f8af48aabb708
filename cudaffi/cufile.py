"""cuFile, which reads and writes files from GPU memory."""

from ._binding import export as _export

__getattr__, __dir__ = _export("cufile", globals())
