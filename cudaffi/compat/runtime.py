"""Stands in for `cuda.bindings.runtime`."""

from ._module import export as _export
from ._module import sizeof as sizeof
from ._runtime_helpers import getLocalRuntimeVersion as getLocalRuntimeVersion
from ._runtime_helpers import make_cudaExtent as make_cudaExtent
from ._runtime_helpers import make_cudaPitchedPtr as make_cudaPitchedPtr
from ._runtime_helpers import make_cudaPos as make_cudaPos

__getattr__, __dir__ = _export("runtime", globals())
