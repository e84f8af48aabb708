"""nvFatbin, which packs images for several architectures into one."""

from ._binding import export as _export

__getattr__, __dir__ = _export("nvfatbin", globals())
