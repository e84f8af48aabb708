"""Stands in for `cuda.bindings.driver`."""

from ._module import export as _export
from ._module import sizeof as sizeof

__getattr__, __dir__ = _export("driver", globals())
