"""nvJitLink, which links cubins, PTX and LTO-IR at run time."""

from ._binding import export as _export

__getattr__, __dir__ = _export("nvjitlink", globals())
